"""Store the numbers behind a table or a figure in its notebook output, and read them back.

They keep at least eight significant digits. The regression tests compare them, and the book's CSV
files and landing page are made from them.
"""

import base64
import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

MIME = "application/vnd.probebook.numbers+json"
FORMAT_VERSION = 1


def pack(
    name: str, frame: pd.DataFrame, latex: str | None = None, **pictures: bytes
) -> dict[str, Any]:
    """Return what an output stores under `MIME`: a named frame, and its LaTeX or its pictures.

    The frame is one JSON string, because a notebook file would spend a line on each bare number.
    A figure's `pdf` and `narrow_png` have no MIME types of their own, or Jupyter would show them.
    """
    packed = {"format_version": FORMAT_VERSION, "name": name, "table": _to_json(frame)}
    if latex is not None:
        packed["latex"] = latex
    for key, picture in pictures.items():
        packed[key] = base64.b64encode(picture).decode()
    return packed


def _to_json(frame: pd.DataFrame) -> str:
    """Write a frame as JSON. pandas alone would round a small number to 0."""
    table = json.loads(frame.to_json(orient="split", index=False))
    for stored, row in zip(table["data"], frame.itertuples(index=False), strict=False):
        for column, value in enumerate(row):
            if isinstance(stored[column], float):
                stored[column] = rounded(float(value), 8)
    return json.dumps(table, ensure_ascii=False, separators=(",", ":"))


def rounded(value: float, digits: int) -> float:
    """Round a number to this many decimals or, if it is below 1, significant digits."""
    if abs(value) < 1:
        return float(f"{value:.{digits}g}")
    return round(value, digits)


def unpack(packed: Mapping[str, Any]) -> pd.DataFrame:
    """Return the frame that `pack` stored."""
    table = json.loads(packed["table"])
    return pd.DataFrame(table["data"], columns=table["columns"])


def outputs_with_numbers(notebook: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the data, by MIME type, of each of a notebook's outputs that has numbers."""
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            if MIME in output.get("data", ()):
                yield output["data"]


def to_csv(frame: pd.DataFrame) -> str:
    """Write a frame as CSV. Text that a spreadsheet would run gets an apostrophe in front."""

    def escape_formula(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"
        return value

    escaped = frame.map(escape_formula).rename(columns=escape_formula)
    return escaped.to_csv(index=False, lineterminator="\n")
