"""Faster CPU kernels for the same arithmetic."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention
from transformers.models.t5.modeling_t5 import T5Attention, T5LayerCrossAttention

from probebook.hardware import has_one_dnn


class _OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _linear(input, self.weight, self.bias)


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


class _ByDistance(DisentangledSelfAttention):
    """DeBERTa's attention, with its position terms computed only for the distances that occur.

    With a column for each distance in turn, the scores of every two tokens are a skewed view, so
    nothing is gathered. Head by head, they stay in the processor's cache.
    """

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor,
        output_attentions: bool = False,
        query_states: Tensor | None = None,
        relative_pos: Tensor | None = None,
        rel_embeddings: Any = None,
    ) -> Any:
        texts, length, _ = hidden_states.shape
        if (
            output_attentions
            or query_states is not None
            or relative_pos is None
            or relative_pos.shape != (1, length, length)
        ):
            given = (output_attentions, query_states, relative_pos, rel_embeddings)
            return super().forward(hidden_states, attention_mask, *given)
        query, key, value = (
            projection(hidden_states).unflatten(-1, (self.num_attention_heads, -1))
            for projection in (self.query_proj, self.key_proj, self.value_proj)
        )
        scale, span = (3 * query.shape[-1]) ** -0.5, self.pos_ebd_size
        # Entry j − i + length − 1 is the bucket of token i's distance from token j.
        line = torch.cat([relative_pos[0, :, 0].flip(0), relative_pos[0, 0, 1:]])

        def table(projection: nn.Module, buckets: Tensor) -> Tensor:
            used, order = (buckets + span).clamp(0, 2 * span - 1).unique(return_inverse=True)
            rows = (scale * projection(rel_embeddings[used]))[order]
            return rows.unflatten(-1, query.shape[2:]).transpose(0, 1).contiguous()

        def scores(content: Tensor, positions: Tensor) -> Tensor:
            wide, width = _linear(content.contiguous(), positions, None), len(line)
            strides = (length * width, width - 1, 1)
            return wide.contiguous().as_strided((texts, length, length), strides, length - 1)

        shares = self.share_att_key
        keys = table(self.key_proj if shares else self.pos_key_proj, line)
        queries = table(self.query_proj if shares else self.pos_query_proj, -line)
        mask = torch.where(attention_mask[:, 0].bool(), 0, torch.finfo(query.dtype).min / 2)
        mask, mixed = mask.to(query.dtype), torch.empty_like(value)
        for head in range(self.num_attention_heads):
            q, k, v = (each[:, :, head] for each in (query, key, value))
            bias = (mask + scores(q, keys[head])).add_(scores(k, queries[head]).mT)
            mixed[:, :, head] = bias.baddbmm_(q, k.mT, alpha=scale).softmax(-1) @ v
        return mixed.flatten(2), None


def use_fast_kernels(network: nn.Module) -> None:
    """Swap modules in place. For inference on a CPU only, in float32 or bfloat16."""
    one_dnn = has_one_dnn() and _one_dnn_is_right()
    for name, module in list(network.named_modules()):
        # In bfloat16 the public kernel is oneDNN's already.
        if type(module) is nn.Linear and one_dnn and module.weight.dtype == torch.float32:
            module.__class__ = _OneDnnLinear
        elif type(module).__name__ == "NewGELUActivation":  # Eight tensor operations, fused.
            network.set_submodule(name, nn.GELU("tanh"))
        elif type(module) is T5LayerCrossAttention and _is_plain(module.EncDecAttention):
            module.EncDecAttention.__class__ = _FewQueries
        elif type(module) is DisentangledSelfAttention and one_dnn and _has_both_terms(module):
            module.__class__ = _ByDistance


def _has_both_terms(attention: Any) -> bool:
    return attention.relative_attention and all(k in attention.pos_att_type for k in ("c2p", "p2c"))


def _is_plain(attention: nn.Module) -> bool:
    """An adapter wraps the projections, and their weights alone would then be wrong."""
    return type(attention) is T5Attention and all(
        type(each) is nn.Linear for each in (attention.k, attention.v)
    )


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The kernel that `torch.compile` picks, or the public one for an input that it refuses."""
    try:
        return _one_dnn(input, weight, bias)
    except RuntimeError:
        return nn.functional.linear(input, weight, bias)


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
