"""Faster CPU kernels for the same float32 arithmetic."""

import platform

import torch
from torch import Tensor, nn


class _OneDnnLinear(nn.Linear):
    """The kernel that `torch.compile` picks. torch's default, MKL, is slow on AMD processors."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


def use_fast_kernels(network: nn.Module) -> None:
    """Swap modules in place. For inference in float32 on a CPU only."""
    has_one_dnn = platform.machine().lower() in ("x86_64", "amd64") and hasattr(
        torch.ops.mkldnn, "_linear_pointwise"
    )
    for name, module in list(network.named_modules()):
        if type(module) is nn.Linear and has_one_dnn:
            module.__class__ = _OneDnnLinear
        elif type(module).__name__ == "NewGELUActivation":  # Eight tensor operations, fused.
            network.set_submodule(name, nn.GELU("tanh"))
