"""Write an activation file, which the library's `Activations.load` reads, and say what is in it."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probebook.store.activations import Activations
from probebook.store.tensorfile import ACTIVATIONS


def save_activations(activations: Activations, path: Path, *, half: bool = False) -> None:
    """Write the file; with `half`, the states are rounded to float16."""
    tensors: dict[str, NDArray[Any]] = {
        "labels": activations.labels,
        "train": activations.train,
        "rows": activations.rows,
        "hashes": hashes_as_bytes(activations.hashes),
        "answer_order": activations.answer_order,
    }
    if activations.zero_shot is not None:
        tensors["zero_shot"] = activations.zero_shot
    if activations.groups is not None:
        tensors["groups"] = activations.groups
    if activations.content_keys is not None:
        tensors["content_keys"] = np.stack(
            [hashes_as_bytes(row) for row in activations.content_keys]
        )
    for part, states in activations.states.items():
        if half:
            scale = _half_scale(states)
            tensors[part] = (states / scale).astype(np.float16)
        else:
            scale = np.ones((states.shape[-2], 1), np.float32)
            tensors[part] = states
        tensors[f"{part}_scale"] = scale
    ACTIVATIONS.write(path, {"layers": activations.layers, **activations.provenance}, tensors)


def _half_scale(states: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return, for each layer, the power of two that puts its largest value just inside float16.

    Dividing by it is exact. It saves T5's inner layers from overflow, and small values from zero.
    """
    largest = np.abs(states).max(axis=(0, 1, 2, 4))
    exponents = [math.frexp(value)[1] for value in largest]
    return np.array([[2.0 ** (exponent - 15)] for exponent in exponents], np.float32)


def hashes_as_bytes(hashes: Iterable[str]) -> NDArray[np.uint8]:
    """Turn hexadecimal hashes into an array with a row of bytes for each."""
    return np.array([list(bytes.fromhex(text)) for text in hashes], np.uint8)


def from_layer(activations: Activations, layer: int) -> Activations:
    """Return a copy without the layers that `select(part, layer)` does not need."""
    kept = slice(layer, None if layer < 0 else layer + 1)
    states = {part: values[..., kept, :] for part, values in activations.states.items()}
    layers = {part: numbers[kept] for part, numbers in activations.layers.items()}
    return replace(activations, states=states, layers=layers)


def describe(activations: Activations) -> str:
    """Say in one sentence how many rows were extracted, and how many were too long."""
    about = activations.provenance
    halves = activations.states[activations.default_part].shape[2]
    noun = "statements" if halves == 1 else "pairs"
    if "messages" in about:
        noun = "chats"
    rows, training = len(activations.rows), activations.train.sum()
    return (
        f"{rows:,} {noun} of {about['data']}, {training:,} for training; "
        f"{about['too_long']:,} of the {about['examined']:,} rows examined were too long."
    )
