"""Choose a layer by cross-validation within the training rows. No test row is read."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from tqdm import tqdm

from probebook.data.pairs import UNLABELLED
from probebook.errors import ProbebookError
from probebook.evaluation.cells import Cell, pick
from probebook.probes.baselines import contrasts
from probebook.probes.estimators import PairProbe
from probebook.probes.inputs import Labels
from probebook.store.activations import Activations

LEVEL = 0.05


@dataclass(frozen=True)
class LayerChoice:
    """`frame` has each `layer`'s held-out `accuracy`, `auroc`, `p` and `contrast`, or NaN.

    The contrast is σ_d² / (σ_d² + σ_m²), which chooses where there are no labels. Then
    `beats_chance` is None. Otherwise it allows for the number of layers that were tried.
    """

    layer: int
    beats_chance: bool | None
    frame: pd.DataFrame

    def __str__(self) -> str:
        best, tried = self.frame.set_index("layer").loc[self.layer], len(self.frame)
        if self.beats_chance is None:
            return (
                f"Layer {self.layer} of the {tried} tried has the clearest contrast between the "
                "halves of held-out training pairs. With no labels, nothing shows that this "
                "contrast is the truth: the probe may be at chance."
            )
        score = f"{best['accuracy']:.3f} in cross-validation on the training rows"
        if self.beats_chance:
            return (
                f"Layer {self.layer} is the best of the {tried} tried, with an accuracy of {score}."
            )
        return (
            f"Warning: the probe is at chance on all of the {tried} layers tried. Layer "
            f"{self.layer} came first with {score}, which luck would give."
        )


def p_of_chance(y: Labels, predicted: Labels, groups: Labels | None = None) -> float:
    """How often answers that ignore the rows would do as well. It holds for uneven labels too.

    Where the rows of a group tend to share both their label and their answer, they count for less.
    """
    table = np.bincount(2 * y + predicted, minlength=4).reshape(2, 2)
    effect = 1 if groups is None else max(min(_alike(y, groups), _alike(predicted, groups)), 1)
    return float(fisher_exact(np.rint(table / effect), alternative="greater").pvalue)


def _alike(values: Labels, groups: Labels) -> float:
    """The design effect: 1 for independent rows, and a group's size where its rows all agree."""
    centred = values - values.mean()
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], centred)
    return float(sums @ sums / (centred @ centred or 1))


def choose_layer(
    activations: Activations, probe: PairProbe, part: str | None = None, normalise: str = "side"
) -> LayerChoice:
    """The stored layer on which clones of `probe` do best. A tie goes to the higher AUROC."""
    part = part or activations.default_part
    activations.select(part)  # It checks the part.
    rows, failures = [], []
    for layer in tqdm(activations.layers[part], "Layers", delay=2, leave=False):
        try:
            scores = _validate(Cell.of(activations, part, layer), probe, normalise)
        except ProbebookError as error:  # As in layer 0, which has nothing to probe.
            failures.append(error)
            scores = {}
        rows.append({"layer": layer, **scores})
    if len(failures) == len(rows):
        raise failures[-1]
    frame = pd.DataFrame(rows, columns=["layer", "accuracy", "auroc", "p", "contrast"])
    if frame["accuracy"].isna().all():
        return LayerChoice(int(frame["layer"].iloc[frame["contrast"].argmax()]), None, frame)
    frame["clear"] = frame["p"] * frame["p"].count() < LEVEL
    best = frame.sort_values(["clear", "accuracy", "auroc"], ascending=False, kind="stable").iloc[0]
    return LayerChoice(int(best["layer"]), bool(best["clear"]), frame.drop(columns="clear"))


def _validate(cell: Cell, probe: PairProbe, normalise: str) -> dict[str, float]:
    order, margins, sums = cell.order_for(normalise), np.zeros(len(cell.y)), np.zeros(len(cell.y))
    for held in cell.folds():
        kept = cell.train & ~held
        fitted = replace(cell, y=np.where(kept, cell.y, UNLABELLED), train=kept).fit(
            clone(probe), order
        )
        halves = fitted.project(cell.X[held], pick(order, held))
        margins[held], sums[held] = contrasts(halves).mean(1), halves.sum(2).mean(1)
    apart, together = ((values[cell.train] ** 2).mean() for values in (margins, sums))
    scores = {"contrast": np.nan if cell.single else apart / (apart + together)}
    known = cell.train & (cell.y >= 0)
    if len(set(y := cell.y[known])) == 2:
        predicted = (margins[known] > 0).astype(np.int64)
        scores |= {
            "accuracy": (predicted == y).mean(),
            "p": p_of_chance(y, predicted, pick(cell.groups, known)),
        }
        scores["auroc"] = roc_auc_score(y == 1, margins[known])
    return scores
