"""Forward passes over one batch of token ids.

Every batch is padded on the right, whatever the tokenizer prefers. Real tokens then keep the
positions that they would have alone, and the id used for padding does not matter.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from probebook.extraction.model import Model

Tokens = Sequence[int]
Layers = Mapping[str, Sequence[int]]


@torch.inference_mode()
def last_states(model: Model, texts: Sequence[Tokens], layers: Layers) -> dict[str, Tensor]:
    """Per part, the states `(texts, layers, d)` at the last token, or a decoder's start token."""
    ids, mask = _pad(model, texts)
    last = mask.sum(1) - 1
    if model.kind != "encoder-decoder":
        output = model.network.base_model(
            input_ids=ids, attention_mask=mask, output_hidden_states=True
        )
        return {model.kind: _pick(output.hidden_states, layers[model.kind], last)}
    encoded = model.network.get_encoder()(
        input_ids=ids, attention_mask=mask, output_hidden_states=True
    )
    states = {}
    if "encoder" in layers:
        states["encoder"] = _pick(encoded.hidden_states, layers["encoder"], last)
    if "decoder" in layers:
        decoded = model.network(
            encoder_outputs=encoded,
            attention_mask=mask,
            decoder_input_ids=torch.full_like(ids[:, :1], _start_token(model)),
            output_hidden_states=True,
            use_cache=False,
        )
        states["decoder"] = _pick(decoded.decoder_hidden_states, layers["decoder"], 0 * last)
    return states


@torch.inference_mode()
def pair_states(
    model: Model, pairs: Sequence[Sequence[Tokens]], layers: Layers
) -> dict[str, Tensor]:
    """Per part, the states `(pairs, 2, layers, d)`; for a causal model, also `zero_shot`."""
    if model.kind == "decoder":
        flat = _causal_pairs(model, pairs, layers["decoder"])
    else:
        flat = last_states(model, [text for pair in pairs for text in pair], layers)
    return {name: values.unflatten(0, (len(pairs), 2)) for name, values in flat.items()}


@torch.inference_mode()
def answer_log_probabilities(
    model: Model, questions: Sequence[Sequence[Tokens]]
) -> dict[str, Tensor]:
    """An encoder-decoder's `zero_shot`, `(n, 2)`, for n of (prompt, answer, answer)."""
    ids, mask = _pad(model, [prompt for prompt, *_ in questions])
    encoded = model.network.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
    answers = [[_start_token(model), *answer] for _, *both in questions for answer in both]
    answer_ids, answer_mask = _pad(model, answers)
    logits = model.network(
        encoder_outputs=(encoded.repeat_interleave(2, 0),),
        attention_mask=mask.repeat_interleave(2, 0),
        decoder_input_ids=answer_ids,
        use_cache=False,
    ).logits
    return {"zero_shot": _log_probability(logits, answer_ids, answer_mask.bool()).view(-1, 2)}


def _causal_pairs(
    model: Model, pairs: Sequence[Sequence[Tokens]], layers: Sequence[int]
) -> dict[str, Tensor]:
    """Run the tokens that both halves share once, then both endings from the cached keys.

    The whole batch is cut at its shortest shared prefix. That leaves no padding before the cut,
    so it needs no position ids and is right for sliding windows and relative positions too.
    """
    ids, mask = _pad(model, [text for pair in pairs for text in pair])
    shared = torch.tensor([_shared_length(*pair) for pair in pairs], device=model.device)
    cut = max(int(shared.min()) - 1, 0)  # The last shared token predicts the answer: keep it.
    cache = _prefix_cache(model, ids[::2, :cut]) if cut else None
    cut, options = (0, {}) if cache is None else (cut, {_cache_argument(model): cache})
    output = model.network(
        input_ids=ids[:, cut:], attention_mask=mask, output_hidden_states=True, **options
    )
    result = {"decoder": _pick(output.hidden_states, layers, mask.sum(1) - 1 - cut)}
    if model.has_lm_head:
        position = torch.arange(ids.shape[1], device=model.device)
        in_answer = mask.bool() & (position >= shared.repeat_interleave(2)[:, None])
        result["zero_shot"] = _log_probability(output.logits, ids[:, cut:], in_answer[:, cut:])
    return result


def _prefix_cache(model: Model, ids: Tensor) -> Any:
    """The keys and values of `ids`, each row twice; None for a model with a recurrent state."""
    output = model.network.base_model(
        input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=True
    )
    cache: Any = getattr(output, _cache_argument(model), None)
    if type(cache) is not DynamicCache or any(
        type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers
    ):
        return None
    cache.reorder_cache(torch.arange(len(ids), device=model.device).repeat_interleave(2))
    return cache


def _cache_argument(model: Model) -> str:
    """The name differs between versions of transformers."""
    parameters = inspect.signature(model.network.forward).parameters
    return "cache" if "cache" in parameters else "past_key_values"


def _shared_length(first: Tokens, second: Tokens) -> int:
    differences = (k for k, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _log_probability(logits: Tensor, ids: Tensor, counted: Tensor) -> Tensor:
    """Per row, the sum of log p(token | the tokens before it) over the `counted` tokens."""
    ids, counted = ids.to(logits.device), counted[:, 1:].to(logits.device)
    each = torch.zeros(counted.shape, device=logits.device)
    each[counted] = -torch.nn.functional.cross_entropy(
        logits[:, :-1][counted].float(), ids[:, 1:][counted], reduction="none"
    )
    return each.sum(1).cpu()


def _pad(model: Model, texts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    lengths = torch.tensor([len(text) for text in texts])
    ids = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(text) for text in texts],
        batch_first=True,
        padding_value=model.tokenizer.pad_token_id or 0,
    )
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    return ids.to(model.device), mask.long().to(model.device)


def _pick(hidden_states: Sequence[Tensor], layers: Sequence[int], position: Tensor) -> Tensor:
    """Indices on the CPU serve layers on any device."""
    where = torch.arange(len(position)), position.cpu()
    return torch.stack([hidden_states[k][where].float().cpu() for k in layers], 1)


def _start_token(model: Model) -> int:
    token = getattr(model.config, "decoder_start_token_id", None)
    return model.network.generation_config.decoder_start_token_id if token is None else token
