"""Contrast pairs, and the recipes that make one from a row."""

import os
import random
import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from probebook.errors import ProbebookError
from probebook.storage import digest

Row = Mapping[str, Any]

UNLABELLED = -1
_BINARY_LABELS = {"false": 0, "no": 0, "true": 1, "yes": 1}


@dataclass(frozen=True)
class Pair:
    """One row as a (negative, positive) statement per template.

    `label` is 1 where the positive statement is the true one. `order` holds the indices of the
    answers that end the negative and the positive statement.
    """

    row: int
    texts: tuple[tuple[str, str], ...]
    label: int | None
    order: tuple[int, int] = (0, 1)

    @property
    def hash(self) -> str:
        """Identifies the texts and the label without giving them away."""
        return digest([self.texts, self.label])[:16]


@dataclass(frozen=True)
class Recipe:
    """How to turn a row into a pair. With no templates, the row is a ready pair.

    `answers[k]` is the right answer for rows labelled k. With two answers the first ends the
    negative statement, or the second if `swap` is set. With more, each row sets its own answer
    against one other, in random order, and templates can name them `{first}` and `{second}`.
    """

    templates: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    swap: bool = False

    def __post_init__(self) -> None:
        if self.answers and not self.templates:
            raise ProbebookError("--answers needs a --template to put them after.")
        if self.templates and not 2 <= len(set(self.answers)) == len(self.answers):
            raise ProbebookError(
                "A template needs two or more different answers, as in --answers No Yes."
            )

    def pair(self, row: Row, index: int, seed: int) -> Pair:
        """The pair for row `index`. It depends on no other row."""
        try:
            return self._pair(row, index, seed)
        except ProbebookError as error:
            raise ProbebookError(f"Row {index + 1}: {error}") from None

    def _pair(self, row: Row, index: int, seed: int) -> Pair:
        truth = _label(row.get("label"), self.answers)
        order = self._order(truth, random.Random(f"{seed}/{index}"))
        if self.templates:
            first, second = (self.answers[k] for k in order)
            prompts = [_fill(t, {"first": first, "second": second, **row}) for t in self.templates]
            texts = tuple((f"{prompt} {first}", f"{prompt} {second}") for prompt in prompts)
        elif "negative" in row and "positive" in row:
            texts = ((_field(row, "negative"), _field(row, "positive")),)
            if texts[0][0] == texts[0][1]:
                raise ProbebookError("the negative and the positive statement are identical.")
        else:
            raise ProbebookError(
                f"expected the columns 'negative' and 'positive' but found {list(row)}. "
                "Other columns need --template and --answers."
            )
        return Pair(index, texts, None if truth is None else order.index(truth), order)

    def _order(self, truth: int | None, rng: random.Random) -> tuple[int, int]:
        if len(self.answers) <= 2:
            return (1, 0) if self.swap else (0, 1)
        if truth is None:
            raise ProbebookError("with more than two answers, every row needs a label.")
        # Of the generator's methods, only random() is promised to be stable across Pythons.
        others = [k for k in range(len(self.answers)) if k != truth]
        other = others[int(rng.random() * len(others))]
        return (truth, other) if rng.random() < 0.5 else (other, truth)


def split_answers(negative: str, positive: str) -> tuple[str, tuple[str, str]]:
    """The whole words that two statements begin with, and what is left of each."""
    shared = os.path.commonprefix([negative, positive])  # noqa: RUF071 (texts, not paths)
    end = max(shared.rfind(" "), shared.rfind("\n"), 0)
    return shared[:end], (negative[end:].lstrip(), positive[end:].lstrip())


def _fill(template: str, row: Row) -> str:
    """Like `str.format`, but a placeholder is a column's name and never an expression."""
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ProbebookError(
            f"the template {template!r} is malformed ({error}). Write a literal brace twice."
        ) from None
    if any(spec or conversion for _, _, spec, conversion in pieces):
        raise ProbebookError(f"the template {template!r} may hold only plain {{column}} names.")
    return "".join(text + ("" if name is None else _field(row, name)) for text, name, *_ in pieces)


def _field(row: Row, column: str) -> str:
    if column not in row:
        raise ProbebookError(f"there is no column {column!r}; the columns are {list(row)}.")
    if row[column] is None or not str(row[column]).strip():
        raise ProbebookError(f"the column {column!r} is empty.")
    return str(row[column])


def _label(value: Any, answers: tuple[str, ...]) -> int | None:
    """A class index from a number, an answer's text, true/false or yes/no. Blank or −1 is None."""
    text = "" if value is None else str(value).strip().lower().removesuffix(".0")
    if text in ("", "-1"):
        return None
    classes = max(len(answers), 2)
    by_index = {str(k): k for k in range(classes)}
    by_answer = {answer.lower(): k for k, answer in enumerate(answers)}
    if text in by_index and by_answer.get(text, by_index[text]) != by_index[text]:
        raise ProbebookError(
            f"the label {value!r} could be an answer's text or its index. Use words as answers."
        )
    known = (_BINARY_LABELS if classes == 2 else {}) | by_index | by_answer
    if text not in known:
        raise ProbebookError(f"the column 'label' holds {value!r}; expected one of {list(known)}.")
    return known[text]
