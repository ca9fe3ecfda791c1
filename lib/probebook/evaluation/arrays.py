"""Cells from the files and arrays that users hand over."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import fisher_exact

from probebook.data.pairs import UNLABELLED
from probebook.data.sampling import TRAIN_SHARE, split_groups
from probebook.errors import ProbebookError, notify
from probebook.evaluation import npz
from probebook.evaluation.cells import Cell
from probebook.evaluation.results import results
from probebook.probes.baselines import as_states
from probebook.probes.inputs import Labels, as_answer_order, as_labels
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
        `X` of shape `(pairs, templates, 2, d)`, or `(statements, d)`; the labels `y`; the booleans
        `train`; and `model_answers`, the model's own calibrated choice in each pair. −1 marks a
        missing label or answer.
    """
    cell = read_cell(Path(path), part, layer)
    X = cell.X[:, 0, 0] if cell.single else cell.X
    return PairArrays(X, cell.y, cell.train, cell.model_answers(calibrated=True))


def read_cell(path: Path, part: str | None, layer: int) -> Cell:
    """A file of ours, or an `.npz` with `X`, `y` and, optionally, a boolean `train`."""
    if not npz.is_npz(path):
        return Cell.of(Activations.load(path), part, layer)
    if part is not None or layer != -1:
        raise ProbebookError("An .npz file holds one layer: leave out --part and --layer.")
    arrays, others = npz.read(path, ("X", "y", "train", "answer_order", "groups"))
    cell = _cell(path.stem, path.name, **arrays)
    if others:
        notify(f"These arrays of {path} are not read: {', '.join(others)}.")
    return cell


