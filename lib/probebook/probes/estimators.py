"""The probes of contrast pairs, as scikit-learn classifiers.

`PairProbe.fit` gives the pairs to a `Trainer`, calls the method's `_train`, keeps the restart with
the lowest loss, and chooses its sign. Each method below lists its settings as dataclass fields,
and its `_train` says which loss is minimised, on what. The equations are in `losses.py`.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, Self, get_args

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from probebook.errors import ProbebookError
from probebook.probes import losses
from probebook.probes.exact import solve_vinc
from probebook.probes.file_means import FileMeans, exchange_halves
from probebook.probes.inputs import (
    Floats,
    Labels,
    as_answer_order,
    as_labels,
    as_pairs,
    check_both_labels,
    check_choice,
    check_count,
    check_lambda,
)
from probebook.probes.normalisation import AnswerMeans, Normalisation
from probebook.probes.training import Probes, Trainer

# The parameters that an estimator passes on to its `Trainer`, if it has them.
_TRAINER_OPTIONS = ("epochs", "learning_rate", "random_state", "device")
# What a fit, or a saved file, leaves on a probe.
_FITTED = ("direction_", "norm_", "bias_", "classes_", "about_", "class_difference_", "slope_")
# Fewer pairs than this, given to `orient`, say little about the layout of the training pairs.
_MANY_PAIRS = 20
# A probe that gets this share of them right was not spoilt by that layout.
_CLEAR_SIGN = 0.75


class PairProbe(ClassifierMixin, BaseEstimator):
    """The base class of the probes: a direction in the space of normalised contrast pairs.

    `X` is raw activations, NumPy or torch, of shape `(n, 2, d)` or `(n, templates, 2, d)`, where
    `X[..., 0, :]` is the negative statement. `y` is 1 where the positive statement is true.
    Each side is centred on its own mean, so the true statement must be on each side in about half
    of the pairs.

    With more than two answers, give `fit` the `answer_order`, `(n, 2)`: a number for the answer
    that ends each half. The probe then centres each half by its answer's training mean, so that it
    cannot read the word, and needs the `answer_order` of every pair that it is asked about.

    Attributes:
        direction_: The unit vector θ, `(d,)`, in normalised space.
        norm_: The length that training gave θ. Only `outputs` depends on it.
        bias_: The b of `outputs`; 0 for a probe that has none.
    """

    _normalisation: Normalisation
    _answer_means: AnswerMeans | None = None
    _file_means: FileMeans | None = None  # Only `probebook fit` sets them.

    def fit(self, X: Any, y: Any = None, answer_order: Any = None) -> Self:
        """Learn the normalisation and the direction. Without `y`, the sign is arbitrary."""
        pairs = as_pairs(X)
        labels = None if y is None else as_labels(y, len(pairs))
        check_both_labels(labels)
        settings = self.get_params()
        check_count("restarts", settings.get("restarts", 1))
        answer_means = None
        centred = pairs
        if answer_order is not None:
            order = as_answer_order(answer_order, len(pairs))
            answer_means = AnswerMeans.of(pairs, order)
            centred = answer_means(pairs, order)

        options = {name: settings[name] for name in _TRAINER_OPTIONS if name in settings}
        trainer = Trainer(centred, **options)
        best = self._train(trainer, labels).best()
        self._forget()
        self._normalisation, self._answer_means = trainer.normalisation, answer_means
        self.norm_ = float(np.linalg.norm(best.weights))
        self.bias_ = float(best.bias[0])
        self.direction_: Floats = best.directions[0]
        self.classes_ = np.array([0, 1])
        if labels is not None:
            self._choose_sign(pairs, labels, answer_order)
        return self

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        """Train all the restarts. `fit` keeps the one with the lowest loss."""
        raise NotImplementedError

    def _train_at(self, trainer: Trainer, lams: Sequence[float]) -> Probes:
        """Train one probe for each λ, in one batch. Only a method with a search for λ needs it."""
        raise NotImplementedError

    def needs_labels(self) -> bool:
        """Tell whether training needs labels. Otherwise they only decide the probe's sign."""
        return False

    def orient(self, X: Any, y: Any, answer_order: Any = None) -> Self:
        """Reverse the fitted probe if it gets most of these pairs wrong. A few are enough."""
        self._choose_sign(X, y, answer_order)
        getattr(self, "about_", {}).pop("sign", None)  # A saved probe's may have been unknown.
        if len(y) >= _MANY_PAIRS and self.score(X, y, answer_order=answer_order) < _CLEAR_SIGN:
            check_both_labels(y)
        return self

    def reverse(self) -> Self:
        """Give the fitted probe the opposite sign, so that it chooses the other half."""
        self.direction_ = -self.direction_
        self.bias_ = -self.bias_
        return self

    def project(self, X: Any, answer_order: Any = None) -> Floats:
        """Return θᵀφ for every normalised statement, in the shape of `X` without its last axis."""
        check_is_fitted(self)
        return self._project(as_pairs(X), answer_order).reshape(np.shape(X)[:-1])

    def decision_function(self, X: Any, answer_order: Any = None) -> Floats:
        """Return θᵀ(φ⁺ − φ⁻), averaged over templates. Above zero, the positive half is chosen."""
        projections = self.project(X, answer_order)
        return _mean_over_templates(projections[..., 1] - projections[..., 0])

    def predict(self, X: Any, answer_order: Any = None) -> Labels:
        """Return 1 where the probe chooses the positive statement, and 0 elsewhere."""
        return (self.decision_function(X, answer_order) > 0).astype(np.int64)

    def score(self, X: Any, y: Any, sample_weight: Any = None, answer_order: Any = None) -> float:
        """Return the plain accuracy a. The paper's max(a, 1 − a) is `sign_free_accuracy`."""
        predicted = self.predict(X, answer_order)
        correct = predicted == as_labels(y, len(predicted))
        return float(np.average(correct, weights=sample_weight))

    def raw_weights(self) -> tuple[Floats, Floats]:
        """Return the probe's weights and offsets for activations that are not normalised.

        `project(X)` equals `(X * weights).sum(-1) + offsets`.
        Each side has its own normalisation, so `weights` is `(templates, 2, d)` and `offsets` is
        `(templates, 2)`. If the probe centres by answer or by file, `X` is centred likewise.
        """
        check_is_fitted(self)
        weights = self._scaling.gain * self.direction_
        offsets = -(weights * self._scaling.mean).sum(-1)
        return weights, offsets

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.classifier_tags.multi_class = False
        tags.target_tags.required = self.needs_labels()
        return tags

    @property
    def _scaling(self) -> Normalisation:
        """The map from raw activations to the space that `direction_` is in."""
        return self._normalisation

    def _forget(self) -> None:
        """Drop what was fitted or loaded before, so that none of it describes the next fit."""
        for name in _FITTED:
            if name in vars(self):
                delattr(self, name)
        self._answer_means = self._file_means = None

    def _choose_sign(self, X: Any, y: Any, answer_order: Any) -> None:
        if self.score(X, y, answer_order=answer_order) < 0.5:
            self.reverse()

    def _project(self, states: Floats, answer_order: Any) -> Floats:
        """Return the projections of states with four axes, as `(n, templates, halves)`."""
        weights, offsets = self.raw_weights()
        centred = self._check_and_centre(states, answer_order)
        # Not a matrix product, whose rounding would depend on the rest of the batch.
        projections = np.einsum("...d,...d->...", centred, weights) + offsets
        if self._file_means is None:
            return projections
        return exchange_halves(projections, self._file_means.reversed(states))

    def _check_and_centre(self, states: Floats, answer_order: Any) -> Floats:
        """Check the states' shape, and centre them by file and by answer as in training."""
        self._normalisation.check(states)
        if self._file_means is not None:
            states = self._file_means(states)
        if self._answer_means is None:
            return states
        if answer_order is None:
            raise ProbebookError(
                "This probe was centred by answer, so it needs answer_order. That of a file is "
                "pb.load_cells(datasets=FILE)[0].answer_order."
            )
        return self._answer_means(states, as_answer_order(answer_order, len(states)))


