"""Check the arrays and the `.npz` files that users bring, and make cells of them.

The public `load_activations` and `compare` are here.
"""

import math
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import fisher_exact

from probebook.errors import ProbebookError, first_line, notify
from probebook.evaluation.cells import Cell, Mask, check_layer, check_same_model, check_seed
from probebook.evaluation.comparison import Methods, Result, train_and_score
from probebook.probes import custom
from probebook.probes.baselines import BASELINES, as_states
from probebook.probes.inputs import Labels, as_answer_order, as_labels
from probebook.probes.protocol import Protocol, listed_methods
from probebook.splits import TRAIN_SHARE, UNLABELLED, split_groups
from probebook.store.activations import Activations

_NPZ_ARRAYS = ("X", "y", "train", "answer_order", "groups")
# The names under which users are likely to have saved what we call y.
_LABEL_NAMES = re.compile(r"ys?|y_.*|.*(label|target|truth).*|class(es)?|gold", re.IGNORECASE)


class PairArrays(NamedTuple):
    """The arrays of one layer of an activation file, as `load_activations` describes them."""

    X: NDArray[Any]
    y: NDArray[np.int64]
    train: NDArray[np.bool_]
    model_answers: NDArray[np.int64]


def load_activations(path: str | Path, *, part: str | None = None, layer: int = -1) -> PairArrays:
    """Read a file from `probebook extract`.

    Args:
        path: The file.
        part: "encoder" or "decoder". By default the decoder, if there is one.
        layer: The number of one layer. By default the last in the file.

    Returns:
        `X` of shape `(pairs, templates, 2, d)`, or `(statements, d)`; the labels `y`; the booleans
        `train`; and `model_answers`, the model's own calibrated choice in each pair. −1 marks a
        missing label or answer.
    """
    cell = read_cell(Path(path), part, layer, alone=True)
    X = cell.X[:, 0, 0] if cell.single else cell.X
    return PairArrays(X, cell.y, cell.train, cell.model_answers(calibrated=True))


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
    check_seed(seed)
    cell = _cell_from_arrays("X", "X", X, y, train, answer_order, groups)
    cell = cell.normalised_by("side" if answer_order is None else "answer")
    results = compare_all([cell], Protocol(epochs, seed), methods or {}, baselines=baselines)
    return compare_table(results)


def compare_all(
    cells: Sequence[Cell], protocol: Protocol, methods: Mapping[str, Any], *, baselines: bool
) -> list[Result]:
    """Train the paper's methods and the user's `methods` on each cell, and test them on every cell.

    Pairs get the baselines too if `baselines` is set. Single statements always get them, in place
    of the paper's methods.
    """
    _check_comparable(cells)
    own = {name: custom.as_estimator(name, given) for name, given in methods.items()}
    for name, estimator in own.items():
        if custom.needs_labels(estimator) and not all(cell.labelled for cell in cells):
            notify(f"{name} needs labels, so it is left out.")
    chosen = []
    for cell in cells:
        ours = {} if cell.single else {method.name: method.name for method in listed_methods()}
        if baselines or cell.single:
            ours |= _baselines_for(cell, taken=own)
        chosen.append(ours | own)

    by_cell = train_and_score(cells, chosen, protocol, cosine=True, across=True, here=True)
    if len(cells) == 1 and not cells[0].labelled and (cells[0].y >= 0).any():
        notify("The labels are not used: an accuracy needs some in training and some in test.")
    return [result for results in by_cell for result in results]


def compare_table(results: Sequence[Result]) -> pd.DataFrame:
    """Make the table that `compare` describes, from the results on one cell."""
    return pd.DataFrame(
        {
            "method": result.method,
            "lambda": result.predictions.lam,
            "accuracy": result.accuracy.value,
            "cosine": result.cosine,
            "auroc": result.auroc,
        }
        for result in results
    )


def _check_comparable(cells: Sequence[Cell]) -> None:
    """Refuse cells between which no direction carries over, or on which nothing can train."""
    first = cells[0]
    for cell in cells[1:]:
        if cell.single != first.single:
            raise ProbebookError(
                f"{first.data} and {cell.data} hold {first.noun} and {cell.noun}. Compare like "
                "with like."
            )
    check_same_model(cells)
    if first.single and not any(cell.labelled for cell in cells):
        raise ProbebookError(
            "Single statements need labels, among both the training and the test rows. Without "
            "labels, extract them with --negations: the label-free methods need pairs."
        )


def _baselines_for(cell: Cell, taken: Collection[str]) -> Methods:
    """Return the baselines, if the cell has the labels for them, under names not yet `taken`."""
    if not cell.labelled:
        return {}
    if np.bincount(cell.y[cell.labelled_train], minlength=2).min() < 2:
        problem = f"The baselines need two training rows of each label, which {cell.data} lacks"
        if cell.single:
            raise ProbebookError(f"{problem}.")
        notify(f"{problem}, so they are left out.")
        return {}
    return {f"{name} (baseline)" if name in taken else name: name for name in BASELINES}


# Reading files.


def read_cell(path: Path, part: str | None, layer: int, *, alone: bool = False) -> Cell:
    """Read a cell from a file of `probebook extract`, or from an `.npz` of `X` and `y`.

    With `alone`, the file's other layers are not kept.
    """
    check_layer(layer)
    if not is_npz(path):
        if alone:
            return Cell.from_activations(Activations.load(path, part, layer))
        return Cell.from_activations(Activations.load(path), part, layer)
    if part is not None or layer != -1:
        raise ProbebookError("An .npz file holds one layer: leave out --part and --layer.")
    arrays, unread = _read_npz(path)
    if "X" not in arrays:
        raise ProbebookError(f"{path} must hold an array X, but holds {[*arrays, *unread]}.")
    likely_labels = [name for name in unread if _LABEL_NAMES.fullmatch(name)]
    if likely_labels and "y" not in arrays:
        raise ProbebookError(f"{path} holds {likely_labels[0]!r} but no y. Call the labels y.")
    cell = _cell_from_arrays(path.stem, path.name, **arrays)
    if unread:
        notify(f"These arrays of {path} are not read: {', '.join(unread)}.")
    return cell


