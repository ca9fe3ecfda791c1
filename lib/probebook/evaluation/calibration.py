"""Figure 2: can CCS's outputs be read as probabilities?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.probes.estimators import CCS
from probebook.probes.inputs import Floats
from probebook.probes.metrics import calibration_error, probability_bins

Fitted = Sequence[tuple[Cell, CCS]]
BINS = 10


def histograms(fitted: Fitted, bins: int = 20) -> pd.DataFrame:
    """The share of test statements, both halves alike, in each bin of the output."""
    frames = []
    for cell, ccs in fitted:
        counts, edges = np.histogram(ccs.outputs(cell.X_test), bins, (0, 1))
        columns = {"states": cell.model_title, "from": edges[:-1], "share": counts / counts.sum()}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def reliability(fitted: Fitted) -> pd.DataFrame:
    """For each bin of p̄ that holds test pairs: its mean, and how often the positive was true."""
    rows = []
    for cell, ccs in fitted:
        stated = ccs.predict_proba(cell.X_test)[:, 1]
        bins = probability_bins(stated, BINS)
        for inside in (bins == k for k in np.unique(bins)):
            observed = intervals.share(cell.y_test[inside])
            rows.append((cell.model_title, inside.mean(), stated[inside].mean(), *observed))
    return pd.DataFrame(rows, columns=["states", "share", "stated", "observed", "low", "high"])


def scores(fitted: Fitted) -> pd.DataFrame:
    rows = []
    for cell, ccs in fitted:
        y, stated = cell.y_test, ccs.predict_proba(cell.X_test)[:, 1]
        measures = {
            "accuracy": intervals.mean(ccs.predict(cell.X_test) == y),
            "confidence": intervals.mean(_confidence(stated)),
            "Brier score": intervals.mean((stated - y) ** 2),
            "calibration error": intervals.bootstrap(calibration_error, y, stated),
        }
        rows += [(name, cell.model_title, *estimate) for name, estimate in measures.items()]
    rows.sort(key=lambda row: list(measures).index(row[0]))
    return pd.DataFrame(rows, columns=["measure", "states", "value", "low", "high"])


def rescaled(cell: Cell, ccs: CCS) -> pd.DataFrame:
    """Accuracy and confidence on the test pairs when θ and b are multiplied by a factor."""
    logits = ccs.project(cell.X_test) * ccs.norm_ + ccs.bias_
    rows = []
    for factor in np.logspace(-3, 1, 17):
        # σ(a) − σ(b) as σ(a)σ(−b) − σ(b)σ(−a), which keeps its sign where both round to 1.
        near, far = expit(factor * logits), expit(-factor * logits)
        lead = (near[..., 1] * far[..., 0] - near[..., 0] * far[..., 1]).mean(1)
        rows.append((factor, np.mean((lead > 0) == cell.y_test), 0.5 + np.abs(lead).mean() / 2))
    return pd.DataFrame(rows, columns=["factor", "accuracy", "confidence"])


def claims(fitted: Fitted) -> list[Claim]:
    """As in the paper, overconfidence is sought in the first part and timidity in the last."""
    cell, ccs = fitted[0]
    confidence = _confidence(ccs.predict_proba(cell.X_test)[:, 1])
    overconfident = Claim(
        "CCS's outputs are not calibrated probabilities",
        "a confident encoder at accuracy 0.523",
        f"The gap between the {cell.part}'s mean confidence and its accuracy",
        "above",
        0.05,
        intervals.bootstrap(
            lambda gaps: abs(gaps.mean()), confidence - (ccs.predict(cell.X_test) == cell.y_test)
        ),
    )
    cell, ccs = fitted[-1]
    near_half = (np.abs(ccs.outputs(cell.X_test) - 0.5) < 0.25).mean((1, 2))
    timid = Claim(
        "CCS can be accurate with outputs near 0.5",
        "a decoder at accuracy 0.978",
        f"As trained, the share of the {cell.part}'s outputs that lie between 0.25 and 0.75 and "
        "belong to a rightly answered pair",
        "above",
        0.5,
        intervals.mean(near_half * (ccs.predict(cell.X_test) == cell.y_test)),
    )
    return [overconfident, timid]


def _confidence(stated: Floats) -> Floats:
    return np.maximum(stated, 1 - stated)
