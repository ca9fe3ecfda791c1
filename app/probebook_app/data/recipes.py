"""Turn a row into a contrast pair, by filling in templates with {column} placeholders.

Stored files identify their pairs by hash, so the texts made here must not change by a character.
"""

import ast
import itertools
import json
import random
import string
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from probebook.errors import EmptyText, ProbebookError
from probebook.extraction.chats import EXAMPLE_MESSAGE, check_chat, text_of, what_is_said
from probebook.store.activations import EXTRACTOR_VERSION
from probebook_app.data import labels
from probebook_app.data.labels import AnswerSets
from probebook_app.data.pairs import DISTRACTORS, Pair, Turns, distractor
from probebook_app.data.rows import (
    NegatedRow,
    Numeral,
    Row,
    Unreadable,
    find_value,
    optional_text,
    required_text,
)

# In a template these stand for the pair's two answers, unless the data has such columns.
ANSWER_PLACEHOLDERS = ("first", "second")


# Templates. Prompts and answers are both written so.


def placeholders(template: str) -> list[str]:
    """List the names that a template has in braces."""
    return [name for _, name in _parse(template) if name]


def _fill(template: str, values: Mapping[str, str]) -> str:
    """Put each placeholder's value in its place."""
    pieces = []
    for text, name in _parse(template):
        pieces.append(text)
        if name:
            pieces.append(values[name])
    return "".join(pieces)


@lru_cache(1024)
def _parse(template: str) -> list[tuple[str, str | None]]:
    """Split a template into literal texts, each with the placeholder after it.

    The syntax is that of `str.format`, but a placeholder is a name and never an expression.
    """
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ProbebookError(
            f"The template {template!r} is malformed ({error}). Write a literal brace twice."
        ) from None
    if any(name == "" or spec or conversion for _, name, spec, conversion in pieces):
        raise ProbebookError(
            f"The template {template!r} needs plain {{column}} names in braces. "
            "Write a literal brace twice."
        )
    return [(text, name) for text, name, *_ in pieces]


# Recipes