def _has_sigmoid(probe: "SigmoidProbe") -> bool:
    return probe.sigmoid


@dataclass(eq=False, repr=False, kw_only=True)
class SigmoidProbe(PairProbe):
    """A probe with an output p(φ) = σ(θᵀφ + b)."""

    sigmoid = True  # A `LossProbe` may do without, and then has no probabilities.

    restarts: int = 10
    epochs: int = 1000
    learning_rate: float = 0.01
    random_state: Any = None
    device: str | None = None

    @available_if(_has_sigmoid)
    def logits(self, X: Any, answer_order: Any = None) -> Floats:
        """Return θᵀφ + b for every statement, in the shape of `X` without its last axis."""
        return self.project(X, answer_order) * self.norm_ + self.bias_

    @available_if(_has_sigmoid)
    def outputs(self, X: Any, answer_order: Any = None) -> Floats:
        """Return p(φ) for every statement, in the shape of `X` without its last axis."""
        return expit(self.logits(X, answer_order))

    @available_if(_has_sigmoid)
    def predict_proba(self, X: Any, answer_order: Any = None) -> Floats:
        """Return 1 − p̄ and p̄, `(n, 2)`. p̄ = (p⁺ + 1 − p⁻)/2 is equation 3, over all templates."""
        outputs = self.outputs(X, answer_order)
        mean = _mean_over_templates(outputs[..., 1] + 1 - outputs[..., 0]) / 2
        return np.column_stack([1 - mean, mean])

    def decision_function(self, X: Any, answer_order: Any = None) -> Floats:
        """Return θᵀ(φ⁺ − φ⁻), which has the sign of p̄ − ½.

        With several templates the two signs can differ, so p̄ − ½ itself is returned.
        """
        margins = super().decision_function(X, answer_order)
        templates = len(self._normalisation.mean)
        if templates == 1 or not self.sigmoid:
            return margins
        return self.predict_proba(X, answer_order)[:, 1] - 0.5


