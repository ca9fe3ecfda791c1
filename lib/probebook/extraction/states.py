"""Run a language model, and read its hidden states and its answers.

The file reads in this order:

1. `extract`, which is `pb.extract`.
2. The forward pass, which can stop at the deepest layer that is wanted.
3. Pooling.
4. Contrast pairs, whose shared prefix a causal model reads only once.
5. The log-probability that a model gives to each answer.
6. The checks that the shortcuts leave a model's states as they are.

Write hₖ(x)ₜ for the state of token t of the input x = x₁ … xₙ at layer k. It is transformers'
`hidden_states[k]`: the output of the kth block, where h₀ is the embeddings, and the last layer
comes after the final norm. Pooling makes one state of an input's tokens.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from probebook.errors import ProbebookError, notify
from probebook.extraction.architecture import (
    blocks_of,
    forward_arguments,
    longrope_threshold,
    stack_config,
    text_stack,
)
from probebook.extraction.arguments import (
    are_images,
    list_inputs,
    list_layers,
    open_model,
    read_inputs,
)
from probebook.extraction.batching import (
    RUNS_ALONE,
    Outputs,
    in_groups,
    is_out_of_memory,
    progress_bar,
)
from probebook.extraction.images import extract_images
from probebook.extraction.model import Model, Reading, Shortcuts

# The token ids of one text.
Tokens = Sequence[int]
# The layers that are wanted from each part of a model, such as {"encoder": [6, 12]}.
Layers = Mapping[str, Sequence[int]]
# Takes what is wanted of each input from one layer's states, `(inputs, tokens, d)`.
Pooling = Callable[[Tensor, Sequence[Reading]], Tensor]


# 1. pb.extract


def extract(
    model: str | Path | nn.Module,
    inputs: Iterable[Any],
    *,
    layer: int | Sequence[int] | Literal["all"] = -1,
    pool: Literal["last", "mean"] | None = "last",
    part: Literal["encoder", "decoder"] | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
    trust_remote_code: bool = False,
) -> Any:
    """Return a model's hidden states for texts, chats or images.

    An image's state is a vision transformer's class token, or its pooled state if it has no such
    token, or the mean of a CNN's feature map.

    Args:
        model: A hub name or a local folder, of a model or of an adapter such as LoRA. Or a language
            model that is already loaded. That runs without dropout, and keeps its device, dtype,
            mode and hooks, so inside `steer` it gives the steered states.
        inputs: Strings or chats, of which none is cut: one that is too long for the model is an
            error. A chat is a list of messages, each with a "role" and a "content", and goes
            through the model's chat template. Or images, each a PIL image, a uint8 array or a
            `pathlib.Path`.
        layer: An index into `hidden_states`, where 0 is the embeddings, a list of them, or "all".
            The last layer is the model's output, after its final norm. A language model runs only
            as far as the deepest.
        pool: "last" reads a text's last token, the tokenizer's special tokens included, or the last
            token of the content of a chat's last message. "mean" averages over a text's own tokens,
            without those that the tokenizer adds, or over that content's. None keeps them apart.
        part: For an encoder-decoder, whose encoder is given the text. Under "last" the default is
            the decoder, at its start token. Only the encoder can be pooled otherwise.
        tokenizer: The tokenizer of a loaded model.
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
    if are_images(items):
        if part is not None or pool != "last" or tokenizer is not None:
            raise ProbebookError("part, pool or tokenizer is for texts, and these are not strings.")
        if not isinstance(model, str | os.PathLike):
            raise ProbebookError("For images, model must be a hub name or a folder.")
        return extract_images(model, items, layer=wanted, **options)

    opened = open_model(model, tokenizer, options)
    chosen_part = part or opened.parts_to_pool(pool)[-1]
    _check_can_pool(opened, [chosen_part], pool)
    numbers = wanted if isinstance(wanted, list) else [wanted]
    layers = {chosen_part: [k for number in numbers for k in opened.layers(chosen_part, number)]}
    readings = read_inputs(opened, items, pool)

    # Each batch is pooled as it runs, so the states of its other tokens are not kept.
    forward = partial(pooled_states, opened, layers=layers, pool=pool)
    lengths = [len(reading.ids) for reading in readings]
    found = {}
    with opened.in_use(), progress_bar(sum(lengths), opened.name) as bar:
        for indices, outputs in opened.batcher.batches(forward, readings, lengths, bar):
            states = outputs[chosen_part].numpy()
            if wanted != "all" and not isinstance(wanted, list):
                states = states[..., 0, :]
            for index, row in zip(indices, states, strict=True):
                if pool is None:
                    own_tokens = readings[index].stop - readings[index].start
                    found[index] = row[:own_tokens].copy()  # A view would hold on to the padding.
                else:
                    found[index] = row
    in_order = [found[index] for index in range(len(readings))]
    return in_order if pool is None else np.stack(in_order)


