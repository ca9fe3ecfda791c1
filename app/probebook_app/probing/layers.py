"""List the layers of a cell's file, and choose the one on which a probe does best.

The layer is chosen by cross-validation within the training rows, so no test row has a say in it.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from tqdm import tqdm

from probebook.errors import ProbebookError
from probebook.evaluation.cells import Cell, Mask, select_rows
from probebook.probes.baselines import contrasts
from probebook.probes.estimators import PairProbe
from probebook.splits import UNLABELLED
from probebook.store.activations import Activations
from probebook.store.cache import cacheable, cached_map
from probebook.store.tensorfile import Tensors
from probebook_app.probing.chance import SIGNIFICANCE_LEVEL, chance_p_value
from probebook_app.probing.merging import merge

# The layers that a file holds


def stored_layers(cell: Cell) -> list[tuple[str, int]]:
    """List each (part, layer) of the cell's file. An `.npz` file names none."""
    if cell.activations is None:
        return []
    parts = sorted(cell.activations.layers, key=lambda part: part != "encoder")
    return [(part, layer) for part in parts for layer in cell.activations.layers[part]]


def has_layers(cell: Cell) -> bool:
    """Say whether the cell's file holds several layers of a part, so that one can be chosen."""
    layers = stored_layers(cell)
    return len(layers) > len({part for part, _ in layers})


def at_layer(cell: Cell, part: str, layer: Any) -> Cell:
    """Return another layer of the cell's file, under the cell's own names.

    An `.npz` file holds one layer, so its cell is returned as it is.
    """
    if cell.activations is None:
        return cell
    other = Cell.from_activations(cell.activations, part, int(layer))
    return replace(other, model=cell.model_name, data=cell.data, full_name=cell.full_name)


def shared_layers(cells: Sequence[Cell], paths: Sequence[Path]) -> list[int]:
    """Return the layers that all the cells' files hold, or none if one is an `.npz`."""
    shared = None
    for cell, path in zip(cells, paths, strict=True):
        if cell.activations is None:
            return []
        stored = cell.activations.layers[cell.part]
        if shared is not None and shared.isdisjoint(stored):
            raise ProbebookError(
                f"{path} holds the layers {stored}, and the files before it {sorted(shared)}. "
                "One probe needs a layer that all of them hold."
            )
        shared = set(stored) if shared is None else shared.intersection(stored)
    return sorted(shared or ())


# Choosing one


@dataclass(frozen=True)
class LayerChoice:
    """The chosen layer, and the evidence for it. As text, it is a sentence for the user.

    Attributes:
        layer: The best layer.
        beats_chance: Whether it does, allowing for the number of layers. None without labels.
        frame: Each `layer`'s held-out `accuracy`, `auroc`, `p` and `contrast`, or NaN. The
            contrast is σ_d² / (σ_d² + σ_m²), and chooses the layer where there are no labels.
    """

    layer: int
    beats_chance: bool | None
    frame: pd.DataFrame

    def __str__(self) -> str:
        tried = len(self.frame)
        if self.beats_chance is None:
            return (
                f"Layer {self.layer} of the {tried} tried has the clearest contrast between the "
                "halves of held-out training pairs. With no labels, nothing shows that this "
                "contrast is the truth: the probe may be at chance."
            )
        accuracy = self.frame.set_index("layer")["accuracy"][self.layer]
        score = f"{accuracy:.3f} in cross-validation on the training rows"
        if self.beats_chance:
            return (
                f"Layer {self.layer} is the best of the {tried} tried, with an accuracy of {score}."
            )
        return (
            f"Warning: the probe is at chance on all of the {tried} layers tried. Layer "
            f"{self.layer} came first with {score}, which luck would give."
        )


def choose_layer(
    cells: Sequence[Cell], layers: Sequence[int], probe: PairProbe, normalise: str = "side"
) -> LayerChoice:
    """Find the layer on which clones of `probe` do best. A tie goes to the higher AUROC.

    Several cells are merged into one at each layer, so all their files must hold the `layers`.
    """
    rows, failures = [], []
    for layer in tqdm(layers, "Layers", delay=2, leave=False):
        try:
            merged = merge([at_layer(cell, cell.part, layer) for cell in cells])
            scores = _held_out_scores(merged, probe, normalise)
        except ProbebookError as error:  # As in layer 0, which has nothing to probe.
            failures.append(error)
            scores = {}
        rows.append({"layer": layer, **scores})
    if len(failures) == len(rows):
        raise failures[-1]

    frame = pd.DataFrame(rows, columns=["layer", "accuracy", "auroc", "p", "contrast"])
    if frame["accuracy"].isna().all():
        clearest = frame["layer"].iloc[frame["contrast"].argmax()]
        return LayerChoice(int(clearest), None, frame)
    corrected_p = frame["p"] * frame["p"].count()  # Bonferroni's correction.
    ranked = frame.assign(significant=corrected_p < SIGNIFICANCE_LEVEL).sort_values(
        ["significant", "accuracy", "auroc"], ascending=False, kind="stable"
    )
    best = ranked.iloc[0]
    return LayerChoice(int(best["layer"]), bool(best["significant"]), frame)


