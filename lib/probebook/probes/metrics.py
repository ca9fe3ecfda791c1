"""Measures of accuracy, similarity and calibration."""

from typing import Any

import numpy as np

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats, as_labels


def sign_free_accuracy(y_true: Any, y_pred: Any) -> float:
    """Return the paper's metric, max(a, 1 − a): the accuracy a of a probe or of its opposite.

    It uses the labels that it is scored on to choose a sign, so it never falls below 0.5.
    """
    count = len(y_true)
    if count == 0:
        raise ProbebookError("An accuracy needs at least one label.")
    accuracy = np.mean(as_labels(y_true, count) == as_labels(y_pred, count))
    return float(sign_free(accuracy))


def sign_free(accuracy: Any) -> Any:
    """Return max(a, 1 − a) for an accuracy a, or for an array of them."""
    return np.maximum(accuracy, 1 - accuracy)


def cosines(directions: Floats, references: Floats) -> Floats:
    """Return the absolute cosines between unit vectors, `(directions, references)`."""
    return np.abs(directions @ references.T)
