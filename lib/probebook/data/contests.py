"""From a probe's margins on a row's pairs to its answer for that row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from probebook.data.pairs import Pair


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
