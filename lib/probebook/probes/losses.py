"""The losses of Fry et al. (2023), each written once.

Pairs lie along the last axis. Any axes before it hold separate probes, and get a loss each.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeVar

import torch

from probebook.probes.inputs import Floats

if TYPE_CHECKING:
    from torch import Tensor

SmrMean = Literal["root-mean-square", "square-mean-root"]
Values = TypeVar("Values", "Tensor", Floats)

TINY = 1e-20


def ccs(p_negative: Tensor, p_positive: Tensor) -> Tensor:
    """Equation 2, of the probe's outputs on the two halves."""
    consistency = (1 - p_positive - p_negative) ** 2
    confidence = torch.minimum(p_positive, p_negative) ** 2
    return (consistency + confidence).mean(-1)


def md(sigma_d2: Values, sigma_m2: Values, lam: Any) -> Values:
    """Equation 6, of the mean squares of θᵀu and θᵀv."""
    return (lam - 1) * sigma_d2 + lam * sigma_m2


def ma(separation: Tensor, lam: Tensor | float) -> Tensor:
    """Appendix B's mean absolute loss, of θᵀu.

    The sign of μ is that of the authors' code. The printed one would shrink the displacements.
    """
    size = separation.abs()
    return lam * _deviation(size) - (1 - lam) * size.mean(-1)


def smr(separation: Tensor, lam: Tensor | float, mean: SmrMean) -> Tensor:
    """Appendix B's square mean root loss, of θᵀu, with the sign of `ma`.

    The text defines μ as a root mean square. The authors' code follows the name.
    """
    size = separation.abs()
    mu = _root((size**2).mean(-1)) if mean == "root-mean-square" else _root(size).mean(-1) ** 2
    return lam * _deviation(size) - (1 - lam) * mu


def supervised(p_negative: Tensor, p_positive: Tensor, y: Tensor) -> Tensor:
    """Squared error on both halves, where y is the truth of the positive one."""
    return ((p_positive - y) ** 2 + (p_negative - (1 - y)) ** 2).mean(-1)


def text_lambda(authors_lambda: float) -> float:
    """Equation 6's λ for a λ of the authors' code, whose σ_m² is that of v/2."""
    return authors_lambda / (4 - 3 * authors_lambda)


def _deviation(values: Tensor) -> Tensor:
    return _root(((values - values.mean(-1, keepdim=True)) ** 2).mean(-1))


def _root(values: Tensor) -> Tensor:
    """A square root whose gradient at exactly zero is not infinite."""
    return (values + TINY).sqrt()