# 2. The forward pass


@torch.no_grad()  # Under `inference_mode`, what a user's model caches could not be trained through.
def pooled_states(
    model: Model, readings: Sequence[Reading], layers: Layers, pool: str | None
) -> Outputs:
    """Return the states of one batch: for each part, a tensor `(inputs, layers, d)`.

    `pool` is "last" or "mean". With None the shape is `(inputs, tokens, layers, d)`, where zeros
    follow each input's own tokens.

    An encoder-decoder's encoder reads the text. Its decoder reads only its start token, so the
    decoder's state is the one at that token, and it has nothing to pool.
    """
    _check_can_pool(model, layers, pool)
    pooling: Pooling
    if pool == "last":
        pooling = last_token
    elif pool == "mean":
        pooling = mean_of_tokens
    else:
        longest = max(reading.stop - reading.start for reading in readings)
        pooling = partial(each_token, width=longest)
    shortcuts = safe_shortcuts(model, [reading.ids for reading in readings], layers)
    return _run(model, readings, layers, pooling, shortcuts)


def _check_can_pool(model: Model, parts: Iterable[str], pool: str | None) -> None:
    """Refuse to pool an encoder-decoder's decoder."""
    if "decoder" in parts and model.kind == "encoder-decoder" and pool != "last":
        raise ProbebookError(
            f"The decoder of {model.name} reads only its start token, so it has no state for each "
            "of a text's tokens. Use the part 'encoder', or the pooling 'last'."
        )


def last_token_states(model: Model, texts: Sequence[Tokens], layers: Layers) -> Outputs:
    """Return the state of the last token of each text, given as token ids, like `pooled_states`."""
    return pooled_states(model, [whole(text) for text in texts], layers, "last")


def _run(
    model: Model,
    readings: Sequence[Reading],
    layers: Layers,
    pooling: Pooling,
    shortcuts: Shortcuts,
) -> Outputs:
    """Run the inputs together or, if padding would move their states, in groups of one length."""
    forward = partial(
        run_batch, model, layers=layers, pooling=pooling, early_stop=shortcuts.early_stop
    )
    if shortcuts.padding:
        return forward(readings)
    return in_groups(forward, readings, key=lambda reading: len(reading.ids))


def run_batch(
    model: Model, readings: Sequence[Reading], layers: Layers, pooling: Pooling, early_stop: bool
) -> Outputs:
    """Run one padded batch, and pool the states of each input at each of the layers."""
    ids, mask = pad(model, [reading.ids for reading in readings])
    stack = text_stack(model.network, model.kind)
    options = {"attention_mask": mask, "output_hidden_states": True, "return_dict": True}
    run_stack = partial(stack, input_ids=ids, **options)
    if model.kind != "encoder-decoder" or "decoder" not in layers:
        part = model.parts[0]
        states = run_to_layers(model, part, run_stack, layers[part], early_stop)
        return {part: pool_layers(model, states, readings, pooling)}

    # The decoder attends to the encoder's last layer, so the whole encoder runs.
    encoded = run_stack()
    outputs = {}
    if "encoder" in layers:
        states = select_layers(model, "encoder", encoded, layers["encoder"])
        outputs["encoder"] = pool_layers(model, states, readings, pooling)
    starts = [whole([start_token(model, reading.ids)]) for reading in readings]
    start_ids, _ = pad(model, [start.ids for start in starts])
    run_decoder = partial(
        model.network,
        encoder_outputs=encoded,
        decoder_input_ids=start_ids,
        use_cache=False,
        **options,
    )
    states = run_to_layers(model, "decoder", run_decoder, layers["decoder"], early_stop)
    outputs["decoder"] = pool_layers(model, states, starts, last_token)
    return outputs


def pad(model: Model, texts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """Return the token ids and the attention mask of a batch, on the model's device.

    The padding is on the right, whatever the tokenizer prefers, so that real tokens keep the
    positions that they would have alone.
    """
    pad_id = model.tokenizer.pad_token_id
    if pad_id is None or not 0 <= pad_id < model.vocabulary_size:
        pad_id = 0
    rows = [torch.tensor(text) for text in texts]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=pad_id)
    lengths = torch.tensor([len(text) for text in texts])
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    return ids.to(model.device), mask.long().to(model.device)


