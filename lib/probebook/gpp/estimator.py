"""GPP as a scikit-learn classifier. The mathematics is in `posterior`."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from probebook.errors import ProbebookError
from probebook.gpp import posterior, prior
from probebook.gpp.posterior import Latent, Measures, Rows, Sums
from probebook.hardware import choose_device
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


@dataclass(eq=False, repr=False)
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
            without this, embeddings with a large common part all look alike. But that part can also
            be what gives an unfamiliar input away. It keeps all the observations in memory.
        device: By default CUDA if there is one, else the CPU. It must have float64.

    Attributes:
        eps_: The pair of ε in use.
        strength_: The strength in use.
    """

    eps: float | tuple[float, float] = 0.1
    strength: float = 5.0
    _: KW_ONLY
    learn_prior: Literal["symmetric", "asymmetric"] | None = None
    centre: bool = False
    device: str | None = None

    _origin: Any = field(default=0.0, init=False)  # What is subtracted from every input.
    # With `centre`, all the inputs and their labels.
    _uncentred: tuple[NDArray[Any], Tensor] | None = field(default=None, init=False)
    _seen: Rows | Sums | None = field(init=False)  # The observations so far.
    _setting: Tensor = field(init=False)  # (ε_α, ε_β, s), on the device in use.
    _latents: tuple[Latent, Latent] | None = field(init=False)  # f_α and f_β, after observations.

    def fit(self, X: Any, y: Any) -> Self:
        """Condition the prior on these observations alone."""
        if hasattr(self, "about_"):  # What `load_probe` said of the earlier observations.
            del self.about_
        return self._observe(X, y, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add observations. The result is that of one `fit` on all of them."""
        if classes is not None:
            as_labels(classes, len(classes))
        return self._observe(X, y, getattr(self, "_seen", None))

    def measures(self, X: Any) -> Measures:
        """Compute what the posterior says at each query, as arrays `(M,)`.

        `judged_probability` is the mean probability of label 1. `alea` is the label's expected
        entropy: near the observations, it is high where the concept itself is fuzzy. Far from all
        of them it is only the prior's. `episteme` is minus the entropy of the probability: high
        where the probe is *sure* of it. `latent_mean` and `latent_variance` are the moments of the
        probability's logit, and that variance is high where no observation resembles the query.
        """
        chunks = []
        for psi, alpha, beta in self._at_queries(X, _CHUNK):
            mean = alpha.mean(psi) - beta.mean(psi)
            variance = (alpha.variance(psi) + beta.variance(psi)).clamp(min=1e-300)
            chunks.append(posterior.measures(mean, variance, prior.prior_variance(self._setting)))
        return Measures(*np.concatenate(chunks, axis=1))

    def predict_proba(self, X: Any) -> Floats:
        """Give the judged probabilities of the labels 0 and 1, `(M, 2)`."""
        judged = self.measures(X).judged_probability
        return np.column_stack([1 - judged, judged])

    def predict(self, X: Any) -> Labels:
        """Give 1 where the judged probability is above one half, and 0 elsewhere."""
        chunks = self._at_queries(X, _CHUNK)
        means = torch.cat([alpha.mean(psi) - beta.mean(psi) for psi, alpha, beta in chunks])
        return (means > 0).long().cpu().numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy of `predict`."""
        predicted = self.predict(X)
        return float(np.average(predicted == as_labels(y, len(predicted)), weights=sample_weight))

    def latent_covariance(self, X: Any) -> Floats:
        """Give the joint covariance `(M, M)` of the logit at the queries."""
        psi, alpha, beta = next(self._at_queries(X))
        return (alpha.covariance(psi) + beta.covariance(psi)).cpu().numpy()

    def sample(self, X: Any, draws: int = 1, random_state: Any = None) -> Floats:
        """Draw probes from the posterior, and give their probabilities `(draws, M)` at `X`."""
        check_count("draws", draws)
        psi, alpha, beta = next(self._at_queries(X))
        rng = check_random_state(random_state)
        noise = psi.new_tensor(rng.standard_normal((2, draws, psi.shape[1])))
        logits = alpha.sample(psi, noise[0]) - beta.sample(psi, noise[1])
        return logits.sigmoid().cpu().numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. Some releases kept NumPy arrays where there are tensors, so convert those."""
        super().__setstate__(state)
        if not isinstance(state.get("_setting"), np.ndarray):
            return
        self._setting = torch.tensor(self._setting)
        if self._uncentred is not None:
            self._uncentred = (self._uncentred[0], torch.tensor(self._uncentred[1]))
        if self._seen is not None:
            tensors = {name: torch.tensor(array) for name, array in vars(self._seen).items()}
            self._seen = type(self._seen)(**tensors)
            self._latents = self._condition(self._seen)

    def _as_arrays(self) -> dict[str, NDArray[Any]]:
        """Give what fitting has kept, for `save_probe`."""
        kept = {"setting": self._setting, "width": self.n_features_in_}
        kept |= vars(self._seen) if self._seen else {}
        if self._uncentred is not None:
            inputs, labels = self._uncentred
            kept |= {"inputs": inputs, "input_labels": labels, "origin": self._origin}
        return {name: as_numbers(values, name) for name, values in kept.items()}

    def _from_arrays(self, arrays: dict[str, NDArray[Any]]) -> Self:
        """Restore what `_as_arrays` gave, for `load_probe`."""
        device = choose_device(self.device, mps=False)
        kept = {name: torch.tensor(values, device=device) for name, values in arrays.items()}
        if "inputs" in kept:
            self._uncentred = (arrays["inputs"], kept["input_labels"])
            self._origin = arrays["origin"]
        rows = Rows(kept["features"], kept["labels"]) if "features" in kept else None
        seen = Sums(kept["outer"], kept["total"]) if "outer" in kept else rows
        return self._keep(seen, kept["setting"], int(kept["width"]))

    def _observe(self, X: Any, y: Any, seen: Rows | Sums | None) -> Self:
        """Condition on `X` and `y`, and on the earlier observations `seen` if there are any."""
        is_first = seen is None
        # Later observations go to the device that holds the first ones.
        device = choose_device(self.device, mps=False) if is_first else self._setting.device
        setting = torch.tensor(self._checked_setting(), dtype=torch.float64, device=device)
        inputs = _as_matrix(X, None if is_first else self.n_features_in_)
        labels = torch.tensor(as_labels(y, len(inputs)) == 1, device=device)
        self._check_column_names(X, reset=is_first)
        if not is_first and bool(self.centre) != (self._uncentred is not None):
            raise ProbebookError("centre was changed after the observations came. Call fit.")
        if self.learn_prior and isinstance(seen, Sums):
            raise ProbebookError("learn_prior was set after the observations came. Call fit.")

        if not is_first and self._uncentred is not None:
            # New inputs move the mean, which changes every feature. So start again with them all.
            inputs = np.concatenate([self._uncentred[0], inputs])
            labels = torch.cat([self._uncentred[1], labels])
            seen = None
        self._uncentred = (inputs.copy(), labels) if self.centre else None
        self._origin = inputs.mean(0, np.float64) if self.centre and len(inputs) else 0.0

        for start in range(0, len(inputs), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            seen = self._add(seen, Rows(self._features(inputs[chunk], device), labels[chunk]))
        if self.learn_prior and isinstance(seen, Rows):
            setting = prior.learn(seen, setting, symmetric=self.learn_prior == "symmetric")

        return self._keep(seen, setting, inputs.shape[1])

    def _keep(self, seen: Rows | Sums | None, setting: Tensor, width: int) -> Self:
        """Keep the observations and (ε_α, ε_β, s), and compute the posterior from them."""
        self._seen = seen
        self._setting = setting
        self._latents = None if seen is None else self._condition(seen)
        eps_alpha, eps_beta, self.strength_ = setting.tolist()
        self.eps_ = (eps_alpha, eps_beta)
        self.classes_ = np.array([0, 1])
        self.n_features_in_: int = width
        return self

    def _add(self, seen: Rows | Sums | None, new: Rows) -> Rows | Sums:
        """Join old and new observations, in the smaller form. Learning the prior needs `Rows`."""
        if isinstance(seen, Sums):
            return seen + new.sums()
        if seen is not None:
            features = torch.cat([seen.features, new.features])
            new = Rows(features, torch.cat([seen.labels, new.labels]))
        return new if self.learn_prior or new.is_wide else new.sums()

    def _condition(self, seen: Rows | Sums) -> tuple[Latent, Latent]:
        """Compute the posteriors of f_α and f_β."""
        if isinstance(seen, Rows) and not seen.is_wide:
            seen = seen.sums()
        eps_alpha, eps_beta, strength = self._setting
        return Latent.given(seen, 1, eps_alpha, strength), Latent.given(seen, 0, eps_beta, strength)

    def _at_queries(
        self, X: Any, chunk_size: int | None = None
    ) -> Iterator[tuple[Tensor, Latent, Latent]]:
        """Yield the queries' features, whole or a chunk at a time, each with f_α and f_β."""
        check_is_fitted(self)
        self._check_column_names(X, reset=False)
        queries = _as_matrix(X, self.n_features_in_ or None)
        edges = range(chunk_size, len(queries), chunk_size) if chunk_size else []
        for chunk in np.split(queries, edges):
            psi = self._features(chunk, self._setting.device)
            if self._latents is None:  # With no observations, only the queries tell the width.
                nothing = Rows(psi[:0], psi.new_zeros(0, dtype=torch.bool))
                yield psi, *self._condition(nothing)
            else:
                yield psi, *self._latents

    def _features(self, inputs: NDArray[Any], device: torch.device) -> Tensor:
        centred = inputs.astype(np.float64) - self._origin
        return posterior.features(torch.as_tensor(centred, device=device))

    def _checked_setting(self) -> list[float]:
        """Check the arguments, and give (ε_α, ε_β, s)."""
        is_pair = isinstance(self.eps, tuple | list) and len(self.eps) == 2
        both_eps: Any = self.eps if is_pair else (self.eps, self.eps)
        for eps in both_eps:
            check_positive("eps", eps)
        check_positive("strength", self.strength)
        check_choice("learn_prior", self.learn_prior, (None, "symmetric", "asymmetric"))
        return [float(value) for value in (*both_eps, self.strength)]

    def _check_column_names(self, X: Any, *, reset: bool) -> None:
        """Note a data frame's column names, or refuse names that differ from those noted."""
        if len({isinstance(name, str) for name in getattr(X, "columns", ())}) > 1:
            X = X.rename(columns=str)  # scikit-learn refuses a mixture of texts and numbers.
        try:
            validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        except ValueError as error:
            raise ProbebookError(str(error)) from None


def _as_matrix(X: Any, width: int | None) -> NDArray[Any]:
    """Check that `X` is `(N, d)`, and that d is `width` if that is known."""
    rows = as_numbers(X, "X")
    if rows.shape == (0,):
        rows = rows.reshape(0, width or 0)
    if rows.ndim != 2 or (len(rows) and not rows.shape[1]):
        raise ProbebookError(f"X must have the shape (N, d), not {rows.shape}.")
    if width is not None and rows.shape[1] != width:
        raise ProbebookError(f"X has {rows.shape[1]} features, but GPP was fitted on {width}.")
    return rows
