"""The Beta GP's posterior, in closed form.

The latent function is f = f_α − f_β. Each part is a Gaussian process whose kernel is linear in the
features ψ(a), so it is also ψ(a)ᵀw plus a constant, for Gaussian weights w. Both forms below find
the posterior of w: one by factoring an N × N matrix, the other a (d + 1) × (d + 1) one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from probebook.gpp.arrays import Array, library_of
from probebook.probes.inputs import Floats


def features(a: Array) -> Array:
    """ψ(a) = [a, 1] / √(|a|² + 1), so that the kernel is v ψ(a)ᵀψ(a′)."""
    xp = library_of(a)
    psi = xp.hstack([a, xp.ones((len(a), 1), dtype=a.dtype, device=a.device)])
    psi *= (xp.einsum("nd,nd->n", a, a)[:, None] + 1) ** -0.5
    return psi


class LogNormal(NamedTuple):
    """The mean and variance of log x, for the log-normal x with the moments of Gamma(shape, 1)."""

    mean: Array
    variance: Array

    @classmethod
    def like_gamma(cls, shape: Array) -> "LogNormal":
        xp = library_of(shape)
        variance = xp.log1p(1 / shape)
        return cls(xp.log(shape) - variance / 2, variance)


@dataclass(frozen=True)
class Rows:
    """Observations as they came: features `(N, d + 1)`, and labels as booleans."""

    features: Array
    labels: Array

    @property
    def is_wide(self) -> bool:
        """Whether they are smaller than their sums."""
        return len(self.labels) <= self.features.shape[1]

    def sums(self) -> "Sums":
        classes = [self.features[self.labels == label] for label in (False, True)]
        stack = library_of(self.features).stack
        return Sums(stack([c.T @ c for c in classes]), stack([c.sum(0) for c in classes]))


@dataclass(frozen=True)
class Sums:
    """All that the posterior needs of the observations: Σψψᵀ and Σψ, for each label."""

    outer: Array
    total: Array

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.outer + other.outer, self.total + other.total)


@dataclass(frozen=True)
class Latent:
    """f_α or f_β, which is `offset` + ψᵀw, with w around `weights`.

    The covariance of w is FᵀF for the `factor` F; or vI − FᵀF, where `prior_variance` v is given.
    """

    offset: Array
    weights: Array
    factor: Array
    prior_variance: Array | None

    @classmethod
    def given(cls, seen: Rows | Sums, label: int, eps: Array, strength: Array) -> "Latent":
        """The part that counts `label`.

        It observes log Gamma(ε + s) where the label is `label`, and log Gamma(ε) elsewhere. The
        latter is its prior, so those observations have a residual of zero.
        """
        prior, hit = LogNormal.like_gamma(eps), LogNormal.like_gamma(eps + strength)
        xp, v, residual = library_of(eps), prior.variance, hit.mean - prior.mean
        if isinstance(seen, Rows):
            psi, hits = seen.features, seen.labels == label
            noise = xp.where(hits, hit.variance, v)
            whiten = _inverse_root(v * (psi @ psi.T) + xp.diag(noise))
            factor = v * whiten @ psi
            weights = factor.T @ (whiten @ (hits * residual))
            return cls(prior.mean, weights, factor, v)
        identity = xp.eye(seen.total.shape[1], dtype=v.dtype, device=seen.total.device)
        precision = (identity + seen.outer[1 - label]) / v + seen.outer[label] / hit.variance
        factor = _inverse_root(precision)
        weights = factor.T @ (factor @ seen.total[label]) * residual / hit.variance
        return cls(prior.mean, weights, factor, None)

    def mean(self, psi: Array) -> Array:
        return self.offset + psi @ self.weights

    def moments(self, psi: Array) -> tuple[Array, Array]:
        """The mean and the variance at each row of `psi`."""
        projected = psi @ self.factor.T
        square = library_of(psi).einsum("nk,nk->n", projected, projected)
        variance = square if self.prior_variance is None else self.prior_variance - square
        return self.mean(psi), variance

    def covariance(self, psi: Array) -> Array:
        projected = psi @ self.factor.T
        square = projected @ projected.T
        return square if self.prior_variance is None else self.prior_variance * psi @ psi.T - square

    def sample(self, psi: Array, noise: Array) -> Array:
        """Joint draws `(draws, rows)`, from standard normal `noise` of shape `(draws, d + 1)`."""
        if self.prior_variance is None:
            deviation = noise @ self.factor
        else:  # The symmetric root of vI − FᵀF differs from √v·I only in F's row space.
            _, singular, basis = library_of(psi).linalg.svd(self.factor, full_matrices=False)
            root = self.prior_variance**0.5
            shrink = root - (self.prior_variance - singular**2).clip(min=0) ** 0.5
            deviation = root * noise - (noise @ basis.T * shrink) @ basis
        return self.offset + (self.weights + deviation) @ psi.T


def _inverse_root(matrix: Array) -> Array:
    """The inverse of its Cholesky factor."""
    return _inverse(library_of(matrix).linalg.cholesky(matrix))


def _inverse(lower: Array) -> Array:
    """Of a lower triangle, by halves, since a general inverse takes several times the work."""
    xp, half = library_of(lower), len(lower) // 2
    if half < 24:
        return xp.linalg.inv(lower)
    top, bottom, found = _inverse(lower[:half, :half]), _inverse(lower[half:, half:]), 0 * lower
    found[:half, :half], found[half:, half:] = top, bottom
    found[half:, :half] = -bottom @ lower[half:, :half] @ top
    return found


# The three measures of g = σ(f) for a Gaussian f, each a one-dimensional integral.


class Measures(NamedTuple):
    """One value for each query. Entropies are in nats."""

    judged_probability: Floats
    alea: Floats
    episteme: Floats
    latent_mean: Floats
    latent_variance: Floats


def nodes(mean: Array, variance: Array, largest_variance: float) -> tuple[Array, Array]:
    """Values of f `(queries, nodes)`, and the weights that take an expectation over them.

    This is the trapezoid rule. The sigmoid's poles lie π off the real line, so the rule's error
    is about exp(−2π²/Δf) at a spacing Δf: 10⁻⁹ at 0.9. Gauss–Hermite nodes drift apart as the
    variance grows, and fail for a small ε.
    """
    step = min(0.6, 0.9 / math.sqrt(largest_variance))
    xp, half = library_of(mean), math.ceil(7 / step)
    z = step * xp.arange(-half, half + 1, dtype=mean.dtype, device=mean.device)
    density = xp.exp(-(z**2) / 2)
    return mean[:, None] + xp.sqrt(variance)[:, None] * z, density / density.sum()


def integrate(mean: Array, variance: Array, largest_variance: float) -> tuple[Array, ...]:
    """E[g]; E[H(Bernoulli(g))]; and −H[g], which is −H[f] − E[log g(1 − g)].

    All are written in |f|, so that nothing overflows or takes the log of zero where g saturates.
    """
    f, weights = nodes(mean, variance, largest_variance)
    xp, size = library_of(f), abs(f)
    odds = xp.exp(-size)
    log_sum, smaller = xp.log1p(odds), odds / (1 + odds)
    judged = xp.where(f < 0, smaller, 1 - smaller) @ weights
    alea = (log_sum + size * smaller) @ weights
    episteme = (size + 2 * log_sum) @ weights - xp.log(2 * math.pi * math.e * variance) / 2
    return judged.clip(max=1), alea, episteme
