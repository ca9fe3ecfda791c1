"""How a text or a chat becomes a state: tokenize, batch, run the forward pass, and pool.

`extract`, which is `pb.extract`, comes first, and its four steps follow in that order. The commands
run the same steps, through `pooled_states`. Last come the trials of the shortcuts that save time.

Write hₖ(x)ₜ for the state of token t of the input x = x₁ … xₙ at layer k. It is transformers'
`hidden_states[k]`: the output of the kth block, where h₀ is the embeddings, and the last layer
comes after the final norm. Pooling makes one state of an input's tokens.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from probebook.errors import ProbebookError, notify
from probebook.extraction import architecture, batching
from probebook.extraction.arguments import (
    check_options,
    list_inputs,
    list_layers,
    open_language_model,
)
from probebook.extraction.batching import Outputs
from probebook.extraction.chats import check_chat
from probebook.extraction.images import extract_images
from probebook.extraction.model import LoadedModel, Model, Reading, Shortcuts
from probebook.extraction.text_checks import check_chats_differ, check_tokens
from probebook.extraction.user_hooks import run_with_user_hooks

# The layers that are wanted from each part of a model, such as {"encoder": [6, 12]}.
Layers = Mapping[str, Sequence[int]]
# Each wanted layer's number, with its states for a batch, `(inputs, tokens, d)`.
LayerStates = list[tuple[int, Tensor]]


def extract(
    model: str | Path | nn.Module,
    inputs: Iterable[Any],
    *,
    layer: int | Sequence[int] | Literal["all"] = -1,
    pool: Literal["last", "mean"] | None = "last",
    part: Literal["encoder", "decoder"] | None = None,
    tokenizer: Any = None,
    processor: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
    trust_remote_code: bool = False,
) -> Any:
    """Return a model's hidden states for texts, chats or images.

    An image's state is a vision transformer's class token, or its pooled state if it has no such
    token, or the mean of a CNN's feature map.

    Args:
        model: A hub name or a local folder, of a model or of an adapter such as LoRA. Or a
            model that is already loaded. That runs without dropout, and keeps its device, dtype,
            mode and hooks, so inside `steer` it gives the steered states.
        inputs: Strings or chats, of which none is cut: one that is too long for the model is an
            error. A chat is a list of messages, each with a "role" and a "content", and goes
            through the model's chat template. Or images, each a PIL image, a uint8 array or a
            path. A model that reads both, such as CLIP, takes a string as a text, so give it a
            `pathlib.Path`.
        layer: An index into `hidden_states`, where 0 is the embeddings, a list of them, or "all".
            The last layer is the model's output, after its final norm. A language model runs only
            as far as the deepest.
        pool: "last" reads a text's last token, the tokenizer's special tokens included, or the last
            token of a chat's last reply, which is what follows any <think> block. "mean" averages
            over a text's own tokens, without those that the tokenizer adds, or over that reply's,
            but not over a causal model's position 0 unless it is alone. None keeps them all apart.
        part: For an encoder-decoder, whose encoder is given the text. Under "last" the default is
            the decoder, at its start token. Only the encoder can be pooled otherwise.
        tokenizer: The tokenizer of a loaded language model.
        processor: The image processor of a loaded vision model. With it, every input is an image.
        revision: A branch, tag or commit on the hub.
        device: By default CUDA, else MPS, else the CPU. "auto" spreads a large model over all the
            devices, with accelerate.
        dtype: What a model given by name computes in: "float32", "bfloat16" or "float16".
        trust_remote_code: Whether to run code that comes with the model.

    Returns:
        A float32 array `(inputs, d)`, or `(inputs, layers, d)` for a list of layers or "all". With
        `pool=None`, a list that has an array `(tokens, d)` or `(tokens, layers, d)` for each input.
    """
    items = list_inputs(inputs)
    wanted = list_layers(layer)
    if pool not in ("last", "mean", None):
        raise ProbebookError(f"pool must be 'last', 'mean' or None, not {pool!r}.")
    options: dict[str, Any] = {
        "revision": revision,
        "device": device,
        "dtype": dtype,
        "trust_remote_code": trust_remote_code,
    }
    check_options(model, tokenizer, processor, options)
    opened = open_language_model(model, items, tokenizer, options) if processor is None else None
    if opened is None:
        if part is not None or pool != "last" or tokenizer is not None:
            raise ProbebookError("part, pool or tokenizer is for texts, and these are images.")
        return extract_images(model, items, layer=wanted, processor=processor, **options)

    chosen_part = part or opened.parts_to_pool(pool)[-1]
    numbers = wanted if isinstance(wanted, list) else [wanted]
    layers = {chosen_part: [k for number in numbers for k in opened.layers(chosen_part, number)]}
    is_one_layer = wanted != "all" and not isinstance(wanted, list)

    readings = tokenize(opened, items, pool)
    lengths = [len(reading.ids) for reading in readings]
    # Each batch is pooled as it runs, so the states of its other tokens are not kept.
    run = partial(pooled_states, opened, layers=layers, pool=pool)
    found: list[Any] = [None] * len(readings)
    with opened.in_use(), batching.progress_bar(sum(lengths), opened.name) as bar:
        for indices, outputs in opened.batcher.batches(run, readings, lengths, bar):
            for index, states in zip(indices, outputs[chosen_part].numpy(), strict=True):
                if pool is None:  # Leave the padding behind. A view would hold on to it.
                    states = states[: readings[index].own_length].copy()
                found[index] = states[..., 0, :] if is_one_layer else states
    return found if pool is None else np.stack(found)


# 1. Tokenize


def tokenize(model: Model, items: Sequence[Any], pool: str | None) -> list[Reading]:
    """Tokenize texts and chats, and check that the model can read each as it is meant.

    A chat is first written as one text, by the model's chat template. A `Reading` holds all the
    tokens, and marks the input's own: a text's, or those of the content of a chat's last message.
    """
    readings = []
    named = []
    for index, item in enumerate(items):
        where = f"inputs[{index}]"
        try:
            content = item if isinstance(item, str) else check_chat(item)
            reading = model.read(content, pool)
        except ProbebookError as error:
            raise ProbebookError(f"{where}: {error}") from None
        if not 0 < len(reading.ids) <= model.max_tokens:
            raise ProbebookError(
                f"{where} has {len(reading.ids)} tokens; the model takes 1 to {model.max_tokens}."
            )
        if pool != "last" and reading.own_length == 0:
            raise ProbebookError(f"{where} has no tokens of its own to read. Leave it out.")
        readings.append(reading)
        named.append((where, content, reading.ids))
    check_chats_differ(model, named)
    check_tokens(model, named)
    return readings


# 2. Run one batch through steps 3 and 4. The `Batcher` has chosen inputs of similar length.


@torch.no_grad()  # Under `inference_mode`, what a user's model caches could not be trained through.
def pooled_states(
    model: Model, readings: Sequence[Reading], layers: Layers, pool: str | None
) -> Outputs:
    """Return the states of one batch: for each part, a tensor `(inputs, layers, d)`.

    `pool` is "last" or "mean". With None the shape is `(inputs, tokens, layers, d)`, where zeros
    follow each input's own tokens.
    """
    if "decoder" in layers and "decoder" not in model.parts_to_pool(pool):
        raise ProbebookError(
            f"The decoder of {model.name} reads only its start token, so it has no state for each "
            "of a text's tokens. Use the part 'encoder', or the pooling 'last'."
        )
    return run_batch(model, readings, layers, safe_shortcuts(model, readings, layers), pool)


def run_batch(
    model: Model,
    readings: Sequence[Reading],
    layers: Layers,
    shortcuts: Shortcuts,
    pool: str | None = "last",
) -> Outputs:
    """Run and pool the inputs together or, if padding would move their states, by their length."""
    width = max(reading.own_length for reading in readings)

    def run(group: Sequence[Reading]) -> Outputs:
        outputs = {}
        for part, states in forward_pass(model, group, layers, shortcuts.early_stop).items():
            if model.kind == "encoder-decoder" and part == "decoder":
                outputs[part] = pool_layers(model, states, decoder_starts(model, group))
            else:
                outputs[part] = pool_layers(model, states, group, pool, width)
        return outputs

    if shortcuts.padding:
        return run(readings)
    return batching.in_groups(run, readings, key=lambda reading: len(reading.ids))


def pad(model: Model, readings: Sequence[Reading]) -> tuple[Tensor, Tensor]:
    """Return the token ids and the attention mask of a batch, on the model's device.

    The padding is on the right, whatever the tokenizer prefers, so that real tokens keep the
    positions that they would have alone.
    """
    pad_id = model.tokenizer.pad_token_id
    if pad_id is None or not 0 <= pad_id < model.vocabulary_size:
        pad_id = 0
    rows = [torch.tensor(reading.ids) for reading in readings]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=pad_id)
    lengths = torch.tensor([len(row) for row in rows])
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    return ids.to(model.device), mask.long().to(model.device)


# 3. The forward pass


def forward_pass(
    model: Model, readings: Sequence[Reading], layers: Layers, early_stop: bool
) -> dict[str, LayerStates]:
    """Run one padded batch, and return each part's states for every token at the wanted layers.

    An encoder-decoder's encoder reads the text, and its decoder reads only its start token.
    """
    ids, mask = pad(model, readings)
    options = {"attention_mask": mask, "output_hidden_states": True, "return_dict": True}
    run_stack = partial(model.stack, input_ids=ids, **options)
    if model.kind != "encoder-decoder" or "decoder" not in layers:
        part = model.parts[0]
        return {part: run_to_layers(model, part, run_stack, layers[part], early_stop)}

    # The decoder attends to the encoder's last layer, so the whole encoder runs.
    encoded = _run_to_end(model, "encoder", run_stack)
    states = {}
    if "encoder" in layers:
        states["encoder"] = select_layers(model, "encoder", encoded, layers["encoder"])
    start_ids, _ = pad(model, decoder_starts(model, readings))
    options |= {"encoder_outputs": encoded, "decoder_input_ids": start_ids, "use_cache": False}
    run_decoder = partial(model.network, **options)
    states["decoder"] = run_to_layers(model, "decoder", run_decoder, layers["decoder"], early_stop)
    return states


def decoder_starts(model: Model, readings: Sequence[Reading]) -> list[Reading]:
    """Return the token that a decoder reads first, for each input. mBART's is the input's last."""
    if model.start_token is None:
        return [Reading.whole(reading.ids[-1:]) for reading in readings]
    return [Reading.whole([model.start_token])] * len(readings)


class _EarlyStop(Exception):
    """Ends a forward pass from inside a hook, once every wanted layer has been seen."""


def run_to_layers(
    model: Model, part: str, run: Callable[[], Any], layers: Sequence[int], early_stop: bool
) -> LayerStates:
    """Call `run`, a forward pass, and return the states at these layers.

    Layer k is also what goes into `blocks[k]`. So with `early_stop`, hooks take the states there,
    and end the pass before the first block that is not needed.
    """
    # One block always runs, because a model learns the length of its cache from the first.
    blocks_needed = max(1, *layers)
    if not early_stop or blocks_needed == model.depths[part]:
        return select_layers(model, part, _run_to_end(model, part, run), layers)

    captured = {}

    def capture(layer: int, block: nn.Module, args: tuple[Any, ...], kwargs: Any) -> None:
        captured[layer] = args[0] if args else kwargs["hidden_states"]
        if layer == blocks_needed:
            raise _EarlyStop

    blocks = architecture.blocks_of(model.network, model.kind, part, model.depths[part])
    with ExitStack() as hooks, suppress(_EarlyStop):
        for layer in {*layers, blocks_needed}:
            hook = partial(capture, layer)
            hooks.enter_context(blocks[layer].register_forward_pre_hook(hook, with_kwargs=True))
        run()
    return [(layer, _main_stream(model, part, captured[layer])) for layer in layers]


def _run_to_end(model: Model, part: str, run: Callable[[], Any]) -> Any:
    """Call `run`, a forward pass, and return its output. A loaded model may have a user's hooks."""
    if not isinstance(model, LoadedModel):
        return run()
    blocks = architecture.blocks_of(model.network, model.kind, part, model.depths[part])
    return run_with_user_hooks(blocks, run)


