"""Arrange the results of `compare_cells` as the paper's Tables 1–14, beside its printed values."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from probebook import recorded
from probebook.evaluation.cells import Cell
from probebook_app.chapter import paper
from probebook_app.chapter.paper import AVERAGE

_TITLES = {
    "accuracy": "Test accuracy",
    "cosine": "Mean cosine to 20 CCS probes",
    "lambda": "Chosen λ",
}
# As in the paper, these do not compete for the bold face.
_UNRANKED = {"accuracy": "Supervised", "cosine": "CCS"}
_OWN_COSINE = " CCS's own entry compares the best of ten runs with twenty other, single runs."

# The drift of an entry is the furthest that another processor's rounding has moved such an entry
# in one cell, as `make drift` measured it. MA and SMR amplify rounding everywhere. On DeBERTa and
# IMDB two of CCS's restarts end at nearly the same loss, and rounding chooses between them.
_MA_AND_SMR_DRIFT = {"accuracy": 0.09, "cosine": 0.29, "lambda": 0.91}
_CCS_NEAR_TIE_DRIFT = {"accuracy": 0.04, "cosine": 0.10}


@dataclass(frozen=True)
class Table:
    """One of the paper's tables, with our values.

    Attributes:
        name: What its files and links are called, such as "table-03".
        title: Its caption.
        heading: What the rows are: "model" or "data set".
        frame: The columns row, method, ours, paper (NaN where it printed none) and best. Tables 1
            and 2 also have the paper's model, which each row's printed values are from.
        printed: The paper's digits for each row of the frame, or "".
        drift: For each row of the frame, how far another processor may move our value, or 0.
    """

    name: str
    title: str
    heading: str
    frame: pd.DataFrame
    printed: list[str]
    drift: list[float]


def beside_the_paper(results: pd.DataFrame, cells: Sequence[Cell], quantity: str) -> pd.DataFrame:
    """Tabulate one quantity of the `results` that `compare_cells` gave for these cells.

    Returns:
        The results' rows with the columns model, paper's model, dataset, method, ours, paper and
        drift. A method is left out unless it has the quantity in every cell.
    """
    cell_of = {(cell.model, cell.data): cell for cell in cells}
    printed = paper.printed_by_cell(quantity).stack().to_dict()
    is_complete = results.groupby("method")[quantity].transform("count") == len(cells)
    complete = results.loc[is_complete, ["model", "data", "method", quantity]]
    rows = []
    for model, data, method, ours in complete.itertuples(index=False):
        cell = cell_of[model, data]
        stands_for = paper.model_name(cell.model_name, cell.part)
        papers = printed.get((stands_for, cell.data_title, method), float("nan"))
        drift = _drift(cell, method, quantity)
        rows.append((cell.model_title, stands_for, cell.data_title, method, ours, papers, drift))
    columns = ["model", "paper's model", "dataset", "method", "ours", "paper", "drift"]
    return pd.DataFrame(rows, index=complete.index, columns=columns)


def summary_table(results: pd.DataFrame, cells: Sequence[Cell], quantity: str) -> Table:
    """Make Table 1 or 2, with a row for each model, averaged over the data sets."""
    number = 1 if quantity == "accuracy" else 2
    title = f"Table {number}. {_TITLES[quantity]}, averaged over the data sets."
    values = beside_the_paper(results, cells, quantity)
    table = _table(f"table-{number:02}", title, values, "model", quantity)
    stands_for = values.groupby("model")["paper's model"].first().dropna().map(paper.full_name)
    table.frame.insert(1, "paper's model", table.frame["row"].map(stands_for))
    return table


def model_tables(results: pd.DataFrame, cells: Sequence[Cell], quantity: str) -> list[Table]:
    """Make a table for each model, in the paper's order and under its number where it has one."""
    papers_rows = paper.printed().query("quantity == @quantity and table > 2")
    tables: dict[str, Table] = {}
    by_model = beside_the_paper(results, cells, quantity).groupby("model", sort=False)
    for index, (model, values) in enumerate(by_model, start=1):
        subject = f"{_TITLES[quantity]}: {model}"
        name, title = f"{quantity}-{index}", f"{subject}."
        stands_for = values["paper's model"].iloc[0]
        for number in papers_rows["table"][papers_rows["model"] == stands_for].unique():
            if f"table-{number:02}" not in tables:  # Two of our models may stand for the same one.
                name = f"table-{number:02}"
                papers_model = paper.full_name(stands_for)
                title = f"Table {number}. {subject}, beside the paper's {papers_model}."
        tables[name] = _table(name, title, values, "dataset", quantity)
    return [tables[name] for name in sorted(tables)]


def _drift(cell: Cell, method: str, quantity: str) -> float:
    """Return how far another processor may move this entry, or 0 if it is steady."""
    if method in ("MA", "SMR"):
        return _MA_AND_SMR_DRIFT[quantity]
    if (cell.model_name, cell.data, method) == (recorded.DEBERTA, "imdb", "CCS"):
        return _CCS_NEAR_TIE_DRIFT[quantity]
    return 0.0


def _table(name: str, title: str, values: pd.DataFrame, by: str, quantity: str) -> Table:
    """Make a table with a row for each value of the column `by`, and then their average."""
    frame = _row_means(values.assign(row=values[by]), quantity)
    if quantity != "lambda" and values[by].nunique() > 1:
        average = _row_means(values.assign(row=AVERAGE), quantity)
        frame = pd.concat([frame, average], ignore_index=True)
    printed, drift = list(frame.pop("printed")), list(frame.pop("drift"))
    frame = frame.assign(paper=[float(digits or "nan") for digits in printed], best=False)
    if quantity in _UNRANKED:
        ranked = frame["ours"].round(10).where(frame["method"] != _UNRANKED[quantity])
        frame["best"] = ranked == ranked.groupby(frame["row"]).transform("max")
    if quantity == "cosine":
        title += _OWN_COSINE
    heading = "data set" if by == "dataset" else by
    return Table(name, title, heading, frame, printed, drift)


def _row_means(values: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """Average our values, and the paper's over the very same cells, for each row and method.

    Rounding moves a few cells far and most hardly at all, so a mean gets one cell's share of drift.
    """
    means = []
    for (row, method), cells in values.groupby(["row", "method"], sort=False):
        drift = cells["drift"].max() / len(cells)
        means.append((row, method, cells["ours"].mean(), _papers_digits(cells, quantity), drift))
    return pd.DataFrame(means, columns=["row", "method", "ours", "printed", "drift"])


def _papers_digits(cells: pd.DataFrame, quantity: str) -> str:
    """Return the paper's mean over these cells: its own digits if it printed that mean."""
    if cells["paper"].isna().any():
        return ""
    over = list(zip(cells["paper's model"], cells["dataset"], strict=True))
    digits = paper.printed_digits(quantity, cells["method"].iloc[0], over)
    return digits or f"{cells['paper'].mean():.4f}"
