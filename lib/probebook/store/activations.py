"""Read the file that `probebook extract` writes of one model on one data set. See the manual."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError
from probebook.probes.inputs import is_whole_number
from probebook.store.tensorfile import ACTIVATIONS

# Raise this whenever a change to the extractor changes what it computes.
EXTRACTOR_VERSION = 3


@dataclass(frozen=True)
class Activations:
    """A model's hidden states for the pairs, or the single statements, of one data set.

    Attributes:
        states: For each part of the model, "encoder" or "decoder", an array of the shape
            `(pairs, templates, 2, layers, d)`. Single statements have one half in place of two.
        layers: For each part, the model's numbers for the layers in `states`.
        labels: 1 where the positive half is true, 0 where it is false, and -1 where unknown.
        train: Whether each pair is for training.
        rows: Each pair's row in the data, from 0.
        hashes: A hash of each pair's texts and label.
        answer_order: `(pairs, 2)`: which answers end the two halves.
        zero_shot: `(pairs, templates, 2)`: each answer's log-probability, NaN where not asked.
        provenance: The model, data and options that the states came from.
        groups: Rows that share a number here stay on one side of every split.
        content_keys: Each pair's `Pair.content_keys`, by which its row is known in any other file.
            Older files have none.
    """

    states: dict[str, NDArray[np.float32]]
    layers: dict[str, list[int]]
    labels: NDArray[np.int8]
    train: NDArray[np.bool_]
    rows: NDArray[np.int64]
    hashes: list[str]
    answer_order: NDArray[np.int16]
    zero_shot: NDArray[np.float32] | None
    provenance: dict[str, Any]
    groups: NDArray[np.int64] | None = None
    content_keys: list[tuple[str, ...]] | None = None

    @property
    def default_part(self) -> str:
        """The part to read when none is named: the decoder, if there is one."""
        return "decoder" if "decoder" in self.states else "encoder"

    def select(self, part: str | None = None, layer: int = -1) -> NDArray[np.float32]:
        """Return one layer as `(pairs, templates, 2, d)`. `layer_number` says which."""
        part = part or self.default_part
        return self.states[part][..., _layer_index(self.layers, self.provenance, part, layer), :]

    def layer_number(self, part: str | None = None, layer: int = -1) -> int:
        """Return the model's own number for a layer, and refuse one that is not stored.

        The default, −1, is the last in the file. Other negative layers count from the model's last.
        """
        part = part or self.default_part
        index = _layer_index(self.layers, self.provenance, part, layer)
        return self.layers[part][index]

    @classmethod
    def load(cls, path: Path, part: str | None = None, layer: int | None = None) -> "Activations":
        """Read an activation file as float32: all of it, or only the given layer of one part."""
        header = ACTIVATIONS.header(path)
        layers = header.get("layers", {})
        kept: dict[str, list[int]] = {}
        if layer is not None:
            part = part or ("decoder" if "decoder" in layers else "encoder")
            index = _layer_index(layers, header, part, layer)
            kept = {name: [] for name in layers} | {part: [index]}
            layers = {part: [layers[part][index]]}
        header, tensors = ACTIVATIONS.read(path, kept)
        del header["layers"]
        if layer is not None:
            tensors[f"{part}_scale"] = tensors[f"{part}_scale"][index]
        content_keys = None
        if "content_keys" in tensors:
            content_keys = [tuple(_hashes_as_text(row)) for row in tensors["content_keys"]]
        return cls(
            states={part: tensors[part] * tensors[f"{part}_scale"] for part in layers},
            layers=layers,
            labels=tensors["labels"],
            train=tensors["train"],
            rows=tensors["rows"],
            hashes=_hashes_as_text(tensors["hashes"]),
            answer_order=tensors["answer_order"],
            zero_shot=tensors.get("zero_shot"),
            provenance=header,
            groups=tensors.get("groups"),
            content_keys=content_keys,
        )


def check_layer(layer: Any) -> None:
    """Refuse anything but the number of one layer."""
    if not is_whole_number(layer):
        raise ProbebookError(
            f"One layer is read at a time, so layer must be a whole number, not {layer!r}. "
            "The last is -1."
        )


def _layer_index(
    layers: Mapping[str, list[int]], provenance: Mapping[str, Any], part: str, layer: int
) -> int:
    """Find a layer among those that a file holds of this part."""
    if part not in layers:
        raise ProbebookError(f"There are no {part} states, only {list(layers)}.")
    check_layer(layer)
    stored = layers[part]
    if layer == -1:
        return len(stored) - 1
    last = provenance.get("depths", {}).get(part, stored[-1])
    number = last + 1 + layer if layer < 0 else layer
    if number not in stored:
        raise ProbebookError(f"There is no layer {layer} of the {part}, only {stored}.")
    return stored.index(number)


def _hashes_as_text(hashes: NDArray[np.uint8]) -> list[str]:
    """Turn each row of bytes into a hexadecimal hash."""
    return [row.tobytes().hex() for row in hashes]
