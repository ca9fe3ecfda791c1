"""The Beta GP's posterior, in closed form.

The latent function is f = f_α − f_β. Each part is a Gaussian process whose kernel is linear in the
features ψ(a), so it is also ψ(a)ᵀw plus a constant, for Gaussian weights w. Both forms below find
the posterior of w: one by factoring an N × N matrix, the other a (d + 1) × (d + 1) one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


def features(a: Tensor) -> Tensor:
    """ψ(a) = [a, 1] / √(|a|² + 1), so that the kernel is v ψ(a)ᵀψ(a′)."""
    extended = torch.nn.functional.pad(a, (0, 1), value=1.0)
    return extended / torch.linalg.vector_norm(extended, dim=1, keepdim=True)


class LogNormal(NamedTuple):
    """The mean and variance of log x, for the log-normal x with the moments of Gamma(shape, 1)."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def like_gamma(cls, shape: Tensor) -> "LogNormal":
        variance = torch.log1p(1 / shape)
        return cls(shape.log() - variance / 2, variance)


@dataclass(frozen=True)
class Rows:
    """Observations as they came: features `(N, d + 1)`, and labels as booleans."""

    features: Tensor
    labels: Tensor

    def sums(self) -> "Sums":
        classes = [self.features[self.labels == label] for label in (False, True)]
        return Sums(
            torch.stack([c.T @ c for c in classes]), torch.stack([c.sum(0) for c in classes])
        )


@dataclass(frozen=True)
class Sums:
    """All that the posterior needs of the observations: Σψψᵀ and Σψ, for each label."""

    outer: Tensor
    total: Tensor

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.outer + other.outer, self.total + other.total)


@dataclass(frozen=True)
class Latent:
    """f_α or f_β, which is `offset` + ψᵀw, with w around `weights`.

    The covariance of w is FᵀF for the `factor` F; or vI − FᵀF, where `prior_variance` v is given.
    """

    offset: Tensor
    weights: Tensor
    factor: Tensor
    prior_variance: Tensor | None

    @classmethod
    def given(cls, seen: Rows | Sums, label: int, eps: Tensor, strength: Tensor) -> "Latent":
        """The part that counts `label`.

        It observes log Gamma(ε + s) where the label is `label`, and log Gamma(ε) elsewhere. The
        latter is its prior, so those observations have a residual of zero.
        """
        prior, hit = LogNormal.like_gamma(eps), LogNormal.like_gamma(eps + strength)
        v, residual = prior.variance, hit.mean - prior.mean
        if isinstance(seen, Rows):
            psi, hits = seen.features, seen.labels == label
            noise = torch.where(hits, hit.variance, v)
            cholesky = torch.linalg.cholesky(v * psi @ psi.T + noise.diag())
            factor = _solve(cholesky, v * psi)
            weights = factor.T @ _solve(cholesky, (hits * residual)[:, None])[:, 0]
            return cls(prior.mean, weights, factor, v)
        identity = torch.eye(seen.total.shape[1], dtype=v.dtype, device=v.device)
        precision = (identity + seen.outer[1 - label]) / v + seen.outer[label] / hit.variance
        factor = _solve(torch.linalg.cholesky(precision), identity)
        weights = factor.T @ (factor @ seen.total[label]) * residual / hit.variance
        return cls(prior.mean, weights, factor, None)

    def moments(self, psi: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance at each row of `psi`."""
        square = ((psi @ self.factor.T) ** 2).sum(1)
        variance = square if self.prior_variance is None else self.prior_variance - square
        return self.offset + psi @ self.weights, variance

    def covariance(self, psi: Tensor) -> Tensor:
        projected = psi @ self.factor.T
        square = projected @ projected.T
        return square if self.prior_variance is None else self.prior_variance * psi @ psi.T - square

    def sample(self, psi: Tensor, noise: Tensor) -> Tensor:
        """Joint draws `(draws, rows)`, from standard normal `noise` of shape `(draws, d + 1)`."""
        if self.prior_variance is None:
            deviation = noise @ self.factor
        else:  # The symmetric root of vI − FᵀF differs from √v·I only in F's row space.
            _, singular, basis = torch.linalg.svd(self.factor, full_matrices=False)
            root = self.prior_variance.sqrt()
            shrink = root - (self.prior_variance - singular**2).clamp(min=0).sqrt()
            deviation = root * noise - (noise @ basis.T * shrink) @ basis
        return self.offset + (self.weights + deviation) @ psi.T


def _solve(lower: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(lower, right, upper=False)
