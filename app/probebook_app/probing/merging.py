"""One probe on several files: centre each on its own mean, and new rows on the nearest of those.

States differ more between topics than between true and false. Joined as they are, the files would
lead a label-free probe to read the topic.
"""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Cell, Mask, check_same_model, shared_with_training
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Floats, Labels

# A file gets a warning if one label has more than this share of its training rows.
LOPSIDED = 0.8
# New rows are not centred on their own mean if there are fewer than this.
FEWEST_FOR_A_MEAN = 8


# Fitting.


def check_can_merge(cells: Sequence[Cell], paths: Sequence[Path], normalise: str) -> None:
    """Refuse files that one probe cannot read, and warn of those that centring would spoil."""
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
        cell.answer_order_for(normalise)  # This raises if the file cannot be centred by answer.

    # An .npz file does not say how it was made.
    provenances = {
        path: cell.activations.provenance
        for cell, path in zip(cells, paths, strict=True)
        if cell.activations
    }
    for (path, one), (other_path, other) in itertools.pairwise(provenances.items()):
        both = f"{path} and {other_path}"
        if one.get("chat_template") != other.get("chat_template"):
            raise ProbebookError(f"Of {both}, only one has --chat-template. Extract both alike.")
        if normalise == "answer" and one.get("answers") != other.get("answers"):
            raise ProbebookError(f"{both} have different answers. Leave out --normalise answer.")

    for cell, path in zip(cells, paths, strict=True):
        counts = np.bincount(cell.y[cell.train & (cell.y >= 0)], minlength=2)
        if counts.max() > LOPSIDED * counts.sum():
            notify(
                f"Warning: {counts.max():,} of the {counts.sum():,} training labels of {path} are "
                f"{counts.argmax()}, so centring the file on its own mean removes the truth along "
                "with the topic. Give each file rows of both labels."
            )


def merge(cells: Sequence[Cell]) -> Cell:
    """Join the cells' rows in order, each cell shifted so that all have one training mean.

    That is the mean of their means, and not zero, so the probe reads raw states like any other.
    A row that one cell trains on, itself or through its group, is no test row of another.
    """
    if len(cells) == 1:
        return cells[0]
    means = [cell.normalisation.mean for cell in cells]
    centre = np.mean(means, axis=0)
    X = np.concatenate([cell.X - mean + centre for cell, mean in zip(cells, means, strict=True)])
    train = np.concatenate([cell.train for cell in cells])
    seen = np.concatenate(
        [np.any([shared_with_training(one, cell) for one in cells], axis=0) for cell in cells]
    )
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


# Scoring.


def merged_files(about: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the record of each file that a probe was fitted on, or nothing if there was one."""
    files = about.get("files")
    if not isinstance(files, list):
        return []
    # The key may also be a user's own, from `save_probe`.
    return [file for file in files if isinstance(file, dict) and "training_mean" in file]


def centre_on_nearest_file(
    probe: PairProbe, about: Mapping[str, Any], states: NDArray[Any]
) -> NDArray[Any]:
    """Shift each row as `merge` shifted the file whose mean is nearest, in training deviations.

    No row depends on another. A probe of one file needs no shift.
    """
    if not merged_files(about):
        return states
    means = _file_means(about, states)
    gain = probe._normalisation.gain[:, -states.shape[2] :]
    distances = [np.square((states - mean) * gain).sum((1, 2, 3)) for mean in means]
    return states - means[np.argmin(distances, axis=0)] + means.mean(0)


def centre_on_own_mean(about: Mapping[str, Any], states: NDArray[Any]) -> NDArray[Any]:
    """Shift the rows together, as `merge` would if they were one more file."""
    return states - states.mean(0, np.float64) + _file_means(about, states).mean(0)


def _file_means(about: Mapping[str, Any], states: NDArray[Any]) -> Floats:
    """Return the files' means of the halves that `states` has: both, or the positive one."""
    means = np.array([file["training_mean"] for file in merged_files(about)])
    return means[:, :, -states.shape[2] :]
