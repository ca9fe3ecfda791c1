"""A contrast pair, or a statement that stands alone."""

import os
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from probebook.disk import digest

UNLABELLED = -1
DISTRACTORS = ("Shed", "Banana")


class Turns(NamedTuple):
    """A pair's two statements, as the prompt that they share and the answer of each."""

    prompt: str
    answers: tuple[str, str]


@dataclass(frozen=True)
class Pair:
    """One row as a (negative, positive) statement per template.

    `label` is 1 where the positive statement is the true one. `order` holds the indices of the
    answers that end the negative and the positive statement. Duplicates share a `question`,
    whatever the order of their answers. `parts` is what each template's texts were joined from.

    A `single` statement is a positive half alone. `stated` marks it, and a statement with its
    negation: neither is a prompt and an answer. `group` is the value that `--group` names.
    """

    row: int
    texts: tuple[tuple[str, ...], ...]
    label: int | None
    order: tuple[int, int]
    question: tuple[str, ...]
    parts: tuple[Turns, ...] = ()
    stated: bool = False
    group: str = ""

    @property
    def single(self) -> bool:
        return len(self.texts[0]) == 1

    def shown(self, template: int = 0) -> dict[str, str | int | None]:
        """As the commands print it."""
        names = ("statement",) if self.single else ("negative", "positive")
        return {**dict(zip(names, self.texts[template], strict=True)), "label": self.label}

    @property
    def hash(self) -> str:
        """Identifies the texts and the label without giving them away."""
        return digest([self.texts, self.label])[:16]

    def turns(self, template: int) -> Turns:
        """A ready pair came joined, so its prompt is taken to be the words that both begin with."""
        if self.parts:
            return self.parts[template]
        negative, positive = self.texts[template]
        shared = os.path.commonprefix([negative, positive])  # noqa: RUF071 (texts, not paths)
        end = max(shared.rfind(" "), shared.rfind("\n"), 0)
        return Turns(shared[:end], (negative[end:].lstrip(), positive[end:].lstrip()))


def distractor(index: int, seed: int) -> int:
    """Which of the `DISTRACTORS` a row gets: a coin toss that knows nothing of its label."""
    return int(random.Random(f"{seed}/{index}/word").random() < 0.5)


# From a probe's margins on a row's pairs to its answer for that row.


def outcome(
    pairs: Sequence[Pair],
    margins: Mapping[Pair, float],
    measures: Mapping[str, Mapping[Pair, float]],
    *,
    many: bool,
) -> dict[str, Any]:
    """What `score` prints. A row that was too long has no margins, nor other `measures`.

    Among `many` answers and without a label, the `answer` is the one with the largest sum of
    margins over the others, and the pair shown is its contest with the next best.
    """
    shown, extra = pairs[0], dict.fromkeys(["answer"] if many and pairs[0].label is None else [])
    if extra and shown in margins:
        totals: dict[int, float] = defaultdict(float)
        for pair in pairs:
            totals[pair.order[0]] -= margins[pair]
            totals[pair.order[1]] += margins[pair]
        best, second, *_ = sorted(totals, key=lambda answer: -totals[answer])
        shown = next(pair for pair in pairs if set(pair.order) == {best, second})
        extra["answer"] = shown.turns(0).answers[shown.order.index(best)]
    margin = margins.get(shown)
    more = {name: values.get(shown) for name, values in measures.items()}
    prediction = None if margin is None else int(margin > 0)
    return {**shown.shown(), "prediction": prediction, "margin": margin, **more, **extra}
