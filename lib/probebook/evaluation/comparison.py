"""The methods, trained by the paper's protocol and scored on each cell's test pairs."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probebook.errors import notify
from probebook.evaluation import paper, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate
from probebook.probes import custom
from probebook.probes.estimators import CCS
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines
from probebook.probes.protocol import Protocol, listed, train_methods
from probebook.probes.training import Probes
from probebook.store.cache import cached_map
from probebook.store.tensorfile import Tensors


@dataclass(frozen=True)
class Scored:
    """One cell, what our methods `found` on its training pairs, and what the user's `own` did."""

    cell: Cell
    found: Tensors
    own: Mapping[str, Tensors] = field(default_factory=dict)

    @cached_property
    def methods(self) -> list[str]:
        return [*(method.name for method in listed() if method.name in self.found), *self.own]

    @cached_property
    def hits(self) -> dict[str, Floats]:
        """Per method, `(k, test pairs)`, with each probe's sign set by the training labels."""
        return {m: scoring.signed_hits(self.cell, self.answers(m)) for m in self.methods}

    @cached_property
    def accuracy_draws(self) -> dict[str, Floats]:
        """Per method, the paper's metric on the test pairs and on resamples of them."""
        return {m: scoring.folded_draws(self.cell, h) for m, h in self.hits.items()}

    @cached_property
    def ccs(self) -> CCS:
        """The tables' CCS probe as an estimator, signed by the training labels."""
        trained = Probes(self.found["CCS weights"], self.found["CCS bias"], np.full(1, np.nan))
        return self.cell.orient(CCS().adopt(self.cell.normalisation, trained))

    def directions(self, method: str) -> Floats:
        """`(k, d)`. It is NaN for a user's estimator that has no direction."""
        unknown = np.full((1, self.cell.X.shape[-1]), np.nan)
        is_own = method in self.own
        return self.own[method].get("directions", unknown) if is_own else self.found[method]

    def answers(self, method: str) -> scoring.Answers:
        if method in self.own:
            return self.own[method]["answers"]
        return scoring.answers(self.cell, self.found[method])

    def cosines(self, method: str) -> Floats:
        """The method's absolute cosine to each of the twenty CCS probes."""
        return cosines(self.directions(method), self.found["references"]).mean(0)

    def lam(self, method: str) -> float:
        if method in self.own:
            return float(self.own[method].get("lambda", np.nan))
        return float(self.found.get(f"{method} lambda", np.nan))


def train_own_methods(
    cells: Sequence[Cell], protocol: Protocol, methods: Mapping[str, Any]
) -> list[dict[str, Tensors]]:
    """For each cell, what `own.train_own` gives for each of the user's estimators."""
    found: list[dict[str, Tensors]] = [{} for _ in cells]
    for name, given in methods.items():
        estimator = custom.under(protocol, custom.as_estimator(name, given))
        if custom.needs_labels(estimator) and not all(cell.labelled for cell in cells):
            notify(f"{name} needs labels, so it is left out.")
            continue
        calls = [(name, estimator, c.X_train, c.y_train, c.X.astype(np.float64)) for c in cells]
        for each, result in zip(found, cached_map(custom.train_own, calls), strict=True):
            each[name] = result
    return found


class Comparison:
    """Trains every method on every cell, or reads the result from the cache."""

    def __init__(
        self, cells: Sequence[Cell], protocol: Protocol, methods: Mapping[str, Any] | None = None
    ) -> None:
        theirs = train_own_methods(cells, protocol, methods or {})  # First, to fail early.
        ours = cached_map(train_methods, [(cell.X_train, cell.y_train, protocol) for cell in cells])
        self.scored = list(map(Scored, cells, ours, theirs))
        self.methods = [
            m for m in self.scored[0].methods if all(m in one.methods for one in self.scored)
        ]
        self.cells, self.labelled = list(cells), all(cell.labelled for cell in cells)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each cell and method. Without labels the accuracies are NaN."""
        rows = []
        for one, method in itertools.product(self.scored, self.methods):
            accuracy, signed = Estimate(np.nan, np.nan, np.nan), np.nan
            if self.labelled:
                accuracy, signed = Estimate.of(one.accuracy_draws[method]), one.hits[method].mean()
            rows.append(
                {
                    **row_names(one.cell),
                    "method": method,
                    "lambda": one.lam(method),
                    "cosine": one.cosines(method).mean(),
                    "accuracy": accuracy.value,
                    "low": accuracy.low,
                    "high": accuracy.high,
                    "signed accuracy": signed,
                }
            )
        return pd.DataFrame(rows)

    def accuracy_draws(self, method: str) -> Floats:
        """Mean accuracy over the cells, on the test pairs and on resamples of them."""
        return scoring.average(one.accuracy_draws[method] for one in self.scored)

    def accuracies(self, method: str) -> Floats:
        """The paper's metric in each cell."""
        return np.array([one.accuracy_draws[method][0] for one in self.scored])

    def cosines(self, method: str) -> Floats:
        """The mean cosine to CCS in each cell."""
        return np.array([one.cosines(method).mean() for one in self.scored])

    def doubt(self, *methods: str) -> str:
        """Why a claim about these methods cannot be judged here, if it cannot."""
        probes = ([one.found[method] for one in self.scored] for method in methods)
        return scoring.doubt(self.cells, *probes)


def row_names(cell: Cell) -> dict[str, str | None]:
    """The columns that say which cell a row is about."""
    stands_for = paper.row_name(cell.model, cell.part)
    return {"model": cell.model_title, "paper's model": stands_for, "dataset": cell.data_title}
