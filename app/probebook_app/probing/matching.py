"""Tell whether two files' states can share a probe, and which rows of one the other trains on."""

import itertools
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from probebook.errors import ProbebookError
from probebook.evaluation.arrays import state_keys
from probebook.evaluation.cells import Cell, Mask
from probebook_app.data.recipes import is_legacy


def check_same_model(cells: Sequence[Cell], names: Sequence[object] | None = None) -> None:
    """Refuse cells between which no direction carries over.

    They must have the same width and, as far as their files say, the same model, revision, part,
    layer and pooling. An `.npz` file says none of that. Messages call the cells by their `names`,
    which are by default those of their data.
    """
    named = list(zip(names or [cell.data for cell in cells], cells, strict=True))
    for (name, cell), (other_name, other) in itertools.combinations(named, 2):
        difference = _difference_in_origin(cell, other)
        if difference:
            raise ProbebookError(f"{name} and {other_name} {difference}")


def _difference_in_origin(first: Cell, second: Cell) -> str:
    """Say how the two cells' states differ in where they come from, or return ""."""
    if first.activations and second.activations:
        one, other = first.activations.provenance, second.activations.provenance
        if one["model"] != other["model"]:
            return (
                f"come from different models, {one['model']} and {other['model']}, so no direction "
                "carries over."
            )
        if any(one.get(key) != other.get(key) for key in ("revision", "base_revision")):
            return (
                f"come from different models: two versions of {one['model']}, or two folders of "
                "that name. Extract both with the same one."
            )
        if (first.part, first.layer) != (second.part, second.layer):
            return (
                f"give different layers: layer {first.layer} of the {first.part}, and layer "
                f"{second.layer} of the {second.part}. Choose one with --layer and --part."
            )
        pools = one.get("pool", "last"), other.get("pool", "last")
        if pools[0] != pools[1]:
            return f"differ in pooling: {pools[0]} and {pools[1]}. Extract both with one --pool."
        is_read_otherwise = pools[0] == "mean" or "messages" in one | other
        if is_read_otherwise and is_legacy(one) != is_legacy(other):
            return (
                "were extracted by releases that average tokens and read chats differently. "
                "Extract the older one again."
            )
    if first.X.shape[-1] != second.X.shape[-1]:
        return f"have {first.X.shape[-1]} and {second.X.shape[-1]} features."
    return ""


def shared_with_training(source: Cell, target: Cell) -> Mask:
    """Mark the rows of `target` that `source` trains on, themselves or through their group."""
    training_rows = itertools.compress(row_keys(source), source.train)
    return was_trained_on(row_keys(target), itertools.chain.from_iterable(training_rows))


def was_trained_on(rows: Iterable[Iterable[Hashable]], trained_keys: Iterable[Hashable]) -> Mask:
    """Mark the rows that share a key with a training row: a hash, a content key or a group."""
    trained = set(trained_keys)
    return np.array([not trained.isdisjoint(keys) for keys in rows], bool)


def row_keys(cell: Cell) -> list[list[Hashable]]:
    """List the keys by which each row is known in other files."""
    if cell.activations is None:
        return [[key] for key in state_keys(cell.X)]
    rows: list[list[Hashable]] = [[row_hash] for row_hash in cell.activations.hashes]
    for row, keys in enumerate(rows):
        if cell.activations.content_keys:
            keys += cell.activations.content_keys[row]
        if cell.groups is not None:
            keys.append(int(cell.groups[row]))
    return rows