class CCS(SigmoidProbe):
    """Contrast-Consistent Search (Burns et al., 2022), equation 2 of Fry et al.

    Args:
        restarts: Probes to train from random starts. The one with the lowest loss is kept.
        epochs: Full-batch AdamW steps.
        learning_rate: AdamW's. Its weight decay is torch's default.
        random_state: Seeds the starts.
        device: Where to train: by default CUDA if there is one, else the CPU.
    """

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        halves = [trainer.negative, trainer.positive]
        return trainer.train_sigmoids(losses.ccs, on=halves, count=self.restarts)


class SupervisedProbe(SigmoidProbe):
    """CCS's probe trained on labels, by squared error. The arguments are those of `CCS`."""

    def needs_labels(self) -> bool:
        """Return True: this probe trains on labels."""
        return True

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        if y is None:
            raise ProbebookError("SupervisedProbe needs labels: call fit(X, y).")
        labels = y.repeat(trainer.templates)
        labelled = labels >= 0  # A negative label marks an unlabelled pair.
        halves = [trainer.negative[labelled], trainer.positive[labelled]]
        loss = partial(losses.supervised, y=trainer.tensor(labels[labelled]))
        return trainer.train_sigmoids(loss, on=halves, count=self.restarts)


@dataclass(eq=False, repr=False)
class MD(PairProbe):
    """The Midpoint-Displacement loss (λ − 1)σ_d² + λσ_m², equation 6 of Fry et al.

    σ_d² and σ_m² are the mean squares of θᵀu and θᵀv, for u = φ⁺ − φ⁻ and v = φ⁺ + φ⁻.

    Args:
        lam: λ, from 0 to 1, as in the equation. For a λ printed in the paper's tables, pass
            λ / (4 − 3λ). "auto" reads no label: it takes the λ whose direction has the highest
            σ_d² / (σ_m² + α), where α is the mean of σ_m² over all directions.
        solver: "exact" takes an eigenvector. "gradient" trains as the paper does, with the
            remaining arguments, which are those of `CCS`.

    Attributes:
        lam_: The λ in use.
    """

    lam: float | Literal["auto"] = 0.5
    _: KW_ONLY
    solver: Literal["exact", "gradient"] = "exact"
    restarts: int = 10
    epochs: int = 1000
    learning_rate: float = 0.01
    random_state: Any = None
    device: str | None = None

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        check_choice("solver", self.solver, ("exact", "gradient"))
        lam = trainer.exact.auto_lambda() if self.lam == "auto" else self.lam
        check_lambda(lam)
        self.lam_ = float(lam)
        return self._train_at(trainer, [self.lam_] * self.restarts)

    def _train_at(self, trainer: Trainer, lams: Sequence[float]) -> Probes:
        if self.solver == "exact":  # The loss is θᵀAθ, so θ is the lowest eigenvector of A.
            # Equal values of λ are solved once, so restarts cost nothing here.
            return trainer.solved([trainer.exact.solve(lam) for lam in lams])
        lam = trainer.tensor(lams)

        def loss(along_u: Tensor, along_v: Tensor) -> Tensor:
            return losses.md((along_u**2).mean(-1), (along_v**2).mean(-1), lam)

        return trainer.train_directions(loss, on=[trainer.u, trainer.v], count=len(lams))