def start_token(model: Model, text: Tokens) -> int:
    """Return the token that a decoder reads first. mBART's is the last token of the text."""
    return text[-1] if model.start_token is None else model.start_token


class _EarlyStop(Exception):
    """Ends a forward pass from inside a hook, once every wanted layer has been seen."""


def run_to_layers(
    model: Model, part: str, run: Callable[[], Any], layers: Sequence[int], early_stop: bool
) -> list[tuple[int, Tensor]]:
    """Call `run`, a forward pass, and return each layer's number and `(texts, tokens, d)` states.

    Layer k is also what goes into `blocks[k]`. So with `early_stop`, hooks take the states there,
    and end the pass before the first block that is not needed.
    """
    # One block always runs, because a model learns the length of its cache from the first.
    blocks_needed = max(1, *layers)
    if not early_stop or blocks_needed == model.depths[part]:
        return select_layers(model, part, run(), layers)

    captured = {}

    def capture(layer: int, block: nn.Module, args: tuple[Any, ...], kwargs: Any) -> None:
        captured[layer] = args[0] if args else kwargs["hidden_states"]
        if layer == blocks_needed:
            raise _EarlyStop

    blocks = blocks_of(model.network, model.kind, part, model.depths[part])
    with ExitStack() as hooks, suppress(_EarlyStop):
        for layer in {*layers, blocks_needed}:
            hook = partial(capture, layer)
            hooks.enter_context(blocks[layer].register_forward_pre_hook(hook, with_kwargs=True))
        run()
    return [(layer, _main_stream(model, part, captured[layer])) for layer in layers]


def select_layers(
    model: Model, part: str, output: Any, layers: Sequence[int]
) -> list[tuple[int, Tensor]]:
    """Return each layer's number and states, from the output of a pass that ran to its end."""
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
    stream = getattr(stack_config(model.config, part), "altup_active_idx", None)
    if stream is not None and states.ndim == 4:
        return states[stream]
    return states


# 3. Pooling


def pool_layers(
    model: Model,
    layers: Sequence[tuple[int, Tensor]],
    readings: Sequence[Reading],
    pooling: Pooling,
) -> Tensor:
    """Pool each layer, and return float32 `(inputs, …, layers, d)` on the CPU."""
    pooled = []
    for layer, states in layers:
        if states is None or states.ndim != 3 or len(states) != len(readings):
            raise ProbebookError(
                f"Layer {layer} of {model.name} is not one state for each token. Ask for another."
            )
        pooled.append(pooling(states, readings).float().cpu())
    if len({states.shape for states in pooled}) > 1:
        raise ProbebookError(f"The layers of {model.name} differ in width. Ask for one.")
    return torch.stack(pooled, dim=-2)


def last_token(states: Tensor, readings: Sequence[Reading]) -> Tensor:
    """Return the state of each input's last token, `(inputs, d)`."""
    # Indices on the CPU serve for a layer on any device.
    positions = torch.tensor([reading.last % len(reading.ids) for reading in readings])
    return states[torch.arange(len(readings)), positions]


def mean_of_tokens(states: Tensor, readings: Sequence[Reading]) -> Tensor:
    """Return the mean state of each input's own tokens, `(inputs, d)`, summed in float32."""
    own = _own_tokens(states, readings)
    return torch.stack([tokens.mean(0, dtype=torch.float32) for tokens in own])


def each_token(states: Tensor, readings: Sequence[Reading], width: int) -> Tensor:
    """Return the states of each input's own tokens, filled up with zeros: `(inputs, width, d)`."""
    own = _own_tokens(states, readings)
    return torch.stack(
        [nn.functional.pad(tokens, (0, 0, 0, width - len(tokens))) for tokens in own]
    )


def _own_tokens(states: Tensor, readings: Sequence[Reading]) -> list[Tensor]:
    """Return a view of the states of each input's own tokens, `(tokens, d)`."""
    return [states[row, reading.start : reading.stop] for row, reading in enumerate(readings)]


def whole(ids: Tokens) -> Reading:
    """Return the reading of bare token ids, which all count as the text's own."""
    return Reading(ids, 0, len(ids))


# 4. Contrast pairs, and the cache of their shared prefix