def _held_out_scores(cell: Cell, probe: PairProbe, normalise: str) -> dict[str, float]:
    """Score each training row by a clone that was fitted on the other folds."""
    order = cell.answer_order_for(normalise)
    # The projections of each pair's halves: positive minus negative, and their sum.
    margins, sums = np.zeros(len(cell.y)), np.zeros(len(cell.y))
    for held_out in folds(cell):
        others = cell.train & ~held_out
        without_fold = replace(cell, y=np.where(others, cell.y, UNLABELLED), train=others)
        fitted = without_fold.fit(clone(probe), order)
        halves = fitted.project(cell.X[held_out], select_rows(order, held_out))
        margins[held_out] = contrasts(halves).mean(1)
        sums[held_out] = halves.sum(2).mean(1)

    scores = {}
    if not cell.single:
        sigma_d2 = (margins[cell.train] ** 2).mean()
        sigma_m2 = (sums[cell.train] ** 2).mean()
        scores["contrast"] = sigma_d2 / (sigma_d2 + sigma_m2)
    rows = cell.train & (cell.y >= 0)
    y = cell.y[rows]
    if len(np.unique(y)) == 2:
        predicted = (margins[rows] > 0).astype(np.int64)
        scores["accuracy"] = (predicted == y).mean()
        scores["p"] = chance_p_value(y, predicted, select_rows(cell.groups, rows))
        scores["auroc"] = roc_auc_score(y == 1, margins[rows])
    return scores


# Choosing among all the parts of a model, for a user's book


def cross_validate(cell: Cell, probe: PairProbe, normalise: str) -> pd.DataFrame:
    """Score a probe at every layer, by cross-validation within the training rows.

    Returns:
        A row for each `part` and `layer` that has something to probe, with its held-out `accuracy`
        and `contrast`. One row is `chosen`, as `probebook fit --layer all` would choose it.
    """
    frames = []
    for part in dict.fromkeys(part for part, _ in stored_layers(cell)):
        with contextlib.suppress(ProbebookError):  # No layer of this part has anything to probe.
            (found,) = cached_map(_choice_as_arrays, [(cell.activations, probe, part, normalise)])
            frames.append(pd.DataFrame(found).assign(part=part))
    columns = ["part", "layer", "accuracy", "contrast", "chosen"]
    if not frames:
        return pd.DataFrame(columns=columns)
    frame = pd.concat(frames, ignore_index=True)
    frame = frame.dropna(subset=["accuracy", "contrast"], how="all")
    # Each part has chosen a layer. The better one stays chosen, and in a tie the decoder's.
    measure = "accuracy" if frame["accuracy"].notna().any() else "contrast"
    candidates = frame[frame["chosen"]].sort_values(measure, kind="stable")
    return frame.assign(chosen=frame.index == candidates.index[-1])[columns]


@cacheable
def _choice_as_arrays(
    activations: Activations, probe: PairProbe, part: str, normalise: str
) -> Tensors:
    """Return `choose_layer`'s answer as arrays, which the build and two chapters share by cache."""
    cell = Cell.from_activations(activations, part)
    choice = choose_layer([cell], activations.layers[part], probe, normalise)
    arrays = {name: choice.frame[name].to_numpy() for name in ("layer", "accuracy", "contrast")}
    return arrays | {"chosen": arrays["layer"] == choice.layer}


def folds(cell: Cell, count: int = 3, seed: int = 0) -> list[Mask]:
    """Divide the training rows for cross-validation. Each fold is a mask over all the rows.

    Groups stay whole. In random order, each goes to the fold that has the fewest rows with
    its labels so far, and among equals to the smallest.
    """
    rows = np.flatnonzero(cell.train)
    groups = rows if cell.groups is None else cell.groups[rows]
    names, group_of_row = np.unique(groups, return_inverse=True)
    count = min(count, len(names))
    if count < 2:
        raise ProbebookError("The training rows are one group, so none can be held out.")

    # The three columns count the labels 0, 1 and −1.
    labels_in_group = np.zeros((len(names), 3), np.int64)
    np.add.at(labels_in_group, (group_of_row, cell.y[rows]), 1)
    labels_in_fold = np.zeros((count, 3), np.int64)
    fold_of_group = np.empty(len(names), np.int64)
    for group in np.random.RandomState(seed).permutation(len(names)):
        overlaps = labels_in_fold @ labels_in_group[group]
        fold = np.lexsort((labels_in_fold.sum(1), overlaps))[0]
        fold_of_group[group] = fold
        labels_in_fold[fold] += labels_in_group[group]

    fold_of_row = np.full(len(cell.y), -1)
    fold_of_row[rows] = fold_of_group[group_of_row]
    return [fold_of_row == fold for fold in range(count)]