def is_npz(path: Path) -> bool:
    """Say whether a file is NumPy's. Its first bytes decide and, if they cannot, its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(10)
    if start[4:] == b'\0\0\0\0{"':  # Safetensors: a length in eight bytes, then JSON.
        return False
    return start.startswith((b"PK", b"\x93NUMPY")) or path.suffix.lower() == ".npz"


def _read_npz(path: Path) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """Return the arrays that we know by name, and the names of the others."""
    try:
        _check_archive(path)
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files if name in _NPZ_ARRAYS}
            return arrays, [name for name in archive.files if name not in _NPZ_ARRAYS]
    except MemoryError:  # It says nothing about the file.
        raise
    except Exception as error:  # Each kind of compression has exceptions of its own.
        raise ProbebookError(
            f"Cannot read {path} as plain arrays ({first_line(error)}). If it is damaged, copy it "
            "again. Otherwise write it with numpy.savez(file, X=X, y=y)."
        ) from None


def _check_archive(path: Path) -> None:
    """Raise on the two kinds of damage that `np.load` lets through.

    It skips the checksum of an array that it does not read to the end. And a wrong length in the
    archive's directory hides the later arrays, by turning their entries into a comment.
    """
    with zipfile.ZipFile(path) as archive:
        hides_entry = any(b"PK\1\2" in entry.comment + entry.extra for entry in archive.infolist())
        if hides_entry or archive.testzip() is not None:
            raise zipfile.BadZipFile("the archive is damaged")


# Checking arrays.


def _cell_from_arrays(
    model: str,
    data: str,
    X: Any,
    y: Any = None,
    train: Any = None,
    answer_order: Any = None,
    groups: Any = None,
) -> Cell:
    """Check the arguments that `compare` describes, and make a cell of them."""
    X = as_states(X)
    y = checked_labels(y, len(X))
    if groups is not None:
        groups = _group_numbers(groups, len(X))
    train = _checked_split(train, y, groups)
    if answer_order is not None:
        if X.shape[2] == 1:
            raise ProbebookError("answer_order is for pairs, and X holds single statements.")
        answer_order = as_answer_order(answer_order, len(X))
    return Cell(model, "", data, X, y, train, answer_order=answer_order, groups=groups)


def checked_labels(y: Any, count: int) -> Labels:
    """Return labels of 0, 1 and −1. Refuse those in which −1 seems to stand for false."""
    if y is None:
        y = np.full(count, UNLABELLED)
    labels = as_labels(y, count, (UNLABELLED, 0, 1))
    if set(labels.tolist()) == {UNLABELLED, 1}:
        message = "y holds −1 and 1, but −1 means unlabelled. Use 0 for false."
        if (labels == 1).sum() > min(8, count / 10):  # A handful of labels may all be 1 by chance.
            raise ProbebookError(message)
        notify(message)
    return labels


def _group_numbers(groups: Any, count: int) -> Labels:
    """Number the distinct values of `groups` from 0."""
    if np.shape(groups) != (count,):
        raise ProbebookError(f"groups must have the shape ({count},), not {np.shape(groups)}.")
    numbers, _ = pd.factorize(np.asarray(groups))
    if (numbers < 0).any():
        raise ProbebookError(f"groups[{numbers.argmin()}] is missing. Every row needs a group.")
    return numbers.astype(np.int64)


def _checked_split(train: Any, y: Labels, groups: Labels | None) -> Mask:
    """Return the training rows: the user's, else a random choice of groups, else the first rows."""
    if train is None and groups is not None:
        train = split_groups(groups, y.tolist(), 0, "groups")
    elif train is None:
        train = np.arange(len(y)) < round(TRAIN_SHARE * len(y))
        _check_shuffled(y, train)
    train = np.asarray(train)
    if train.dtype != bool or train.shape != y.shape:
        raise ProbebookError(f"train must be a boolean array of the shape {y.shape}.")
    if groups is not None and np.isin(groups[train], groups[~train]).any():
        raise ProbebookError("train puts rows of one of the groups on both sides. Leave one out.")
    return train


def _check_shuffled(y: Labels, train: Mask) -> None:
    """Refuse rows whose first labels differ from the rest by more than chance would give."""
    labels, in_training = y[y >= 0], train[y >= 0]
    if 2 * len(labels) < len(y) or in_training.all() or not in_training.any():
        return
    # Two of all the possible orders are sorted, so with over 200 the chance is under 1%.
    possible_orders = math.comb(len(labels), int(labels.sum()))
    is_sorted = np.count_nonzero(np.diff(labels)) == 1 and possible_orders > 200

    first, rest = labels[in_training], labels[~in_training]
    counts = [np.bincount(first, minlength=2), np.bincount(rest, minlength=2)]
    is_lopsided = abs(first.mean() - rest.mean()) > 0.25 and fisher_exact(counts).pvalue < 1e-6
    if is_sorted or is_lopsided:
        raise ProbebookError(
            f"The pairs are sorted by label: y is 1 in {first.mean():.0%} of the first "
            f"{TRAIN_SHARE:.0%}, which train, and in {rest.mean():.0%} of the rest. Shuffle them, "
            "or mark the training pairs in a boolean array called train."
        )