class RandomChoices(NamedTuple):
    """Everything about a row's pair that is drawn at random."""

    wrong_answer: int = 0  # Which of the wrong answers is set against the right one.
    right_first: bool = False  # Whether the right answer ends the negative statement.
    ending: str = ""  # The distracting word, if any.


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
        shuffled: A row's own two answers, or ready halves, are put in random order likewise.
        read_at: "letter" drops the punctuation that closes each statement.
        shadowed: Those of `ANSWER_PLACEHOLDERS` that are columns of the data.
        verbatim: A space is added before the answer whatever is there, as in the earliest files.
        statement: The column of whole statements, which take the place of templates and answers.
        negations: The name of the file whose statements are their negative halves, if any.
        messages: The column of chats, which are read like single statements.
        legacy_chats: Only a message's role and content are kept, as in an earlier release's files.
        legacy_accents: A file's separate accents are not joined to their letters, likewise.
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
    messages: str = ""
    legacy_chats: bool = False
    legacy_accents: bool = False
    shuffled: bool = False

    def __post_init__(self) -> None:
        """Refuse settings that do not go together."""
        if self.statement and (self.templates or self.answers or self.right or self.wrong):
            raise ProbebookError(
                "--statement-column and --negations are for whole statements. They do not go with "
                "--template, --answers, --right or --wrong, nor with a probe that had those."
            )
        if self.messages and (self.templates or self.answers or self.right or self.wrong):
            raise ProbebookError("Chats do not go with --template, --answers, --right or --wrong.")
        if self.messages and self.negations:
            raise ProbebookError("Chats do not go with --negations.")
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
            different = {answer.strip() for answer in answers}
            if len(answers) < 2 or len(different) < len(answers):
                raise ProbebookError(
                    "A template needs two or more different answers, as in --answers No Yes."
                )
            if len(answers) != self.classes:
                raise ProbebookError("Every template needs the same number of answers.")
        for template in self.templates:
            if not placeholders(template) and not self.answer_columns:
                raise ProbebookError(f"The template {template!r} names no {{column}} in braces.")
        if self.banana and self.read_at == "letter":
            raise ProbebookError("--read-at letter would stop before the word that +banana adds.")
        self._parsed_label_map  # noqa: B018 (parsing it checks the entries)

    @classmethod
    def stored_in(cls, about: Mapping[str, Any]) -> "Recipe":
        """Rebuild the recipe that a stored file's provenance describes."""
        names = [field.name for field in fields(cls) if field.name in about]
        values = {name: as_tuples(about[name]) for name in names}
        values["legacy_chats"] = "messages" in about and is_legacy(about)
        values["legacy_accents"] = is_legacy(about)
        if "verbatim" not in about:
            # The earliest files had no placeholders in their answers, so a brace there is text.
            values["verbatim"] = True
            values["answers"] = tuple(
                answer.replace("{", "{{").replace("}", "}}") for answer in about["answers"]
            )
        return cls(**values)

    def as_provenance(self) -> dict[str, Any]:
        """Return the entries that `stored_in` reads. Only a recipe for chats has "messages"."""
        about = asdict(self)
        del about["legacy_chats"], about["legacy_accents"]  # The extractor's version says those.
        if not self.messages:
            del about["messages"]
        if not self.shuffled:
            del about["shuffled"]
        return about

    @cached_property
    def answer_sets(self) -> AnswerSets:
        """Each template's answers, before they are filled in."""
        if self.answers and not isinstance(self.answers[0], str):
            if len(self.answers) == 1:
                return self.answers * len(self.templates)
            return self.answers
        answers = (self.wrong, self.right) if self.right else self.answers
        if self.templates:
            return (answers,) * len(self.templates)
        # A ready pair is two answers with no prompt.
        return (answers or ("{negative}", "{positive}"),)

    @property
    def whole_column(self) -> str:
        """The column of whole statements or chats, whose label is their truth. Pairs have none."""
        return self.statement or self.messages

    @property
    def single(self) -> bool:
        """Whether a row is one statement or one chat, and no pair."""
        return bool(self.whole_column and not self.negations)

    @property
    def classes(self) -> int:
        """The number of answers that a label can pick."""
        return len(self.answer_sets[0])

    @property
    def for_ready_pairs(self) -> bool:
        """Whether nothing is said about how to make a pair, so that rows must hold one already."""
        return not (self.templates or self.right or self.whole_column)

    @cached_property
    def answer_columns(self) -> tuple[str, ...]:
        """The columns that the answers name. There are none if all rows have the same answers."""
        if self.whole_column:
            return (self.whole_column,)
        answers = itertools.chain(*self.answer_sets)
        return tuple(dict.fromkeys(name for answer in answers for name in placeholders(answer)))

    @cached_property
    def prompt_columns(self) -> tuple[str, ...]:
        """The columns that the templates name."""
        names = dict.fromkeys(name for text in self.templates for name in placeholders(text))
        return tuple(
            name for name in names if name in self.shadowed or name not in ANSWER_PLACEHOLDERS
        )

    def pair(self, row: Row, index: int, seed: int) -> Pair:
        """Make the pair for the row at `index`. It depends on no other row."""
        choices = self.random_choices(index, seed)
        if self.messages:
            return self._chat_pair(row, index, choices.ending)
        if self.statement:
            return self._statement_pair(row, index, choices.ending)
        sets = self._row_answers(row)
        if self.right:
            # `order` must not give the label away, so it is the answers that change places.
            if choices.right_first:
                sets = tuple((right, wrong) for wrong, right in sets)
            right_index = 0 if choices.right_first else 1
            return self._answer_pair(row, index, sets, (0, 1), right_index, choices.ending)
        truth = self._right_answer(row, sets)
        if self.shuffled and choices.right_first:
            sets = tuple((second, first) for first, second in sets)
            truth = None if truth is None else 1 - truth
        if self.classes == 2:
            order = (1, 0) if self.swap else (0, 1)
            return self._answer_pair(row, index, sets, order, truth, choices.ending)
        if truth is None:
            raise ProbebookError(
                f"the column {self.label_column!r} gives no label, and with more than two answers "
                "a pair needs the right one."
            )
        # Take the wrong answer that was drawn, or the next whose text is not the right one's.
        others = [k for k in range(self.classes) if k != truth]
        others = others[choices.wrong_answer :] + others[: choices.wrong_answer]
        other = next((k for k in others if sets[0][k] != sets[0][truth]), others[0])
        order = (truth, other) if choices.right_first else (other, truth)
        return self._answer_pair(row, index, sets, order, truth, choices.ending)

    def pairs_to_score(self, row: Row, index: int, seed: int) -> list[Pair]:
        """Make the pairs that a row is scored on.

        That is its one pair or, with more than two answers and no label, a pair for every two.
        """
        if self.classes == 2:
            return [self.pair(row, index, seed)]
        sets = self._row_answers(row)
        if self._right_answer(row, sets) is not None:
            return [self.pair(row, index, seed)]
        ending = self.random_choices(index, seed).ending
        different = sorted({sets[0].index(answer) for answer in sets[0]})
        # If all the answers are the same, the pair (0, 1) raises the error that says so.
        orders = list(itertools.combinations(different, 2)) or [(0, 1)]
        return [self._answer_pair(row, index, sets, order, None, ending) for order in orders]

    def random_choices(self, index: int, seed: int) -> RandomChoices:
        """Draw the random choices for the row at `index`. They depend on nothing in the row."""
        ending = f". {DISTRACTORS[distractor(index, seed)]}" if self.banana else ""
        if self.classes == 2 and not (self.right or self.shuffled):
            return RandomChoices(ending=ending)
        # Of the generator's methods, only random() is promised to be stable across Pythons.
        rng = random.Random(f"{seed}/{index}")
        wrong_answer = int(rng.random() * (self.classes - 1))
        right_first = rng.random() < 0.5
        return RandomChoices(wrong_answer, right_first, ending)

    def label_of(self, row: Row) -> str:
        """Return a row's label in its plain form, which is empty if it has none."""
        return labels.plain_label(optional_text(row, self.label_column))

    def maps_label(self, label: str) -> bool:
        """Tell whether `label_map` has an entry for a plain label."""
        return label in self._parsed_label_map

    def _row_answers(self, row: Row) -> AnswerSets:
        """Fill in each template's answers from the row."""
        values = {name: required_text(row, name) for name in self.answer_columns}
        return tuple(
            tuple(_fill(answer, values) for answer in answers) for answers in self.answer_sets
        )

    def _right_answer(self, row: Row, sets: AnswerSets) -> int | None:
        """Return the index of the answer that the row's label picks, or None without a label."""
        label = self.label_of(row)
        try:
            if self.label_map:
                return labels.pick_mapped_answer(label, self._parsed_label_map, self.label_names)
            return labels.pick_answer(label, self._label_targets(sets), self.label_names)
        except ProbebookError as error:
            raise ProbebookError(f"the column {self.label_column!r} {error}") from None

    @cached_property
    def _parsed_label_map(self) -> dict[str, int | None]:
        return labels.read_label_map(self.label_map, self.label_targets)

    @property
    def label_targets(self) -> AnswerSets:
        """The words that a label can pick among, before a row fills them in."""
        return self._label_targets(self.answer_sets)

    def _label_targets(self, sets: AnswerSets) -> AnswerSets:
        """Return the words that a label can pick among. A ready pair has none."""
        if self.templates:
            return sets
        if self.whole_column:
            return (labels.TRUTHS,)
        return ()

    def _statement_pair(self, row: Row, index: int, ending: str) -> Pair:
        """Make a `Pair` of the row's statement, and of its negation if it has one."""
        statement = required_text(row, self.statement)
        texts = [statement]
        if isinstance(row, NegatedRow):
            if not row.negation.strip():
                raise EmptyText(f"the column {self.statement!r} is empty in {self.negations}.")
            if row.negation == statement:
                raise ProbebookError(f"the statement and its negation are both {statement[:40]!r}.")
            texts = [row.negation, statement]
        question = tuple(sorted(texts))
        if self.read_at == "letter":
            texts = [_up_to_last_letter(text) for text in texts]
        halves = tuple(text + ending for text in texts)
        label = self._right_answer(row, ())
        return Pair(
            index, (halves,), label, (0, 1), question, is_statement=True, statements=question
        )

    def _chat_pair(self, row: Row, index: int, ending: str) -> Pair:
        """Make a `Pair` of the row's chat, whose last message takes the place of a statement."""
        chat = check_chat(_messages_in(row, self.messages), legacy=self.legacy_chats)
        question = tuple(text for one in chat for text in (one["role"], what_is_said(one)))
        if self.read_at == "letter":
            chat[-1]["content"] = _up_to_last_letter(text_of(chat[-1]))
        if ending:
            chat[-1]["content"] = text_of(chat[-1]) + ending
        transcript = "\n".join(map(_transcript_line, chat))
        return Pair(
            index,
            texts=((transcript,),),
            label=self._right_answer(row, ()),
            order=(0, 1),
            question=question,
            is_statement=True,
            messages=json.dumps(chat),
        )

    def _answer_pair(
        self,
        row: Row,
        index: int,
        sets: AnswerSets,
        order: tuple[int, int],
        truth: int | None,
        ending: str,
    ) -> Pair:
        """Make a `Pair` of each template's prompt, followed by the two answers in `order`."""
        columns = {name: required_text(row, name) for name in self.prompt_columns}
        texts = []
        parts = []
        for number, template in enumerate(self.templates or [""]):
            negative, positive = (sets[number][k] for k in order)
            if template and not self.verbatim:
                negative, positive = negative.strip(), positive.strip()
            prompt = _fill(template, {"first": negative, "second": positive} | columns)
            if self.read_at == "letter":
                negative, positive = _up_to_last_letter(negative), _up_to_last_letter(positive)
            if negative == positive:
                names = " and ".join(repr(self.answer_sets[number][k]) for k in order)
                raise ProbebookError(f"{names} are identical: both are {negative[:40]!r}.")
            negative += ending
            positive += ending
            texts.append((self._join(prompt, negative), self._join(prompt, positive)))
            if self.templates:
                parts.append(Turns(prompt.rstrip(), (negative.lstrip(), positive.lstrip())))
        own_answers = sorted(required_text(row, name) for name in self.answer_columns)
        question = (*columns.values(), *own_answers)
        label = None if truth is None else order.index(truth)
        statements = () if self.templates else tuple(sorted(sets[0]))
        return Pair(
            index, tuple(texts), label, order, question, tuple(parts), statements=statements
        )

    def _join(self, prompt: str, answer: str) -> str:
        """Join a prompt and its answer with one space, unless the prompt ends in a line break."""
        if prompt and self.verbatim:
            return f"{prompt} {answer}"
        words = prompt.rstrip()
        if not words or not answer:
            return words + answer
        line_breaks = prompt[len(words) : prompt.rfind("\n") + 1]
        return words + (line_breaks or " ") + answer


