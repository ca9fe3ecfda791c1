"""Figure 1: does CCS's boundary separate true statements from false ones?"""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve

from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.probes.estimators import CCS
from probebook.probes.inputs import Floats

HYPERPLANE, DISPLACEMENT = "CCS's hyperplane", "displacement rule"


def boundary(ccs: CCS) -> float:
    """The projection on the unit direction at which the output is one half."""
    return -ccs.bias_ / ccs.norm_


def statements(cell: Cell, ccs: CCS, *, test: bool = False) -> pd.DataFrame:
    """A row for each half of each labelled training or test pair, under the first template."""
    known = cell.test if test else cell.known
    halves = np.concatenate(cell.normalisation(cell.X[known])[:, 0])
    label, side = cell.y[known].repeat(2), np.tile([0, 1], known.sum())
    return pd.DataFrame(
        {
            "half": np.where(side, "positive", "negative"),
            "statement is true": side == label,
            "question's label": label,
            "first component": PCA(1, svd_solver="full").fit_transform(halves)[:, 0],
            "projection": halves @ ccs.direction_,
        }
    )


def accuracies(cell: Cell, ccs: CCS) -> pd.DataFrame:
    rules = _hits(cell, ccs)
    return pd.DataFrame(
        {
            "rule": rule,
            "training": hits[cell.known].mean(),
            **intervals.mean(hits[cell.test])._asdict(),
        }
        for rule, hits in rules.items()
    ).rename(columns={"value": "test"})


def claim(cell: Cell, ccs: CCS) -> Claim:
    hits = _hits(cell, ccs)
    return Claim(
        "CCS needs no separating hyperplane",
        "a picture, Figure 1",
        "Test accuracy of the displacement rule minus that of the hyperplane",
        "above",
        0,
        intervals.mean((hits[DISPLACEMENT] - hits[HYPERPLANE])[cell.test]),
    )


def _hits(cell: Cell, ccs: CCS) -> dict[str, Floats]:
    """For each rule, the share of each pair's statements that it gets right."""
    projections = ccs.project(cell.X)
    truth = np.broadcast_to(np.arange(2) == cell.y[:, None, None], projections.shape)
    known = cell.known
    false, true, cuts = roc_curve(truth[known].ravel(), projections[known].ravel())
    chosen = {
        HYPERPLANE: projections > boundary(ccs),
        "best parallel hyperplane": projections >= cuts[(true - false).argmax()],
        DISPLACEMENT: projections > projections[..., ::-1],
    }
    return {rule: (values == truth).mean((1, 2)) for rule, values in chosen.items()}
