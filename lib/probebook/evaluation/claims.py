"""A claim, the rule that judges it, and the verdict that follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from probebook.evaluation.intervals import Estimate

OPEN = "an open question"


@dataclass(frozen=True)
class Claim:
    """The claim holds if the whole interval of `measure` lies on `side` of `threshold`.

    `paper` is what the paper printed or showed, in a few words.
    """

    text: str
    paper: str
    measure: str
    side: Literal["above", "below"]
    threshold: float
    ours: Estimate

    @property
    def verdict(self) -> str:
        if self.ours.low > self.threshold:
            return "holds" if self.side == "above" else "does not hold"
        if self.ours.high < self.threshold:
            return "holds" if self.side == "below" else "does not hold"
        return "inconclusive"


def claims_frame(claims: Sequence[Claim]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "claim": claim.text,
            "rule": f"{claim.measure} is {claim.side} " + f"{claim.threshold:g}.".replace("-", "−"),
            "paper": claim.paper,
            **claim.ours._asdict(),
            "verdict": claim.verdict,
        }
        for claim in claims
    ).round(8)  # As stored, so that the landing page rounds as the chapter does.