@dataclass(eq=False, repr=False)
class MA(PairProbe):
    """The Mean Absolute loss λσ − (1 − λ)μ, of the size of θᵀu, from Appendix B of Fry et al.

    Args:
        lam: λ, from 0 to 1. The remaining arguments are those of `CCS`.
    """

    lam: float = 0.5
    _: KW_ONLY
    restarts: int = 10
    epochs: int = 1000
    learning_rate: float = 0.01
    random_state: Any = None
    device: str | None = None

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        check_lambda(self.lam)
        return self._train_at(trainer, [self.lam] * self.restarts)

    def _train_at(self, trainer: Trainer, lams: Sequence[float]) -> Probes:
        loss = partial(losses.ma, lam=trainer.tensor(lams))
        return trainer.train_directions(loss, on=[trainer.u], count=len(lams))


@dataclass(eq=False, repr=False)
class SMR(PairProbe):
    """The Square Mean Root loss: `MA` with another mean.

    Args:
        lam: λ, from 0 to 1.
        mean: "root-mean-square" as in the paper's text, or "square-mean-root" as in its code and
            its tables. The remaining arguments are those of `CCS`.
    """

    lam: float = 0.5
    _: KW_ONLY
    mean: losses.SmrMean = "root-mean-square"
    restarts: int = 10
    epochs: int = 1000
    learning_rate: float = 0.01
    random_state: Any = None
    device: str | None = None

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        check_choice("mean", self.mean, get_args(losses.SmrMean))
        check_lambda(self.lam)
        return self._train_at(trainer, [self.lam] * self.restarts)

    def _train_at(self, trainer: Trainer, lams: Sequence[float]) -> Probes:
        loss = partial(losses.smr, lam=trainer.tensor(lams), mean=self.mean)
        return trainer.train_directions(loss, on=[trainer.u], count=len(lams))


class DisplacementPCA(PairProbe):
    """The first principal component of the displacements φ⁺ − φ⁻, which is `MD` at λ = 0."""

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        return trainer.solved([trainer.exact.principal_component()])


@dataclass(eq=False, repr=False, kw_only=True)
class VINC(PairProbe):
    """Variance, invariance and negative covariance: the eigenproblem of EleutherAI's elk.

    The direction is the top eigenvector of a·C_var − (1 − b)·C_inv − b·C_neg. C_inv is the
    covariance of a statement across templates. C_var is that of the statements' means over
    templates, and C_neg the cross-covariance of the two halves' means. With one template and the
    defaults it is `MD` at λ = ½. elk erases the side by LEACE, where this normalises each side.

    Args:
        variance: a, from 0 to 1.
        negation: b, from 0 to 1.
    """

    variance: float = 0.0
    negation: float = 0.5

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        check_lambda(self.variance, "variance")
        check_lambda(self.negation, "negation")
        halves = np.stack([trainer.negative, trainer.positive], axis=1)
        by_template = halves.reshape(-1, trainer.templates, *halves.shape[1:])
        return trainer.solved([solve_vinc(by_template, self.variance, self.negation)])


@dataclass(eq=False, repr=False, kw_only=True)
class RandomProbe(PairProbe):
    """A direction drawn uniformly at random: the floor that the others have to beat.

    Args:
        random_state: Seeds the direction.
    """

    random_state: Any = None

    def _train(self, trainer: Trainer, y: Labels | None) -> Probes:
        return trainer.random(1)


def _mean_over_templates(values: Floats) -> Floats:
    return values.reshape(len(values), -1).mean(1)
