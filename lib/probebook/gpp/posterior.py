"""The posterior of a Gaussian Process Probe (Wang et al., 2023), and the measures read from it.

GPP puts a distribution on the probability g(a) that an activation a has the label 1. At each a,

    g = α / (α + β) = σ(f),    f = f_α − f_β,    f_α = log α,    f_β = log β.

If α and β were Gamma variables, g would be Beta(α's shape, β's shape). Before any observation both
shapes are ε. An observation adds the strength s to α's shape if its label is 1, and to β's if it is
0. Each Gamma is replaced by the log-normal with its mean and variance, which turns the labels into
Gaussian observations of f_α and f_β. Those two are independent Gaussian processes, so the posterior
has a closed form.

Everything here is a float64 tensor, on any device.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from probebook.probes.inputs import Floats


def features(a: Tensor) -> Tensor:
    """Map each row a to ψ(a) = [a, 1] / √(|a|² + 1). The kernel is k(a, a′) = v ψ(a)ᵀψ(a′)."""
    extended = torch.hstack([a, a.new_ones(len(a), 1)])
    # The norm overflows above 1e154, so each row is first divided by a power of two near its
    # largest entry, which loses no digit.
    largest = extended.abs().amax(dim=1, keepdim=True)
    extended /= largest / torch.frexp(largest).mantissa
    return extended / extended.norm(dim=1, keepdim=True)


class LogNormal(NamedTuple):
    """The mean and the variance of log x, for a log-normal x."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def like_gamma(cls, shape: Tensor) -> "LogNormal":
        """Match the moments of Gamma(shape, 1): v = log(1 + 1/shape) and μ = log(shape) − v/2."""
        variance = torch.log1p(1 / shape)
        return cls(torch.log(shape) - variance / 2, variance)


@dataclass(frozen=True)
class Rows:
    """N observations, one by one: their features `(N, d + 1)`, and their labels as booleans."""

    features: Tensor
    labels: Tensor

    @property
    def is_wide(self) -> bool:
        """Whether there are no more rows than features, so that `Sums` would be larger."""
        return len(self.labels) <= self.features.shape[1]

    def sums(self) -> "Sums":
        """Sum the observations of each label."""
        by_label = [self.features[~self.labels], self.features[self.labels]]
        outer = torch.stack([psi.T @ psi for psi in by_label])
        total = torch.stack([psi.sum(0) for psi in by_label])
        return Sums(outer, total)


@dataclass(frozen=True)
class Sums:
    """All that the posterior needs of any number of observations: Σψψᵀ and Σψ, for each label."""

    outer: Tensor
    total: Tensor

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.outer + other.outer, self.total + other.total)


