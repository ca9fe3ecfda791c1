"""Forward passes over one batch of token ids.

Every batch is padded on the right, whatever the tokenizer prefers. Real tokens then keep the
positions that they would have alone. Padding and each other shortcut is first tried on the model,
and is taken only if it gives the states that each text gives alone.
"""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from probebook.errors import ProbebookError, notify
from probebook.extraction.architecture import stack_config, text_stack
from probebook.extraction.batching import Outputs, in_groups
from probebook.extraction.memory import is_out_of_memory
from probebook.extraction.model import Model

Tokens = Sequence[int]
Layers = Mapping[str, Sequence[int]]

_ALL_STATES = {"output_hidden_states": True}
# The relative difference up to which a shortcut counts as giving the same states.
_ROUNDING = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


@torch.inference_mode()
def last_states(model: Model, texts: Sequence[Tokens], layers: Layers) -> Outputs:
    """Per part, the states `(texts, layers, d)` at the last token, or a decoder's start token."""
    pads = "padding" in _shortcuts(model, texts)
    return in_groups(lambda some: _states(model, some, layers), texts, lambda t: pads or len(t))


@torch.inference_mode()
def pair_states(model: Model, pairs: Sequence[Sequence[Tokens]], layers: Layers) -> Outputs:
    """Per part, the states `(pairs, 2, layers, d)`; for a causal model, also `zero_shot`."""
    texts = [text for pair in pairs for text in pair]
    safe = _shortcuts(model, texts)
    if "one pass" in safe:
        flat = _causal_pairs(model, pairs, layers["decoder"], share="prefix" in safe)
    else:
        flat = last_states(model, texts, layers)
        if "causal" in safe and model.has_lm_head:
            shared = [_shared_length(*pair) for pair in pairs for _ in pair]
            flat["zero_shot"] = torch.cat(list(map(partial(_score_alone, model), texts, shared)))
    return {name: values.unflatten(0, (len(pairs), 2)) for name, values in flat.items()}


@torch.inference_mode()
def answer_log_probabilities(model: Model, questions: Sequence[Sequence[Tokens]]) -> Outputs:
    """An encoder-decoder's `zero_shot`, `(n, 2)`, for n of (prompt, answer, answer)."""
    pads = "padding" in _shortcuts(model, [prompt for prompt, *_ in questions])
    return in_groups(partial(_answers, model), questions, lambda one: pads or len(one[0]))


def _shortcuts(model: Model, texts: Sequence[Tokens]) -> frozenset[str]:
    if model.shortcuts is None:
        model.shortcuts = _try_shortcuts(model)
        if "padding" not in model.shortcuts:
            notify(f"Padding moves the states of {model.name}, so it runs without, and slower.")
        if model.kind == "decoder" and "causal" not in model.shortcuts:
            notify(f"The tokens of {model.name} see later ones, so it gives no zero-shot answers.")
    # Past this length LongRoPE changes every position's rotation, for the whole batch.
    rope = getattr(stack_config(model.config, model.parts[0]), "rope_parameters", None) or {}
    switch = rope.get("rope_type") == "longrope" and rope.get("original_max_position_embeddings")
    return (
        model.shortcuts & {"causal"}
        if switch and max(map(len, texts)) > switch
        else model.shortcuts
    )


