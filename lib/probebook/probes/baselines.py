"""The field's supervised baselines. They read single statements as well as pairs."""

from typing import Any, Self

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from probebook.errors import ProbebookError
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, Labels, as_answer_order, as_labels, as_numbers, as_pairs
from probebook.probes.normalisation import AnswerMeans, Normalisation


def as_states(X: Any) -> Floats:
    """Pairs as `(n, templates, 2, d)`, and single statements as `(n, 1, 1, d)`."""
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
    """What a probe judges, `(n, templates, …)`: positive minus negative, or a statement alone."""
    return halves[:, :, 1] - halves[:, :, 0] if halves.shape[2] == 2 else halves[:, :, 0]


class Baseline(PairProbe):
    """A linear classifier of standardised statements `(n, d)`, or of pairs' displacements.

    Its margin is θᵀ(φ⁺ − φ⁻) + `bias_`, or θᵀφ + `bias_`.
    """

    def fit(self, X: Any, y: Any = None, answer_order: Any = None) -> Self:
        """Learn the normalisation, the direction and the threshold."""
        states, means = as_states(X), None
        if y is None:
            raise ProbebookError(f"{type(self).__name__} needs labels: call fit(X, y).")
        if np.ptp(labels := as_labels(y, len(states))) == 0:
            raise ProbebookError(f"Every training label is {labels[0]}, and a probe needs both.")
        if answer_order is not None:
            order = as_answer_order(answer_order, len(as_pairs(X)))
            means = AnswerMeans.of(states, order)
            states = means(states, order)
        self._normalisation, self._answer_means = Normalisation.of(states), means
        rows = self._rows(states)
        weights, bias = self._solve(rows, labels) if np.abs(rows).max() > 1e-4 else (0 * rows[0], 0)
        if not (norm := float(np.linalg.norm(weights))):
            raise ProbebookError(
                "The states do not differ between the labels, so there is nothing to probe. Layer "
                "0 often looks like this, since it holds the last token alone."
            )
        self.direction_, self.norm_, self.bias_ = weights / norm, norm, float(bias / norm)
        self.classes_ = np.array([0, 1])
        return self

    def needs_labels(self) -> bool:
        return True

    def orient(self, X: Any, y: Any, answer_order: Any = None) -> Self:
        """Leaves the probe as it is: its training labels gave it its sign."""
        return self

    def project(self, X: Any, answer_order: Any = None) -> Floats:
        """Every statement's projection: the shape of `X` without its last axis."""
        weights, offsets = self.raw_weights()
        projections = np.einsum("...d,...d->...", self._centred(X, answer_order), weights)
        return (projections + offsets).reshape(np.shape(X)[:-1])

    def decision_function(self, X: Any, answer_order: Any = None) -> Floats:
        """The margin `(n,)`. Above zero, the statement, or the positive one, is called true."""
        projections = self.project(X, answer_order)
        return contrasts(projections.reshape(-1, *self._normalisation.mean.shape[:2])).mean(1)

    def raw_weights(self) -> tuple[Floats, Floats]:
        """As for every probe. Single statements have one template and one side."""
        check_is_fitted(self)
        weights = self._scaling.gain * self.direction_
        offsets = -(weights * self._scaling.mean).sum(-1)
        return weights, offsets + self.bias_ * np.array([1] if self._single else [-0.5, 0.5])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags

    @property
    def _single(self) -> bool:
        return self._normalisation.mean.shape[1] == 1

    @property
    def _scaling(self) -> Normalisation:
        """What leads to the space that `direction_` is in."""
        return self._normalisation

    def _centred(self, X: Any, answer_order: Any) -> Floats:
        states = as_states(X)
        if (states.shape[2] == 1) != self._single:
            fitted = "single statements, (n, d)" if self._single else "pairs, (n, 2, d)"
            raise ProbebookError(f"The probe was fitted on {fitted}, but X is {np.shape(X)}.")
        return self._as_trained(states, answer_order)

    def _rows(self, states: Floats) -> Floats:
        return contrasts(self._scaling(states)).mean(1)

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        """The weights and the intercept."""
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
        usual = self._normalisation
        return Normalisation(usual.mean, np.ones_like(usual.gain)) if self._single else usual

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        false, true = rows[y == 0].mean(0), rows[y == 1].mean(0)
        return true - false, (false - true) @ (true + false) / 2


class LDA(Baseline):
    """scikit-learn's linear discriminant, with Ledoit and Wolf's shrinkage of the covariance."""

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        if np.bincount(y).min() < 2:
            raise ProbebookError("LDA needs at least two training rows of each label.")
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(rows, y)
        return model.coef_[0], model.intercept_[0]


class Logistic(Baseline):
    """scikit-learn's logistic regression, with its default penalty."""

    def _solve(self, rows: Floats, y: Labels) -> tuple[Floats, float]:
        model = LogisticRegression(max_iter=2000).fit(rows, y)
        return model.coef_[0], model.intercept_[0]


BASELINES = {"Mass-mean": MassMean(), "LDA": LDA(), "Logistic": Logistic()}