def select_layers(model: Model, part: str, output: Any, layers: Sequence[int]) -> LayerStates:
    """Return the states at these layers, from the output of a pass that ran to its end."""
    if hasattr(output, "decoder_hidden_states"):
        hidden_states = list(output.decoder_hidden_states)
    else:
        hidden_states = list(output.hidden_states)
        # CLIP and Gemma 3n list their last layer before the final norm.
        if getattr(output, "last_hidden_state", None) is not None:
            hidden_states[-1] = output.last_hidden_state
    depth = model.depths[part]
    selected = []
    for layer in layers:
        if layer != depth and len(hidden_states) != depth + 1:
            raise ProbebookError(
                f"Layer {layer} of {model.name} is not one state for each token. "
                "Ask for the last layer."
            )
        states = hidden_states[-1] if layer == depth else hidden_states[layer]
        selected.append((layer, _main_stream(model, part, states)))
    return selected


def _main_stream(model: Model, part: str, states: Tensor) -> Tensor:
    """Return the states as they are or, of Gemma 3n's several streams, the one its blocks read."""
    stream = getattr(architecture.stack_config(model.config, part), "altup_active_idx", None)
    if stream is not None and states.ndim == 4:
        return states[stream]
    return states


# 4. Pool


def pool_layers(
    model: Model,
    layers: LayerStates,
    readings: Sequence[Reading],
    pool: str | None = "last",
    width: int = 0,
) -> Tensor:
    """Pool each input at each layer, and return float32 `(inputs, …, layers, d)` on the CPU."""
    pooled = []
    for layer, states in layers:
        if states is None or states.ndim != 3 or len(states) != len(readings):
            raise ProbebookError(
                f"Layer {layer} of {model.name} is not one state for each token. Ask for another."
            )
        pooled.append(_pool(states, readings, pool, width).float().cpu())
    if len({states.shape for states in pooled}) > 1:
        raise ProbebookError(f"The layers of {model.name} differ in width. Ask for one.")
    return torch.stack(pooled, dim=-2)


