"""A claim, the rule that judges it, and the verdict that follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from probebook.evaluation import scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate

OPEN = "an open question"
Side = Literal["above", "below"]


@dataclass(frozen=True)
class Claim:
    """The claim holds if the whole interval of `measure` lies on `side` of `threshold`.

    Attributes:
        paper: What the paper printed or showed, in a few words.
        control: A dull explanation or rival, and its value.
        doubt: Why there can be no verdict, if there cannot.
        headline: Whether the landing page shows it.
        met: In how many cells the rule is met, and of how many, for a claim over cells.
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
    doubt: str = ""
    headline: bool = False
    met: tuple[int, int] = (0, 0)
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
        """From one number for each cell, or one boolean for a share of cells."""
        values = np.asarray(values)
        if values.dtype == bool:
            ours, met = scoring.share_of_cells(cells, values), values
        else:
            ours, beyond = scoring.over_cells(cells, values), (values - threshold).round(10)
            met = beyond > 0 if side == "above" else beyond < 0
        return cls(text, paper, measure, side, threshold, ours, met=(met.sum(), len(met)), **rest)

    @property
    def verdict(self) -> str:
        if self.doubt:
            return "cannot tell"
        if self.ours.low > self.threshold:
            return "holds" if self.side == "above" else "does not hold"
        if self.ours.high < self.threshold:
            return "holds" if self.side == "below" else "does not hold"
        return "inconclusive"


def claims_frame(claims: Sequence[Claim]) -> pd.DataFrame:
    rows = []
    for claim in claims:
        few = claim.met[1] == 1  # One cell has no interval over cells.
        rows.append(
            {
                "claim": claim.text,
                "rule": f"{claim.measure} is {claim.side} "
                + f"{claim.threshold:g}.".replace("-", "−"),
                "paper": claim.paper,
                **(claim.ours._replace(low=np.nan, high=np.nan) if few else claim.ours)._asdict(),
                "verdict": claim.verdict,
                "threshold": float(claim.threshold),
                "cells met": claim.met[0],
                "cells": claim.met[1],
                "control": claim.control[0],
                "control's value": float(claim.control[1]),
                "doubt": claim.doubt,
                "headline": claim.headline,
                "quantity": claim.quantity,
                "shown in": claim.shown_in,
            }
        )
    return pd.DataFrame(rows).round(8)  # As stored, so that the landing page rounds alike.
