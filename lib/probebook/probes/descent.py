"""Train many linear probes at once, by full-batch AdamW.

AdamW treats every weight on its own, so k probes stacked in one matrix train as they would apart.
An epoch is then two matrix products, and the loss sees only the projections between them.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probebook.errors import ProbebookError
from probebook.hardware import has_one_dnn, one_dnn_product
from probebook.probes.inputs import Floats
from probebook.probes.shortcuts import Outdated
from probebook.probes.slopes import Objective

# torch.optim.AdamW's defaults.
_ADAMW: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}


@torch.inference_mode(False)
def descend(
    objective: Objective,
    features: NDArray[Any],
    start: Floats,
    *,
    unit: bool,
    epochs: int,
    learning_rate: float,
    device: torch.device,
) -> tuple[Floats, Floats]:
    """The weights `(k, d)` after training from `start`, and their losses `(k,)`.

    With `unit` the projections are on θ/|θ|, while θ itself is free, as in the authors' code.
    """
    rows = torch.as_tensor(features, dtype=torch.float32, device=device)
    # The fused update takes for granted that θ is laid out in memory as its gradient is.
    theta = torch.tensor(start, dtype=torch.float32, device=device).contiguous()
    forward, backward = product(rows, len(theta)), product(rows.T, len(theta))
    update = (_fused_adamw if _can_fuse(device) else _public_adamw)(theta, learning_rate)
    slope_of = _choose_slope(objective, forward(theta))
    with torch.inference_mode(slope_of is objective.slope):  # It makes each operation cheaper.
        for _ in range(epochs):
            projections = forward(theta)
            if unit:
                inverse = torch.linalg.vector_norm(theta, dim=1, keepdim=True).reciprocal_()
                slope = slope_of(projections.mul_(inverse)) * inverse
                radial = (slope * projections).sum(1, keepdim=True).mul_(inverse)
                gradient = backward(slope).addcmul_(theta, radial, value=-1)
            else:
                gradient = backward(slope_of(projections))
            update(gradient)
    losses = objective.loss(forward(theta / theta.norm(dim=1, keepdim=True) if unit else theta))
    if not theta.isfinite().all():
        raise ProbebookError(
            f"Training diverged. Lower the learning rate from {learning_rate}, and check that the "
            "loss's gradient is finite."
        )
    return theta.cpu().numpy().astype(np.float64), losses.cpu().numpy().astype(np.float64)


def product(matrix: Tensor, batch: int) -> Callable[[Tensor], Tensor]:
    """x ↦ x @ matrix.T. The matrix never changes, so oneDNN can lay it out once."""
    if matrix.device.type != "cpu" or not has_one_dnn():
        return lambda x: x @ matrix.T
    return one_dnn_product(matrix, batch)


def _fused_adamw(theta: Tensor, learning_rate: float) -> Callable[[Tensor], None]:
    """A step on θ, by torch's private kernel. The public class costs more than the kernel."""
    moments, step = [[torch.zeros_like(theta)] for _ in range(2)], theta.new_zeros(())
    return lambda gradient: torch._fused_adamw_(
        [theta], [gradient], moments[0], moments[1], [], [step.add_(1)], lr=learning_rate,
        amsgrad=False, maximize=False, **_ADAMW,
    )  # fmt: skip


def _public_adamw(theta: Tensor, learning_rate: float) -> Callable[[Tensor], None]:
    optimiser = torch.optim.AdamW([theta], learning_rate, fused=False)

    def update(gradient: Tensor) -> None:
        theta.grad = gradient
        optimiser.step()

    return update


def _can_fuse(device: torch.device) -> bool:
    """Whether the private kernel is there, and takes a step of the right length."""
    theta = torch.tensor([[1.0, -2.0]], dtype=torch.float32, device=device)
    expected = theta * (1 - 0.5 * _ADAMW["weight_decay"]) - 0.5 * theta.sign()
    try:
        _fused_adamw(theta, 0.5)(3 * theta)
    except Exception:  # A private function may change in any way.
        return False
    return torch.allclose(theta, expected)


def _choose_slope(objective: Objective, projections: Tensor) -> Callable[[Tensor], Tensor]:
    expected = _autograd(objective.loss, projections)
    if objective.slope is not None:
        with contextlib.suppress(Outdated):
            error = (objective.slope(projections) - expected).abs().max()
            if error <= 1e-4 * expected.abs().max():
                return objective.slope
    return functools.partial(_autograd, objective.loss)


@torch.enable_grad()
def _autograd(loss: Callable[[Tensor], Tensor], projections: Tensor) -> Tensor:
    leaf = projections.detach().requires_grad_()
    return torch.autograd.grad(loss(leaf).sum(), leaf)[0]
