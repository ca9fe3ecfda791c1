"""How confident CCS is, whether it has only memorised, and the paper's two claims about that."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import expit

from probebook.evaluation import intervals, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.claims import Claim
from probebook.gpp.uncertainty_baselines import mirrored_logits
from probebook.probes import losses
from probebook.probes.estimators import CCS
from probebook.probes.inputs import Floats
from probebook.probes.metrics import calibration_error

Fitted = Sequence[tuple[Cell, CCS]]

CONSTANT_LOSS = 0.2  # That of the best constant output, 0.4.


def loss_on(ccs: CCS, pairs: Floats) -> float:
    return losses.ccs(*torch.tensor(ccs.outputs(pairs)).reshape(-1, 2).T).item()


def confidence_of(stated: Floats) -> Floats:
    return np.maximum(stated, 1 - stated)


def near_half(outputs: Floats) -> NDArray[np.bool_]:
    return np.abs(outputs - 0.5) < 0.25


def output_shares(fitted: Fitted, bins: int = 20) -> pd.DataFrame:
    """The share of test statements, both halves alike, in each bin of the output."""
    frames = []
    for cell, ccs in fitted:
        counts, edges = np.histogram(ccs.outputs(cell.X_test), bins, (0, 1))
        columns = {"states": cell.model_title, "from": edges[:-1], "share": counts / counts.sum()}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def scores(fitted: Fitted) -> pd.DataFrame:
    rows = []
    for cell, ccs in fitted:
        y, stated = cell.y_test, ccs.predict_proba(cell.X_test)[:, 1]
        measures = {
            "accuracy": intervals.mean(ccs.predict(cell.X_test) == y),
            "confidence": intervals.mean(confidence_of(stated)),
            "Brier score": intervals.mean((stated - y) ** 2),
            "calibration error": intervals.bootstrap(calibration_error, y, stated),
        }
        rows += [(name, cell.model_title, *estimate) for name, estimate in measures.items()]
    rows.sort(key=lambda row: list(measures).index(row[0]))
    return pd.DataFrame(rows, columns=["measure", "states", "value", "low", "high"])


def overconfidence(text: str, cell: Cell, ccs: CCS, shown_in: str) -> Claim:
    def gaps(stated: Floats) -> Floats:
        return confidence_of(stated) - ((stated > 0.5) == cell.y_test)

    return Claim(
        text,
        "no gap printed; its encoder looks confident, at an accuracy of 0.523",
        f"The gap between the {cell.part}'s mean confidence and its accuracy",
        "above",
        0.05,
        intervals.bootstrap(
            lambda each: abs(each.mean()), gaps(ccs.predict_proba(cell.X_test)[:, 1])
        ),
        control=("Logistic regression's gap", abs(gaps(_logistic(cell)).mean())),
        doubt=_doubt(cell, ccs),
        quantity="gap between confidence and accuracy",
        shown_in=shown_in,
    )


def timidity(text: str, cell: Cell, ccs: CCS, shown_in: str) -> Claim:
    hesitant, rival = near_half(ccs.outputs(cell.X_test)).mean((1, 2)), _logistic(cell)
    return Claim(
        text,
        "no share printed; its decoder's outputs heap near 0.5, at an accuracy of 0.978",
        f"As trained, the share of the {cell.part}'s outputs that lie between 0.25 and 0.75 and "
        "belong to a rightly answered pair",
        "above",
        0.5,
        intervals.mean(hesitant * (ccs.predict(cell.X_test) == cell.y_test)),
        control=(
            "Logistic regression's share",
            np.mean(near_half(rival) * ((rival > 0.5) == cell.y_test)),
        ),
        doubt=_doubt(cell, ccs),
        quantity="share of outputs near 0.5 and right",
        shown_in=shown_in,
    )


def _doubt(cell: Cell, ccs: CCS) -> str:
    """The paper's own encoder is at chance, so a supervised direction may vouch for the states."""
    reason = scoring.doubt([cell], [ccs.direction_[None]], [scoring.mass_mean(cell)], fewest=1)
    overfits = loss_on(ccs, cell.X_test) > CONSTANT_LOSS > loss_on(ccs, cell.X_train)
    return (
        reason or "CCS overfits here: on test pairs its loss is worse than a constant's" * overfits
    )


def _logistic(cell: Cell) -> Floats:
    u = cell.displacements
    return expit(mirrored_logits(u[cell.known], cell.y[cell.known], u[cell.test]))