@torch.inference_mode()
def pair_states(
    model: Model, pairs: Sequence[Sequence[Tokens]], layers: Layers, *, zero_shot: bool
) -> Outputs:
    """Return the states of both texts of each pair: for each part, `(pairs, 2, layers, d)`.

    With `zero_shot`, a causal model adds the entry "zero_shot", `(pairs, 2)`: the log-probability
    of each text's answer, which is whatever follows the prefix that the two texts share.
    """
    texts = [text for pair in pairs for text in pair]
    causal = is_causal(model)
    zero_shot = zero_shot and causal and model.has_lm_head
    shortcuts = safe_shortcuts(model, texts, layers, causal_pairs=causal, zero_shot=zero_shot)
    outputs = _pair_states(model, texts, layers, shortcuts, zero_shot)
    if zero_shot:
        answers = _answers(model, texts)
        # The pass for the states has scored the answers that follow a prefix, if it has scored any.
        is_scored = "zero_shot" in outputs
        scores = outputs.setdefault("zero_shot", torch.zeros(len(texts)))
        left = [k for k, answer in enumerate(answers) if not is_scored or answer.start == 0]
        if left:
            unscored = [answers[k] for k in left]
            scores[left] = _causal_answers(model, unscored, shortcuts.pairs_in_one_pass)
    return {name: values.unflatten(0, (len(pairs), 2)) for name, values in outputs.items()}


def _pair_states(
    model: Model, texts: Sequence[Tokens], layers: Layers, shortcuts: Shortcuts, zero_shot: bool
) -> Outputs:
    """Run pairs, given as one list in which texts 2i and 2i + 1 belong together.

    In a causal model no token sees a later one, so a pair's shared prefix has the same keys and
    values in both texts. With the prefix cache it runs once, and both endings go on from it.

    The whole batch is cut at its shortest shared prefix. That leaves no padding before the cut, so
    it needs no position ids, and is right for sliding windows and relative positions too.
    """
    if not shortcuts.pairs_in_one_pass:
        return _run(model, [whole(text) for text in texts], layers, last_token, shortcuts)
    ids, mask = pad(model, texts)
    answers = _answers(model, texts)
    wanted = layers["decoder"]

    # The last shared token runs with the endings, because its logits predict the answer.
    cut = min(answer.start for answer in answers) - 1
    if shortcuts.prefix_cache and cut > 0:
        cache = _prefix_cache(model, ids[::2, :cut], wanted, shortcuts.early_stop)
    else:
        cut, cache = 0, {}
    endings = ids[:, cut:]
    readings = [whole(text[cut:]) for text in texts]
    inputs = {"input_ids": endings, "attention_mask": mask, "output_hidden_states": True, **cache}

    if not zero_shot:
        run_stack = partial(text_stack(model.network, model.kind), **inputs)
        states = run_to_layers(model, "decoder", run_stack, wanted, shortcuts.early_stop)
        return {"decoder": pool_layers(model, states, readings, last_token)}

    output = model.network(**inputs)
    states = select_layers(model, "decoder", output, wanted)
    is_answer = _mark_answers(answers, ids.shape[1])[:, cut:]
    return {
        "decoder": pool_layers(model, states, readings, last_token),
        "zero_shot": _log_probability(output.logits, endings, is_answer),
    }


def _prefix_cache(
    model: Model, prefixes: Tensor, layers: Sequence[int], early_stop: bool
) -> dict[str, DynamicCache]:
    """Run each pair's prefix, and return its keys and values, twice, as a keyword argument."""
    cache = DynamicCache(config=model.network.config)
    # The argument's name differs between versions of transformers.
    argument = {
        "cache" if "cache" in forward_arguments(model.network) else "past_key_values": cache
    }
    run_stack = partial(
        text_stack(model.network, model.kind),
        input_ids=prefixes,
        attention_mask=torch.ones_like(prefixes),
        use_cache=True,
        output_hidden_states=True,
        **argument,
    )
    run_to_layers(model, "decoder", run_stack, layers, early_stop)
    plain_layers = (DynamicLayer, DynamicSlidingWindowLayer)
    is_plain = all(type(layer) in plain_layers for layer in cache.layers)
    if not is_plain or cache.get_seq_length() != prefixes.shape[1]:
        raise TypeError("The model keeps more than keys and values, such as a recurrent state.")
    cache.reorder_cache(torch.arange(len(prefixes), device=model.device).repeat_interleave(2))
    return argument


