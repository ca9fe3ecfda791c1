"""The eight methods, trained by the paper's protocol and scored on each cell's test pairs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.stats

from probebook.evaluation import paper, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate, resamples
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines, sign_free
from probebook.probes.protocol import METHODS, WIDE_SEARCH, Protocol, train_methods
from probebook.store.cache import cached_map
from probebook.store.tensorfile import Tensors


@dataclass(frozen=True)
class Scored:
    """One cell, and what `train_methods` found on its training pairs."""

    cell: Cell
    found: Tensors

    @cached_property
    def methods(self) -> list[str]:
        return [method for method in METHODS if method in self.found]

    @cached_property
    def hits(self) -> dict[str, Floats]:
        """Per method, `(k, test pairs)`, with each direction's sign set by the training labels."""
        names = [*self.methods, "references"]
        return {
            n: scoring.hits_on_test(self.cell, scoring.signed(self.cell, self.found[n]))
            for n in names
        }

    @cached_property
    def accuracy_draws(self) -> dict[str, Floats]:
        """Per method, the paper's metric on the test pairs and on resamples of them."""
        return {m: scoring.sign_free_draws(self.cell, self.found[m]) for m in self.methods}

    @cached_property
    def ccs_logits(self) -> Floats:
        """θᵀφ + b for every statement, `(n, templates, 2)`, signed by the training labels."""
        cell = self.cell
        logits = cell.normalisation(cell.X) @ self.found["CCS weights"][0] + self.found["CCS bias"]
        right = (logits[..., 1] > logits[..., 0]) == cell.y[:, None]
        return logits if right[cell.known].mean() >= 0.5 else -logits

    def cosines(self, method: str) -> Floats:
        """The method's absolute cosine to each of the twenty CCS probes."""
        return cosines(self.found[method], self.found["references"]).mean(0)

    def lam(self, method: str) -> float:
        return float(self.found.get(f"{method} lambda", np.nan))


class Comparison:
    """Trains every method on every cell, or reads the result from the cache."""

    def __init__(self, cells: Sequence[Cell], protocol: Protocol) -> None:
        calls = [(cell.X_train, cell.y_train, protocol) for cell in cells]
        self.scored = list(map(Scored, cells, cached_map(train_methods, calls)))
        self.methods = [m for m in METHODS if all(m in one.methods for one in self.scored)]
        self.labelled = all(cell.labelled for cell in cells)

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
                    **_names(one.cell),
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

    def cosine_draws(self, method: str) -> Floats:
        """Mean cosine over the cells, with the cells and the CCS probes both resampled."""
        each = np.array([one.cosines(method) for one in self.scored])
        cells, probes = resamples(len(each), "cells"), resamples(each.shape[1], "probes")
        return each[cells[:, :, None], probes[:, None, :]].mean((1, 2))

    def averages(self) -> pd.DataFrame:
        """Each method's mean accuracy and its interval, beside the mean with an honest sign."""
        signed = self.frame.groupby("method")["signed accuracy"].mean()
        rows = [(m, *Estimate.of(self.accuracy_draws(m)), signed[m]) for m in self.methods]
        return pd.DataFrame(rows, columns=["method", "accuracy", "low", "high", "signed accuracy"])

    def paired(self, method: str) -> pd.DataFrame:
        """`method`'s lead over each other method: on average, and cell by cell."""
        rows = []
        for other in (name for name in self.methods if name != method):
            draws = [one.accuracy_draws[method] - one.accuracy_draws[other] for one in self.scored]
            leads = np.array([each[0] for each in draws]).round(10)
            estimate = Estimate.of(np.mean(draws, axis=0))
            p = scipy.stats.wilcoxon(leads[leads != 0]).pvalue if leads.any() else 1.0
            rows.append((other, *estimate, np.median(leads), sum(leads > 0), sum(leads < 0), p))
        columns = ["against", "mean lead", "low", "high", "median lead", "won", "lost", "p"]
        return pd.DataFrame(rows, columns=columns)

    def leads(self, method: str, other: str) -> pd.DataFrame:
        """`method`'s lead over `other` in each cell, with its paired interval."""
        return pd.DataFrame(
            _names(one.cell)
            | Estimate.of(one.accuracy_draws[method] - one.accuracy_draws[other])._asdict()
            for one in self.scored
        )

    def ccs_seeds(self) -> pd.DataFrame:
        """In each cell, the test accuracy of the best of ten beside that of twenty single runs."""
        rows = []
        for one in self.scored:
            spread = np.quantile(sign_free(one.hits["references"].mean(1)), [0, 0.5, 1])
            columns = dict(zip(("lowest", "median", "highest"), spread, strict=True))
            rows.append(_names(one.cell) | columns | {"best of ten": one.accuracy_draws["CCS"][0]})
        return pd.DataFrame(rows)

    def lambdas(self) -> pd.DataFrame:
        """Each cell's λ for MD-CCS, for the same search over all of [0, 0.999], and for MD-Acc."""
        searches = ["MD-CCS", WIDE_SEARCH, *(["MD-Acc"] if self.labelled else [])]
        return pd.DataFrame(
            _names(one.cell) | {"method": search, "lambda": one.lam(search)}
            for one, search in itertools.product(self.scored, searches)
        )


def _names(cell: Cell) -> dict[str, str | None]:
    stands_for = paper.row_name(cell.model, cell.part)
    return {"model": cell.model_title, "paper's model": stands_for, "dataset": cell.data_title}