def _try_shortcuts(model: Model) -> frozenset[str]:
    """Those that give this model's own states, on a few made-up texts.

    padding: Texts of different lengths can share a batch. Not so in FNet or ConvBERT.
    causal: No token sees a later one, whatever the config says. Only then can a decoder answer.
    one pass: The pass that gives the logits lists the same states.
    prefix: Both halves can go on from the keys of what they share.
    """
    special = set(model.tokenizer.all_special_ids)
    count = min(model.vocabulary, len(model.tokenizer))
    words = [k for k in range(count // 2, min(count // 2 + 999, count)) if k not in special]
    a, b, c, d = ((words or [0]) * 4)[:4]
    long, short = [a, b, c, d, a, c, b, d], [c, a, d, b, b, a]
    pairs = [[[*long, a, b], [*long, c, d]], [[*short, d], [*short, c, b]]]
    texts = [text for pair in pairs for text in pair]
    last = {
        part: [model.depths[part]] for part in model.parts if part == "encoder" or model.can_start
    }

    def joined(outputs: Outputs) -> Tensor:
        return torch.cat([outputs[part] for part in last], -1)

    alone = torch.cat([joined(_states(model, [text], last)) for text in texts])

    def agree(ours: Tensor, theirs: Tensor) -> bool:
        return bool((ours - theirs).norm() <= _ROUNDING[model.dtype] * theirs.norm())

    def is_causal() -> bool:
        ids, mask = _pad(model, pairs[0])
        output = model.network.base_model(input_ids=ids, attention_mask=mask, **_ALL_STATES)
        return agree(*_listed(output)[-1][:, : len(long)].float())

    def in_pairs(share: bool) -> bool:
        return agree(joined(_causal_pairs(model, pairs, last["decoder"], share=share)), alone)

    trials = {"padding": lambda: agree(joined(_states(model, texts, last)), alone)}
    if model.kind == "decoder":
        trials["causal"] = is_causal
        trials["one pass"] = lambda: {"padding", "causal"} <= safe and in_pairs(share=False)
        trials["prefix"] = lambda: "one pass" in safe and in_pairs(share=True)
    safe: set[str] = set()
    for name, trial in trials.items():
        try:
            if trial():
                safe.add(name)
        except Exception as error:  # A shortcut that the model cannot take is left out.
            if is_out_of_memory(error):
                raise
    return frozenset(safe)


def _states(model: Model, texts: Sequence[Tokens], layers: Layers) -> Outputs:
    ids, mask = _pad(model, texts)
    last, first = mask.sum(1) - 1, model.parts[0]
    stack = text_stack(model.network, model.kind)
    output = stack(input_ids=ids, attention_mask=mask, **_ALL_STATES)
    states = {}
    if first in layers:
        states[first] = _pick(model, first, _listed(output), layers[first], last)
    if model.kind == "encoder-decoder" and "decoder" in layers:
        starts, _ = _pad(model, [[_start_token(model, text)] for text in texts])
        decoded = model.network(
            encoder_outputs=output,
            attention_mask=mask,
            decoder_input_ids=starts,
            use_cache=False,
            **_ALL_STATES,
        )
        listed = decoded.decoder_hidden_states
        states["decoder"] = _pick(model, "decoder", listed, layers["decoder"], 0 * last)
    return states


def _answers(model: Model, questions: Sequence[Sequence[Tokens]]) -> Outputs:
    ids, mask = _pad(model, [prompt for prompt, *_ in questions])
    encoded = model.network.get_encoder()(input_ids=ids, attention_mask=mask)
    encoded["last_hidden_state"] = encoded.last_hidden_state.repeat_interleave(2, 0)
    answers = [[_start_token(model, text), *one] for text, *both in questions for one in both]
    answer_ids, answer_mask = _pad(model, answers)
    logits = model.network(
        encoder_outputs=encoded,
        attention_mask=mask.repeat_interleave(2, 0),
        decoder_input_ids=answer_ids,
        use_cache=False,
    ).logits
    return {"zero_shot": _log_probability(logits, answer_ids, answer_mask.bool()).view(-1, 2)}


def _score_alone(model: Model, text: Tokens, shared: int) -> Tensor:
    ids, mask = _pad(model, [text])
    logits = model.network(input_ids=ids, attention_mask=mask).logits
    return _log_probability(logits, ids, torch.arange(len(text))[None] >= shared)


def _causal_pairs(
    model: Model, pairs: Sequence[Sequence[Tokens]], layers: Sequence[int], *, share: bool
) -> Outputs:
    """Run the tokens that both halves share once, then both endings from the cached keys.

    The whole batch is cut at its shortest shared prefix. That leaves no padding before the cut,
    so it needs no position ids and is right for sliding windows and relative positions too.
    """
    ids, mask = _pad(model, [text for pair in pairs for text in pair])
    shared = torch.tensor([_shared_length(*pair) for pair in pairs], device=model.device)
    cut = max(int(shared.min()) - 1, 0)  # The last shared token predicts the answer: keep it.
    cache = _prefix_cache(model, ids[::2, :cut]) if cut and share else None
    cut, options = (0, {}) if cache is None else (cut, {_cache_argument(model): cache})
    output = model.network(input_ids=ids[:, cut:], attention_mask=mask, **_ALL_STATES, **options)
    result = {"decoder": _pick(model, "decoder", _listed(output), layers, mask.sum(1) - 1 - cut)}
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
    lengths, pad = torch.tensor([len(text) for text in texts]), model.tokenizer.pad_token_id or 0
    ids = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(text) for text in texts],
        batch_first=True,
        padding_value=pad if 0 <= pad < model.vocabulary else 0,
    )
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    return ids.to(model.device), mask.long().to(model.device)


def _listed(output: Any) -> list[Any]:
    """Each layer's states. CLIP and Gemma 3n list the last one before the final norm."""
    *inner, last = output.hidden_states
    final = getattr(output, "last_hidden_state", None)
    return [*inner, last if final is None else final]


def _pick(
    model: Model, part: str, listed: Sequence[Any], layers: Sequence[int], position: Tensor
) -> Tensor:
    """Indices on the CPU serve layers on any device."""
    where, picked = (torch.arange(len(position)), position.cpu()), []
    active = getattr(stack_config(model.config, part), "altup_active_idx", None)
    for layer in layers:
        is_last = layer == model.depths[part]
        regular = is_last or len(listed) == model.depths[part] + 1
        state = listed[-1 if is_last else layer] if regular else None
        if active is not None and state is not None and state.ndim == 4:
            state = state[active]  # Gemma 3n carries several streams, and its blocks read one.
        if state is None or state.ndim != 3 or state.shape[0] != len(position):
            raise ProbebookError(
                f"Layer {layer} of {model.name} is not one state for each token."
                + ("" if is_last else " Ask for the last layer.")
            )
        picked.append(state[where].float().cpu())
    if len({state.shape for state in picked}) > 1:
        raise ProbebookError(f"The layers of {model.name} differ in width. Ask for one.")
    return torch.stack(picked, 1)


def _start_token(model: Model, text: Tokens) -> int:
    return text[-1] if model.start_token is None else model.start_token