def shared_prefix_length(first: Tokens, second: Tokens) -> int:
    """Count the tokens of the prefix that two texts share."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


# 5. The model's own answers


def _answers(model: Model, texts: Sequence[Tokens]) -> list[Reading]:
    """Find each text's answer: its own tokens after those that it shares with its pair's other."""
    # The tokenizer may add an end token to a text, but adds none to a chat.
    end_tokens = 0 if model.chat_template else len(model.added_tokens[1])
    answers = []
    for pair in zip(texts[::2], texts[1::2], strict=True):
        shared = shared_prefix_length(*pair)
        answers += [Reading(text, shared, len(text) - end_tokens) for text in pair]
    return answers


def _mark_answers(answers: Sequence[Reading], width: int) -> Tensor:
    """Mark the answers' tokens in a padded batch, `(texts, width)`."""
    is_answer = torch.zeros(len(answers), width, dtype=torch.bool)
    for row, answer in enumerate(answers):
        is_answer[row, answer.start : answer.stop] = True
    return is_answer


def _log_probability(logits: Tensor, ids: Tensor, is_answer: Tensor) -> Tensor:
    """Return the log-probability of each text's answer, from the logits of a forward pass.

        log p(answer | prompt) = Σₜ log p(xₜ | x₁ … xₜ₋₁) = Σₜ log softmax(logitsₜ₋₁)[xₜ]

    The sum is over the tokens t where `is_answer`, `(texts, tokens)`. Nothing predicts a text's
    first token, so that never counts.
    """
    counted = is_answer[:, 1:]
    predictions = logits[:, : counted.shape[1]][counted].float()
    targets = ids[:, 1:][counted].to(logits.device)
    per_token = torch.zeros(counted.shape)
    per_token[counted] = -nn.functional.cross_entropy(predictions, targets, reduction="none").cpu()
    return per_token.sum(1)


def _causal_answers(model: Model, answers: Sequence[Reading], together: bool) -> Tensor:
    """Return each answer's log-probability from a pass over its text, alone or `together`."""

    def forward(batch: Sequence[Reading]) -> Tensor:
        ids, mask = pad(model, [answer.ids for answer in batch])
        # A start token can make a text one too long, but its last token predicts nothing.
        fits = slice(model.max_tokens)
        logits = model.network(input_ids=ids[:, fits], attention_mask=mask[:, fits]).logits
        return _log_probability(logits, ids, _mark_answers(batch, ids.shape[1]))

    answers = [_after_start_token(model, answer) for answer in answers]
    if together:
        return forward(answers)
    return torch.cat([forward([answer]) for answer in answers])


def _after_start_token(model: Model, answer: Reading) -> Reading:
    """Put a start token before an answer that opens its text, to predict its first token from."""
    if answer.start > 0:
        return answer
    if model.text_start_token is None:
        raise ProbebookError(
            f"The texts of a pair differ in their first token, and {model.name} has no start token "
            "to predict that from. Give them the same opening, or use --no-zero-shot."
        )
    return Reading([model.text_start_token, *answer.ids], 1, answer.stop + 1)


@torch.inference_mode()
def encoder_decoder_answers(model: Model, questions: Sequence[Sequence[Tokens]]) -> Outputs:
    """Return "zero_shot", `(questions, 2)`: log p(answer | prompt) under an encoder-decoder.

    Each question is a prompt, which the encoder reads once, and two answers for the decoder.
    """

    def forward(batch: Sequence[Sequence[Tokens]]) -> Outputs:
        ids, mask = pad(model, [prompt for prompt, *_ in batch])
        encoded = model.network.get_encoder()(input_ids=ids, attention_mask=mask)
        encoded["last_hidden_state"] = encoded.last_hidden_state.repeat_interleave(2, dim=0)
        answers = [
            [start_token(model, prompt), *answer] for prompt, *both in batch for answer in both
        ]
        answer_ids, answer_mask = pad(model, answers)
        width = max(answer_ids.shape[1] - 1, 1)  # The last token predicts nothing that counts.
        logits = model.network(
            encoder_outputs=encoded,
            attention_mask=mask.repeat_interleave(2, dim=0),
            decoder_input_ids=answer_ids[:, :width],
            use_cache=False,
        ).logits
        scores = _log_probability(logits, answer_ids, answer_mask.bool().cpu())
        return {"zero_shot": scores.view(-1, 2)}

    prompts = [prompt for prompt, *_ in questions]
    if safe_shortcuts(model, prompts, {"decoder": [model.depths["decoder"]]}).padding:
        return forward(questions)
    return in_groups(forward, questions, key=lambda question: len(question[0]))


