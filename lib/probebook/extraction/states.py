"""`pb.extract`: the hidden states of plain texts or images."""

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer
from transformers.pytorch_utils import Conv1D

from probebook.errors import ProbebookError, notify
from probebook.extraction.architecture import inputs_of, stack_config, text_stack
from probebook.extraction.batching import Outputs, in_groups, is_out_of_memory, progress_bar
from probebook.extraction.images import extract_images
from probebook.extraction.model import Model

# Spare a network the work whose results nobody reads, while its own code runs.
#
# What is left out becomes NaN. So a model that does need it fails plainly, in any precision.


_LINEAR = (nn.Linear, Conv1D)
# The names, within a block, of the linear layers that come after its tokens have been mixed.
_AFTER_MIXING = re.compile(
    r"\b(mlp|ffn|feed_forward|fc[12]|DenseReluDense|intermediate|output|o|(o|out|c)_proj|out_lin)\b"
)
# With more of its rows to compute than this share, moving them costs a layer more than it saves.
_WORTHWHILE = 0.9


def blocks_of(stack: nn.Module, depth: int) -> list[nn.Module]:
    """A stack's blocks, or none if they are not one plain list."""
    modules = getattr(stack, "language_model", stack).modules()
    lists = (list(module) for module in modules if isinstance(module, nn.ModuleList))
    return next((one for one in lists if len(one) == depth), [])


@contextmanager
def first_blocks(blocks: Sequence[nn.Module], count: int) -> Iterator[None]:
    """Only the first `count` blocks compute."""
    given: list[Any] = [None]

    def keep(_: nn.Module, __: Any, output: Any) -> None:
        is_state = isinstance(output, Tensor)
        blank = torch.full_like(output if is_state else output[0], torch.nan)
        given[0] = blank if is_state else (blank, *output[1:])

    with ExitStack() as undo:
        if count < len(blocks):
            undo.enter_context(blocks[count - 1].register_forward_hook(keep))
        for block in blocks[count:]:
            undo.enter_context(mock.patch.object(block, "forward", lambda *_, **__: given[0]))
        yield


def linear_layers(blocks: Iterable[nn.Module]) -> set[nn.Module]:
    return {layer for block in blocks for layer in block.modules() if isinstance(layer, _LINEAR)}


def tail_of(block: nn.Module) -> set[nn.Module]:
    """Its linear layers that feed no other token. For room in an expert, tokens may compete."""
    inner = dict(block.named_modules())
    if any("expert" in name for name in inner):
        return set()
    return {inner[name] for name in inner if _AFTER_MIXING.search(name)} & linear_layers([block])


def twins(texts: Sequence[Sequence[int]], span: range, *, causal: bool) -> Tensor:
    """For each position of `span` in each text, the flat index of the first with the same state.

    In a causal model, those are the tokens that end the same opening. Padding gets any state.
    """
    first: dict[Hashable, int] = {}
    found: list[int] = []
    for text in texts:
        context: Hashable = tuple(text[: span.start] if causal else text)
        tokens = text[span.start : span.stop]
        for token in tokens:
            found.append(context := first.setdefault((context, token), len(found)))
        found += [0] * (len(span) - len(tokens))
    return torch.tensor(found).view(len(texts), -1)


@contextmanager
def each_row_once(layers: Iterable[nn.Module], twin: Tensor) -> Iterator[None]:
    """The layers compute only the first of the rows that `twins` finds alike, and copy it."""
    computed, source = twin.flatten().unique(return_inverse=True)
    worthwhile = len(computed) <= _WORTHWHILE * len(source)
    with _on_rows(layers if worthwhile else (), twin.shape, computed, source):
        yield


@contextmanager
def only_rows(layers: Iterable[nn.Module], read: Tensor) -> Iterator[None]:
    """The layers compute only where `read`, `(texts, tokens)`, is true."""
    flat = read.flatten()
    source = (flat.cumsum(0) - 1).where(flat, flat.sum())
    with _on_rows(layers, read.shape, flat.nonzero()[:, 0], source, blank=True):
        yield


