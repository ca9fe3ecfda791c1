"""The lines that `probebook score` prints: a row's number, its answer and its unread columns."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from probebook_app.data.pairs import Pair
from probebook_app.data.rows import Numeral, Unreadable, plain_name
from probebook_app.data.source import Source


def score_line(
    source: Source,
    index: int,
    pairs: Sequence[Pair],
    margins: Mapping[Pair, float],
    measures: Mapping[str, Mapping[Pair, float]],
) -> dict[str, Any]:
    """Return the line for the row at `index`, given a probe's margins on the row's pairs.

    An empty row has no pairs, and so keeps all its columns. A column that has the name of one of
    our keys gets "data_" in front.
    """
    recipe = source.recipe
    line: dict[str, Any] = {"row": index + 1}
    read = set()
    if pairs:
        line |= _answer(pairs, margins, measures, many=recipe.classes > 2)
        label = () if recipe.right else (recipe.label_column,)
        read = set(map(plain_name, (*recipe.prompt_columns, *recipe.answer_columns, *label)))
    else:
        line |= dict.fromkeys(("prediction", "margin", *measures))
    for column, value in source.rows[index].items():
        if plain_name(column) not in read:
            key = column
            while key in line:
                key = f"data_{key}"
            line[key] = _as_json(value)
    return line


def _as_json(value: Any) -> Any:
    """Convert a column's value to what JSON holds. NaN and what cannot be read become None."""
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, Numeral):
        with suppress(ValueError):  # Python refuses a whole number of thousands of digits.
            value = json.loads(value)
    if isinstance(value, Unreadable):
        return None
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def _answer(
    pairs: Sequence[Pair],
    margins: Mapping[Pair, float],
    measures: Mapping[str, Mapping[Pair, float]],
    *,
    many: bool,
) -> dict[str, Any]:
    """Return a row's texts and label, and the probe's answer.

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
