"""Forward passes over one batch of token ids, with the shortcuts that they are given.

Every batch is padded on the right, whatever the tokenizer prefers. Real tokens then keep the
positions that they would have alone.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from probebook.errors import ProbebookError
from probebook.extraction import sparing
from probebook.extraction.architecture import inputs_of, stack_config, text_stack
from probebook.extraction.batching import Outputs, in_groups
from probebook.extraction.model import Model
from probebook.extraction.sparing import blocks_of

Tokens = Sequence[int]
Layers = Mapping[str, Sequence[int]]

_ALL_STATES = {"output_hidden_states": True}


def states(model: Model, texts: Sequence[Tokens], layers: Layers, safe: Set[str]) -> Outputs:
    """Per part, the states `(texts, layers, d)`."""
    forward = partial(_states, model, layers=layers, safe=safe)
    return in_groups(forward, texts, lambda text: "padding" in safe or len(text))


def _states(model: Model, texts: Sequence[Tokens], layers: Layers, safe: Set[str]) -> Outputs:
    ids, mask = _pad(model, texts)
    last, first = mask.sum(1).cpu() - 1, model.parts[0]
    decodes = first == "encoder" and "decoder" in layers
    read = torch.arange(ids.shape[1]) == last[:, None]
    # A decoder reads every token of its encoder's last layer.
    spared = safe - {"stop", "tail"} if decodes else safe
    with _sparing(model, texts, 0, read, layers.get(first, ()), spared):
        stack = text_stack(model.network, model.kind)
        output = stack(input_ids=ids, attention_mask=mask, **_ALL_STATES)
    found = {}
    if first in layers:
        found[first] = _pick(model, first, _listed(output), layers[first], last)
    if decodes:
        starts, _ = _pad(model, [[_start_token(model, text)] for text in texts])
        stops = "stop" in safe
        blocks = blocks_of(model.network.get_decoder(), model.depths["decoder"]) if stops else []
        with sparing.first_blocks(blocks, max(1, *layers["decoder"])):
            listed = model.network(
                encoder_outputs=output,
                attention_mask=mask,
                decoder_input_ids=starts,
                use_cache=False,
                **_ALL_STATES,
            ).decoder_hidden_states
        found["decoder"] = _pick(model, "decoder", listed, layers["decoder"], 0 * last)
    return found


def causal_pairs(
    model: Model, texts: Sequence[Tokens], layers: Layers, safe: Set[str], *, zero_shot: bool
) -> Outputs:
    """`states`, and `zero_shot` from the same pass. Each two of the texts are a pair.

    With "prefix", the tokens that both halves share run once, and both endings go on from their
    keys. The whole batch is cut at its shortest shared prefix. That leaves no padding before the
    cut, so it needs no position ids and is right for sliding windows and relative positions too.
    """
    ids, mask = _pad(model, texts)
    shared, wanted = torch.tensor(_shared_lengths(texts)), layers["decoder"]
    position, last = torch.arange(ids.shape[1]), mask.sum(1).cpu() - 1
    # The last shared token predicts the answer: keep it.
    cut, options = max(int(shared.min()) - 1, 0) * ("prefix" in safe), {}
    if cut:
        unread = torch.zeros(len(texts) // 2, cut, dtype=torch.bool)
        unread[0, 0] = True  # Not every kernel takes an input of no rows.
        with _sparing(model, texts[::2], 0, unread, wanted, safe):
            options = _prefix_cache(model, ids[::2, :cut])
    predicts = ((position >= shared[:, None] - 1) & (position < last[:, None]))[:, cut:]
    read = (position == last[:, None])[:, cut:] | (predicts & zero_shot)
    options |= {"input_ids": ids[:, cut:], "attention_mask": mask, **_ALL_STATES}
    found = {}
    with _sparing(model, texts, cut, read, wanted, safe):
        if zero_shot:
            output, logits = _with_logits_at(model, predicts, options)
            found["zero_shot"] = _log_probability(logits, ids[:, cut:].roll(-1, 1), predicts)
        else:
            output = text_stack(model.network, model.kind)(**options)
    return found | {"decoder": _pick(model, "decoder", _listed(output), wanted, last - cut)}


def causal_answers(model: Model, texts: Sequence[Tokens]) -> Tensor:
    """The `zero_shot` of `causal_pairs`, from a plain pass on each text."""
    scores = []
    for text, shared in zip(texts, _shared_lengths(texts), strict=True):
        ids, mask = _pad(model, [text])
        logits = model.network(input_ids=ids, attention_mask=mask).logits[:, :-1]
        predicts = torch.arange(len(text) - 1)[None] >= shared - 1
        scores.append(_log_probability(logits[predicts], ids[:, 1:], predicts))
    return torch.cat(scores)


def decoder_answers(model: Model, questions: Sequence[Sequence[Tokens]]) -> Outputs:
    """An encoder-decoder's `zero_shot`, `(n, 2)`, for n of (prompt, answer, answer)."""
    ids, mask = _pad(model, [prompt for prompt, *_ in questions])
    encoded = model.network.get_encoder()(input_ids=ids, attention_mask=mask)
    encoded["last_hidden_state"] = encoded.last_hidden_state.repeat_interleave(2, 0)
    answers = [[_start_token(model, text), *one] for text, *both in questions for one in both]
    answer_ids, answer_mask = _pad(model, answers)
    width = max(answer_ids.shape[1] - 1, 1)  # The last token predicts nothing that counts.
    logits = model.network(
        encoder_outputs=encoded,
        attention_mask=mask.repeat_interleave(2, 0),
        decoder_input_ids=answer_ids[:, :width],
        use_cache=False,
    ).logits[:, : answer_ids.shape[1] - 1]
    predicts = answer_mask[:, 1:].bool().cpu()
    scores = _log_probability(logits[predicts], answer_ids[:, 1:], predicts)
    return {"zero_shot": scores.view(-1, 2)}


