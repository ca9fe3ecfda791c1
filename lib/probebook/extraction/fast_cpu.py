"""Faster CPU kernels for the same float32 arithmetic."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.t5.modeling_t5 import T5Attention, T5LayerCrossAttention

from probebook.hardware import has_one_dnn


class _OneDnnLinear(nn.Linear):
    """The kernel that `torch.compile` picks, or the public one for an input that it refuses."""

    def forward(self, input: Tensor) -> Tensor:
        try:
            return _one_dnn(input, self.weight, self.bias)
        except RuntimeError:
            return super().forward(input)


class _FewQueries(T5Attention):
    """T5's cross-attention for a decoder that has only a token or two.

    q·(Wₖh) = (Wₖᵀq)·h, and the values are linear too. So the few queries are projected, and not
    every token of the encoder.
    """

    def forward(self, hidden_states: Tensor, *arguments: Any, **named: Any) -> Any:
        encoded, mask = named.get("key_value_states"), named.get("mask")
        heads, (texts, queries, _) = self.n_heads, hidden_states.shape
        cached = any(named.get(name) is not None for name in ("cache", "past_key_values"))
        other_mask = mask is not None and mask.ndim != 4
        if encoded is None or cached or other_mask or queries * heads > self.inner_dim // 2:
            return super().forward(hidden_states, *arguments, **named)
        keys, values = (each.weight.unflatten(0, (heads, -1)) for each in (self.k, self.v))
        query = self.q(hidden_states).unflatten(-1, (heads, -1))
        query = torch.einsum("bqhc,hcd->bhqd", query, keys).flatten(1, 2)
        scores = (query @ encoded.mT).view(texts, heads, queries, -1)
        if mask is not None:
            scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        mixed = (scores.softmax(-1).flatten(1, 2) @ encoded).view(texts, heads, queries, -1)
        return self.o(torch.einsum("bhqd,hcd->bqhc", mixed, values).flatten(2)), None, None


def use_fast_kernels(network: nn.Module) -> None:
    """Swap modules in place. For inference in float32 on a CPU only."""
    one_dnn = has_one_dnn() and _one_dnn_is_right()
    for name, module in list(network.named_modules()):
        if type(module) is nn.Linear and one_dnn:
            module.__class__ = _OneDnnLinear
        elif type(module).__name__ == "NewGELUActivation":  # Eight tensor operations, fused.
            network.set_submodule(name, nn.GELU("tanh"))
        elif type(module) is T5LayerCrossAttention and _is_plain(module.EncDecAttention):
            module.EncDecAttention.__class__ = _FewQueries


def _is_plain(attention: nn.Module) -> bool:
    """An adapter wraps the projections, and their weights alone would then be wrong."""
    return type(attention) is T5Attention and all(
        type(each) is nn.Linear for each in (attention.k, attention.v)
    )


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
