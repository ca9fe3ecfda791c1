"""Choose λ by the paper's grid search (Appendix C)."""

from collections.abc import Callable, Sequence

import numpy as np

from probebook.probes.inputs import Floats
from probebook.probes.training import Probes

Interval = tuple[float, float]

# The paper's search.
RESTARTS = 10
SEEDS_PER_POINT = 3
GRID_POINTS = 11
ACCURACY_INTERVAL = (0.0, 0.99)  # For a search that maximises the training accuracy.
COSINE_INTERVAL = (0.9, 0.999)  # For a search that maximises the cosine to CCS.


def grid_search(score: Callable[[Floats], Floats], interval: Interval) -> float:
    """Find the best of eleven λ in the interval, and then of eleven within one step of that one.

    `score` gets a whole grid, and returns a score for each λ. A tie goes to the lowest λ.
    """
    low, high = interval
    step = (high - low) / (GRID_POINTS - 1)

    def best_between(first: float, last: float) -> float:
        grid = np.linspace(first, last, GRID_POINTS).round(10)
        scores = score(grid).round(12)  # Otherwise rounding error would break ties.
        return float(grid[scores.argmax()])

    coarse = best_between(low, high)
    return best_between(max(coarse - step, low), min(coarse + step, high))


def search_lambda(
    train: Callable[[Sequence[float]], Probes],
    measure: Callable[[Floats], Floats],
    interval: Interval,
) -> float:
    """Find the λ whose directions have the highest `measure`, in the mean over three seeds."""

    def score(grid: Floats) -> Floats:
        probes = train(grid.repeat(SEEDS_PER_POINT).tolist())
        return measure(probes.directions).reshape(-1, SEEDS_PER_POINT).mean(1)

    return grid_search(score, interval)
