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
    """`frame` has the columns row, method, ours, paper (NaN where it printed none) and best.

    `printed` has the paper's digits for each row of the frame, or "".
    """

    name: str
    title: str
    heading: str
    frame: pd.DataFrame
    printed: list[str]


def beside_the_paper(comparison: Comparison, quantity: str) -> pd.DataFrame:
    """The columns model, paper's model, dataset, method, ours and paper."""
    columns = ["model", "paper's model", "dataset", "method", quantity]
    both = comparison.frame[columns].assign(paper=papers_values(comparison, quantity))
    return both.rename(columns={quantity: "ours"}).dropna(subset="ours")


def papers_values(comparison: Comparison, quantity: str) -> list[float]:
    """What the paper printed for each row of the comparison's frame, or NaN."""
    printed = paper.cells(quantity).stack().to_dict()
    keys = comparison.frame[["paper's model", "dataset", "method"]].itertuples(index=False)
    return [printed.get(tuple(key), float("nan")) for key in keys]


def summary_table(comparison: Comparison, quantity: str) -> Table:
    """Table 1 or 2: a row for each model, averaged over the data sets."""
    number = 1 if quantity == "accuracy" else 2
    title = f"Table {number}. {_TITLES[quantity]}, averaged over the data sets."
    arranged = _arrange(beside_the_paper(comparison, quantity), "model", quantity)
    return Table(f"table-{number:02}", title, "model", *arranged)


def model_tables(comparison: Comparison, quantity: str) -> list[Table]:
    """A table for each model, in the paper's order and under its number where it has one."""
    numbers = paper.printed().query("quantity == @quantity and table > 2")
    tables: dict[str, Table] = {}
    groups = beside_the_paper(comparison, quantity).groupby("model", sort=False)
    for index, (model, rows) in enumerate(groups, 1):
        name, title = f"{quantity}-{index}", f"{_TITLES[quantity]}: {model}."
        stands_for = rows["paper's model"].iloc[0]
        for number in numbers["table"][numbers["model"] == stands_for].unique():
            if f"table-{number:02}" not in tables:
                name = f"table-{number:02}"
                title = f"Table {number}. {title[:-1]}, beside the paper's {stands_for}."
        tables[name] = Table(name, title, "data set", *_arrange(rows, "dataset", quantity))
    return [tables[name] for name in sorted(tables)]


def _arrange(values: pd.DataFrame, by: str, quantity: str) -> tuple[pd.DataFrame, list[str]]:
    """Average within each row. The paper's average is given only over the very same cells."""

    def average(rows: pd.DataFrame) -> pd.DataFrame:
        means = [
            (*key, part["ours"].mean(skipna=False), _papers_digits(part, quantity))
            for key, part in rows.groupby(["row", "method"], sort=False)
        ]
        return pd.DataFrame(means, columns=["row", "method", "ours", "printed"])

    frame = average(values.assign(row=values[by]))
    if quantity != "lambda" and values[by].nunique() > 1:
        frame = pd.concat([frame, average(values.assign(row=AVERAGE))], ignore_index=True)
    printed = list(frame.pop("printed"))
    frame = frame.assign(paper=[float(digits or "nan") for digits in printed], best=False)
    if quantity in _UNRANKED:
        ranked = frame["ours"].round(10).where(frame["method"] != _UNRANKED[quantity])
        frame["best"] = ranked == ranked.groupby(frame["row"]).transform("max")
    return frame, printed


def _papers_digits(cells: pd.DataFrame, quantity: str) -> str:
    """The paper's mean over these cells of one method: as it is printed, if it is."""
    if cells["paper"].isna().any():
        return ""
    over = list(zip(cells["paper's model"], cells["dataset"], strict=True))
    digits = paper.digits(quantity, cells["method"].iloc[0], over)
    return digits or f"{cells['paper'].mean():.4f}"
