"""A row of data, and how to find a column in it and read that as text."""

import functools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

from probebook.errors import ProbebookError

Row = Mapping[str, Any]

MAX_FIELD = 1_000_000  # Characters.


class FileRow(dict[str, Any]):
    """A row that knows its place in its file, such as "line 3", for use in messages."""

    def __init__(self, values: Row, place: str) -> None:
        super().__init__(values)
        self.place = place


class NegatedRow(FileRow):
    """A statement's row with its negation, which is kept apart from the user's own columns."""

    def __init__(self, values: Row, place: str, negation: str) -> None:
        super().__init__(values, place)
        self.negation = negation


class Unreadable(str):
    """The reason why a value cannot be read, in its place. It is an error only if it is used."""


@dataclass(frozen=True)
class Columns:
    """The columns to look for in a file, by which its header is recognised.

    A header names all the `needed` columns, or failing that all the `alternative` ones. It may
    also name the `label` and the `optional` ones.
    """

    needed: tuple[str, ...]
    label: str
    optional: tuple[str, ...] = ()
    alternative: tuple[str, ...] = ()

    def score(self, cells: Sequence[Any]) -> int:
        """Score a row as the header: 0 if it cannot be, and higher the more columns it names."""
        names = {plain_name(cell) for cell in cells if isinstance(cell, str)} - {""}
        extras = (self.label, *self.optional)
        score = 1 + sum(plain_name(name) in names for name in extras)
        if names and all(plain_name(name) in names for name in self.needed):
            return score + 1 + len(extras)  # Above any row that has only the alternative.
        if self.alternative and all(plain_name(name) in names for name in self.alternative):
            return score
        return 0

    def score_object(self, candidate: Row) -> int:
        """Score a JSON object as a row. Lists and objects may be whole columns, so don't count."""
        names = []
        for name in (*self.needed, *self.alternative, self.label, *self.optional):
            found = find_value(candidate, name)
            if found is not None and not isinstance(found[1], list | dict):
                names.append(name)
        return self.score(names)


@functools.lru_cache(4096)
def plain_name(name: str) -> str:
    """Simplify a name, so that it matches whatever its case, spaces, hyphens or underscores."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", name).strip()


def find_column(row: Row, name: str) -> str | None:
    """Return the row's own spelling of a column's name, or None if it has no such column."""
    if name in row:
        return name
    matches = [column for column in row if plain_name(column) == plain_name(name)]
    if len(matches) > 1:
        raise ProbebookError(f"the columns {matches} could each be {name!r}. Rename one.")
    return matches[0] if matches else None


def find_value(row: Row, name: str) -> tuple[str, Any] | None:
    """Return a column's name and value, or None if the row has no such column.

    `item.q`, `choices.0` and `choices[0]` reach inside a column.
    """
    column = find_column(row, name)
    if column is not None:
        return column, row[column]
    outer, *steps = re.sub(r"\[(\w+)\]", r".\1", name).split(".")
    column = find_column(row, outer) if steps else None
    if column is None:
        return None
    value = row[column]
    for step in steps:
        if isinstance(value, Unreadable):
            break
        key = find_column(value, step) if isinstance(value, Mapping) else None
        if key is not None:
            value = value[key]
        elif isinstance(value, list) and re.fullmatch(r"\d{1,9}", step) and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return name, stripped(value)


def required_text(row: Row, name: str) -> str:
    """Return a column as text that a model can read, or raise an error that says why it is not."""
    found = find_value(row, name)
    if found is None:
        raise ProbebookError(f"there is no column {name!r}; the columns are {column_names(row)}.")
    column, value = found
    text = _as_text(column, value)
    if not text.strip():
        raise ProbebookError(f"the column {column!r} is empty.")
    if len(text) > MAX_FIELD:
        raise ProbebookError(f"the column {column!r} passes the limit of {MAX_FIELD:,} characters.")
    if re.search("[\x00\ud800-\udfff]", text):
        raise ProbebookError(f"the column {column!r} holds a NUL or half of a surrogate pair.")
    return text


def optional_text(row: Row, name: str) -> str:
    """Return a column as text, which is empty if the column is blank or absent."""
    found = find_value(row, name)
    return "" if found is None else _as_text(*found)


def _as_text(column: str, value: Any) -> str:
    if isinstance(value, Unreadable):
        raise ProbebookError(f"the column {column!r} {value}.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | Number):
        kind = type(value).__name__
        parts = column_names({column: value})
        advice = "Store it as text" if parts == [column] else f"Name a part, such as {parts[0]}"
        raise ProbebookError(f"the column {column!r} holds a {kind}, not text. {advice}.")
    return str(value)


def stripped(value: Any) -> Any:
    """Drop the spaces around a text. Any other value, `Unreadable` included, stays as it is."""
    return value.strip() if type(value) is str else value


# For messages


def column_names(row: Row) -> list[str]:
    """List a row's first few columns. A nested column is listed by its first few parts."""
    names = []
    for name, value in row.items():
        if isinstance(value, Mapping) and value:
            names += [f"{name}.{key}" for key in list(value)[:5]]
        elif isinstance(value, list) and value:
            names += [f"{name}.{index}" for index in range(min(len(value), 5))]
        else:
            names.append(name)
    return names[:20]


def count_rows(count: int) -> str:
    """Write a number of rows, as in "1 row" or "2,000 rows"."""
    return "1 row" if count == 1 else f"{count:,} rows"


def over_limit(limit: int, unit: str) -> ProbebookError:
    """Return the error for a file that is too large."""
    return ProbebookError(f"it passes the limit of {limit:,} {unit}. Take a sample.")