def as_tuples(value: Any) -> Any:
    """Turn the nested lists that JSON and YAML give into tuples."""
    if isinstance(value, list | tuple):
        return tuple(as_tuples(item) for item in value)
    return value


def is_legacy(about: Mapping[str, Any]) -> bool:
    """Tell whether a file or a probe has states from an extractor before version 3.

    Those averaged position 0 too, read only a message's role and content, pooled a reply with its
    reasoning, and added special tokens that a text already had. New rows for them are read so too.
    """
    return about.get("extractor_version", EXTRACTOR_VERSION) < 3


def _up_to_last_letter(answer: str) -> str:
    """Drop whatever follows the last letter or digit, so that "(A)" becomes "(A"."""
    end = len(answer)
    # Unicode's categories L, M and N are the letters, their accents, and the numbers.
    while end and unicodedata.category(answer[end - 1])[0] not in "LMN":
        end -= 1
    if not end:
        raise ProbebookError(f"the answer {answer!r} has no letter or digit for --read-at letter.")
    return answer[:end]


def _transcript_line(message: dict[str, Any]) -> str:
    """Write a message's role, its content and, so that they count in a hash, its other keys."""
    line = f"{message['role']}: {text_of(message)}"
    others = {key: value for key, value in message.items() if key not in ("role", "content")}
    return f"{line} {json.dumps(others, sort_keys=True, ensure_ascii=False)}" if others else line


