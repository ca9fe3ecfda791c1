"""Join statements to their negations, row by row, and check that the two files are in step."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from probebook.data.rows import NegatedRow, plain_name, text_in
from probebook.errors import ProbebookError, notify

if TYPE_CHECKING:
    from probebook.data.source import Source

_IN_STEP = "Each row of --negations must negate the same row of --data."


def with_negations(source: "Source", negations: "Source") -> "Source":
    """Both are single statements. The pairs keep the labels and other columns of `source`."""
    if len(source.rows) != len(negations.rows):
        raise ProbebookError(
            f"{source.name} has {len(source.rows):,} rows and {negations.name} has "
            f"{len(negations.rows):,}. {_IN_STEP}"
        )
    _check_in_step(source, negations)
    rows = []
    for index, (row, negated) in enumerate(zip(source.rows, negations.rows, strict=True)):
        rows.append(joined := NegatedRow(row))
        joined.place = getattr(row, "place", f"record {index + 1}")
        joined.negation = text_in(negated, source.recipe.statement)
    return replace(source, rows=rows, recipe=replace(source.recipe, negations=negations.name))


def _check_in_step(source: "Source", negations: "Source") -> None:
    ones, others = list(source.pairs(0)), list(negations.pairs(0))
    alike = [
        a.row
        for a, b in zip(ones, others, strict=True)
        if a.label is not None and a.label == b.label
    ]
    if alike:
        raise ProbebookError(
            f"{negations.place(alike[0])}: {others[alike[0]].texts[0][0][:80]!r} has the same "
            f"label as {ones[alike[0]].texts[0][0][:80]!r}, which it should negate "
            f"({len(alike):,} of {len(ones):,} rows do). {_IN_STEP} Its label must be the "
            "opposite, or blank."
        )
    # A file that has slipped by two rows can still have opposite labels.
    words, negated = (
        [set(re.findall(r"\w+", plain_name(pair.texts[0][0]))) for pair in pairs]
        for pairs in (ones, others)
    )

    def shared(k: int, shift: int) -> float:
        other = negated[(k + shift) % len(negated)]
        return len(words[k] & other) / max(len(words[k] | other), 1)

    strays = [
        k for k in range(len(words)) if max(shared(k, s) for s in (-2, -1, 1, 2)) > shared(k, 0)
    ]
    if len(strays) > len(words) / 10:
        notify(
            f"{source.name}: warning: {len(strays):,} statements are more like a nearby row of "
            f"{negations.name} than like their own, first that of row {strays[0] + 1}. {_IN_STEP}"
        )
