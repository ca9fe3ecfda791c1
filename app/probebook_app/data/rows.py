"""A row of data, and how to find a column in it and read that as text."""

import functools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

from probebook.errors import EmptyText, ProbebookError, first_line

Row = Mapping[str, Any]

MAX_FIELD = 1_000_000  # Characters.
# The usual column of chats. Any other is known by what it holds.
MESSAGES = "messages"
_CHAT_AS_TEXT = re.compile(r"""\[\s*\{[\s"']+(role|from|content|value)\s*["']""", re.IGNORECASE)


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


class Numeral(str):
    """A number of a JSON file, as it was written."""


@dataclass(frozen=True)
class Columns:
    """The columns to look for in a file, by which its header is recognised.

    A header names all the `needed` columns, or failing that one of the `alternatives`. It may
    also name the `label` and the `optional` ones.
    """

    needed: tuple[str, ...]
    label: str
    optional: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()

    def score(self, fields: Sequence[Any], below: str = "") -> int:
        """Score a row as the header: 0 if it cannot be, and higher the more columns it names.

        `below` is the text of the next row. If chats begin there, their column may have any name.
        """
        names = {plain_name(field) for field in fields if isinstance(field, str)} - {""}
        extras = (self.label, *self.optional)
        score = 1 + sum(plain_name(name) in names for name in extras)
        if names and all(plain_name(name) in names for name in self.needed):
            return score + 1 + len(extras)  # Above any row that has only an alternative.
        if any(plain_name(name) in names for name in self.alternatives):
            return score
        if MESSAGES in self.alternatives and _CHAT_AS_TEXT.search(below):
            return 0 if _CHAT_AS_TEXT.search(str(fields)) else score
        # A header with `choices` is the one meant by `choices[0]`, whatever its fields hold.
        if names and all(
            plain_name(name) in names or plain_name(_steps(name)[0]) in names
            for name in self.needed
        ):
            return score
        return 0

    def score_object(self, candidate: Row) -> int:
        """Score a JSON object as a row. Lists and objects may be whole columns, so don't count."""
        has_chat = MESSAGES in self.alternatives and any(map(is_chat, candidate.values()))
        names = [MESSAGES] if has_chat else []
        for name in (*self.needed, *self.alternatives, self.label, *self.optional):
            found = find_value(candidate, name)
            if found is None:
                continue
            value = found[1]
            if is_chat(value) or not isinstance(value, list | dict):
                names.append(name)
        return self.score(names)


def is_chat(value: Any) -> bool:
    """Tell whether a value is meant as a chat: a list of messages, or that as JSON text."""
    if isinstance(value, str):
        return bool(_CHAT_AS_TEXT.match(value))
    if not isinstance(value, list) or not value or not isinstance(value[0], Mapping):
        return False
    keys = {plain_name(key) for key in value[0]}
    return bool(keys & {"role", "from"} and keys & {"content", "value"})


def count_characters(row: Row) -> int:
    """Count the characters of all the texts in a row, however deep they lie."""
    count, waiting = 0, list(row.values())
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            count += len(value)
        elif isinstance(value, list | dict):
            waiting += value.values() if isinstance(value, dict) else value
    return count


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
    outer, *steps = _steps(name)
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


def _steps(name: str) -> list[str]:
    """Split a name such as `item.choices[0]` into a column and the steps inside it."""
    return re.sub(r"\[(\w+)\]", r".\1", name).split(".")


def required_text(row: Row, name: str) -> str:
    """Return a column as text that a model can read, or raise an error that says why it is not."""
    found = find_value(row, name)
    if found is None:
        raise ProbebookError(
            f"there is no column {name!r}; the columns are {column_names(row)}."
            + why_missing(row, name)
        )
    column, value = found
    text = _as_text(column, value)
    if not text.strip():
        raise EmptyText(f"the column {column!r} is empty.")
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
        advice = _advice_on_keys(column, value) or f" {advice}."
        raise ProbebookError(f"the column {column!r} holds a {kind}, not text.{advice}")
    return str(value)


def stripped(value: Any) -> Any:
    """Drop the spaces around a text. Any other value, `Unreadable` included, stays as it is."""
    return value.strip() if type(value) is str else value


def join_accents(rows: Sequence[Row]) -> None:
    """Put all the rows' texts in Unicode's form NFC, in place. macOS may store an accent apart."""
    waiting: list[Any] = list(rows)
    while waiting:
        outer = waiting.pop()
        for key, value in outer.items() if isinstance(outer, dict) else enumerate(outer):
            if type(value) is str:
                outer[key] = unicodedata.normalize("NFC", value)
            elif isinstance(value, list | dict):
                waiting.append(value)


def arrow_rows(table: Any) -> list[dict[str, Any]]:
    """Convert an Arrow table to rows, in which a value that Python cannot hold is `Unreadable`."""
    try:
        return table.to_pylist()
    except Exception:  # Each type fails in its own way: a year past 9999, a time zone, bad UTF-8.
        names = table.schema.names
        return [{name: _arrow_value(table[name][k]) for name in names} for k in range(len(table))]


def _arrow_value(scalar: Any) -> Any:
    """Convert one Arrow value, or as many of its parts as can be."""
    import pyarrow

    try:
        return scalar.as_py()
    except Exception as error:
        if isinstance(scalar, pyarrow.StructScalar):
            return {name: _arrow_value(scalar[name]) for name in scalar}
        if isinstance(scalar, pyarrow.ListScalar):
            return [_arrow_value(item) for item in scalar.values]
        return Unreadable(f"holds a {scalar.type} that cannot be read ({first_line(error)})")


# For messages


def why_missing(row: Row, name: str) -> str:
    """Return a space and sentences on why a row lacks a column, or "" if no cause is evident."""
    steps = _steps(name)
    for depth in range(len(steps) - 1, 0, -1):
        found = find_value(row, ".".join(steps[:depth]))
        if found is None:
            continue
        column, value = found
        if isinstance(value, str):
            return (
                f" The column {column!r} holds the text {value[:40]!r}, and text has no parts, "
                "even if it looks like a list or an object. Give each part a column of its own, or "
                "save real lists and objects as JSON Lines or Parquet."
            )
        if isinstance(value, list):
            return f" The column {column!r} holds a list of length {len(value)}, counted from 0."
        return _advice_on_keys(column, value)
    return "".join(_advice_on_keys(column, value) for column, value in row.items())


def _advice_on_keys(column: str, value: Any) -> str:
    """Explain an object such as {"Honey": 1, "Glass": 0}. For any other value, return ""."""
    if not isinstance(value, Mapping):
        return ""
    marks = {str(mark).lower() for mark in value.values() if mark is not None}
    if marks not in ({"0", "1"}, {"0.0", "1.0"}, {"false", "true"}):
        return ""
    return (
        f" The column {column!r} seems to have the answers as the keys of an object, and only "
        "values can be read. Put a right and a wrong answer in columns of their own, and name "
        "those with --right and --wrong."
    )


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
