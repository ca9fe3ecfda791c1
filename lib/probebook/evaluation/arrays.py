"""Check the arrays and the `.npz` files that users bring, and make cells of them.

The public `load_activations` and `compare` are here.
"""

import hashlib
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from probebook.errors import ProbebookError, first_line, notify
from probebook.evaluation.cells import Cell, Mask
from probebook.evaluation.comparison import Methods, Result, Target, train_and_score
from probebook.probes import custom
from probebook.probes.baselines import BASELINES, as_states
from probebook.probes.inputs import Floats, Labels, as_answer_order, as_labels
from probebook.probes.protocol import Protocol, listed_methods
from probebook.splits import UNLABELLED, join_groups, split_groups, split_rows
from probebook.store.activations import Activations, check_layer

_NPZ_ARRAYS = ("X", "y", "train", "answer_order", "groups")
# The names under which users are likely to have saved these. Left unread, they change the result.
_LIKELY_NAMES = {
    "y": r"ys?|y_.*|.*(label|target|truth).*|class(es)?|gold",
    "train": r"(is_|in_)?(train|training|test)(_mask|_idx|_indices)?|splits?",
    "groups": r"groups?(_ids?)?",
    "answer_order": r"answers?_?(orders?|ids?|idx|indices)",
}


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
    cell = read_cell(Path(path), part, layer)
    X = cell.X[:, 0, 0] if cell.single else cell.X
    answers = cell.model_answers(calibrated=True)
    return PairArrays(X.copy(), cell.y.copy(), cell.train.copy(), answers)  # Writable copies.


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
        train: Booleans that mark the training pairs. By default 60% of each label train, always
            by the same random draw, and identical rows stay on one side.
        groups: Rows that share a value here stay on one side too.
        answer_order: Which answer ends each half, `(n, 2)`, to centre the halves by answer.
        baselines: Add mass-mean, LDA and logistic regression.
        epochs: The length of training, also for your probes that leave it at its default.
        seed: Seeds the probes, also yours where `random_state` is None.

    Returns:
        A row for each `method`, with its `lambda`, its `accuracy` and `auroc` on the test rows, and
        its mean `cosine` to twenty CCS probes. The training labels give each probe its sign.
        `sign_free_accuracy` is the paper's max(a, 1 − a), for pairs. It lets the test labels choose
        the sign, so even noise scores above 0.5. What does not apply is NaN.
    """
    if not isinstance(methods or {}, Mapping):
        raise ProbebookError('methods must map names to estimators, as in {"Mine": mine}.')
    cell = _cell_from_arrays("X", "X", X, y, train, answer_order, groups)
    cell = cell.normalised_by("side" if answer_order is None else "answer")
    results = compare_all([cell], Protocol(epochs, seed), methods or {}, baselines=baselines)
    return compare_table(results)


def compare_all(
    cells: Sequence[Cell],
    protocol: Protocol,
    methods: Mapping[str, Any],
    *,
    baselines: bool,
    targets: Sequence[Sequence[Target]] | None = None,
) -> list[Result]:
    """Train the paper's methods and the user's `methods` on each cell, and test them.

    Pairs get the baselines too if `baselines` is set. Single statements always get them, in place
    of the paper's methods. `targets` is as for `train_and_score`.
    """
    if cells[0].single and not any(cell.labelled for cell in cells):
        raise ProbebookError(
            "Single statements need labels, among both the training and the test rows. Without "
            "labels, extract them with --negations: the label-free methods need pairs."
        )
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

    by_cell = train_and_score(
        cells, chosen, protocol, cosine=True, targets=targets, in_this_process=True
    )
    if len(cells) == 1 and not cells[0].labelled and (cells[0].y >= 0).any():
        notify("The labels are not used: an accuracy needs some in training and some in test.")
    return [result for results in by_cell for result in results]


def compare_table(results: Sequence[Result]) -> pd.DataFrame:
    """Make the table that `compare` describes, from the results on one cell."""
    return pd.DataFrame(
        {
            "method": result.method,
            "lambda": result.predictions.lam,
            "accuracy": result.signed_accuracy.value,
            "cosine": result.cosine,
            "auroc": result.auroc,
            "sign_free_accuracy": np.nan if result.target.single else result.accuracy.value,
        }
        for result in results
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


def read_cell(path: Path, part: str | None, layer: int) -> Cell:
    """Read one layer of a file of `probebook extract`, or an `.npz` of `X` and `y`, as a cell."""
    check_layer(layer)
    if not is_npz(path):
        return Cell.from_activations(Activations.load(path, part, layer))
    if part is not None or layer != -1:
        raise ProbebookError("An .npz file holds one layer: leave out --part and --layer.")
    arrays, unread = _read_npz(path)
    if "X" not in arrays:
        raise ProbebookError(f"{path} must hold an array X, but holds {[*arrays, *unread]}.")
    for ours, pattern in _LIKELY_NAMES.items():
        likely = [name for name in unread if re.fullmatch(pattern, name, re.IGNORECASE)]
        if likely and ours not in arrays:
            raise ProbebookError(
                f"{path} holds {likely[0]!r} but no {ours}. The labels are called y, the booleans "
                "that mark training rows train, the groups that stay together groups, and the "
                "numbers of each pair's answers answer_order."
            )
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
    if train is None:
        train, groups = _split(X, y, groups)
    else:
        train = _checked_split(train, X, groups)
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


def _split(X: Floats, y: Labels, groups: Labels | None) -> tuple[Mask, Labels | None]:
    """Split as rows of text are split. Also return the groups, in which identical rows are one."""
    keys = state_keys(X)
    if len(set(keys)) == 1:  # As in layer 0. A probe will say that there is nothing to learn.
        keys = [str(row) for row in range(len(X))]
    copies = join_groups(range(len(X)), keys, _near_copies(X)).tolist()
    if groups is not None:
        groups = join_groups(groups.tolist(), copies)
        return split_groups(groups, y.tolist(), 0, "groups"), groups
    groups = np.array(copies) if len(set(copies)) < len(X) else None
    return split_rows(copies, y.tolist(), 0), groups


def _near_copies(X: Floats) -> set[tuple[int, int]]:
    """Find the rows that differ only by rounding, as after a second extraction or in float16.

    In 16 random directions, they lie 25 times nearer than a row does to other rows.
    """
    if X.shape[-1] < 16:  # In so few features, rows come close by chance.
        return set()
    rng = np.random.RandomState(0)
    projected = (X @ rng.normal(size=(X.shape[-1], 16))).sum(1)
    points = np.sort(projected, 1).reshape(len(X), -1) / (np.abs(projected).max() or 1)
    points, rows = np.unique(points, axis=0, return_index=True)
    distances = np.linalg.norm(points - rng.permutation(points), axis=1)
    radius = np.quantile(distances, 0.25) / 25
    return {(rows[one], rows[other]) for one, other in KDTree(points).query_pairs(radius)}


def _checked_split(train: Any, X: Floats, groups: Labels | None) -> Mask:
    """Check the training rows that the user has marked."""
    train = np.asarray(train)
    if train.dtype != bool or train.shape != (len(X),):
        raise ProbebookError(f"train must be a boolean array of the shape {(len(X),)}.")
    if groups is not None and np.isin(groups[train], groups[~train]).any():
        raise ProbebookError("train puts rows of one of the groups on both sides. Leave one out.")
    keys = np.array(state_keys(X))
    copies = np.isin(keys[~train], keys[train]).sum()
    if copies:
        notify(
            f"Under the train that you gave, {copies:,} test rows are copies of training rows, "
            "which flatters every score. Leave it out for a split that keeps copies together."
        )
    return train


def state_keys(X: NDArray[Any]) -> list[str]:
    """Return a key that identical rows of `X` share, whichever way round a pair's halves are."""

    def key(half: NDArray[Any]) -> str:
        return hashlib.sha256((half + 0.0).tobytes()).hexdigest()[:32]  # −0.0 + 0.0 is 0.0.

    return ["".join(sorted(map(key, row.swapaxes(0, 1)))) for row in X]