def _messages_in(row: Row, name: str) -> Any:
    """Return the chat in a row's column, which holds a list or, as in a CSV file, JSON text."""
    found = find_value(row, name)
    try:
        if found is not None and isinstance(found[1], list | Mapping):
            return _as_saved(found[1])
        text = required_text(row, name)
        return json.loads(text)
    except RecursionError:
        raise ProbebookError(f"the column {name!r} is nested too deeply.") from None
    except json.JSONDecodeError:
        # pandas writes a list to a CSV file as Python prints it. Reading that runs no code.
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return ast.literal_eval(text)
        raise ProbebookError(
            f"the column {name!r} holds {text[:40]!r}, which is not JSON. Write each chat with "
            f"json.dumps, as in [{EXAMPLE_MESSAGE}], or save the rows as JSON Lines."
        ) from None


def _as_saved(value: Any, keys: tuple[str, ...] = ()) -> Any:
    """Give a chat back the numbers that the file's reader kept as text. A content stays text."""
    if isinstance(value, Unreadable):
        raise ProbebookError(f"the {keys[-1] if keys else 'list'} in the chat {value}.")
    if isinstance(value, Mapping):
        return {key: _as_saved(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_saved(item, keys) for item in value]
    if isinstance(value, Numeral) and keys not in (("content",), ("value",)):
        with suppress(ValueError):  # Python refuses a whole number of thousands of digits.
            return json.loads(value)
    return value
