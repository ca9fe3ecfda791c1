"""Appendix C's search for λ."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from probebook.probes.inputs import Floats
from probebook.probes.training import Probes, Trainer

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


# Rules that choose λ without reading a label.


# On the scale of equation 6. On the authors' scale it runs from 0 to 0.987.
GRID = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95])
AUTO = "auto"
RULES = (AUTO, "held-out ratio", "eigengap", "λ = ½")
FOLDS = 3
SPECTRUM = 8


def train_rules(pairs: Floats, folds: Sequence[NDArray[np.bool_]] = ()) -> dict[str, Floats]:
    """Each rule's direction and "RULE lambda", the "path" along `GRID`, and the "spectrum" at ½.

    `folds` mark the pairs to hold out in turn. By default they are dealt out in order.
    """
    trainer = Trainer(pairs)
    lowest = np.array([trainer.exact.spectrum(lam, 2) for lam in GRID])
    gaps = (lowest[:, -1] - lowest[:, 0]) / np.abs(lowest[:, 0])
    folds = folds or [np.arange(len(pairs)) % FOLDS == fold for fold in range(FOLDS)]
    ratios = np.mean([_held_out_ratios(pairs, held, trainer) for held in folds], axis=0)
    lams = [trainer.exact.auto_lambda(), GRID[ratios.argmax()], GRID[gaps.argmax()], 0.5]
    found = {"path": trainer.md_exact(GRID.tolist()).directions}
    for rule, lam in zip(RULES, lams, strict=True):
        found[rule], found[f"{rule} lambda"] = trainer.md_exact([lam]).directions, np.array(lam)
    return found | {"spectrum": trainer.exact.spectrum(0.5, SPECTRUM)}


def contrast(directions: Floats, halves: Floats) -> Floats:
    """σ_d² / (σ_d² + σ_m²) on normalised pairs: 1 where the halves mirror each other exactly."""
    negative, positive = np.moveaxis(halves @ directions.T, 2, 0)
    sigma_d2, sigma_m2 = (((positive + sign * negative) ** 2).mean((0, 1)) for sign in (-1, 1))
    return sigma_d2 / (sigma_d2 + sigma_m2)


def _held_out_ratios(pairs: Floats, held: NDArray[np.bool_], whole: Trainer) -> Floats:
    path = Trainer(pairs[~held], normalisation=whole.normalisation).md_exact(GRID.tolist())
    return contrast(path.directions, whole.normalisation(pairs[held]))
