"""GPP as a scikit-learn classifier."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from probebook.errors import ProbebookError
from probebook.gpp import prior
from probebook.gpp.arrays import Array, beside, library_of, to_numpy
from probebook.gpp.columns import check_columns, remember_columns
from probebook.gpp.posterior import Latent, LogNormal, Measures, Rows, Sums, features, integrate
from probebook.hardware import accelerator
from probebook.probes.inputs import (
    Floats,
    Labels,
    as_labels,
    as_numbers,
    check_choice,
    check_count,
    check_positive,
)

# Rows that are in float64 at one time, which bounds the memory beyond the input.
_CHUNK = 2048


class GPP(ClassifierMixin, BaseEstimator):
    """A Gaussian Process Probe (Wang et al., 2023): a distribution over linear probes.

    `X` is `(N, d)`, NumPy or torch, and is used as it is, without normalisation. N may be 0. `y`
    holds 0 and 1. The cost is linear in N once N exceeds d.

    Args:
        eps: Before any observation, the probability at a query is about Beta(eps, eps). Give a
            pair (for label 1, for label 0) to favour one label.
        strength: How many counts one observation adds to that Beta distribution.
        learn_prior: "symmetric" fits one ε and the strength to the observations, starting from
            the values given; "asymmetric" fits an ε for each label. Either keeps all the
            observations in memory.
        centre: Subtract the observations' mean from every input. The kernel is a cosine, so
            without this, embeddings with a large common part all look alike. It keeps all the
            observations in memory.
        device: By default CUDA if there is one, else the CPU. It must have float64.

    Attributes:
        eps_: The pair of ε in use.
        strength_: The strength in use.
    """

    # What an estimator that was pickled without these has.
    centre = False
    _origin: Any = 0.0
    _uncentred: tuple[NDArray[Any], Array] | None = None
    _setting: Array  # (ε_α, ε_β, s), in the library and on the device in use.

    def __init__(
        self,
        eps: float | tuple[float, float] = 0.1,
        strength: float = 5.0,
        *,
        learn_prior: Literal["symmetric", "asymmetric"] | None = None,
        centre: bool = False,
        device: str | None = None,
    ) -> None:
        self.eps, self.strength = eps, strength
        self.learn_prior, self.centre, self.device = learn_prior, centre, device

    def fit(self, X: Any, y: Any) -> Self:
        """Condition the prior on these observations alone."""
        return self._observe(X, y, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add observations. The result is that of one `fit` on all of them."""
        if classes is not None:
            as_labels(classes, len(classes))
        return self._observe(X, y, getattr(self, "_seen", None))

    def measures(self, X: Any) -> Measures:
        """What the posterior says at each query, as arrays `(M,)`.

        `judged_probability` is the mean probability of label 1. `alea` is the label's expected
        entropy: high where the concept itself is fuzzy. `episteme` is minus the entropy of the
        probability: high where the probe is *sure* of it. `latent_mean` and `latent_variance`
        are the moments of the probability's logit.
        """
        pieces = []
        for psi, (alpha, beta) in self._queries(X, _CHUNK):
            (mean_a, variance_a), (mean_b, variance_b) = alpha.moments(psi), beta.moments(psi)
            mean, variance = mean_a - mean_b, (variance_a + variance_b).clip(min=1e-300)
            integrals = integrate(mean, variance, self._prior_variance)
            pieces.append([*map(to_numpy, (*integrals, mean, variance))])
        return Measures(*np.concatenate(pieces, axis=1))

    def predict_proba(self, X: Any) -> Floats:
        """The judged probabilities of the labels 0 and 1, `(M, 2)`."""
        judged = self.measures(X).judged_probability
        return np.column_stack([1 - judged, judged])

    def predict(self, X: Any) -> Labels:
        """1 where the judged probability is above one half."""
        leads = [to_numpy(a.mean(psi) - b.mean(psi)) for psi, (a, b) in self._queries(X, _CHUNK)]
        return (np.concatenate(leads) > 0).astype(np.int64)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        predicted = self.predict(X)
        return float(np.average(predicted == as_labels(y, len(predicted)), weights=sample_weight))

    def latent_covariance(self, X: Any) -> Floats:
        """The joint covariance `(M, M)` of the logit at the queries."""
        ((psi, (alpha, beta)),) = self._queries(X)
        return to_numpy(alpha.covariance(psi) + beta.covariance(psi))

    def sample(self, X: Any, draws: int = 1, random_state: Any = None) -> Floats:
        """Probes drawn from the posterior, as their probabilities `(draws, M)` at the queries."""
        check_count("draws", draws)
        ((psi, (alpha, beta)),) = self._queries(X)
        rng = check_random_state(random_state)
        noise = beside(psi, rng.standard_normal((2, draws, psi.shape[1])))
        return expit(to_numpy(alpha.sample(psi, noise[0]) - beta.sample(psi, noise[1])))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _observe(self, X: Any, y: Any, seen: Rows | Sums | None) -> Self:
        setting = self._given_setting()
        if seen is not None:  # Observations stay where the first ones are.
            setting = beside(self._setting, to_numpy(setting))
        rows = self._matrix(X, None if seen is None else self.n_features_in_)
        labels = beside(setting, as_labels(y, len(rows)) == 1)
        (remember_columns if seen is None else check_columns)(self, X)
        if seen is not None and bool(self.centre) != (self._uncentred is not None):
            raise ProbebookError("centre was changed after the observations came. Call fit.")
        if self.centre and seen is not None and self._uncentred:
            rows = np.concatenate([self._uncentred[0], rows])
            labels, seen = _joined(self._uncentred[1], labels), None
        self._uncentred = (rows.copy(), labels) if self.centre else None
        self._origin = rows.mean(0, np.float64) if self.centre and len(rows) else 0.0
        for start in range(0, len(rows), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            seen = self._add(seen, Rows(self._features(rows[chunk], setting), labels[chunk]))
        if self.learn_prior and isinstance(seen, Sums):
            raise ProbebookError("learn_prior was set after the observations came. Call fit.")
        if self.learn_prior and isinstance(seen, Rows):
            setting = prior.learn(seen, setting, symmetric=self.learn_prior == "symmetric")
        self._seen, self._setting = seen, setting
        self._latents = None if seen is None else self._condition(seen)
        self._prior_variance = LogNormal.like_gamma(setting[:2]).variance.sum().item()
        alpha, beta, self.strength_ = setting.tolist()
        self.eps_, self.classes_ = (alpha, beta), np.array([0, 1])
        self.n_features_in_: int = rows.shape[1]
        return self

    def _add(self, seen: Rows | Sums | None, new: Rows) -> Rows | Sums:
        if isinstance(seen, Sums):
            return seen + new.sums()
        if seen is not None:
            new = Rows(_joined(seen.features, new.features), _joined(seen.labels, new.labels))
        return new if self.learn_prior or new.is_wide else new.sums()

    def _condition(self, seen: Rows | Sums) -> list[Latent]:
        if isinstance(seen, Rows) and not seen.is_wide:
            seen = seen.sums()
        alpha, beta, strength = self._setting
        return [Latent.given(seen, 1, alpha, strength), Latent.given(seen, 0, beta, strength)]

    def _queries(self, X: Any, chunk: int | None = None) -> Iterator[tuple[Array, list[Latent]]]:
        """The queries' features, a chunk at a time, with f_α and f_β."""
        check_is_fitted(self)
        check_columns(self, X)
        rows = self._matrix(X, self.n_features_in_ or None)
        for part in np.split(rows, range(chunk, len(rows), chunk)) if chunk else [rows]:
            psi = self._features(part, self._setting)
            yield psi, self._latents or self._condition(Rows(psi[:0], psi[:0, 0] > 0))

    def _features(self, rows: NDArray[Any], setting: Array) -> Array:
        centred = rows - self._origin if np.any(self._origin) else rows
        return features(beside(setting, centred.astype(np.float64, copy=False)))

    def _given_setting(self) -> Array:
        pair = isinstance(self.eps, tuple | list) and len(self.eps) == 2
        values: Any = self.eps if pair else (self.eps, self.eps)
        for name, value in (("eps", values[0]), ("eps", values[1]), ("strength", self.strength)):
            check_positive(name, value)
        check_choice("learn_prior", self.learn_prior, (None, "symmetric", "asymmetric"))
        setting = np.array([*values, self.strength], np.float64)
        if (device := accelerator(self.device)) is None:
            return setting
        return torch.tensor(setting, device=device)

    @staticmethod
    def _matrix(X: Any, width: int | None) -> NDArray[Any]:
        rows = as_numbers(X, "X")
        if rows.shape == (0,):
            rows = rows.reshape(0, width or 0)
        if rows.ndim != 2 or (len(rows) and not rows.shape[1]):
            raise ProbebookError(f"X must have the shape (N, d), not {rows.shape}.")
        if width is not None and rows.shape[1] != width:
            raise ProbebookError(f"X has {rows.shape[1]} features, but GPP was fitted on {width}.")
        return rows


def _joined(first: Array, second: Array) -> Array:
    return library_of(first).concatenate([first, second])
