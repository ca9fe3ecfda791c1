"""`pb.extract`: the hidden states of plain texts or images."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError
from probebook.extraction.batching import progress_bar
from probebook.extraction.forward import last_states
from probebook.extraction.images import extract_images
from probebook.extraction.model import Model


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
    items = _listed(inputs)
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


def _listed(inputs: Any) -> list[Any]:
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