def every_state(model: Model, texts: Sequence[Tokens]) -> Tensor:
    """The first stack's last layer, `(texts, tokens, d)`."""
    ids, mask = _pad(model, texts)
    stack = text_stack(model.network, model.kind)
    return _listed(stack(input_ids=ids, attention_mask=mask, **_ALL_STATES))[-1].float()


@contextmanager
def _sparing(
    model: Model,
    texts: Sequence[Tokens],
    start: int,
    read: Tensor,
    layers: Sequence[int],
    safe: Set[str],
) -> Iterator[None]:
    """For a pass of the first stack over the tokens from `start` on, of which some are `read`."""
    blocks = blocks_of(text_stack(model.network, model.kind), model.depths[model.parts[0]])
    count = max(1, *layers) if "stop" in safe else len(blocks)
    tail = sparing.tail_of(blocks[count - 1]) if blocks and "tail" in safe else set()
    with ExitStack() as undo:
        undo.enter_context(sparing.first_blocks(blocks, count))
        undo.enter_context(sparing.only_rows(tail, read))
        if "rows" in safe:
            span = range(start, start + read.shape[1])
            twin = sparing.twins(texts, span, causal="causal" in safe)
            others = sparing.linear_layers(blocks[:count]) - tail
            undo.enter_context(sparing.each_row_once(others, twin))
        yield


def _with_logits_at(model: Model, where: Tensor, inputs: dict[str, Any]) -> tuple[Any, Tensor]:
    """The network's output, and its logits `(rows, vocabulary)`. Its head sees no other rows."""
    narrowed = []

    def narrow(_: Any, given: tuple[Tensor, ...]) -> Tensor | None:
        if len(given) != 1 or given[0].shape[:-1] != where.shape:
            return None
        narrowed.append(True)
        return given[0][where][None]

    head = model.network.get_output_embeddings()
    with head.register_forward_pre_hook(narrow) if head is not None else ExitStack():
        output = model.network(**inputs)
    return output, output.logits[0] if narrowed else output.logits[where]


def _prefix_cache(model: Model, ids: Tensor) -> dict[str, Any]:
    """The argument that holds the keys of `ids`, each row twice."""
    stack = text_stack(model.network, model.kind)
    output = stack(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=True)
    # The name differs between versions of transformers.
    name = "cache" if "cache" in inputs_of(model.network) else "past_key_values"
    cache: Any = getattr(output, name, None)
    if type(cache) is not DynamicCache or any(
        type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers
    ):
        raise TypeError("Its cache holds more than keys and values, such as a recurrent state.")
    cache.reorder_cache(torch.arange(len(ids), device=model.device).repeat_interleave(2))
    return {name: cache}


def shared_length(first: Tokens, second: Tokens) -> int:
    """How many opening tokens two texts share."""
    differences = (k for k, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _shared_lengths(texts: Sequence[Tokens]) -> list[int]:
    """For each text, how many opening tokens it shares with the other of its pair."""
    return [length for length in map(shared_length, texts[::2], texts[1::2]) for _ in range(2)]


def _log_probability(logits: Tensor, following: Tensor, predicts: Tensor) -> Tensor:
    """Per text, the sum of log p(the following token) where `predicts`, from those `logits`."""
    targets, each = following[predicts].to(logits.device), torch.zeros(predicts.shape)
    losses = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
    each[predicts] = -losses.cpu()
    return each.sum(1)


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
    where, picked = (torch.arange(len(position)), position), []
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
