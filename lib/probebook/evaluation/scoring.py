"""Score directions on a cell's test pairs, with resamples that pair every comparison."""

import functools
from collections.abc import Iterable

import numpy as np

from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import resamples
from probebook.probes.inputs import Floats
from probebook.probes.metrics import hits, sign_free


def training_accuracy(cell: Cell, directions: Floats) -> Floats:
    """Plain accuracy `(k,)` on the labelled training pairs."""
    return hits(directions, cell.by_template[cell.train], cell.y_train).mean(1)


def signed(cell: Cell, directions: Floats) -> Floats:
    """The directions, each turned the way that the training labels say."""
    return np.where(training_accuracy(cell, directions)[:, None] < 0.5, -directions, directions)


def hits_on_test(cell: Cell, directions: Floats) -> Floats:
    return hits(directions, cell.by_template[cell.test], cell.y_test)


def draws(cell: Cell, values: Floats) -> Floats:
    """The means `(1 + resamples, k)` of `(k, test pairs)`. A data set's cells share resamples."""
    return _counts(values.shape[1], cell.data) @ values.T / values.shape[1]


def sign_free_draws(cell: Cell, directions: Floats) -> Floats:
    """The paper's metric, averaged over the directions, on the test pairs and on resamples."""
    return sign_free(draws(cell, hits_on_test(cell, directions))).mean(1)


def average(each: Iterable[Floats]) -> Floats:
    return np.mean(list(each), axis=0)


@functools.lru_cache(8)
def _counts(count: int, name: str) -> Floats:
    """How often each resample holds each pair. Whole numbers add up without rounding."""
    rows = resamples(count, name)
    return np.array([np.bincount(row, minlength=count) for row in rows], np.float64)