# 6. Which shortcuts are safe for a model

# The relative difference up to which two passes count as giving the same states.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-4}


def safe_shortcuts(
    model: Model,
    texts: Sequence[Tokens],
    layers: Layers,
    *,
    causal_pairs: bool = False,
    zero_shot: bool = False,
) -> Shortcuts:
    """Return the shortcuts that give this model's own states. Each task is tried only once."""
    if RUNS_ALONE.get():
        return Shortcuts()
    task = repr([layers, causal_pairs, zero_shot])
    if task not in model.shortcuts:
        found = _try_shortcuts(model, layers, causal_pairs, zero_shot)
        already_told = any(not earlier.padding for earlier in model.shortcuts.values())
        if not found.padding and not already_told:
            notify(f"Padding moves the states of {model.name}, so it runs without, and slower.")
        model.shortcuts[task] = found
    shortcuts = model.shortcuts[task]
    # One text past this length would change every position's rotation, for its whole batch.
    threshold = longrope_threshold(model.config, model.parts[0])
    if threshold is not None and max(map(len, texts)) > threshold:
        return Shortcuts(early_stop=shortcuts.early_stop)
    return shortcuts


def _try_shortcuts(model: Model, layers: Layers, causal_pairs: bool, zero_shot: bool) -> Shortcuts:
    """Add one shortcut at a time, and keep it if the states are still those of a plain pass."""
    texts = _trial_pairs(model)
    try:
        plain = _pair_states(model, texts, layers, Shortcuts(), zero_shot=False)
    except IndexError:  # A user's hook may look for a position that these short texts lack.
        return Shortcuts()

    def is_safe(candidate: Shortcuts, tolerance: float = _TOLERANCES[model.dtype]) -> bool:
        try:
            found = _pair_states(model, texts, layers, candidate, zero_shot)
        except Exception as error:  # Each architecture refuses a shortcut in its own way.
            if is_out_of_memory(error):
                raise
            return False
        is_finite = all(values.isfinite().all() for values in found.values())
        return is_finite and all(_agree(found[part], plain[part], tolerance) for part in plain)

    shortcuts = Shortcuts()
    has_inner_layer = any(max(layers[part]) < model.depths[part] for part in layers)
    # An answer needs every block. Stopping changes no arithmetic, so it gets the tightest tolerance
    # in any precision: under a loose one, a neighbouring layer could pass for the right one.
    if has_inner_layer and not zero_shot:
        stops = is_safe(Shortcuts(early_stop=True), _TOLERANCES["float32"])
        shortcuts = Shortcuts(early_stop=stops)
    # Each of these builds on the one before it.
    names = ["padding", "pairs_in_one_pass", "prefix_cache"] if causal_pairs else ["padding"]
    for name in names:
        candidate = replace(shortcuts, **{name: True})
        if not is_safe(candidate):
            break
        shortcuts = candidate
    return shortcuts


def is_causal(model: Model) -> bool:
    """Tell whether no token sees a later one, by trying it, whatever the model's config says."""
    if model.kind != "decoder":
        return False
    if model.causal is None:
        ids, mask = pad(model, _trial_pairs(model)[:2])
        stack = text_stack(model.network, model.kind)
        output = stack(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        ((_, states),) = select_layers(model, "decoder", output, [model.depths["decoder"]])
        first, second = states[:, :-2].float()  # The two texts differ in their last two tokens.
        model.causal = _agree(first, second, _TOLERANCES[model.dtype])
        if not model.causal:
            notify(f"The tokens of {model.name} see later ones, so it gives no zero-shot answers.")
    return model.causal


def _trial_pairs(model: Model) -> list[list[int]]:
    """Make up a long pair and a short pair of texts, from four ordinary tokens."""
    special = set(model.tokenizer.all_special_ids)
    size = min(model.vocabulary_size, len(model.tokenizer))
    middle = range(size // 2, min(size // 2 + 999, size))
    ordinary = [token for token in middle if token not in special] or [0]
    a, b, c, d = (ordinary[k % len(ordinary)] for k in range(4))
    long, short = [a, b, c, d, a, c, b, d], [a, b, d, b, c]
    return [[*long, a, b], [*long, c, d], [*short, d, a], [*short, c, b]]


def _agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Tell whether two tensors differ by no more than a share of the second one's length."""
    return bool((found - expected).norm() <= tolerance * expected.norm())
