"""Faster CPU kernels for the same float32 arithmetic."""

import torch
from torch import Tensor, nn

from probebook.hardware import has_one_dnn


class _OneDnnLinear(nn.Linear):
    """The kernel that `torch.compile` picks."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


def use_fast_kernels(network: nn.Module) -> None:
    """Swap modules in place. For inference in float32 on a CPU only."""
    for name, module in list(network.named_modules()):
        if type(module) is nn.Linear and has_one_dnn():
            module.__class__ = _OneDnnLinear
        elif type(module).__name__ == "NewGELUActivation":  # Eight tensor operations, fused.
            network.set_submodule(name, nn.GELU("tanh"))
