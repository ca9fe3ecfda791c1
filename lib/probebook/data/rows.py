"""A row, and how to read a text from it."""

import functools
import math
import re
import unicodedata
from collections.abc import Mapping
from numbers import Number
from typing import Any

from probebook.errors import ProbebookError

Row = Mapping[str, Any]

MAX_FIELD = 1_000_000


class FileRow(dict[str, Any]):
    """A row that knows where it stands in its file."""

    place: str


class NegatedRow(FileRow):
    """A statement's row. Its negation is none of the user's columns, so no note can name it."""

    negation: str


class Unreadable(str):
    """Stands for a value that would be misread. It is an error only if its column is used."""


@functools.lru_cache(4096)
def plain_name(name: str) -> str:
    """Column names match whatever their case, and their spaces, hyphens or underscores."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", name).strip()


def find_column(row: Row, name: str) -> str | None:
    if name in row:
        return name
    matches = [column for column in row if plain_name(column) == plain_name(name)]
    if len(matches) > 1:
        raise ProbebookError(f"the columns {matches} could each be {name!r}. Rename one.")
    return matches[0] if matches else None


def find_value(row: Row, name: str) -> tuple[str, Any] | None:
    """A column's name and value. `item.q`, `choices.0` and `choices[0]` reach inside a column."""
    if (column := find_column(row, name)) is not None:
        return column, row[column]
    head, *steps = re.sub(r"\[(\w+)\]", r".\1", name).split(".")
    if not steps or (column := find_column(row, head)) is None:
        return None
    value = row[column]
    for step in steps:
        if isinstance(value, Unreadable):
            break
        if isinstance(value, Mapping) and (key := find_column(value, step)) is not None:
            value = value[key]
        elif isinstance(value, list) and re.fullmatch(r"\d{1,9}", step) and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return name, value.strip() if type(value) is str else value


def text_in(row: Row, name: str) -> str:
    if (found := find_value(row, name)) is None:
        raise ProbebookError(f"there is no column {name!r}; the columns are {column_names(row)}.")
    column, text = found[0], _as_text(*found)
    if not text.strip():
        raise ProbebookError(f"the column {column!r} is empty.")
    if len(text) > MAX_FIELD:
        raise ProbebookError(f"the column {column!r} passes the limit of {MAX_FIELD:,} characters.")
    if re.search("[\x00\ud800-\udfff]", text):
        raise ProbebookError(f"the column {column!r} holds a NUL or half of a surrogate pair.")
    return text


def text_or_nothing(row: Row, name: str) -> str:
    found = find_value(row, name)
    return "" if found is None else _as_text(*found)


def column_names(row: Row) -> list[str]:
    """The first few, for a message, with what is nested in them."""
    names = []
    for name, value in row.items():
        inner = range(len(value)) if isinstance(value, list) else ()
        keys = list(value if isinstance(value, Mapping) else inner)[:5]
        names += [f"{name}.{key}" for key in keys] or [name]
    return names[:20]


def _as_text(column: str, value: Any) -> str:
    if isinstance(value, Unreadable):
        raise ProbebookError(f"the column {column!r} {value}.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | Number):
        kind = type(value).__name__
        parts = column_names({column: value}) if isinstance(value, list | Mapping) else [column]
        advice = "Store it as text" if parts == [column] else f"Name a part, such as {parts[0]}"
        raise ProbebookError(f"the column {column!r} holds a {kind}, not text. {advice}.")
    return str(value)
