"""The contrast pair, which may also hold a single statement, and a probe's answer to it."""

import json
import os
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from probebook.disk import digest

# The words that Farquhar et al. add to a row, to distract a probe.
DISTRACTORS = ("Shed", "Banana")


class Turns(NamedTuple):
    """A pair's two statements, as the prompt that they share and the answer of each."""

    prompt: str
    answers: tuple[str, str]


@dataclass(frozen=True)
class Pair:
    """One row as a (negative, positive) statement for each template, or as a single statement.

    Attributes:
        row: The row's index in its data set.
        texts: Each template's statements. A single statement is a positive half alone.
        label: 1 where the positive statement is the true one, and None where that is unknown.
        order: The indices of the answers that end the negative and the positive statement.
        question: What duplicates have in common, whatever the order of their answers.
        parts: The prompt and the answers that each template's texts were joined from.
        is_statement: Whether the texts are a statement, alone or with its negation, and so have no
            prompt and answer.
        group: The row's value in the column that `--group` names.
        statements: The row's whole statements as it has them, if it has no template.
        messages: The messages as JSON, if the row is a chat. A chat counts as a single statement,
            whose text is its transcript.
    """

    row: int
    texts: tuple[tuple[str, ...], ...]
    label: int | None
    order: tuple[int, int]
    question: tuple[str, ...]
    parts: tuple[Turns, ...] = ()
    is_statement: bool = False
    group: str = ""
    statements: tuple[str, ...] = ()
    messages: str = ""

    @property
    def single(self) -> bool:
        """Whether this is one statement, with no negative half."""
        return len(self.texts[0]) == 1

    @property
    def chat(self) -> list[dict[str, Any]]:
        """The messages, as a chat template takes them."""
        return json.loads(self.messages or "[]")

    def shown(self, template: int = 0) -> dict[str, Any]:
        """Return the texts and the label under the names that the commands print."""
        if self.messages:
            return {"messages": self.chat, "label": self.label}
        names = ("statement",) if self.single else ("negative", "positive")
        return {**dict(zip(names, self.texts[template], strict=True)), "label": self.label}

    @property
    def hash(self) -> str:
        """A digest that identifies the texts and the label without giving them away."""
        return digest([self.texts, self.label])[:16]

    @property
    def content_keys(self) -> tuple[str, ...]:
        """Digests of what the row says. Two rows that share any of them count as the same row.

        They do not depend on the row's place or label, the seed, the order of its answers or a
        distracting word. A whole statement has a key of its own, so it is known alone and in a
        pair. A chat has one key, and so has a row that fills in a template.
        """
        if self.statements:
            return tuple(digest([statement])[:16] for statement in self.statements)
        return (digest(self.question)[:16],)

    def turns(self, template: int) -> Turns:
        """Split the pair into its prompt and its answers.

        A ready pair came joined, so its prompt is taken to be the words that both begin with.
        """
        if self.parts:
            return self.parts[template]
        negative, positive = self.texts[template]
        shared = os.path.commonprefix([negative, positive])  # noqa: RUF071 (texts, not paths)
        end = max(shared.rfind(" "), shared.rfind("\n"), 0)
        return Turns(shared[:end], (negative[end:].lstrip(), positive[end:].lstrip()))


def distractor(index: int, seed: int) -> int:
    """Choose which of the `DISTRACTORS` a row gets, by a coin toss that ignores its label."""
    return int(random.Random(f"{seed}/{index}/word").random() < 0.5)


def score_line(
    pairs: Sequence[Pair],
    margins: Mapping[Pair, float],
    measures: Mapping[str, Mapping[Pair, float]],
    *,
    many: bool,
) -> dict[str, Any]:
    """Return what `score` prints for one row, given a probe's margins on the row's pairs.

    A row that was too long has no margins, nor other `measures`. With `many` answers (more than
    two) and no label, the `answer` is the one with the largest sum of margins over the others,
    and the pair shown sets it against the next best.
    """
    shown = pairs[0]
    needs_answer = many and shown.label is None
    answer = None
    if needs_answer and shown in margins:
        totals: dict[int, float] = defaultdict(float)
        for pair in pairs:
            negative, positive = pair.order
            totals[negative] -= margins[pair]
            totals[positive] += margins[pair]
        best, second, *_ = sorted(totals, key=lambda index: -totals[index])
        shown = next(pair for pair in pairs if set(pair.order) == {best, second})
        answer = shown.turns(0).answers[shown.order.index(best)]
    margin = margins.get(shown)
    prediction = None if margin is None else int(margin > 0)
    line: dict[str, Any] = {**shown.shown(), "prediction": prediction, "margin": margin}
    for name, values in measures.items():
        line[name] = values.get(shown)
    if needs_answer:
        line["answer"] = answer
    return line
