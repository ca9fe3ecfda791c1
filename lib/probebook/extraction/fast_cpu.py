"""Faster CPU kernels for the same float32 arithmetic."""

import torch
from torch import Tensor, nn

from probebook.hardware import has_one_dnn


class _OneDnnLinear(nn.Linear):
    """The kernel that `torch.compile` picks, or the public one for an input that it refuses."""

    def forward(self, input: Tensor) -> Tensor:
        try:
            return _one_dnn(input, self.weight, self.bias)
        except RuntimeError:
            return super().forward(input)


def use_fast_kernels(network: nn.Module) -> None:
    """Swap modules in place. For inference in float32 on a CPU only."""
    one_dnn = has_one_dnn() and _one_dnn_is_right()
    for name, module in list(network.named_modules()):
        if type(module) is nn.Linear and one_dnn:
            module.__class__ = _OneDnnLinear
        elif type(module).__name__ == "NewGELUActivation":  # Eight tensor operations, fused.
            network.set_submodule(name, nn.GELU("tanh"))


def _one_dnn(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")


@torch.inference_mode()
def _one_dnn_is_right() -> bool:
    """The operator is private, so any release of torch may change its arguments or its meaning."""
    values = torch.arange(44.0).sin()
    input, weight, bias = values[:24].view(2, 3, 4), values[24:40].view(4, 4), values[40:]
    try:
        for offset in (bias, None):
            expected = nn.functional.linear(input, weight, offset)
            torch.testing.assert_close(_one_dnn(input, weight, offset), expected)
    except Exception:
        return False
    return True
