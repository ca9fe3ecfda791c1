"""One probe on several files: join their rows, with each file centred on its own mean.

States differ more between topics than between true and false. Joined as they are, the files would
lead a label-free probe to read the topic.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probebook.errors import ProbebookError
from probebook.evaluation.cells import Cell, Mask
from probebook.probes.inputs import Floats, Labels
from probebook_app.probing.matching import check_same_model, row_keys, was_trained_on


def check_can_merge(cells: Sequence[Cell], paths: Sequence[Path], normalise: str) -> None:
    """Refuse files that one probe cannot read."""
    check_same_model(cells, paths)
    first = cells[0]
    for cell, path in zip(cells, paths, strict=True):
        both = f"{paths[0]} and {path}"
        if cell.single != first.single:
            raise ProbebookError(f"{both} hold {first.noun} and {cell.noun}. Fit like with like.")
        if cell.X.shape[1] != first.X.shape[1]:
            raise ProbebookError(
                f"{both} have {first.X.shape[1]} and {cell.X.shape[1]} templates. Extract both "
                "with the same number."
            )

    # An .npz file does not say how it was made.
    provenances = {
        path: cell.activations.provenance
        for cell, path in zip(cells, paths, strict=True)
        if cell.activations
    }
    for (path, one), (other_path, other) in itertools.pairwise(provenances.items()):
        both = f"{path} and {other_path}"
        if ("messages" in one) != ("messages" in other):
            raise ProbebookError(f"Of {both}, only one holds chats. Fit like with like.")
        if one.get("chat_template") != other.get("chat_template"):
            raise ProbebookError(f"Of {both}, only one has --chat-template. Extract both alike.")
        if one.get("dtype") != other.get("dtype"):
            raise ProbebookError(
                f"{both} were computed in {one.get('dtype')} and {other.get('dtype')}. Extract "
                "both with one --dtype."
            )
        numbering = [file.get("answers_by_word") or file.get("answers") for file in (one, other)]
        if normalise == "answer" and numbering[0] != numbering[1]:
            raise ProbebookError(
                f"{both} have different answers, and one probe centres by one list of them. "
                "Extract both with the same --answers, or fit each alone."
            )


def shared_normalisation(cells: Sequence[Cell], normalise: str) -> str:
    """Return "answer" if any of the cells is to be centred by answer, and otherwise "side"."""
    orders = [cell.answer_order_for(normalise) for cell in cells]
    return "side" if all(order is None for order in orders) else "answer"


def file_means(cells: Sequence[Cell]) -> Floats:
    """Return the training mean that each file would have if all had the same share of true rows.

    A file's plain mean holds its labels as well as its topic, and centring would remove both.
    """
    means = np.array([cell.normalisation.mean for cell in cells])
    labels = [cell.y[cell.train & (cell.y >= 0)] for cell in cells]
    if len(cells) == 1 or len(np.unique(np.concatenate(labels))) < 2:
        return means
    share = np.concatenate(labels).mean()
    excess = [(y - share).sum() / cell.train.sum() for cell, y in zip(cells, labels, strict=True)]
    return means - np.multiply.outer(excess, _label_effect(cells, share))


def _label_effect(cells: Sequence[Cell], share: float) -> Floats:
    """Estimate the mean true state minus the mean false one, by regression on the label.

    Across all the rows, the estimate takes in whatever else tells the files apart. Within files it
    does not, but is noisy if each has mostly one label. So the first is moved towards the second
    as far as they differ by more than that noise, which is James and Stein's shrinkage.
    """
    across = within = np.zeros(cells[0].X.shape[1:])
    across_weight = within_weight = 0.0
    for cell in cells:
        rows = cell.train & (cell.y >= 0)
        X, y = cell.X[rows], cell.y[rows]
        if len(y):
            across = across + np.tensordot(y - share, X, 1)
            within = within + np.tensordot(y - y.mean(), X, 1)
            across_weight += np.square(y - share).sum()
            within_weight += np.square(y - y.mean()).sum()
    across = across / across_weight
    if not within_weight:
        return across
    difference = within / within_weight - across
    gain = np.min([cell.normalisation.gain for cell in cells], axis=0)
    size, noise = np.square(difference * gain).mean(), 1 / within_weight - 1 / across_weight
    return across + (1 - noise / size) * difference if size > noise > 0 else across


def merge(cells: Sequence[Cell]) -> Cell:
    """Join the cells' rows in order, each cell shifted so that their `file_means` coincide.

    They meet at the mean of those means, and not at zero, so a single file is left as it is.
    A row that one cell trains on, itself or through its group, is no test row of another.
    """
    if len(cells) == 1:
        return cells[0]
    means = file_means(cells)
    centre = means.mean(0)
    X = np.concatenate([cell.X - mean + centre for cell, mean in zip(cells, means, strict=True)])
    train = np.concatenate([cell.train for cell in cells])
    keys = [keys_of_row for cell in cells for keys_of_row in row_keys(cell)]
    seen = was_trained_on(keys, itertools.chain.from_iterable(itertools.compress(keys, train)))
    orders = [cell.answer_order for cell in cells if cell.answer_order is not None]
    return Cell(
        model=cells[0].model_name,
        part=cells[0].part,
        data=" + ".join(cell.data for cell in cells),
        X=X,
        y=np.concatenate([cell.y for cell in cells]),
        train=train,
        held_out=~train & ~seen,
        answer_order=np.concatenate(orders) if len(orders) == len(cells) else None,
        groups=_groups(cells),
    )


def with_raw_states(merged: Cell, cells: Sequence[Cell]) -> Cell:
    """Undo the shifts of `merge`, so that the rows are as a saved probe will meet them."""
    return replace(merged, X=np.concatenate([cell.X for cell in cells]))


def rows_of_each(cells: Sequence[Cell]) -> list[Mask]:
    """Return, for each cell, a mask of its rows in the merged cell."""
    cell_of_row = np.repeat(np.arange(len(cells)), [len(cell.y) for cell in cells])
    return [cell_of_row == index for index in range(len(cells))]


def _groups(cells: Sequence[Cell]) -> Labels:
    """Number all the rows' groups. Only activation files give a group the same number in each."""
    names = []
    for index, cell in enumerate(cells):
        is_shared = cell.activations is not None and cell.groups is not None
        scope = "shared" if is_shared else index
        groups = range(len(cell.y)) if cell.groups is None else cell.groups
        names += [f"{scope} {group}" for group in groups]
    numbers, _ = pd.factorize(np.array(names))
    return numbers.astype(np.int64)


def merged_files(about: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the record of each file that a probe was fitted on, or nothing if there was one."""
    files = about.get("files")
    if not isinstance(files, list):
        return []
    # The key may also be a user's own, from `save_probe`.
    return [file for file in files if isinstance(file, dict) and "file" in file]
