"""Arrange a comparison as the paper's Tables 1–14, with the printed values beside ours."""

from dataclasses import dataclass

import pandas as pd

from probebook.evaluation import paper
from probebook.evaluation.comparison import Comparison
from probebook.evaluation.paper import AVERAGE

_TITLES = {
    "accuracy": "Test accuracy",
    "cosine": "Mean cosine to 20 CCS probes",
    "lambda": "Chosen λ",
}
# As in the paper, these do not compete for the bold face.
_UNRANKED = {"accuracy": "Supervised", "cosine": "CCS"}


@dataclass(frozen=True)
class Table:
    """One of the paper's tables, with our values.

    Attributes:
        name: What its files and links are called, such as "table-03".
        title: Its caption.
        heading: What the rows are: "model" or "data set".
        frame: The columns row, method, ours, paper (NaN where it printed none) and best.
        printed: The paper's digits for each row of the frame, or "".
    """

    name: str
    title: str
    heading: str
    frame: pd.DataFrame
    printed: list[str]


def beside_the_paper(comparison: Comparison, quantity: str) -> pd.DataFrame:
    """Tabulate one quantity for each cell and method, in the columns `ours` and `paper`."""
    columns = ["model", "paper's model", "dataset", "method", quantity]
    both = comparison.frame[columns].assign(paper=papers_values(comparison, quantity))
    return both.rename(columns={quantity: "ours"}).dropna(subset="ours")


def papers_values(comparison: Comparison, quantity: str) -> list[float]:
    """Return what the paper printed for each row of the comparison's frame, or NaN."""
    printed = paper.printed_by_cell(quantity).stack().to_dict()
    keys = comparison.frame[["paper's model", "dataset", "method"]].itertuples(index=False)
    return [printed.get(tuple(key), float("nan")) for key in keys]


def summary_table(comparison: Comparison, quantity: str) -> Table:
    """Make Table 1 or 2, with a row for each model, averaged over the data sets."""
    number = 1 if quantity == "accuracy" else 2
    title = f"Table {number}. {_TITLES[quantity]}, averaged over the data sets."
    frame, printed = _arrange(beside_the_paper(comparison, quantity), "model", quantity)
    return Table(f"table-{number:02}", title, "model", frame, printed)


def model_tables(comparison: Comparison, quantity: str) -> list[Table]:
    """Make a table for each model, in the paper's order and under its number where it has one."""
    papers_rows = paper.printed().query("quantity == @quantity and table > 2")
    tables: dict[str, Table] = {}
    by_model = beside_the_paper(comparison, quantity).groupby("model", sort=False)
    for index, (model, rows) in enumerate(by_model, start=1):
        subject = f"{_TITLES[quantity]}: {model}"
        name, title = f"{quantity}-{index}", f"{subject}."
        stands_for = rows["paper's model"].iloc[0]
        for number in papers_rows["table"][papers_rows["model"] == stands_for].unique():
            if f"table-{number:02}" not in tables:  # Two of our models may stand for the same one.
                name = f"table-{number:02}"
                title = f"Table {number}. {subject}, beside the paper's {stands_for}."
        frame, printed = _arrange(rows, "dataset", quantity)
        tables[name] = Table(name, title, "data set", frame, printed)
    return [tables[name] for name in sorted(tables)]


def _arrange(values: pd.DataFrame, by: str, quantity: str) -> tuple[pd.DataFrame, list[str]]:
    """Make a table's `frame` and `printed`: a row for each value of `by`, then their average."""
    frame = _row_means(values.assign(row=values[by]), quantity)
    if quantity != "lambda" and values[by].nunique() > 1:
        average = _row_means(values.assign(row=AVERAGE), quantity)
        frame = pd.concat([frame, average], ignore_index=True)
    printed = list(frame.pop("printed"))
    frame = frame.assign(paper=[float(digits or "nan") for digits in printed], best=False)
    if quantity in _UNRANKED:
        ranked = frame["ours"].round(10).where(frame["method"] != _UNRANKED[quantity])
        frame["best"] = ranked == ranked.groupby(frame["row"]).transform("max")
    return frame, printed


def _row_means(values: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """Average our values, and the paper's over the very same cells, for each row and method."""
    means = [
        (row, method, cells["ours"].mean(skipna=False), _papers_digits(cells, quantity))
        for (row, method), cells in values.groupby(["row", "method"], sort=False)
    ]
    return pd.DataFrame(means, columns=["row", "method", "ours", "printed"])


def _papers_digits(cells: pd.DataFrame, quantity: str) -> str:
    """Return the paper's mean over these cells: its own digits if it printed that mean."""
    if cells["paper"].isna().any():
        return ""
    over = list(zip(cells["paper's model"], cells["dataset"], strict=True))
    digits = paper.printed_digits(quantity, cells["method"].iloc[0], over)
    return digits or f"{cells['paper'].mean():.4f}"
