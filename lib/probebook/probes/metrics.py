"""Measures of accuracy, similarity and calibration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats, Labels, as_labels


def sign_free_accuracy(y_true: Any, y_pred: Any) -> float:
    """The paper's metric, max(a, 1 − a): the accuracy a of a probe or of its opposite.

    It uses the labels that it is scored on to choose a sign, so it never falls below 0.5.
    """
    if not len(y_true):
        raise ProbebookError("An accuracy needs at least one label.")
    return float(
        sign_free(np.mean(as_labels(y_true, len(y_true)) == as_labels(y_pred, len(y_true))))
    )


def sign_free(accuracy: Any) -> Any:
    return np.maximum(accuracy, 1 - accuracy)


def hits(directions: Floats, displacements: Floats, y: Labels) -> Floats:
    """`(k, labelled pairs)`: the share of a pair's templates that each direction gets right."""
    chosen = displacements[y >= 0] @ directions.T > 0
    return (chosen == y[y >= 0, None, None]).mean(1).T


def cosines(directions: Floats, references: Floats) -> Floats:
    """Absolute cosines `(k, references)` between unit vectors, whose signs mean nothing."""
    return np.abs(directions @ references.T)


def probability_bins(probabilities: Floats, bins: int) -> NDArray[np.intp]:
    return np.minimum((probabilities * bins).astype(np.intp), bins - 1)


def calibration_error(y: Labels, probabilities: Floats, bins: int = 10) -> float:
    """Over equal-width bins, the mean gap between the probability given and the share of 1s."""
    gaps = np.bincount(probability_bins(probabilities, bins), weights=probabilities - y)
    return float(np.abs(gaps).sum() / len(y))
