"""Appendix C: how the paper trains its eight methods and chooses their λ.

Nothing here is handed a test pair.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from probebook.errors import ProbebookError
from probebook.hardware import side_by_side
from probebook.probes import losses
from probebook.probes.inputs import Floats, Labels, check_choice, check_count
from probebook.probes.metrics import cosines, hits, sign_free
from probebook.probes.normalisation import Normalisation
from probebook.probes.training import Probes, Trainer

Found = dict[str, Floats]

METHODS = ("CCS", "MD-CCS", "MD-Acc", "MA", "SMR", "PCA", "Random", "Supervised")
REFERENCES = 20
RESTARTS = 10
SEEDS_PER_POINT = 3
GRID_POINTS = 11
ACCURACY_INTERVAL = (0.0, 0.99)
COSINE_INTERVAL = (0.9, 0.999)
# MD-CCS's search again, without the paper's assumption that its λ is high.
WIDE_SEARCH = "MD-CCS, any λ"
WIDE_INTERVAL = (0.0, 0.999)


@dataclass(frozen=True)
class Protocol:
    """The defaults are the options of the authors' code, so that results compare with theirs."""

    epochs: int = 1000
    seed: int = 0
    lambda_scale: str = "authors"
    smr_mean: losses.SmrMean = "square-mean-root"
    md_solver: str = "exact"

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        if not 0 <= self.seed < 2**32:
            raise ProbebookError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        check_choice("lambda_scale", self.lambda_scale, ("authors", "text"))
        check_choice("smr_mean", self.smr_mean, get_args(losses.SmrMean))
        check_choice("md_solver", self.md_solver, ("exact", "gradient"))

    def trainer(self, pairs: Floats, normalisation: Normalisation | None = None) -> Trainer:
        return Trainer(
            pairs, epochs=self.epochs, random_state=self.seed, normalisation=normalisation
        )

    def text_lambda(self, lam: float) -> float:
        return losses.text_lambda(lam) if self.lambda_scale == "authors" else lam


def grid_search(score: Callable[[Floats], Floats], interval: tuple[float, float]) -> float:
    """The best of eleven λ in the interval, then of eleven within one step of that one."""
    low, high = interval
    step = (high - low) / (GRID_POINTS - 1)
    for _ in range(2):
        grid = np.linspace(low, high, GRID_POINTS).round(10)
        best = float(grid[score(grid).round(12).argmax()])  # Rounded, so that a tie is a tie.
        low, high = max(best - step, interval[0]), min(best + step, interval[1])
    return best


def train_ccs(trainer: Trainer) -> tuple[Probes, Floats]:
    """The best of ten CCS probes, and twenty more directions to measure cosines against."""
    probes = trainer.ccs(RESTARTS + REFERENCES)
    return probes[:RESTARTS].best(), probes[RESTARTS:].directions


def train_methods(
    pairs: Floats, y: Labels, protocol: Protocol, *, wide: bool = True
) -> dict[str, Floats]:
    """Each method's unit directions `(k, d)`, the "references", and each "METHOD lambda".

    k is 1, or 10 for Random. "CCS weights" and "CCS bias" are that probe as trained. A negative
    label marks an unlabelled pair. With no labels at all, the methods that need them are left out.
    `wide` adds a search that is not the paper's.
    """
    trainer = protocol.trainer(pairs)
    displacements = trainer.normalisation.displacements(pairs)
    labelled = (y >= 0).any()

    def accuracy(directions: Floats) -> Floats:
        return sign_free(hits(directions, displacements, y).mean(1))

    def own(stream: int) -> Trainer:
        return trainer.reseeded(np.random.RandomState([protocol.seed, stream]))

    def ccs() -> Found:
        best, references = train_ccs(trainer)
        found = {"CCS": best.directions, "CCS weights": best.weights, "CCS bias": best.bias}
        return found | {"references": references, "Random": trainer.random(RESTARTS).directions}

    def cosine(directions: Floats) -> Floats:
        return cosines(directions, found["references"]).mean(1)

    smr = functools.partial(own(1).smr, mean=protocol.smr_mean)
    tasks: list[Callable[[], Found]] = [  # The longest first.
        lambda: _search("SMR", smr, accuracy, ACCURACY_INTERVAL),
        lambda: _search("MA", own(2).ma, accuracy, ACCURACY_INTERVAL),
        ccs,
        lambda: {"Supervised": own(3).supervised(y, RESTARTS).best().directions},
    ]
    found: Found = {}
    for part in side_by_side(tasks if labelled else [ccs]):
        found |= part
    # LAPACK holds Python's lock, so the eigenproblems wait until the threads are done.
    found["PCA"], md = trainer.md_exact([0.0]).directions, _md_method(trainer, protocol)
    found |= _search("MD-CCS", md, cosine, COSINE_INTERVAL)
    found |= _search(WIDE_SEARCH, md, cosine, WIDE_INTERVAL) if wide else {}
    return found | (_search("MD-Acc", md, accuracy, ACCURACY_INTERVAL) if labelled else {})


def _search(
    name: str,
    method: Callable[[Sequence[float]], Probes],
    measure: Callable[[Floats], Floats],
    interval: tuple[float, float],
) -> Found:
    lam = grid_search(functools.partial(_mean_over_seeds, method, measure), interval)
    return {name: method([lam] * RESTARTS).best().directions, f"{name} lambda": np.array(lam)}


def _mean_over_seeds(
    method: Callable[[Sequence[float]], Probes], measure: Callable[[Floats], Floats], grid: Floats
) -> Floats:
    probes = method(grid.repeat(SEEDS_PER_POINT).tolist())
    return measure(probes.directions).reshape(-1, SEEDS_PER_POINT).mean(1)


def _md_method(trainer: Trainer, protocol: Protocol) -> Callable[[Sequence[float]], Probes]:
    solve = trainer.md_exact if protocol.md_solver == "exact" else trainer.md_gradient
    return lambda lams: solve([protocol.text_lambda(lam) for lam in lams])
