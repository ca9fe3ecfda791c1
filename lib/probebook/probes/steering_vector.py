"""The vector to add to a model's states, which is not the one that reads them.

A probe reads θᵀ(x − μ)/σ, so its reading vector is θ/σ. A step along θ in that normalised space is
a step along σθ in the model's own. The two agree only where all features vary alike.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from probebook.errors import ProbebookError
from probebook.probes.baselines import Baseline, as_states, contrasts
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, as_answer_order, as_labels


class SteeringVector(NamedTuple):
    direction: Floats
    gap: float

    @property
    def vector(self) -> Floats:
        return self.gap * self.direction


def steering_vector(
    probe: PairProbe, X: Any = None, y: Any = None, answer_order: Any = None
) -> SteeringVector:
    """A fitted probe's direction in raw activation space, to add to a model's states.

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
    """σθ at unit length, with σ averaged over the sides and the templates."""
    if not isinstance(probe, PairProbe):
        raise ProbebookError(f"A {type(probe).__name__} has no direction to steer along.")
    check_is_fitted(probe)
    scaling = probe._scaling if isinstance(probe, Baseline) else probe._normalisation
    spread = scaling.spread.mean((0, 1))
    return spread * probe.direction_ / np.linalg.norm(spread * probe.direction_)


def class_difference(probe: PairProbe, X: Any, y: Any = None, answer_order: Any = None) -> Floats:
    """The mean true statement minus the mean false one, `(d,)`. Each side is taken apart."""
    states, answers = as_states(X), probe.predict(X, answer_order)
    labels = answers if y is None else as_labels(y, len(states))
    if not np.ptp(labels):
        raise ProbebookError("A class gap needs both true and false statements.")
    if probe._answer_means is not None:
        states = probe._answer_means(states, as_answer_order(answer_order, len(states)))
    rows = contrasts(states).mean(1) / states.shape[2]
    return rows[labels == 1].mean(0) - rows[labels == 0].mean(0)
