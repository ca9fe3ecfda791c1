"""The gradients of `losses`, written out, since autograd costs as much as the products.

Each takes the projections `(k, rows)` and returns the loss's gradient with respect to them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch

from probebook.probes.losses import TINY, SmrMean
from probebook.probes.shortcuts import gradient_of

if TYPE_CHECKING:
    from torch import Tensor


class Objective(NamedTuple):
    """`loss` maps projections `(k, rows)` to one loss for each probe.

    `slope` may give its gradient. Autograd takes over if the two disagree at the start, or if it
    is one of those below and that loss has been edited.
    """

    loss: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor] | None = None


@gradient_of("ccs")
def ccs(logits: Tensor) -> Tensor:
    """The negative halves come first."""
    p = logits.sigmoid().unflatten(1, (2, -1))
    # 1 for the smaller output of a pair, 0 for the larger, and ½ for each in a tie.
    smaller = (p.flip(1) - p).sign_().add_(1).div_(2)
    slope = torch.addcmul(p.sum(1, keepdim=True).sub_(1), smaller, p)
    return _through_sigmoid(slope.flatten(1), p.flatten(1))


@gradient_of("supervised")
def supervised(logits: Tensor, targets: Tensor) -> Tensor:
    p = logits.sigmoid()
    return _through_sigmoid(p - targets, p)


@gradient_of("ma")
def ma(separation: Tensor, lam: Tensor) -> Tensor:
    """`lam` is `(k, 1)`."""
    by_value, by_sign = _deviation(separation.abs(), lam)
    return _combine(separation, by_value, by_sign - (1 - lam))


@gradient_of("smr")
def smr(separation: Tensor, lam: Tensor, mean: SmrMean) -> Tensor:
    size = separation.abs()
    by_value, by_sign = _deviation(size, lam)
    if mean == "root-mean-square":
        root = (size.square().mean(1, keepdim=True) + TINY).sqrt()
        return _combine(separation, by_value - (1 - lam) / root, by_sign)
    root = size.add_(TINY).sqrt_()
    pull = (lam - 1) * root.mean(1, keepdim=True)
    return _combine(separation, by_value, torch.addcdiv(by_sign, pull, root))


def _through_sigmoid(half_slope: Tensor, p: Tensor) -> Tensor:
    """The rows are both halves of n pairs, so 2/n is 4/rows."""
    return half_slope.mul_(torch.addcmul(p, p, p, value=-1)).mul_(4 / p.shape[1])


def _deviation(size: Tensor, lam: Tensor) -> tuple[Tensor, Tensor]:
    """n times the gradient of λσ is a·s + b·sign(s). These are a and b."""
    mean = size.mean(1, keepdim=True)
    by_value = lam * (size - mean).square_().mean(1, keepdim=True).add_(TINY).rsqrt_()
    return by_value, -by_value * mean


def _combine(separation: Tensor, by_value: Tensor, by_sign: Tensor) -> Tensor:
    return separation.sign().mul_(by_sign).addcmul_(separation, by_value).div_(separation.shape[1])
