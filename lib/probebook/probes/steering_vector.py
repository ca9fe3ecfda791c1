"""Turn a fitted probe into the vector to add to a model's states.

A probe reads θᵀ(x − μ)/σ, so its reading vector is θ/σ. A step along θ in that normalised space is
a step along σθ in the model's own. The two agree only where all features vary alike.
"""

from typing import Any, NamedTuple

import scipy.linalg
from sklearn.utils.validation import check_is_fitted

from probebook.errors import ProbebookError
from probebook.probes.baselines import as_states, contrasts
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, as_labels


class SteeringVector(NamedTuple):
    """A unit direction in raw activation space, and the gap between the class means along it."""

    direction: Floats
    gap: float

    @property
    def vector(self) -> Floats:
        """The direction, at the length of the gap."""
        return self.gap * self.direction


def steering_vector(
    probe: PairProbe, X: Any = None, y: Any = None, answer_order: Any = None
) -> SteeringVector:
    """Return a fitted probe's direction in raw activation space, to add to a model's states.

    Args:
        probe: Any probe with a `direction_`.
        X: The activations to measure the gap on. A probe from `probebook fit` needs none: it keeps
            the gap of its training rows.
        y: Their labels. By default the probe's own answers, so that no label is read.
        answer_order: For a probe that was centred by answer.

    Returns:
        The unit `direction`, `(d,)`, which points to what the probe calls true; the `gap` along it
        between the means of the true and the false statements; and their product, `vector`.
    """
    direction = steering_direction(probe)
    if X is not None:
        difference = class_difference(probe, X, y, answer_order)
    elif hasattr(probe, "class_difference_"):
        difference = probe.class_difference_
    else:
        raise ProbebookError(
            "This probe does not hold its class gap. Fit it again with `probebook fit`, or give "
            "pb.steering_vector its training activations."
        )
    return SteeringVector(direction, abs(float(difference @ direction)))


def steering_direction(probe: PairProbe) -> Floats:
    """Return σθ at unit length, with σ averaged over the sides and the templates."""
    if not isinstance(probe, PairProbe):
        raise ProbebookError(f"A {type(probe).__name__} has no direction to steer along.")
    check_is_fitted(probe)
    spread = probe._scaling.standard_deviation.mean((0, 1))
    raw_direction = spread * probe.direction_
    # Unlike NumPy's norm, SciPy's neither overflows nor vanishes at extreme scales.
    return raw_direction / scipy.linalg.norm(raw_direction)


def class_difference(probe: PairProbe, X: Any, y: Any = None, answer_order: Any = None) -> Floats:
    """Return the mean true statement minus the mean false one, `(d,)`.

    For pairs it is measured on each side separately, and averaged, so the answer word cancels.
    """
    states = as_states(X)
    answers = probe.predict(X, answer_order)
    labels = answers if y is None else as_labels(y, len(states))
    if labels.min() == labels.max():
        raise ProbebookError("A class gap needs both true and false statements.")
    if probe._file_means is not None:
        labels = labels ^ probe._file_means.reversed(states)
    states = probe._check_and_centre(states, answer_order)
    sides = states.shape[2]
    rows = contrasts(states).mean(1) / sides
    return rows[labels == 1].mean(0) - rows[labels == 0].mean(0)
