"""The three measures of g = σ(f) for a Gaussian f, each a one-dimensional integral."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from probebook.probes.inputs import Floats


class Measures(NamedTuple):
    """One value for each query. Entropies are in nats."""

    judged_probability: Floats
    alea: Floats
    episteme: Floats
    latent_mean: Floats
    latent_variance: Floats


def nodes(mean: Tensor, variance: Tensor, largest_variance: float) -> tuple[Tensor, Tensor]:
    """Values of f `(queries, nodes)`, and the weights that take an expectation over them.

    This is the trapezoid rule. The sigmoid's poles lie π off the real line, so the rule's error
    is about exp(−2π²/Δf) at a spacing Δf: 10⁻⁹ at 0.9. Gauss–Hermite nodes drift apart as the
    variance grows, and fail for a small ε.
    """
    step = min(0.6, 0.9 / math.sqrt(largest_variance))
    half = math.ceil(7 / step)
    z = step * torch.arange(-half, half + 1, dtype=mean.dtype, device=mean.device)
    return mean[:, None] + variance.sqrt()[:, None] * z, (-(z**2) / 2).softmax(0)


def integrate(mean: Tensor, variance: Tensor, largest_variance: float) -> tuple[Tensor, ...]:
    """E[g]; E[H(Bernoulli(g))]; and −H[g], which is −H[f] − E[log g(1 − g)].

    All are written in |f|, so that nothing overflows or takes the log of zero where g saturates.
    """
    f, weights = nodes(mean, variance, largest_variance)
    size = f.abs()
    odds = (-size).exp()
    log_sum, smaller = odds.log1p(), odds / (1 + odds)
    judged = torch.where(f < 0, smaller, 1 - smaller) @ weights
    alea = (log_sum + size * smaller) @ weights
    episteme = (size + 2 * log_sum) @ weights - (2 * math.pi * math.e * variance).log() / 2
    return judged.clamp(max=1), alea, episteme
