"""Put the confirmation chapter's second verdicts beside the claims of the other chapters."""

from collections.abc import Iterable

import pandas as pd
from nbformat import NotebookNode

from probebook.book import numbers

TABLE = "confirmed"
_CARRIED = ["value", "low", "high", "verdict", "on"]


def second_verdicts(notebooks: Iterable[NotebookNode]) -> pd.DataFrame | None:
    """A row for each claim that was judged again, if this run did that."""
    tables = (data[numbers.MIME] for one in notebooks for data in numbers.carried_by(one))
    return next((numbers.unpack(one) for one in tables if one["name"] == TABLE), None)


def beside(claims: pd.DataFrame, second: pd.DataFrame | None) -> pd.DataFrame:
    """The claims, with the columns "again value", "again verdict" and so on."""
    if second is None:
        return claims
    return claims.join(second.set_index("claim")[_CARRIED].add_prefix("again "), on="claim")
