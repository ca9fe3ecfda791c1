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

# The paper's name for each (model, part): its own models, and our smaller stand-ins for them.
_MODEL_NAMES = {
    (UNIFIEDQA, "encoder"): "UQA encoder",
    (UNIFIEDQA, "decoder"): "UQA decoder",
    (recorded.T5, "encoder"): "UQA encoder",
    (recorded.T5, "decoder"): "UQA decoder",
    (DEBERTA, "encoder"): "DeBERTa",
    (recorded.DEBERTA, "encoder"): "DeBERTa",
    (recorded.GPT_NEO, "decoder"): "GPT-Neo",
}


@functools.cache
def printed() -> pd.DataFrame:
    """Return a row for each value that the paper printed.

    The columns are table, quantity, model, dataset, method, value, and `digits`: the value as text.
    """
    frame = pd.read_csv(Path(__file__).with_name("paper-tables.csv"), dtype={"value": str})
    return frame.assign(value=frame["value"].astype(float), digits=frame["value"])


def model_name(model: str, part: str) -> str | None:
    """Return the paper's name for the model that this one is or stands in for, if any."""
    return _MODEL_NAMES.get((model, part))


def full_name(name: str) -> str:
    """Spell out the abbreviation in one of the paper's names for its models."""
    return name.replace("UQA", "UnifiedQA")


def printed_by_cell(quantity: str) -> pd.DataFrame:
    """Tabulate a quantity: a row for each model and data set, and a column for each method."""
    rows = printed().query("quantity == @quantity and dataset != 'Average'")
    return rows.pivot_table("value", ["model", "dataset"], "method")


def printed_digits(quantity: str, method: str, over: Iterable[tuple[str, str]]) -> str | None:
    """Return the text printed for one (model, data set), or for the mean over several, if any."""
    return _digits_by_cells(quantity, method).get(tuple(sorted(over)))


@functools.cache
def _digits_by_cells(quantity: str, method: str) -> dict[tuple[tuple[str, str], ...], str]:
    """Key each printed value by the sorted (model, data set) cells that it is the mean of."""
    rows = printed().query("quantity == @quantity and method == @method")
    names = list(zip(rows["model"], rows["dataset"], strict=True))
    all_cells = sorted({cell for cell in names if AVERAGE not in cell})
    by_cells = {}
    for (row_model, row_data), text in zip(names, rows["digits"], strict=True):
        covered = tuple(
            (model, data)
            for model, data in all_cells
            if row_model in (model, AVERAGE) and row_data in (data, AVERAGE)
        )
        by_cells[covered] = text
    return by_cells