@dataclass(frozen=True)
class Latent:
    """The posterior of f_α or of f_β.

    The kernel is linear in ψ, so the process is μ + ψᵀw, with the prior w ~ N(0, vI).

    Attributes:
        offset: μ.
        weights: The posterior mean of w.
        factor: A matrix F that gives the posterior covariance of w.
        prior_variance: v.
        from_sums: Whether the observations came as `Sums`, for which that covariance is FᵀF. For
            `Rows` it is vI − FᵀF.
    """

    offset: Tensor
    weights: Tensor
    factor: Tensor
    prior_variance: Tensor
    from_sums: bool

    @classmethod
    def given(cls, observed: Rows | Sums, label: int, eps: Tensor, strength: Tensor) -> "Latent":
        """Condition f_α (for `label` 1) or f_β (for `label` 0) on the observations.

        An observation with that label has the target and the noise of log Gamma(ε + s). Any other
        has those of log Gamma(ε), which is the prior, so its residual is zero. For the features Ψ,
        the residuals r and the diagonal matrix Σ of the noise, the posterior of w is

            mean = vΨᵀK⁻¹r,    covariance = vI − v²ΨᵀK⁻¹Ψ,    K = vΨΨᵀ + Σ,

        which takes an N × N matrix and is used for `Rows`. By Woodbury's identity it is also

            mean = P⁻¹ΨᵀΣ⁻¹r,    covariance = P⁻¹,    P = I/v + ΨᵀΣ⁻¹Ψ,

        which takes a (d + 1) × (d + 1) matrix and is used for `Sums`.
        """
        prior = LogNormal.like_gamma(eps)
        match = LogNormal.like_gamma(eps + strength)
        v = prior.variance
        residual = match.mean - prior.mean

        if isinstance(observed, Rows):
            psi = observed.features
            has_label = observed.labels == label
            noise = torch.where(has_label, match.variance, v)
            root = torch.linalg.cholesky(v * psi @ psi.T + torch.diag(noise))  # Of K.
            factor = v * _solve_lower(root, psi)
            weights = factor.T @ _solve_lower(root, residual * has_label[:, None])[:, 0]
            return cls(prior.mean, weights, factor, v, from_sums=False)

        identity = torch.eye(observed.total.shape[1], dtype=v.dtype, device=v.device)
        precision = (
            identity / v + observed.outer[1 - label] / v + observed.outer[label] / match.variance
        )
        factor = _solve_lower(torch.linalg.cholesky(precision), identity)
        weights = factor.T @ (factor @ observed.total[label]) * residual / match.variance
        return cls(prior.mean, weights, factor, v, from_sums=True)

    def mean(self, psi: Tensor) -> Tensor:
        """The posterior mean at each row of `psi`."""
        return self.offset + psi @ self.weights

    def variance(self, psi: Tensor) -> Tensor:
        """The posterior variance at each row of `psi`, all of which have unit length."""
        square = (psi @ self.factor.T).square().sum(1)
        if self.from_sums:
            return square
        return self.prior_variance - square

    def covariance(self, psi: Tensor) -> Tensor:
        """The posterior covariance between every two rows of `psi`."""
        projected = psi @ self.factor.T
        square = projected @ projected.T
        if self.from_sums:
            return square
        return self.prior_variance * psi @ psi.T - square

    def sample(self, psi: Tensor, noise: Tensor) -> Tensor:
        """Turn standard normal `noise`, `(draws, d + 1)`, into joint draws `(draws, rows)`."""
        if self.from_sums:
            deviation = noise @ self.factor
        else:
            # The symmetric root of vI − FᵀF differs from √v·I only in the row space of F.
            _, singular, basis = torch.linalg.svd(self.factor, full_matrices=False)
            root = self.prior_variance.sqrt()
            shrink = root - (self.prior_variance - singular**2).clamp(min=0).sqrt()
            deviation = root * noise - (noise @ basis.T * shrink) @ basis
        return self.offset + (self.weights + deviation) @ psi.T

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. Older pickles lack `from_sums`, and mark that case by holding no variance."""
        vars(self).update({"from_sums": state.get("prior_variance") is None} | state)


def _solve_lower(lower: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(lower, right, upper=False)


class Measures(NamedTuple):
    """What the posterior says at each query. Entropies are in nats."""

    judged_probability: Floats
    alea: Floats
    episteme: Floats
    latent_mean: Floats
    latent_variance: Floats


def measures(mean: Tensor, variance: Tensor, prior_variance: float) -> Measures:
    """Compute the three measures of g = σ(f), for f ~ N(mean, variance) at each query.

        judged probability = E[g]
        alea               = E[H(Bernoulli(g))]
        episteme           = −H[g] = −½ log(2πe · variance) − E[log g(1 − g)]

    They are written in |f|, so that nothing overflows or takes the log of zero where g saturates.
    """
    f, weights = quadrature(mean, variance, prior_variance)
    size = f.abs()
    log_term = torch.log1p(torch.exp(-size))
    judged = (torch.sigmoid(f) @ weights).clamp(max=1)
    alea = (log_term + size * torch.sigmoid(-size)) @ weights
    episteme = (size + 2 * log_term) @ weights - torch.log(2 * math.pi * math.e * variance) / 2
    return Measures(*(values.cpu().numpy() for values in (judged, alea, episteme, mean, variance)))


def quadrature(mean: Tensor, variance: Tensor, prior_variance: float) -> tuple[Tensor, Tensor]:
    """Give values of f, `(queries, nodes)`, and the weights that take an expectation over them.

    This is the trapezoid rule, out to seven standard deviations. The sigmoid's poles lie π off the
    real line, so the rule's error is about exp(−2π²/Δf) at a spacing Δf: 10⁻⁹ at 0.9. No variance
    exceeds the prior's, which therefore sets the spacing. Gauss–Hermite nodes drift apart as the
    variance grows, and fail for a small ε.
    """
    step = min(0.6, 0.9 / math.sqrt(prior_variance))
    count = math.ceil(7 / step)
    z = step * torch.arange(-count, count + 1, dtype=mean.dtype, device=mean.device)
    density = torch.exp(-(z**2) / 2)
    return mean[:, None] + variance.sqrt()[:, None] * z, density / density.sum()
