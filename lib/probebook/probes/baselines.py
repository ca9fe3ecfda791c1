"""The usual supervised probes: mass-mean, LDA and logistic regression.

They read single statements as well as contrast pairs.
"""

from typing import Any, Self

import numpy as np
import scipy.linalg
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from probebook.errors import ProbebookError
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import (
    FLIP_HALF,
    Floats,
    Labels,
    as_answer_order,
    as_labels,
    as_numbers,
    as_pairs,
)
from probebook.probes.normalisation import AnswerMeans, Normalisation
from probebook.probes.shrinkage import solve_within_class_covariance

# Standardised rows that are all smaller than this hold float32's rounding and nothing else.
_ROUNDING_ERROR = 1e-4
_NOTHING_TO_PROBE = (
    "The states do not differ between the labels, so there is nothing to probe. Layer 0 often "
    "looks like this, since it holds the last token alone."
)


def as_states(X: Any) -> Floats:
    """Check `X`, and return pairs as `(n, templates, 2, d)` or statements as `(n, 1, 1, d)`."""
    states = as_numbers(X, "X").astype(np.float64, copy=False)
    if states.size and (states.ndim == 2 or states.shape[1:-1] == (1, 1)):
        return states.reshape(len(states), 1, 1, -1)
    if states.ndim not in (3, 4) or states.shape[-2] != 2 or not states.size:
        raise ProbebookError(
            "X must have the shape (n, d) for single statements, and (n, 2, d) or "
            f"(n, templates, 2, d) for pairs, not {states.shape}."
        )
    return as_pairs(states)


def contrasts(halves: Floats) -> Floats:
    """Return each pair's positive half minus its negative one, as `(n, templates, …)`.

    A single statement is returned as it is.
    """
    if halves.shape[2] == 2:
        return halves[:, :, 1] - halves[:, :, 0]
    return halves[:, :, 0]


def length(weights: Floats) -> float:
    """Return the length of a classifier's weights, and refuse weights that are all zero."""
    # Unlike NumPy's norm, SciPy's neither overflows nor vanishes at extreme scales.
    norm = float(scipy.linalg.norm(weights))
    if norm == 0:
        raise ProbebookError(_NOTHING_TO_PROBE)
    return norm


