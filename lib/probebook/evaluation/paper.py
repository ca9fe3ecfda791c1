"""What Fry et al. (2023) printed: Tables 1–14, copied value by value into paper-tables.csv."""

import functools
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from probebook import recorded

AVERAGE = "Average"
UNIFIEDQA = "allenai/unifiedqa-t5-large"
# The paper names no checkpoint of DeBERTa. This one is a guess, after Burns et al. (2022).
DEBERTA = "microsoft/deberta-v2-xxlarge-mnli"
MODELS = (UNIFIEDQA, DEBERTA, recorded.GPT_NEO)

_ROWS = {
    **{
        (model, part): f"UQA {part}"
        for model in (UNIFIEDQA, recorded.T5)
        for part in ("encoder", "decoder")
    },
    **{(model, "encoder"): "DeBERTa" for model in (DEBERTA, recorded.DEBERTA)},
    (recorded.GPT_NEO, "decoder"): "GPT-Neo",
}


@functools.cache
def printed() -> pd.DataFrame:
    """The columns table, quantity, model, dataset, method, value, and the value's own digits."""
    frame = pd.read_csv(Path(__file__).with_name("paper-tables.csv"), dtype={"value": str})
    return frame.assign(value=frame["value"].astype(float), digits=frame["value"])


def row_name(model: str, part: str) -> str | None:
    """The paper's name for the states that these are, or stand in for."""
    return _ROWS.get((model, part))


def cells(quantity: str) -> pd.DataFrame:
    """A row for each model and data set, and a column for each method."""
    rows = printed().query("quantity == @quantity and dataset != 'Average'")
    return rows.pivot_table("value", ["model", "dataset"], "method")


def digits(quantity: str, method: str, over: Iterable[tuple[str, str]]) -> str | None:
    """What is printed for one (model, data set), or for the mean over several, if anything is."""
    return _digits(quantity, method).get(tuple(sorted(over)))


@functools.cache
def _digits(quantity: str, method: str) -> dict[tuple[tuple[str, str], ...], str]:
    rows = printed().query("quantity == @quantity and method == @method")
    found = dict(zip(zip(rows["model"], rows["dataset"], strict=True), rows["digits"], strict=True))
    single = sorted(cell for cell in found if AVERAGE not in cell)
    return {
        tuple((m, d) for m, d in single if model in (m, AVERAGE) and data in (d, AVERAGE)): text
        for (model, data), text in found.items()
    }
