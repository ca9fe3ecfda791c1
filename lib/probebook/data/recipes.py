"""How a row becomes a contrast pair."""

import itertools
import random
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

from probebook.data import labels
from probebook.data.labels import AnswerSets
from probebook.data.pairs import DISTRACTORS, Pair, Turns, distractor
from probebook.data.rows import NegatedRow, Row, text_in, text_or_nothing
from probebook.data.templates import fill, literal, names_in
from probebook.errors import ProbebookError

# In a template these stand for the pair's two answers, unless the data has such columns.
SIDES = ("first", "second")


class Luck(NamedTuple):
    """All that chance decides about a row's pair."""

    other: int = 0
    right_first: bool = False
    ending: str = ""


@dataclass(frozen=True)
class Recipe:
    """How to turn a row into a pair. With no templates, the row holds whole statements.

    Attributes:
        answers: `answers[k]` is right for rows labelled k; or one such tuple for each template.
            They may name columns. With more than two, each row sets its right answer against one
            other, in random order.
        swap: Of two answers, the second ends the negative statement.
        banana: Both statements end with the row's distracting word.
        label_map: Entries LABEL=ANSWER.
        label_names: The data set's own words for the labels 0, 1, …
        right, wrong: In place of answers and labels: a row's two answers, put in random order.
        read_at: "letter" drops the punctuation that closes each statement.
        shadowed: Those of `SIDES` that are columns of the data.
        verbatim: A space is added before the answer whatever is there, as in the earliest files.
        statement: The column of whole statements, which take the place of templates and answers.
        negations: The name of the file whose statements are their negative halves, if any.
    """

    templates: tuple[str, ...] = ()
    answers: tuple[Any, ...] = ()
    swap: bool = False
    label_column: str = "label"
    banana: bool = False
    label_map: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()
    right: str = ""
    wrong: str = ""
    read_at: str = "end"
    shadowed: tuple[str, ...] = ()
    verbatim: bool = False
    statement: str = ""
    negations: str = ""

    def __post_init__(self) -> None:
        if self.statement and (self.templates or self.answers or self.right or self.wrong):
            raise ProbebookError(
                "--statement-column and --negations are for whole statements. They do not go with "
                "--template, --answers, --right or --wrong, nor with a probe that had those."
            )
        if bool(self.right) != bool(self.wrong) or (self.right and self.right == self.wrong):
            raise ProbebookError("--right and --wrong go together, and name different columns.")
        if self.right and (self.answers or self.label_map or self.label_column != "label"):
            raise ProbebookError(
                "--right and --wrong take the place of --answers, --label-column and --label-map."
            )
        if self.answers and not self.templates:
            raise ProbebookError("--answers needs a --template to put them after.")
        if len(self.answer_sets) != max(len(self.templates), 1):
            raise ProbebookError(
                f"There are {len(self.templates)} templates and {len(self.answer_sets)} lists of "
                "answers. Give one list for all or one for each, or --answers after each group."
            )
        for answers in self.answer_sets:
            if not 2 <= len({answer.strip() for answer in answers}) == len(answers):
                raise ProbebookError(
                    "A template needs two or more different answers, as in --answers No Yes."
                )
            if len(answers) != self.classes:
                raise ProbebookError("Every template needs the same number of answers.")
        for template in self.templates:
            if not names_in(template) and not self.answer_columns:
                raise ProbebookError(f"The template {template!r} names no {{column}} in braces.")
        if self.banana and self.read_at == "letter":
            raise ProbebookError("--read-at letter would stop before the word that +banana adds.")
        self._label_table  # noqa: B018 (it checks the entries)

    @classmethod
    def stored_in(cls, about: Mapping[str, Any]) -> "Recipe":
        """The recipe in a file's provenance. The earliest had no placeholders in their answers."""
        values = {f.name: as_tuples(about[f.name]) for f in fields(cls) if f.name in about}
        if "verbatim" not in about:
            values |= {"verbatim": True, "answers": tuple(map(literal, about["answers"]))}
        return cls(**values)

    @cached_property
    def answer_sets(self) -> AnswerSets:
        """Each template's answers, before they are filled in."""
        if self.answers and not isinstance(self.answers[0], str):
            return self.answers * len(self.templates) if len(self.answers) == 1 else self.answers
        own = (self.wrong, self.right) if self.right else self.answers
        return (own,) * len(self.templates) or (own or ("{negative}", "{positive}"),)

    @property
    def single(self) -> bool:
        """Whether a row is one statement, and no pair."""
        return bool(self.statement and not self.negations)

    @property
    def classes(self) -> int:
        return len(self.answer_sets[0])

    @cached_property
    def answer_columns(self) -> tuple[str, ...]:
        """Empty where all rows have the same answers."""
        if self.statement:
            return (self.statement,)
        answers = itertools.chain(*self.answer_sets)
        return tuple(dict.fromkeys(name for answer in answers for name in names_in(answer)))

    @cached_property
    def prompt_columns(self) -> tuple[str, ...]:
        names = dict.fromkeys(name for template in self.templates for name in names_in(template))
        return tuple(name for name in names if name in self.shadowed or name not in SIDES)

    def pair(self, row: Row, index: int, seed: int) -> Pair:
        """The pair for row `index`. It depends on no other row."""
        luck = self.luck(index, seed)
        if self.statement:
            return self._stated(row, index, luck)
        sets = self._filled(row)
        if self.right:  # `order` must not give the label away, so the answers change places.
            sets = tuple(answers[::-1] if luck.right_first else answers for answers in sets)
            return self._joined(row, index, sets, (0, 1), int(not luck.right_first), luck)
        truth = self._truth(row, sets)
        if self.classes == 2:
            return self._joined(row, index, sets, (1, 0) if self.swap else (0, 1), truth, luck)
        if truth is None:
            raise ProbebookError(
                f"the column {self.label_column!r} gives no label, and with more than two answers "
                "a pair needs the right one."
            )
        others = [k for k in range(self.classes) if k != truth]
        others = others[luck.other :] + others[: luck.other]
        other = next((k for k in others if sets[0][k] != sets[0][truth]), others[0])
        order = (truth, other) if luck.right_first else (other, truth)
        return self._joined(row, index, sets, order, truth, luck)

    def contests(self, row: Row, index: int, seed: int) -> list[Pair]:
        """The row's pair; or, with more than two answers and no label, a pair for every two."""
        if self.classes == 2 or self._truth(row, sets := self._filled(row)) is not None:
            return [self.pair(row, index, seed)]
        luck = self.luck(index, seed)
        different = sorted({sets[0].index(answer) for answer in sets[0]})
        orders = list(itertools.combinations(different, 2)) or [(0, 1)]
        return [self._joined(row, index, sets, order, None, luck) for order in orders]

    def luck(self, index: int, seed: int) -> Luck:
        ending = f". {DISTRACTORS[distractor(index, seed)]}" if self.banana else ""
        if self.classes == 2 and not self.right:
            return Luck(ending=ending)
        # Of the generator's methods, only random() is promised to be stable across Pythons.
        rng = random.Random(f"{seed}/{index}")
        return Luck(int(rng.random() * (self.classes - 1)), rng.random() < 0.5, ending)

    def label_of(self, row: Row) -> str:
        return labels.plain_label(text_or_nothing(row, self.label_column))

    @cached_property
    def _label_table(self) -> dict[str, int | None]:
        return labels.read_label_map(self.label_map, self._picked_from(self.answer_sets))

    def _picked_from(self, sets: AnswerSets) -> AnswerSets:
        """What a label picks: an answer, a statement's truth, or else a ready pair's half."""
        return sets if self.templates else (labels.TRUTHS,) * bool(self.statement)

    def _stated(self, row: Row, index: int, luck: Luck) -> Pair:
        statement = text_in(row, self.statement)
        texts = [row.negation, statement] if isinstance(row, NegatedRow) else [statement]
        if len(set(texts)) < len(texts):
            raise ProbebookError(f"the statement and its negation are both {texts[0][:40]!r}.")
        read = map(_to_last_letter, texts) if self.read_at == "letter" else texts
        halves = tuple(text + luck.ending for text in read)
        return Pair(
            index, (halves,), self._truth(row, ()), (0, 1), tuple(sorted(texts)), stated=True
        )

    def _filled(self, row: Row) -> AnswerSets:
        value = partial(text_in, row)
        return tuple(tuple(fill(answer, value) for answer in one) for one in self.answer_sets)

    def _truth(self, row: Row, sets: AnswerSets) -> int | None:
        label = self.label_of(row)
        try:
            if self.label_map:
                return labels.mapped(label, self._label_table, self.label_names)
            return labels.picked(label, self._picked_from(sets), self.label_names)
        except ProbebookError as error:
            raise ProbebookError(f"the column {self.label_column!r} {error}") from None

    def _joined(
        self,
        row: Row,
        index: int,
        sets: AnswerSets,
        order: tuple[int, int],
        truth: int | None,
        luck: Luck,
    ) -> Pair:
        columns = {name: text_in(row, name) for name in self.prompt_columns}
        texts: list[tuple[str, str]] = []
        parts = []
        for template, answers in zip(self.templates or [""], sets, strict=True):
            two = [
                answers[k] if self.verbatim or not template else answers[k].strip() for k in order
            ]
            prompt = fill(template, (dict(zip(SIDES, two, strict=True)) | columns).__getitem__)
            if self.read_at == "letter":
                two = list(map(_to_last_letter, two))
            if two[0] == two[1]:
                names = " and ".join(repr(self.answer_sets[len(texts)][k]) for k in order)
                raise ProbebookError(f"{names} are identical: both are {two[0][:40]!r}.")
            first, second = (answer + luck.ending for answer in two)
            texts.append((self._after(prompt, first), self._after(prompt, second)))
            parts.append(Turns(prompt.rstrip(), (first.lstrip(), second.lstrip())))
        question = (*columns.values(), *sorted(text_in(row, c) for c in self.answer_columns))
        label = None if truth is None else order.index(truth)
        return Pair(
            index, tuple(texts), label, order, question, (*parts,) if self.templates else ()
        )

    def _after(self, prompt: str, answer: str) -> str:
        """One space parts a prompt from its answer, unless a line break does."""
        if prompt and self.verbatim:
            return f"{prompt} {answer}"
        bare = prompt.rstrip()
        gap = prompt[len(bare) : prompt.rfind("\n") + 1] or " "
        return bare + gap + answer if bare and answer else bare + answer


def as_tuples(value: Any) -> Any:
    """JSON and YAML give lists."""
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def _to_last_letter(answer: str) -> str:
    end = len(answer)
    while end and unicodedata.category(answer[end - 1])[0] not in "LMN":
        end -= 1
    if not end:
        raise ProbebookError(f"the answer {answer!r} has no letter or digit for --read-at letter.")
    return answer[:end]
