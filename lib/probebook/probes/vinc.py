"""VINC's eigenproblem."""

import numpy as np
import scipy.linalg

from probebook.errors import ProbebookError
from probebook.probes.eigenpath import SMALL, by, largest, stirred
from probebook.probes.exact import oriented, span
from probebook.probes.inputs import Floats


def solve(halves: Floats, variance: float, negation: float) -> tuple[Floats, float]:
    """The best unit direction within the span of the normalised `halves`, and its loss.

    `halves` is `(n, templates, 2, d)`.
    """
    rows = halves.reshape(-1, halves.shape[-1])
    if SMALL <= rows.shape[1] <= len(rows):
        matrix = _matrix(halves, variance, negation)
        found = largest(by(matrix.T), stirred(np.zeros(len(matrix))), basis=20)
        if found and found[0][0] > 1e-9:  # Directions outside the span score zero.
            return oriented(found[1]), -float(found[0][0])
    basis, coordinates = span(rows)
    matrix = _matrix(coordinates.reshape(*halves.shape[:-1], -1), variance, negation)
    values, vectors = scipy.linalg.eigh(matrix, driver="evd")
    return oriented(basis @ vectors[:, -1]), -float(values[-1])


def _matrix(halves: Floats, variance: float, negation: float) -> Floats:
    means = halves.mean(1)
    cross = means[:, 0].T @ means[:, 1] / len(means)
    matrix = -negation * (cross + cross.T) / 2
    if variance:
        matrix += variance * _moment(means)
    if halves.shape[1] > 1:
        matrix -= (1 - negation) * _moment(halves - means[:, None])
    if not matrix.any():
        raise ProbebookError("With one template, VINC needs a variance or a negation above 0.")
    return matrix


def _moment(values: Floats) -> Floats:
    rows = values.reshape(-1, values.shape[-1])
    return rows.T @ rows / len(rows)