def _pool(states: Tensor, readings: Sequence[Reading], pool: str | None, width: int) -> Tensor:
    """Reduce one layer to `(inputs, d)`: each input's last token, or the mean of its own tokens.

    With no pooling, return its own tokens' states, filled up with zeros: `(inputs, width, d)`.
    """
    if pool == "last":
        # Padding may follow the last token. Indices on the CPU serve for a layer on any device.
        positions = torch.tensor([reading.last % len(reading.ids) for reading in readings])
        return states[torch.arange(len(readings)), positions]
    own = [states[row, reading.start : reading.stop] for row, reading in enumerate(readings)]
    if pool == "mean":
        return torch.stack([tokens.mean(0, dtype=torch.float32) for tokens in own])
    return torch.stack([nn.functional.pad(one, (0, 0, 0, width - len(one))) for one in own])


# Which shortcuts are safe for a model

# The relative difference up to which two passes count as giving the same states.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-4}


def safe_shortcuts(
    model: Model,
    readings: Sequence[Reading],
    layers: Layers,
    names: Sequence[str] = ("early_stop", "padding"),
    run: Callable[..., Outputs] = run_batch,
) -> Shortcuts:
    """Return those of the named shortcuts under which `run` gives the states of a plain pass.

    `run` is called like `run_batch`. The model remembers the result, so each trial is made once.
    """
    if batching.RUNS_ALONE.get():
        return Shortcuts()
    task = repr([layers, names])
    if task not in model.shortcuts:
        found = _try_shortcuts(model, layers, names, run)
        already_told = any(not earlier.padding for earlier in model.shortcuts.values())
        if not found.padding and not already_told:
            notify(f"Padding moves the states of {model.name}, so it runs without, and slower.")
        model.shortcuts[task] = found
    # One text past this length would change every position's rotation, for its whole batch.
    threshold = architecture.longrope_threshold(model.config, model.parts[0])
    if threshold is not None and any(len(reading.ids) > threshold for reading in readings):
        return Shortcuts(early_stop=model.shortcuts[task].early_stop)
    return model.shortcuts[task]