@contextmanager
def _on_rows(
    layers: Iterable[nn.Module],
    shape: torch.Size,
    computed: Tensor,
    source: Tensor,
    *,
    blank: bool = False,
) -> Iterator[None]:
    """Row k of an output is row `source[k]` of those `computed`, which a `blank` row may follow."""
    narrowed: set[nn.Module] = set()

    def narrow(layer: nn.Module, given: tuple[Tensor, ...]) -> Tensor | None:
        if len(given) != 1 or given[0].shape[:-1] != shape:
            return None
        narrowed.add(layer)
        return given[0].flatten(0, 1).index_select(0, computed)

    def widen(layer: nn.Module, _: Any, rows: Tensor) -> Tensor | None:
        if layer not in narrowed:
            return None
        narrowed.remove(layer)
        rows = nn.functional.pad(rows, (0, 0, 0, 1), value=torch.nan) if blank else rows
        return rows.index_select(0, source).unflatten(0, shape)

    with ExitStack() as undo:
        # Some models put the tokens' axis first, which a square batch would hide.
        for layer in layers if shape[0] != shape[1] else ():
            undo.enter_context(layer.register_forward_pre_hook(narrow))
            undo.enter_context(layer.register_forward_hook(widen, prepend=True))
        yield


# Forward passes over one batch of token ids, with the shortcuts that they are given.
#
# Every batch is padded on the right, whatever the tokenizer prefers. Real tokens then keep the
# positions that they would have alone.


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
        with first_blocks(blocks, max(1, *layers["decoder"])):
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
    tail = tail_of(blocks[count - 1]) if blocks and "tail" in safe else set()
    with ExitStack() as undo:
        undo.enter_context(first_blocks(blocks, count))
        undo.enter_context(only_rows(tail, read))
        if "rows" in safe:
            span = range(start, start + read.shape[1])
            twin = twins(texts, span, causal="causal" in safe)
            others = linear_layers(blocks[:count]) - tail
            undo.enter_context(each_row_once(others, twin))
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


# Try each shortcut on a model, and keep those that give its own states on a few made-up texts.
#
# padding: Texts of different lengths can share a batch. Not so in FNet or ConvBERT.
# stop: The blocks after the deepest layer wanted do not run.
# tail: Once the last block to run has mixed its tokens, it goes on only with those that are read.
# rows: Linear layers skip padding, and compute an opening that several texts share once.
# one pass: A causal model's pairs run together, and the pass that lists their states also answers.
# prefix: Both halves go on from the keys of what they share.
#
# Beside them stands "causal", if no token sees a later one, whatever the config says.


# The relative difference up to which a shortcut counts as giving the same states.
_ROUNDING = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_NEEDS = {"one pass": {"padding", "causal"}, "prefix": {"one pass"}}


def safe_for(
    model: Model,
    texts: Sequence[Tokens],
    layers: Layers,
    *,
    paired: bool = False,
    zero_shot: bool = False,
) -> frozenset[str]:
    """The shortcuts to these layers of these texts. `zero_shot` is a causal model's."""
    deepest = {part: [model.depths[part] if zero_shot else max(layers[part])] for part in layers}
    if "decoder" in layers and "encoder" in model.parts:
        deepest = {"encoder": [model.depths["encoder"]], "decoder": deepest["decoder"]}
    paired = paired and is_causal(model)
    if (task := repr([deepest, paired, zero_shot])) not in model.shortcuts:
        safe = _try_all(model, deepest, paired=paired, zero_shot=zero_shot)
        if "padding" not in safe and all("padding" in one for one in model.shortcuts.values()):
            notify(f"Padding moves the states of {model.name}, so it runs without, and slower.")
        model.shortcuts[task] = safe
    # Past this length LongRoPE changes every position's rotation, for the whole batch.
    rope = getattr(stack_config(model.config, model.parts[0]), "rope_parameters", None) or {}
    switch = rope.get("rope_type") == "longrope" and rope.get("original_max_position_embeddings")
    if switch and max(map(len, texts)) > switch:
        return model.shortcuts[task] & {"stop", "tail"}
    return model.shortcuts[task]


