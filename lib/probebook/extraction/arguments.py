"""Check what `pb.extract` is given, and turn it into a list of inputs, layers and a model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from probebook.errors import ProbebookError
from probebook.extraction.model import LoadedModel, Model, VisionModelError

_KINDS_OF_INPUT = "inputs must be a list of one or more strings or chats, or else of images."


def list_inputs(inputs: Any) -> list[Any]:
    """List the inputs, refusing what iterates over anything but its rows, or in no fixed order."""
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns") or hasattr(inputs, "column_names"):
        raise ProbebookError(
            f"inputs is a {type(inputs).__name__}. Pass one of its columns, as in inputs['text']."
        )
    if isinstance(inputs, set | frozenset):
        raise ProbebookError("inputs is a set, which has no order to give the states. Pass a list.")
    shape = tuple(getattr(inputs, "shape", ()))
    is_one_colour_image = shape[2:] in ((3,), (4,))
    if len(shape) == 2 or is_one_colour_image:
        raise ProbebookError(
            f"inputs has the shape {shape}. Pass one column of texts, or a list of images."
        )
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise ProbebookError(_KINDS_OF_INPUT)
    items = list(inputs)
    if not items:
        raise ProbebookError(_KINDS_OF_INPUT)
    if isinstance(items[0], Mapping):
        raise ProbebookError(
            "inputs[0] is a dict, but a chat is a list of messages, and inputs a list of chats. "
            "For one chat, pass [chat]."
        )
    return items


def _is_chat(item: Any) -> bool:
    """Tell whether an input is meant as a chat. pandas reads one from Parquet as an array."""
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.dtype == object)


def list_layers(layer: Any) -> Any:
    """Return several layers, as in a range or an array, as a list, and one or "all" as it is."""
    if hasattr(layer, "tolist"):
        layer = layer.tolist()
    if not isinstance(layer, list | tuple | range):
        return layer
    if not layer or "all" in layer:
        raise ProbebookError(f"A list of layers must hold one or more numbers, not {layer!r}.")
    return list(layer)


def check_options(model: Any, tokenizer: Any, processor: Any, options: dict[str, Any]) -> None:
    """Refuse what is for a loaded model if `model` is a name, and the reverse."""
    if isinstance(model, str | os.PathLike):
        if tokenizer is not None or processor is not None:
            given = "tokenizer" if processor is None else "processor"
            raise ProbebookError(
                f"{given} is for a loaded model. Leave it out: {model} comes with its own."
            )
        return
    needless = [name for name, value in options.items() if value not in (None, False, "float32")]
    if needless:
        raise ProbebookError(
            f"A loaded model is used as it is, so leave out {' and '.join(needless)}. "
            "To move or convert it, call its own `to` first."
        )


def open_language_model(
    model: Any, items: Sequence[Any], tokenizer: Any, options: dict[str, Any]
) -> Model | None:
    """Open the model for texts and chats. Return None if the items are images or their paths."""
    is_language = [isinstance(item, str) or _is_chat(item) for item in items]
    if not any(is_language):
        return None
    try:
        if isinstance(model, str | os.PathLike):
            opened = Model(os.fspath(model), **options)
        else:
            opened = LoadedModel(model, tokenizer)
    except VisionModelError:
        return None
    if not all(is_language):
        index = is_language.index(False)
        raise ProbebookError(f"{_KINDS_OF_INPUT} inputs[{index}] is {items[index]!r:.40}.")
    return opened
