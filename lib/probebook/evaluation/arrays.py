"""Cells from the files and arrays that users hand over."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.data.pairs import UNLABELLED
from probebook.data.sampling import TRAIN_SHARE
from probebook.errors import ProbebookError, first_line, notify
from probebook.evaluation.cells import Cell
from probebook.evaluation.comparison import Comparison
from probebook.probes.inputs import as_answer_order, as_labels, as_pairs
from probebook.probes.protocol import Protocol
from probebook.store.activations import Activations


class PairArrays(NamedTuple):
    X: NDArray[Any]
    y: NDArray[np.int64]
    train: NDArray[np.bool_]
    model_answers: NDArray[np.int64]


def load_activations(path: str | Path, *, part: str | None = None, layer: int = -1) -> PairArrays:
    """Read a file from `probebook extract`.

    Args:
        path: The file.
        part: "encoder" or "decoder". By default the decoder, if there is one.
        layer: By default the last in the file.

    Returns:
        `X` of shape `(pairs, templates, 2, d)`; the labels `y`; the booleans `train`; and
        `model_answers`, the model's own calibrated choice in each pair. −1 marks a missing label
        or answer.
    """
    cell = read_cell(Path(path), part, layer)
    return PairArrays(cell.X, cell.y, cell.train, cell.model_answers(calibrated=True))


def read_cell(path: Path, part: str | None, layer: int) -> Cell:
    """A file of ours, or an `.npz` with `X`, `y` and, optionally, a boolean `train`."""
    if path.suffix.lower() != ".npz":
        return Cell.of(Activations.load(path), part, layer)
    if part is not None or layer != -1:
        raise ProbebookError("An .npz file holds one layer: leave out --part and --layer.")
    if path.is_file() and not zipfile.is_zipfile(path):
        raise ProbebookError(f"{path} is damaged or was not written by numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as file:
            names = list(file)
            arrays = {
                name: file[name] for name in ("X", "y", "train", "answer_order") if name in file
            }
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ProbebookError(f"Cannot read {path} as plain arrays: {first_line(error)}") from None
    if "X" not in arrays:
        raise ProbebookError(f"{path} must hold the arrays X and y, but holds {names}.")
    return _cell(path.stem, path.name, **arrays)


def compare(
    X: Any,
    y: Any = None,
    *,
    methods: Mapping[str, Any] | None = None,
    train: Any = None,
    answer_order: Any = None,
    epochs: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Run the paper's eight methods, and your own, by its protocol.

    Args:
        X: Raw activations, `(n, 2, d)` or `(n, templates, 2, d)`.
        y: 1 where the positive statement is true, 0 where it is false, and −1 where unknown.
            Without labels, the methods that need them are left out.
        methods: More estimators of pairs, or losses for a `LossProbe`, by name. They are cloned.
        train: Booleans that mark the training pairs. By default the first 60%.
        answer_order: Which answer ends each half, `(n, 2)`, to centre the halves by answer.
        epochs: The length of training, also for your probes that leave it at its default.
        seed: Seeds the probes, also yours where `random_state` is None.

    Returns:
        A row for each `method`, with its `lambda`, its `accuracy` on the test pairs as
        max(a, 1 − a), and its mean `cosine` to twenty CCS probes. What does not apply is NaN.
    """
    if not isinstance(methods or {}, Mapping):
        raise ProbebookError('methods must map names to estimators, as in {"Mine": mine}.')
    cell = _cell("X", "X", X, y, train, answer_order)
    cell = cell.normalised_by("side" if answer_order is None else "answer")
    return compare_cell(cell, Protocol(epochs, seed), methods or {})


def note_answer_words(cell: Cell, normalise: str) -> None:
    if cell.mixes_answers and normalise == "side":
        notify(
            "Each side has several answer words, and a label-free probe can read the word in place "
            "of the truth. --normalise answer removes it."
        )


def compare_cell(cell: Cell, protocol: Protocol, methods: Mapping[str, Any]) -> pd.DataFrame:
    return Comparison([cell], protocol, methods).frame[["method", "lambda", "accuracy", "cosine"]]


def _cell(
    model: str, data: str, X: Any, y: Any = None, train: Any = None, answer_order: Any = None
) -> Cell:
    X = as_pairs(X)
    y = as_labels(np.full(len(X), UNLABELLED) if y is None else y, len(X), (UNLABELLED, 0, 1))
    if (y == UNLABELLED).any() and (y == 1).any() and not (y == 0).any():
        raise ProbebookError("y holds −1 and 1, but −1 means unlabelled. Use 0 for false.")
    first = np.arange(len(X)) < round(TRAIN_SHARE * len(X))
    train = first if train is None else np.asarray(train)
    if train.dtype != bool or train.shape != y.shape:
        raise ProbebookError(f"train must be a boolean array of the shape {y.shape}.")
    order = None if answer_order is None else as_answer_order(answer_order, len(X))
    return Cell(model, "", data, X, y, train, None, order)
