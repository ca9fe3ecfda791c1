"""The contrast pair, which may also hold a single statement, and a probe's answer to it."""

import json
import os
import random
from collections import Counter
from collections.abc import Sequence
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


def are_known_by_word(pairs: Sequence[Pair]) -> bool:
    """Tell whether the rows' own answers are a few words that come on either side.

    A probe can then read the word in place of the truth, unless it is centred by word. That would
    remove the label as well if the word alone told it, in three halves of four or more.
    """
    answers = [pair.turns(0).answers for pair in pairs if not pair.is_statement]
    words = {word for both in answers for word in both}
    if len(set(answers)) < 2 or len(words) > len(pairs) / 4:
        return False
    counts = Counter(
        (word, half == pair.label)
        for pair, both in zip(pairs, answers, strict=True)
        for half, word in enumerate(both)
        if pair.label is not None
    )
    told = sum(max(counts[word, True], counts[word, False]) for word in words)
    return told < 0.75 * counts.total() or counts.total() < len(pairs)


def answer_order(pairs: Sequence[Pair], *, by_word: bool) -> list[tuple[int, ...]]:
    """Number the answers that end each pair's halves: by their places, or by a hash of the word."""
    if not by_word:
        return [pair.order for pair in pairs]
    return [tuple(int(digest(word), 16) % 2**15 for word in one.turns(0).answers) for one in pairs]
