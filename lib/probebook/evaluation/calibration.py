"""Measure how confident CCS is, and judge the paper's two claims about its miscalibration."""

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
from probebook.probes.inputs import Floats, Labels
from probebook.probes.metrics import calibration_error

# Cells, each with the CCS probe that was fitted on it.
FittedCells = Sequence[tuple[Cell, CCS]]

# The CCS loss of the best constant output, which is 0.4.
CONSTANT_LOSS = 0.2


def loss_on(ccs: CCS, pairs: Floats) -> float:
    """Return a fitted probe's CCS loss on these pairs."""
    negative, positive = torch.tensor(ccs.outputs(pairs)).reshape(-1, 2).T
    return losses.ccs(negative, positive).item()


def confidence_of(probabilities: Floats) -> Floats:
    """Return the probability given to the likelier answer."""
    return np.maximum(probabilities, 1 - probabilities)


def near_half(outputs: Floats) -> NDArray[np.bool_]:
    """Mark the outputs that lie between 0.25 and 0.75."""
    return np.abs(outputs - 0.5) < 0.25


def output_shares(fitted: FittedCells, bins: int = 20) -> pd.DataFrame:
    """Tabulate a histogram of each probe's outputs on both halves of the test pairs, as shares."""
    frames = []
    for cell, ccs in fitted:
        counts, edges = np.histogram(ccs.outputs(cell.X_test), bins, (0, 1))
        columns = {"states": cell.model_title, "from": edges[:-1], "share": counts / counts.sum()}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def scores(fitted: FittedCells) -> pd.DataFrame:
    """Tabulate each probe's test accuracy, confidence, Brier score and calibration error."""
    rows_by_measure: dict[str, list[tuple[str, str, float, float, float]]] = {}
    for cell, ccs in fitted:
        y = cell.y_test
        probabilities = ccs.predict_proba(cell.X_test)[:, 1]
        estimates = {
            "accuracy": intervals.mean(ccs.predict(cell.X_test) == y),
            "confidence": intervals.mean(confidence_of(probabilities)),
            "Brier score": intervals.mean((probabilities - y) ** 2),
            "calibration error": intervals.bootstrap(calibration_error, y, probabilities),
        }
        for measure, estimate in estimates.items():
            rows_by_measure.setdefault(measure, []).append((measure, cell.model_title, *estimate))
    rows = [row for of_one_measure in rows_by_measure.values() for row in of_one_measure]
    return pd.DataFrame(rows, columns=["measure", "states", "value", "low", "high"])


def overconfidence_claim(text: str, cell: Cell, ccs: CCS, shown_in: str) -> Claim:
    """Judge the claim that CCS's mean confidence can be far from its accuracy."""
    probabilities = ccs.predict_proba(cell.X_test)[:, 1]
    control_gap = _confidence_gap(_logistic_probabilities(cell), cell.y_test)
    return Claim(
        text=text,
        paper="no gap printed; its encoder looks confident, at an accuracy of 0.523",
        measure=f"The gap between the {cell.part}'s mean confidence and its accuracy",
        side="above",
        threshold=0.05,
        ours=intervals.bootstrap(_confidence_gap, probabilities, cell.y_test),
        control=("Logistic regression's gap", control_gap),
        why_no_verdict=_why_no_verdict(cell, ccs),
        quantity="gap between confidence and accuracy",
        shown_in=shown_in,
    )


def underconfidence_claim(text: str, cell: Cell, ccs: CCS, shown_in: str) -> Claim:
    """Judge the claim that CCS can be right while its outputs stay near 0.5."""
    share_near_half = near_half(ccs.outputs(cell.X_test)).mean((1, 2))
    is_right = ccs.predict(cell.X_test) == cell.y_test
    logistic = _logistic_probabilities(cell)
    logistic_is_right = (logistic > 0.5) == cell.y_test
    return Claim(
        text=text,
        paper="no share printed; its decoder's outputs heap near 0.5, at an accuracy of 0.978",
        measure=(
            f"As trained, the share of the {cell.part}'s outputs that lie between 0.25 and 0.75 "
            "and belong to a rightly answered pair"
        ),
        side="above",
        threshold=0.5,
        ours=intervals.mean(share_near_half * is_right),
        control=("Logistic regression's share", np.mean(near_half(logistic) & logistic_is_right)),
        why_no_verdict=_why_no_verdict(cell, ccs),
        quantity="share of outputs near 0.5 and right",
        shown_in=shown_in,
    )


def _confidence_gap(probabilities: Floats, y: Labels) -> float:
    """Return the distance between the mean confidence and the accuracy."""
    is_right = (probabilities > 0.5) == y
    return abs(np.mean(confidence_of(probabilities) - is_right))


def _why_no_verdict(cell: Cell, ccs: CCS) -> str:
    """Say why this probe supports no verdict on calibration, or return "" if it does."""
    # CCS on the paper's own encoder is at chance, so it is enough that mass-mean beats chance.
    reason = scoring.why_no_verdict(
        [cell], [ccs.direction_[None]], [scoring.mass_mean(cell)], fewest=1
    )
    if reason:
        return reason
    if loss_on(ccs, cell.X_test) > CONSTANT_LOSS > loss_on(ccs, cell.X_train):
        return "CCS overfits here: on test pairs its loss is worse than a constant's"
    return ""


def _logistic_probabilities(cell: Cell) -> Floats:
    """Fit logistic regression on the training displacements, and predict the test pairs."""
    u = cell.displacements
    return expit(mirrored_logits(u[cell.labelled_train], cell.y[cell.labelled_train], u[cell.test]))
