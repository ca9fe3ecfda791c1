"""A row, and how to read a text or a label from it."""

import math
import re
import unicodedata
from collections.abc import Mapping
from numbers import Number
from typing import Any

from probebook.errors import ProbebookError

Row = Mapping[str, Any]

MAX_FIELD = 1_000_000
_BOOLEANS = dict.fromkeys(("false", "no", "f", "n"), 0) | dict.fromkeys(
    ("true", "yes", "t", "y"), 1
)
_MISSING = ("", "-1", "na", "n/a", "nan", "null", "none")


class FileRow(dict[str, Any]):
    """A row that knows where it stands in its file."""

    place: str


class Unreadable(str):
    """Stands for a value that would be misread. It is an error only if its column is used."""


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


def text_in(row: Row, name: str) -> str:
    column = find_column(row, name)
    if column is None:
        raise ProbebookError(f"there is no column {name!r}; the columns are {list(row)[:20]}.")
    text = _as_text(row[column], column)
    if not text.strip():
        raise ProbebookError(f"the column {column!r} is empty.")
    if len(text) > MAX_FIELD:
        raise ProbebookError(f"the column {column!r} passes the limit of {MAX_FIELD:,} characters.")
    if re.search("[\x00\ud800-\udfff]", text):
        raise ProbebookError(f"the column {column!r} holds a NUL or half of a surrogate pair.")
    return text


def label_text(row: Row, name: str) -> str:
    """The label in lower case, with 1.0 and 1,00 as 1. Empty where there is no such column."""
    column = find_column(row, name)
    return "" if column is None else _plain_label(_as_text(row[column], column))


def label_in(row: Row, name: str, answers: tuple[str, ...]) -> int | None:
    """A class from its index, its answer's text, true/false or yes/no. None where it is missing."""
    text, classes = label_text(row, name), max(len(answers), 2)
    by_index = {str(k): k for k in range(classes)}
    by_answer = {_plain_label(answer): k for k, answer in enumerate(answers)}
    if text in by_index and by_answer.get(text, by_index[text]) != by_index[text]:
        raise ProbebookError(
            f"the column {name!r} holds {text!r}, which could be an answer's text or its index. "
            "Use words as answers."
        )
    # Under the answers Yes and No, true means Yes whichever of them comes first.
    meanings = {_BOOLEANS.get(word.strip(".!")): k for word, k in by_answer.items()}
    order = meanings if meanings.keys() == {0, 1} else {0: 0, 1: 1}
    by_truth = {word: order[truth] for word, truth in _BOOLEANS.items() if classes == 2}
    known = dict.fromkeys(_MISSING) | by_truth | by_index | by_answer
    if text not in known:
        expected = [*by_index, *answers, *(["true/false", "yes/no"] if by_truth else [])]
        raise ProbebookError(
            f"the column {name!r} holds {text[:60]!r}; expected {', '.join(expected)} or nothing."
        )
    return known[text]


def _plain_label(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).strip().casefold().replace("−", "-")
    if re.fullmatch(r"[+-]?\d{1,9}(\.\d*|,00?)?(e[+-]?\d{1,2})?", plain):
        number = float(plain.replace(",", "."))
        return str(int(number)) if number.is_integer() else plain
    return plain


def _as_text(value: Any, column: str) -> str:
    if isinstance(value, Unreadable):
        raise ProbebookError(f"the column {column!r} {value}.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | Number):
        kind = type(value).__name__
        raise ProbebookError(f"the column {column!r} holds a {kind}, not text. Store it as text.")
    return str(value)