class Baseline(PairProbe):
    """A linear classifier of standardised statements `(n, d)`, or of pairs' displacements.

    Its margin is θᵀ(φ⁺ − φ⁻) + `bias_`, or θᵀφ + `bias_`.
    """

    slope_: float  # The log-odds per unit of margin. Only the ready-made truth probe has it.

    def fit(self, X: Any, y: Any = None, answer_order: Any = None) -> Self:
        """Learn the normalisation, the direction and the threshold."""
        states = as_states(X)
        if y is None:
            raise ProbebookError(f"{type(self).__name__} needs labels: call fit(X, y).")
        labels = as_labels(y, len(states))
        are_pairs = states.shape[2] == 2
        if labels.min() == labels.max():
            message = f"Every training label is {labels[0]}, and a probe needs both."
            raise ProbebookError(f"{message} {FLIP_HALF}" if are_pairs else message)
        answer_means = None
        if answer_order is not None:
            order = as_answer_order(answer_order, len(as_pairs(X)))
            answer_means = AnswerMeans.of(states, order)
            states = answer_means(states, order)
        self._forget()
        self._normalisation = Normalisation.of(states)
        self._answer_means = answer_means

        rows = self._rows(states)
        # The rows of pairs are always standardised. Those of statements may have any scale.
        tolerance = _ROUNDING_ERROR if are_pairs else 0
        if np.abs(rows).max() <= tolerance:
            raise ProbebookError(_NOTHING_TO_PROBE)
        weights, bias = self._solve(rows, labels)
        self.norm_ = length(weights)
        self.direction_ = weights / self.norm_
        self.bias_ = float(bias)
        self.classes_ = np.array([0, 1])
        return self

    def needs_labels(self) -> bool:
        """Return True: every baseline trains on labels."""
        return True

    def orient(self, X: Any, y: Any, answer_order: Any = None) -> Self:
        """Return the probe unchanged: its training labels gave it its sign."""
        return self

    def project(self, X: Any, answer_order: Any = None) -> Floats:
        """Return every statement's projection, in the shape of `X` without its last axis."""
        return self._project(self._checked(X), answer_order).reshape(np.shape(X)[:-1])

    def decision_function(self, X: Any, answer_order: Any = None) -> Floats:
        """Return the margins, `(n,)`. Above zero, the (positive) statement is called true."""
        projections = self.project(X, answer_order)
        templates, halves, _ = self._normalisation.mean.shape
        return contrasts(projections.reshape(-1, templates, halves)).mean(1)

    @available_if(lambda probe: hasattr(probe, "slope_"))
    def predict_proba(self, X: Any, answer_order: Any = None) -> Floats:
        """Return the calibrated probabilities of the labels 0 and 1, `(n, 2)`."""
        true = expit(self.slope_ * self.decision_function(X, answer_order))
        return np.column_stack([1 - true, true])

    def raw_weights(self) -> tuple[Floats, Floats]:
        """Return the weights and offsets for activations that are not normalised.

        The shapes are those of `PairProbe`. Single statements have one template and one side.
        """
        weights, offsets = super().raw_weights()
        if self._reads_statements:
            return weights, offsets + self.bias_
        # The margin is positive minus negative, so each side carries half of the bias.
        return weights, offsets + self.bias_ * np.array([-0.5, 0.5])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags

    @property
    def _reads_statements(self) -> bool:
        """Whether the probe was fitted on single statements, and not on pairs."""
        return self._normalisation.mean.shape[1] == 1

    def _checked(self, X: Any) -> Floats:
        """Check that `X` is of the kind that the probe was fitted on, and give it four axes."""
        check_is_fitted(self)
        states = as_states(X)
        if (states.shape[2] == 1) != self._reads_statements:
            fitted = "single statements, (n, d)" if self._reads_statements else "pairs, (n, 2, d)"
            raise ProbebookError(f"The probe was fitted on {fitted}, but X is {np.shape(X)}.")
        return states

    def _rows(self, states: Floats) -> Floats:
        """Return what the classifier sees: one row for each statement or pair, `(n, d)`."""
        return contrasts(self._scaling(states)).mean(1)

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        """Fit the classifier, and return its weights, and its intercept over their `length`."""
        raise NotImplementedError


class MassMean(Baseline):
    """The difference of the class means (Marks and Tegmark, arXiv 2310.06824).

    `X` is single statements `(n, d)`, which are used as they are, or pairs, of which it reads the
    normalised φ⁺ − φ⁻. The threshold lies midway between the two means.

    Attributes:
        direction_: The unit vector from the mean of the label 0 to that of the label 1.
        norm_: The distance between the two means.
    """

    @property
    def _scaling(self) -> Normalisation:
        """Single statements are only centred, so that the direction is in raw space."""
        if self._reads_statements:
            return Normalisation(self._normalisation.mean, np.ones_like(self._normalisation.gain))
        return self._normalisation

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        false_mean, true_mean = rows[y == 0].mean(0), rows[y == 1].mean(0)
        weights = true_mean - false_mean
        midpoint = (true_mean + false_mean) / 2
        direction = weights / length(weights)
        return weights, -direction @ midpoint


class LDA(Baseline):
    """The linear discriminant, with Ledoit and Wolf's shrinkage of the covariance.

    It equals scikit-learn's `LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")`, whose
    cost grows as d³ however few the rows are.
    """

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        if np.bincount(y).min() < 2:
            raise ProbebookError("LDA needs at least two training rows of each label.")
        false_rows, true_rows = rows[y == 0], rows[y == 1]
        false_mean, true_mean = false_rows.mean(0), true_rows.mean(0)
        weights = solve_within_class_covariance([false_rows, true_rows], true_mean - false_mean)
        midpoint = (true_mean + false_mean) / 2
        intercept = np.log(len(true_rows) / len(false_rows)) - weights @ midpoint
        return weights, intercept / length(weights)


class Logistic(Baseline):
    """scikit-learn's logistic regression, with its default penalty."""

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        model = LogisticRegression(max_iter=2000).fit(rows, y)
        weights = model.coef_[0]
        return weights, model.intercept_[0] / length(weights)


BASELINES = {"Mass-mean": MassMean(), "LDA": LDA(), "Logistic": Logistic()}
