"""Train many linear probes at once, by full-batch AdamW.

AdamW treats every weight on its own, so k probes stacked in one matrix train as they would apart.
An epoch is then two matrix products, and autograd sees only the projections between them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from probebook.errors import ProbebookError
from probebook.hardware import has_one_dnn
from probebook.probes.inputs import Floats


@torch.inference_mode(False)
@torch.enable_grad()
def descend(
    loss: Callable[[Tensor], Tensor],
    features: Floats,
    start: Floats,
    *,
    unit: bool,
    epochs: int,
    learning_rate: float,
    device: torch.device,
) -> tuple[Floats, Floats]:
    """The weights `(k, d)` after training from `start`, and their losses `(k,)`.

    `loss` maps the projections `(k, rows)` of the `features` to one loss for each probe. With
    `unit` the projections are on θ/|θ|, while θ itself is free, as in the authors' code.
    """
    rows = torch.tensor(features, dtype=torch.float32, device=device)
    # The fused update takes for granted that θ is laid out in memory as its gradient is.
    theta = torch.tensor(start, dtype=torch.float32, device=device).contiguous()
    forward, backward = _product(rows, len(theta)), _product(rows.T, len(theta))
    optimiser = torch.optim.AdamW([theta], lr=learning_rate, fused=True)
    for epoch in range(epochs + 1):
        norm = theta.norm(dim=1, keepdim=True) if unit else 1
        projections = (forward(theta) / norm).requires_grad_()
        losses = loss(projections)
        if epoch == epochs:
            break
        (slope,) = torch.autograd.grad(losses.sum(), projections)
        theta.grad = backward(slope / norm)
        if unit:
            radial = (slope * projections.detach()).sum(1, keepdim=True) / norm**2
            theta.grad.addcmul_(theta, radial, value=-1)
        optimiser.step()
    weights = theta.cpu().numpy().astype(np.float64)
    if not np.isfinite(weights).all():
        raise ProbebookError(f"Training diverged. Lower the learning rate from {learning_rate}.")
    return weights, losses.detach().cpu().numpy().astype(np.float64)


def _product(matrix: Tensor, batch: int) -> Callable[[Tensor], Tensor]:
    """x ↦ x @ matrix.T. The matrix never changes, so oneDNN can lay it out once."""
    if matrix.device.type != "cpu" or not has_one_dnn():
        return lambda x: x @ matrix.T
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), batch)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")
