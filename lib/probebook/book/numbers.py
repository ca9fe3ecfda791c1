"""The numbers behind a table or a figure, carried in its notebook output at full precision.

The regression tests compare these, and the book's CSV files and scorecard are made from them.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

MIME = "application/vnd.probebook.numbers+json"
FORMAT_VERSION = 1


def pack(name: str, frame: pd.DataFrame, latex: str | None = None) -> dict[str, Any]:
    """The frame as JSON text, since a notebook file would spend a line on each bare number."""
    table = frame.to_json(orient="split", index=False, double_precision=8, force_ascii=False)
    packed = {"format_version": FORMAT_VERSION, "name": name, "table": table}
    return packed if latex is None else packed | {"latex": latex}


def unpack(packed: Mapping[str, Any]) -> pd.DataFrame:
    table = json.loads(packed["table"])
    return pd.DataFrame(table["data"], columns=table["columns"])


def carried_by(notebook: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The data of each output that carries numbers."""
    outputs = (output for cell in notebook["cells"] for output in cell.get("outputs", ()))
    return (output["data"] for output in outputs if MIME in output.get("data", ()))


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    return frame.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")