def _try_shortcuts(
    model: Model, layers: Layers, names: Sequence[str], run: Callable[..., Outputs]
) -> Shortcuts:
    """Add one shortcut at a time, and keep it if the states are still those of a plain pass."""
    texts = trial_texts(model)
    shortcuts = Shortcuts()
    try:
        plain = run(model, texts, layers, shortcuts)
    except IndexError:  # A user's hook may look for a position that these short texts lack.
        return shortcuts

    def is_safe(candidate: Shortcuts, dtype: str) -> bool:
        try:
            found = run(model, texts, layers, candidate)
        except Exception as error:  # Each architecture refuses a shortcut in its own way.
            if batching.is_out_of_memory(error):
                raise
            return False
        is_finite = all(values.isfinite().all() for values in found.values())
        return is_finite and all(agree(found[part], plain[part], dtype) for part in plain)

    for name in names:
        candidate = replace(shortcuts, **{name: True})
        if name == "early_stop":
            # Stopping changes no arithmetic, so it gets the tightest tolerance in any precision:
            # under a loose one, a neighbouring layer could pass for the right one.
            has_inner_layer = any(max(layers[part]) < model.depths[part] for part in layers)
            if has_inner_layer and is_safe(candidate, "float32"):
                shortcuts = candidate
        elif is_safe(candidate, model.dtype):
            shortcuts = candidate
        else:
            break  # Each of the others builds on the one before it.
    return shortcuts


def trial_texts(model: Model) -> list[Reading]:
    """Make up a long pair and a short pair of texts, from four ordinary tokens."""
    special = set(model.tokenizer.all_special_ids)
    size = min(model.vocabulary_size, len(model.tokenizer))
    middle = range(size // 2, min(size // 2 + 999, size))
    ordinary = [token for token in middle if token not in special] or [0]
    a, b, c, d = (ordinary[k % len(ordinary)] for k in range(4))
    long, short = [a, b, c, d, a, c, b, d], [a, b, d, b, c]
    texts = [[*long, a, b], [*long, c, d], [*short, d, a], [*short, c, b]]
    return [Reading.whole(text) for text in texts]


def agree(found: Tensor, expected: Tensor, dtype: str) -> bool:
    """Tell whether two tensors differ by no more than rounding in this dtype."""
    return bool((found - expected).norm() <= _TOLERANCES[dtype] * expected.norm())
