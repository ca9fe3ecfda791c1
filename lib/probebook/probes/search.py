"""Choose λ: by the paper's grid search (Appendix C), or by a rule that reads no label."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from probebook.probes.inputs import Floats
from probebook.probes.normalisation import Normalisation
from probebook.probes.training import Probes, Trainer

Interval = tuple[float, float]

# The paper's search.
RESTARTS = 10
SEEDS_PER_POINT = 3
GRID_POINTS = 11
ACCURACY_INTERVAL = (0.0, 0.99)  # For a search that maximises the training accuracy.
COSINE_INTERVAL = (0.9, 0.999)  # For a search that maximises the cosine to CCS.

# The label-free rules for MD. Their grid is on the scale of equation 6; on the authors' scale it
# runs from 0 to 0.987.
RULE_LAMBDAS = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95])
AUTO = "auto"
RULES = (AUTO, "held-out ratio", "eigengap", "λ = ½")
FOLDS = 3
SPECTRUM_LENGTH = 8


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


def train_rules(pairs: Floats, folds: Sequence[NDArray[np.bool_]] = ()) -> dict[str, Floats]:
    """Solve MD at the λ that each of the label-free `RULES` chooses.

    Args:
        pairs: The training pairs, `(n, templates, 2, d)`.
        folds: Masks of the pairs that "held-out ratio" holds out in turn. By default each mask has
            every third pair.

    Returns:
        Under each rule's name its direction, and under "RULE lambda" its λ. "path" has the
        direction at each λ of `RULE_LAMBDAS`, and "spectrum" the lowest eigenvalues at λ = ½.
    """
    trainer = Trainer(pairs)
    if not folds:
        folds = [np.arange(len(pairs)) % FOLDS == fold for fold in range(FOLDS)]
    lams = [
        trainer.exact.auto_lambda(),
        _lambda_by_held_out_ratio(pairs, folds, trainer.normalisation),
        _lambda_by_eigengap(trainer),
        0.5,
    ]
    found = {"path": trainer.md_exact(RULE_LAMBDAS.tolist()).directions}
    for rule, lam in zip(RULES, lams, strict=True):
        found[rule] = trainer.md_exact([lam]).directions
        found[f"{rule} lambda"] = np.array(lam)
    found["spectrum"] = trainer.exact.spectrum(0.5, SPECTRUM_LENGTH)
    return found


def displacement_share(directions: Floats, halves: Floats) -> Floats:
    """Return σ_d² / (σ_d² + σ_m²) along each direction, for normalised pairs.

    It is 1 where the two halves of every pair mirror each other exactly.
    """
    projections = halves @ directions.T
    negative, positive = projections[:, :, 0], projections[:, :, 1]
    sigma_d2 = ((positive - negative) ** 2).mean((0, 1))
    sigma_m2 = ((positive + negative) ** 2).mean((0, 1))
    return sigma_d2 / (sigma_d2 + sigma_m2)


def _lambda_by_held_out_ratio(
    pairs: Floats, folds: Sequence[NDArray[np.bool_]], normalisation: Normalisation
) -> float:
    """Choose the λ whose direction has the highest `displacement_share` on held-out pairs."""
    shares = []
    for held_out in folds:
        trainer = Trainer(pairs[~held_out], normalisation=normalisation)
        directions = trainer.md_exact(RULE_LAMBDAS.tolist()).directions
        shares.append(displacement_share(directions, normalisation(pairs[held_out])))
    return float(RULE_LAMBDAS[np.mean(shares, axis=0).argmax()])


def _lambda_by_eigengap(trainer: Trainer) -> float:
    """Choose the λ with the widest relative gap between the two lowest eigenvalues."""
    eigenvalues = np.array([trainer.exact.spectrum(lam, 2) for lam in RULE_LAMBDAS])
    lowest, second = eigenvalues[:, 0], eigenvalues[:, -1]  # With one feature, they are the same.
    gaps = (second - lowest) / np.abs(lowest)
    return float(RULE_LAMBDAS[gaps.argmax()])