def is_causal(model: Model) -> bool:
    """Whether no token sees a later one. Only then can a decoder answer."""
    if model.causal is None:
        pair = _made_up(model)[:2]
        model.causal = model.kind == "decoder" and _holds(
            lambda: _agree(model, *every_state(model, pair)[:, :-2])
        )
        if model.kind == "decoder" and not model.causal:
            notify(f"The tokens of {model.name} see later ones, so it gives no zero-shot answers.")
    return model.causal


def _try_all(model: Model, layers: Layers, *, paired: bool, zero_shot: bool) -> frozenset[str]:
    """All at once, which most models take, and failing that one after another."""
    texts = _made_up(model)
    plain = states(model, texts, layers, frozenset())

    def gives_the_same(safe: frozenset[str]) -> bool:
        if "one pass" in safe:
            found = causal_pairs(model, texts, layers, safe, zero_shot=zero_shot)
        else:
            found = states(model, texts, layers, safe)
        finite = all(values.isfinite().all() for values in found.values())
        return finite and all(_agree(model, found[part], plain[part]) for part in plain)

    part = list(layers)[-1]
    names = ["padding", "one pass", "prefix"] if paired else ["padding"]
    if layers[part][0] < model.depths[part]:
        names.append("stop")
    if model.device.type == "cpu":  # On a GPU, moving rows would launch many more kernels.
        names += ["tail", "rows"]
    safe = frozenset(["causal"] * is_causal(model))
    if _holds(gives_the_same, safe.union(names)):
        return safe.union(names)
    for name in names:
        if _NEEDS.get(name, set()) <= safe and _holds(gives_the_same, safe | {name}):
            safe |= {name}
    return safe


