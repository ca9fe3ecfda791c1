"""The three measures of g = σ(f) for a Gaussian f, each a one-dimensional integral."""

import math
from typing import NamedTuple

from probebook.gpp.arrays import Array, library_of
from probebook.probes.inputs import Floats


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
