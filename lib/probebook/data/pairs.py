"""Contrast pairs, and the recipes that make one from a row."""

import os
import random
import string
from dataclasses import dataclass

from probebook.data.rows import Row, label_in, text_in
from probebook.disk import digest
from probebook.errors import ProbebookError

UNLABELLED = -1
DISTRACTORS = ("Shed", "Banana")


@dataclass(frozen=True)
class Pair:
    """One row as a (negative, positive) statement per template.

    `label` is 1 where the positive statement is the true one. `order` holds the indices of the
    answers that end the negative and the positive statement. Duplicates share a `question`,
    whatever the order of their answers.
    """

    row: int
    texts: tuple[tuple[str, str], ...]
    label: int | None
    order: tuple[int, int]
    question: tuple[str, ...]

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
    `banana` ends both statements with the row's distracting word.
    """

    templates: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    swap: bool = False
    label_column: str = "label"
    banana: bool = False

    def __post_init__(self) -> None:
        if self.answers and not self.templates:
            raise ProbebookError("--answers needs a --template to put them after.")
        if self.templates and not 2 <= len(set(self.answers)) == len(self.answers):
            raise ProbebookError(
                "A template needs two or more different answers, as in --answers No Yes."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that every row needs."""
        names = (name for template in self.templates for _, name in _pieces(template))
        named = dict.fromkeys(name for name in names if name not in (None, "first", "second"))
        return tuple(map(str, named)) if self.templates else ("negative", "positive")

    def pair(self, row: Row, index: int, seed: int) -> Pair:
        """The pair for row `index`. It depends on no other row."""
        truth = label_in(row, self.label_column, self.answers)
        order = self._order(truth, random.Random(f"{seed}/{index}"))
        question = tuple(text_in(row, column) for column in self.columns)
        if self.templates:
            first, second = (self.answers[k] for k in order)
            prompts = [_fill(t, {"first": first, "second": second, **row}) for t in self.templates]
            texts = [(f"{prompt} {first}", f"{prompt} {second}") for prompt in prompts]
        elif question[0] == question[1]:
            raise ProbebookError("the columns 'negative' and 'positive' are identical.")
        else:
            texts, question = [(question[0], question[1])], tuple(sorted(question))
        end = f". {DISTRACTORS[distractor(index, seed)]}" if self.banana else ""
        ended = tuple((negative + end, positive + end) for negative, positive in texts)
        return Pair(index, ended, None if truth is None else order.index(truth), order, question)

    def _order(self, truth: int | None, rng: random.Random) -> tuple[int, int]:
        if len(self.answers) <= 2:
            return (1, 0) if self.swap else (0, 1)
        if truth is None:
            raise ProbebookError(
                f"the column {self.label_column!r} gives no label, and with more than two answers "
                "a pair needs the right one."
            )
        # Of the generator's methods, only random() is promised to be stable across Pythons.
        others = [k for k in range(len(self.answers)) if k != truth]
        other = others[int(rng.random() * len(others))]
        return (truth, other) if rng.random() < 0.5 else (other, truth)


def split_answers(negative: str, positive: str) -> tuple[str, tuple[str, str]]:
    """The whole words that two statements begin with, and what is left of each."""
    shared = os.path.commonprefix([negative, positive])  # noqa: RUF071 (texts, not paths)
    end = max(shared.rfind(" "), shared.rfind("\n"), 0)
    return shared[:end], (negative[end:].lstrip(), positive[end:].lstrip())


def distractor(index: int, seed: int) -> int:
    """Which of the `DISTRACTORS` a row gets: a coin toss that knows nothing of its label."""
    return int(random.Random(f"{seed}/{index}/word").random() < 0.5)


def _fill(template: str, row: Row) -> str:
    return "".join(text + (text_in(row, name) if name else "") for text, name in _pieces(template))


def _pieces(template: str) -> list[tuple[str, str | None]]:
    """As `str.format` parses it, but a placeholder is a column's name and never an expression."""
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ProbebookError(
            f"The template {template!r} is malformed ({error}). Write a literal brace twice."
        ) from None
    names = [name for _, name, *_ in pieces if name is not None]
    if not names or not all(names) or any(spec or conversion for *_, spec, conversion in pieces):
        raise ProbebookError(f"The template {template!r} needs plain {{column}} names in braces.")
    return [(text, name) for text, name, *_ in pieces]