def compare(
    X: Any,
    y: Any = None,
    *,
    methods: Mapping[str, Any] | None = None,
    train: Any = None,
    groups: Any = None,
    answer_order: Any = None,
    baselines: bool = False,
    epochs: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Run the paper's eight methods, and your own, by its protocol.

    Args:
        X: Raw activations, `(n, 2, d)` or `(n, templates, 2, d)`. Single statements, `(n, d)`,
            get the baselines in place of the paper's methods.
        y: 1 where the positive statement is true, 0 where it is false, and −1 where unknown.
            Without labels, the methods that need them are left out.
        methods: More estimators of pairs, or losses for a `LossProbe`, by name. They are cloned.
        train: Booleans that mark the training pairs. By default the first 60%.
        groups: Rows that share a value here stay on one side. About 60% train, drawn at random.
        answer_order: Which answer ends each half, `(n, 2)`, to centre the halves by answer.
        baselines: Add mass-mean, LDA and logistic regression.
        epochs: The length of training, also for your probes that leave it at its default.
        seed: Seeds the probes, also yours where `random_state` is None.

    Returns:
        A row for each `method`, with its `lambda`, its `accuracy` on the test rows, its mean
        `cosine` to twenty CCS probes, and its `auroc`. On pairs the accuracy is the paper's
        max(a, 1 − a). The AUROC's sign is the training labels'. What does not apply is NaN.
    """
    if not isinstance(methods or {}, Mapping):
        raise ProbebookError('methods must map names to estimators, as in {"Mine": mine}.')
    cell = _cell("X", "X", X, y, train, answer_order, groups)
    cell = cell.normalised_by("side" if answer_order is None else "answer")
    return compare_cell(cell, Protocol(epochs, seed), methods or {}, baselines=baselines)


def note_answer_words(cell: Cell, normalise: str) -> None:
    if cell.mixes_answers and normalise == "side":
        notify(
            "Each side has several answer words, and a label-free probe can read the word in place "
            "of the truth. --normalise answer removes it."
        )


def compare_cell(
    cell: Cell, protocol: Protocol, methods: Mapping[str, Any], *, baselines: bool = False
) -> pd.DataFrame:
    frame = results(cell, protocol, methods, baselines=baselines)
    if not cell.labelled and (cell.y >= 0).any():
        notify("The labels are not used: an accuracy needs some in training and some in test.")
    return as_compared(cell, frame)


def as_compared(cell: Cell, frame: pd.DataFrame) -> pd.DataFrame:
    """`results` in the columns of `probebook compare`, which scores pairs as the paper does."""
    frame = frame if cell.single else frame.assign(accuracy=frame["sign-free accuracy"])
    return frame[["method", "lambda", "accuracy", "cosine", "auroc"]]


def _cell(
    model: str,
    data: str,
    X: Any,
    y: Any = None,
    train: Any = None,
    answer_order: Any = None,
    groups: Any = None,
) -> Cell:
    X = as_states(X)
    y = as_labels(np.full(len(X), UNLABELLED) if y is None else y, len(X), (UNLABELLED, 0, 1))
    if (y == UNLABELLED).any() and (y == 1).any() and not (y == 0).any():
        doubt = "y holds −1 and 1, but −1 means unlabelled. Use 0 for false."
        if (y == 1).sum() > min(8, len(y) / 10):  # A handful of labels may all be 1 by chance.
            raise ProbebookError(doubt)
        notify(doubt)
    first = np.arange(len(X)) < round(TRAIN_SHARE * len(X))
    if groups is not None:
        groups = _as_groups(groups, len(X))
        train = split_groups(groups, y.tolist(), 0, "groups") if train is None else train
    if train is None:
        _check_shuffled(y, first)
    train = first if train is None else np.asarray(train)
    if train.dtype != bool or train.shape != y.shape:
        raise ProbebookError(f"train must be a boolean array of the shape {y.shape}.")
    if groups is not None and np.isin(groups[train], groups[~train]).any():
        raise ProbebookError("train puts rows of one of the groups on both sides. Leave one out.")
    if answer_order is not None and X.shape[2] == 1:
        raise ProbebookError("answer_order is for pairs, and X holds single statements.")
    order = None if answer_order is None else as_answer_order(answer_order, len(X))
    cell = Cell(model, "", data, X, y, train, None, order, groups=groups)
    if len(taught := np.unique(y[train])) == 1 and taught[0] != UNLABELLED and not cell.single:
        notify(
            f"Every training pair has the label {taught[0]}, so normalisation removes the truth "
            "along with the mean. Train on pairs of both labels."
        )
    return cell


def _as_groups(groups: Any, count: int) -> Labels:
    if np.shape(groups) != (count,):
        raise ProbebookError(f"groups must have the shape ({count},), not {np.shape(groups)}.")
    numbers = pd.factorize(np.asarray(groups))[0]
    if (numbers < 0).any():
        raise ProbebookError(f"groups[{numbers.argmin()}] is missing. Every row needs a group.")
    return numbers.astype(np.int64)


def _check_shuffled(y: Labels, first: NDArray[np.bool_]) -> None:
    """Refuse an order that chance would not give, in which the first pairs are unlike the rest."""
    labels, early = y[y >= 0], first[y >= 0]
    if 2 * len(labels) < len(y) or early.all() or not early.any():
        return
    # Two of all the possible orders are sorted.
    is_sorted = np.count_nonzero(np.diff(labels)) == 1
    is_sorted = is_sorted and math.comb(len(labels), int(labels.sum())) > 200
    shares = [labels[side].mean() for side in (early, ~early)]
    counts = [np.bincount(labels[side], minlength=2) for side in (early, ~early)]
    if is_sorted or (abs(shares[0] - shares[1]) > 0.25 and fisher_exact(counts).pvalue < 1e-6):
        raise ProbebookError(
            f"The pairs are sorted by label: y is 1 in {shares[0]:.0%} of the first "
            f"{TRAIN_SHARE:.0%}, which train, and in {shares[1]:.0%} of the rest. Shuffle them, or "
            "mark the training pairs in a boolean array called train."
        )
