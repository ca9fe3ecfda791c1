"""Two checks on a probe: against the model's own answers, and by the spectrum of the MD loss."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probebook.evaluation import intervals, scoring
from probebook.evaluation.questions.rules import Ruled
from probebook.probes.choosing import AUTO


def zero_shot(ruled: Sequence[Ruled]) -> pd.DataFrame:
    """Accuracies on the test pairs, or on the training pairs that an encoder-decoder was asked."""
    rows = []
    for one in ruled:
        cell = one.cell
        plain, calibrated = (cell.model_answers(calibrated=flag) for flag in (False, True))
        asked = (plain >= 0) & (cell.y >= 0)
        if cell.part != "decoder" or not asked.any():
            continue
        split = "test" if (asked & cell.test).any() else "training"
        asked &= cell.test if split == "test" else cell.train
        probe = cell.displacements @ scoring.signed(cell, one.found[AUTO])[0] > 0
        right = [(answers == cell.y)[asked].astype(float) for answers in (plain, calibrated, probe)]
        lead = intervals.mean(right[2] - right[1])
        names = (cell.model.rpartition("/")[2], cell.data_title, f"{asked.sum()}\n{split}")
        rows.append((*names, *(values.mean() for values in right), *lead))
    columns = ["model", "dataset", "pairs", "zero-shot", "calibrated", "MD, auto", "its lead"]
    return pd.DataFrame(rows, columns=[*columns, "low", "high"])


def spectra(ruled: Sequence[Ruled]) -> pd.DataFrame:
    """The lowest eigenvalues of the MD loss at λ = ½, as shares of the very lowest."""
    return pd.DataFrame(
        {
            "model": one.cell.model_title,
            "dataset": one.cell.data_title,
            "rank": rank,
            "share": share,
        }
        for one in ruled
        for rank, share in enumerate(one.found["spectrum"] / one.found["spectrum"][0], 1)
    )


def flatness(ruled: Sequence[Ruled]) -> pd.DataFrame:
    """The second eigenvalue as a share of the first, beside MD's test accuracy."""
    frame = (
        spectra(ruled).query("rank == 2").drop(columns="rank").rename(columns={"share": "flatness"})
    )
    accuracy = [np.nan] * len(ruled)
    if all(one.cell.labelled for one in ruled):
        accuracy = [one.accuracy_draws("λ = ½")[0] for one in ruled]
    return frame.assign(accuracy=accuracy).dropna(axis=1)
