"""The losses of Fry et al. (2023). Training differentiates these very functions.

A contrast pair is a statement in its positive and its negative form. The notation is the paper's:

    φ⁺, φ⁻           the normalised activations of the two forms, the pair's "halves"
    u = φ⁺ − φ⁻      the pair's displacement
    v = φ⁺ + φ⁻      twice the pair's midpoint
    θ                the probe's weights; a unit vector in MD, MA and SMR
    p = σ(θᵀφ + b)   the probe's output in CCS and the supervised probe; σ is the sigmoid
    λ                a number from 0 to 1 that weighs a loss's two terms

Pairs lie along the last axis of each tensor. Any axes before it hold separate probes, and each
probe gets a loss of its own.
"""

from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from probebook.probes.inputs import Floats

SmrMean = Literal["root-mean-square", "square-mean-root"]
Values = TypeVar("Values", Tensor, Floats)

# Added under every square root, whose gradient at exactly zero would be infinite.
TINY = 1e-20


def ccs(p_negative: Tensor, p_positive: Tensor) -> Tensor:
    """Return the loss of Contrast-Consistent Search, equation 2.

        L = mean[(1 − p⁺ − p⁻)² + min(p⁺, p⁻)²]

    The first term asks that the two outputs sum to one. The second, the paper's "confidence term",
    rules out answering ½ to both: it grows as the probe hedges.
    """
    consistency = (1 - p_positive - p_negative) ** 2
    hedging = torch.minimum(p_positive, p_negative) ** 2
    return (consistency + hedging).mean(-1)


def md(sigma_d2: Values, sigma_m2: Values, lam: Any) -> Values:
    """Return the Midpoint-Displacement loss, equation 6.

        L = (λ − 1) σ_d² + λ σ_m²,   where σ_d² = mean[(θᵀu)²] and σ_m² = mean[(θᵀv)²]

    It rewards large displacements, and penalises midpoints that lie far from the hyperplane.

    The exact solver calls this function with the matrices D = mean[uuᵀ] and M = mean[vvᵀ], and gets
    the matrix A for which L = θᵀAθ. That holds for any loss that is linear in σ_d² and σ_m².
    """
    return (lam - 1) * sigma_d2 + lam * sigma_m2


def text_lambda(authors_lambda: float) -> float:
    """Convert a λ of the authors' code to the λ of equation 6 that has the same solution.

    Their code takes σ_m² from v/2, which makes it four times smaller.
    """
    return authors_lambda / (4 - 3 * authors_lambda)


def ma(separation: Tensor, lam: Tensor | float) -> Tensor:
    """Return the Mean Absolute loss of Appendix B, where `separation` is θᵀu.

        L = λσ − (1 − λ)μ,   where μ and σ are the mean and the standard deviation of |θᵀu|

    The sign of μ is that of the authors' code. The printed one would shrink the displacements.
    """
    size = separation.abs()
    return lam * _standard_deviation(size) - (1 - lam) * size.mean(-1)


def smr(separation: Tensor, lam: Tensor | float, mean: SmrMean) -> Tensor:
    """Return the Square Mean Root loss of Appendix B: the loss of `ma`, with another μ.

    μ = √mean[(θᵀu)²]     "root-mean-square", as the paper's text defines it
    μ = mean[√|θᵀu|]²     "square-mean-root", as the authors' code computes it
    """
    size = separation.abs()
    mu = _sqrt((size**2).mean(-1)) if mean == "root-mean-square" else _sqrt(size).mean(-1) ** 2
    return lam * _standard_deviation(size) - (1 - lam) * mu


def supervised(p_negative: Tensor, p_positive: Tensor, y: Tensor) -> Tensor:
    """Return the squared error on both halves, where y is 1 if the positive half is true.

    L = mean[(p⁺ − y)² + (p⁻ − (1 − y))²]
    """
    return ((p_positive - y) ** 2 + (p_negative - (1 - y)) ** 2).mean(-1)


def _standard_deviation(values: Tensor) -> Tensor:
    centred = values - values.mean(-1, keepdim=True)
    return _sqrt((centred**2).mean(-1))


def _sqrt(values: Tensor) -> Tensor:
    return (values + TINY).sqrt()
