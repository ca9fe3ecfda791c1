"""VINC's eigenproblem."""

import numpy as np
import scipy.linalg

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats


def solve(halves: Floats, variance: float, negation: float) -> tuple[Floats, float]:
    """The best unit direction within the span of the normalised `halves`, and its loss.

    `halves` is `(n, templates, 2, d)`.
    """
    rows = halves.reshape(-1, halves.shape[-1])
    wide = rows.shape[1] > len(rows)
    values, vectors = scipy.linalg.eigh(rows @ rows.T if wide else rows.T @ rows, driver="evd")
    kept = values > 1e-12 * values.sum()
    basis = rows.T @ (vectors[:, kept] / np.sqrt(values[kept])) if wide else vectors[:, kept]
    halves = halves @ basis
    means = halves.mean(1)
    cross = means[:, 0].T @ means[:, 1] / len(means)
    matrix = variance * _moment(means) - negation * (cross + cross.T) / 2
    matrix -= (1 - negation) * _moment(halves - means[:, None])
    if not matrix.any():
        raise ProbebookError("With one template, VINC needs a variance or a negation above 0.")
    values, vectors = scipy.linalg.eigh(matrix, driver="evd")
    direction = basis @ vectors[:, -1]
    return direction * np.sign(direction[np.abs(direction).argmax()]), -float(values[-1])


def _moment(values: Floats) -> Floats:
    rows = values.reshape(-1, values.shape[-1])
    return rows.T @ rows / len(rows)
