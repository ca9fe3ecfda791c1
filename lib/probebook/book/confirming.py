"""The chapter `confirmation` judges the other chapters' claims a second time, on new data."""

from collections.abc import Iterable

import pandas as pd
from nbformat import NotebookNode

from probebook.book.numbers import MIME, carried_by, unpack

TABLE = "confirmed"  # The name under which it shows its verdicts.


def second_verdicts(notebooks: Iterable[NotebookNode]) -> pd.DataFrame | None:
    """Return a row for each claim that was judged again, or None if this run judged none."""
    for notebook in notebooks:
        for data in carried_by(notebook):
            if data[MIME]["name"] == TABLE:
                return unpack(data[MIME])
    return None


def beside(claims: pd.DataFrame, second: pd.DataFrame | None) -> pd.DataFrame:
    """Add the second verdicts to the claims, as "again value", "again verdict" and so on."""
    if second is None:
        return claims
    again = second.set_index("claim")[["value", "low", "high", "verdict", "on"]]
    return claims.join(again.add_prefix("again "), on="claim")
