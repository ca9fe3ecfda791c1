"""One forward pass over a batch: pad it, run it as far as the deepest layer wanted, and pool it.

Write hₖ(x)ₜ for the state of token t of the input x = x₁ … xₙ at layer k. It is transformers'
`hidden_states[k]`: the output of the kth block, where h₀ is the embeddings, and the last layer
comes after the final norm. Pooling makes one state of an input's tokens.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from probebook.errors import ProbebookError
from probebook.extraction.architecture import blocks_of, stack_config, text_stack
from probebook.extraction.batching import Outputs
from probebook.extraction.model import Model, Reading

# The token ids of one text.
Tokens = Sequence[int]
# The layers that are wanted from each part of a model, such as {"encoder": [6, 12]}.
Layers = Mapping[str, Sequence[int]]
# Takes what is wanted of each input from one layer's states, `(inputs, tokens, d)`.
Pooling = Callable[[Tensor, Sequence[Reading]], Tensor]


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


# Pooling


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