def _made_up(model: Model) -> list[list[int]]:
    """Two pairs that open alike. A pair's halves are as long as each other, so need no padding."""
    special = set(model.tokenizer.all_special_ids)
    count = min(model.vocabulary, len(model.tokenizer))
    words = [k for k in range(count // 2, min(count // 2 + 999, count)) if k not in special]
    a, b, c, d = ((words or [0]) * 4)[:4]
    long, short = [a, b, c, d, a, c, b, d], [a, b, d, b, c]
    return [[*long, a, b], [*long, c, d], [*short, d, a], [*short, c, b]]


def _agree(model: Model, ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).norm() <= _ROUNDING[model.dtype] * theirs.norm())


def _holds(trial: Callable[..., bool], *arguments: frozenset[str]) -> bool:
    try:
        return trial(*arguments)
    except Exception as error:  # A shortcut that the model cannot take is left out.
        if is_out_of_memory(error):
            raise
        return False


# A model's states and answers on one batch of token ids, by the shortcuts that are safe for it.


@torch.inference_mode()
def last_states(model: Model, texts: Sequence[Tokens], layers: Layers) -> Outputs:
    """Per part, the states `(texts, layers, d)` at the last token, or a decoder's start token."""
    return states(model, texts, layers, safe_for(model, texts, layers))


@torch.inference_mode()
def pair_states(
    model: Model, pairs: Sequence[Sequence[Tokens]], layers: Layers, *, zero_shot: bool
) -> Outputs:
    """Per part, the states `(pairs, 2, layers, d)`; if asked, a causal model adds `zero_shot`."""
    texts = [text for pair in pairs for text in pair]
    zero_shot = zero_shot and model.has_lm_head and is_causal(model)
    safe = safe_for(model, texts, layers, paired=True, zero_shot=zero_shot)
    if "one pass" in safe:
        flat = causal_pairs(model, texts, layers, safe, zero_shot=zero_shot)
    else:
        flat = states(model, texts, layers, safe)
        if zero_shot:
            flat["zero_shot"] = causal_answers(model, texts)
    return {name: values.unflatten(0, (len(pairs), 2)) for name, values in flat.items()}


@torch.inference_mode()
def answer_log_probabilities(model: Model, questions: Sequence[Sequence[Tokens]]) -> Outputs:
    """An encoder-decoder's `zero_shot`, `(n, 2)`, for n of (prompt, answer, answer)."""
    prompts = [prompt for prompt, *_ in questions]
    pads = "padding" in safe_for(model, prompts, {"decoder": [model.depths["decoder"]]})
    forward = partial(decoder_answers, model)
    return in_groups(forward, questions, lambda one: pads or len(one[0]))


def extract(
    model: str | Path,
    inputs: Iterable[Any],
    *,
    layer: int | Literal["all"] = -1,
    part: Literal["encoder", "decoder"] | None = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
    trust_remote_code: bool = False,
) -> NDArray[np.float32]:
    """The hidden state at each text's last token, the tokenizer's special tokens included.

    For an image it is a vision transformer's class token, or its pooled state if it has no such
    token, or the mean of a CNN's feature map.

    Args:
        model: A hub name or a local folder, of a model or of an adapter such as LoRA.
        inputs: Strings, of which none is cut: one that is too long for the model is an error. Or
            images, each a PIL image, a uint8 array or a `pathlib.Path`.
        layer: An index into `hidden_states`, where 0 is the embeddings, or "all". The last layer
            is the model's output, after its final norm. A language model runs only as far as this.
        part: For an encoder-decoder. By default the text goes to the encoder and the state is the
            decoder's, at its start token.
        revision: A branch, tag or commit on the hub.
        device: By default CUDA, else MPS, else the CPU. "auto" spreads a large model over all the
            devices, with accelerate.
        dtype: What the model computes in: "float32", "bfloat16" or "float16".
        trust_remote_code: Whether to run code that comes with the model.

    Returns:
        A float32 array `(inputs, d)`, or `(inputs, layers, d)` for `layer="all"`.
    """
    items = _as_list(inputs)
    are_texts = {isinstance(item, str) for item in items}
    if len(are_texts) != 1:
        raise ProbebookError("inputs must be a list of one or more strings, or else of images.")
    options: dict[str, Any] = {"revision": revision, "device": device, "dtype": dtype}
    options["trust_remote_code"] = trust_remote_code
    if are_texts == {False}:
        if part is not None:
            raise ProbebookError("part is for texts, and these inputs are not strings.")
        return extract_images(model, items, layer=layer, **options)
    loaded = Model(model, **options)
    stack = part or loaded.parts[-1]
    layers = {stack: loaded.layers(stack, layer)}
    tokens = loaded.tokenize(items)
    lengths = [len(text) for text in tokens]
    for index, length in enumerate(lengths):
        if not 0 < length <= loaded.max_tokens:
            raise ProbebookError(
                f"inputs[{index}] has {length} tokens; the model takes 1 to {loaded.max_tokens}."
            )
    try:
        with progress_bar(sum(lengths), loaded.name) as bar:
            forward = functools.partial(last_states, loaded, layers=layers)
            outputs = loaded.batcher.run(forward, tokens, lengths, bar)
    finally:
        loaded.unload()
    return (outputs[stack] if layer == "all" else outputs[stack][:, 0]).numpy()


def _as_list(inputs: Any) -> list[Any]:
    """Refuse what iterates over something other than its rows, or in no fixed order."""
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns") or hasattr(inputs, "column_names"):
        raise ProbebookError(
            f"inputs is a {type(inputs).__name__}. Pass one of its columns, as in inputs['text']."
        )
    if isinstance(inputs, set | frozenset):
        raise ProbebookError("inputs is a set, which has no order to give the states. Pass a list.")
    shape = tuple(getattr(inputs, "shape", ()))
    if len(shape) == 2 or shape[2:] in ((3,), (4,)):
        raise ProbebookError(
            f"inputs has the shape {shape}. Pass one column of texts, or a list of images."
        )
    is_list = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes)
    return list(inputs) if is_list else []
