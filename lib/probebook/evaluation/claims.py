"""A claim, the rule that judges it, and the verdict that follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate

# What a claim gives as `paper` if neither paper makes it.
OPEN_QUESTION = "an open question"
Side = Literal["above", "below"]


@dataclass(frozen=True)
class Claim:
    """A claim, which holds if the whole interval of `ours` lies on `side` of `threshold`.

    Attributes:
        text: The claim, as a sentence.
        paper: What the paper printed or showed, in a few words.
        measure: What is measured, as the subject of the rule's sentence.
        side: Whether the claim needs the measure to be "above" or "below" the threshold.
        threshold: The value that the interval must clear.
        ours: What we measured, with its interval.
        control: A dull explanation or a rival, and its value.
        why_no_verdict: Why there can be no verdict, or "" if there can.
        headline: Whether the landing page shows it.
        cells_met: In how many cells the rule is met, and of how many, for a claim over cells.
        quantity: What `ours` is, in a few words, such as "accuracy gained".
        shown_in: The name of the figure or table behind the claim.
    """

    text: str
    paper: str
    measure: str
    side: Side
    threshold: float
    ours: Estimate
    control: tuple[str, Any] = ("", np.nan)
    why_no_verdict: str = ""
    headline: bool = False
    cells_met: tuple[int, int] = (0, 0)
    quantity: str = ""
    shown_in: str = ""

    @classmethod
    def over_cells(
        cls,
        text: str,
        paper: str,
        measure: str,
        side: Side,
        threshold: float,
        cells: Sequence[Cell],
        values: Any,
        **rest: Any,
    ) -> "Claim":
        """Make a claim about the mean of a number in each cell, or about a share of booleans."""
        values = np.asarray(values)
        if values.dtype == bool:
            ours = scoring.share_of_cells(cells, values)
            meets_rule = values
        else:
            ours = scoring.over_cells(cells, values)
            excess = (values - threshold).round(10)
            meets_rule = excess > 0 if side == "above" else excess < 0
        counts = (meets_rule.sum(), len(meets_rule))
        return cls(text, paper, measure, side, threshold, ours, cells_met=counts, **rest)

    @property
    def verdict(self) -> str:
        """One of "holds", "does not hold", "inconclusive" and "cannot tell"."""
        if self.why_no_verdict:
            return "cannot tell"
        if self.ours.low > self.threshold:
            return "holds" if self.side == "above" else "does not hold"
        if self.ours.high < self.threshold:
            return "holds" if self.side == "below" else "does not hold"
        return "inconclusive"


def claims_frame(claims: Sequence[Claim]) -> pd.DataFrame:
    """Tabulate claims with their verdicts, in the columns that a chapter's results store."""
    rows = []
    for claim in claims:
        cells_met, cells = claim.cells_met
        control, control_value = claim.control
        threshold = f"{claim.threshold:g}".replace("-", "−")
        ours = claim.ours
        if cells == 1:  # One cell has no interval over cells.
            ours = Estimate(ours.value, np.nan, np.nan)
        rows.append(
            {
                "claim": claim.text,
                "rule": f"{claim.measure} is {claim.side} {threshold}.",
                "paper": claim.paper,
                "value": ours.value,
                "low": ours.low,
                "high": ours.high,
                "verdict": claim.verdict,
                "threshold": float(claim.threshold),
                "cells met": cells_met,
                "cells": cells,
                "control": control,
                "control's value": float(control_value),
                "doubt": claim.why_no_verdict,
                "headline": claim.headline,
                "quantity": claim.quantity,
                "shown in": claim.shown_in,
            }
        )
    return pd.DataFrame(rows).map(_as_stored)


def _as_stored(value: Any) -> Any:
    """Round a number as a chapter stores it, so that the landing page rounds alike."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.8g}") if abs(value) < 1 else round(value, 8)
