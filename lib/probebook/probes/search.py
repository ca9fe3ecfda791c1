"""Appendix C's search for λ."""

from collections.abc import Callable, Sequence

import numpy as np

from probebook.probes.inputs import Floats
from probebook.probes.training import Probes

Interval = tuple[float, float]

RESTARTS = 10
SEEDS_PER_POINT = 3
GRID_POINTS = 11
ACCURACY_INTERVAL = (0.0, 0.99)
COSINE_INTERVAL = (0.9, 0.999)


def grid_search(score: Callable[[Floats], Floats], interval: Interval) -> float:
    """The best of eleven λ in the interval, then of eleven within one step of that one."""
    low, high = interval
    step = (high - low) / (GRID_POINTS - 1)
    for _ in range(2):
        grid = np.linspace(low, high, GRID_POINTS).round(10)
        best = float(grid[score(grid).round(12).argmax()])  # Rounded, so that a tie is a tie.
        low, high = max(best - step, interval[0]), min(best + step, interval[1])
    return best


def search_lambda(
    train: Callable[[Sequence[float]], Probes],
    measure: Callable[[Floats], Floats],
    interval: Interval,
) -> float:
    """The λ at which `measure` of the directions is highest, in the mean over three seeds."""

    def score(grid: Floats) -> Floats:
        probes = train(grid.repeat(SEEDS_PER_POINT).tolist())
        return measure(probes.directions).reshape(-1, SEEDS_PER_POINT).mean(1)

    return grid_search(score, interval)
