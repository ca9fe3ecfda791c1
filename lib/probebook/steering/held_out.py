"""Choose the rows that a probe is tried on, and the worked examples that stand before them."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from probebook.data.pairs import Pair
from probebook.data.source import Source
from probebook.errors import ProbebookError, notify
from probebook.evaluation.fitting import trained_on
from probebook.evaluation.scoring import FEWEST_OF_A_CLASS


def statement_of(pair: Pair) -> str:
    """A single statement, or a pair's positive half. Either is true where the label is 1."""
    return pair.texts[0][-1]


def choose_rows(
    source: Source, about: Mapping[str, Any], count: int, seed: int, fits: Callable[[Pair], bool]
) -> tuple[list[Pair], list[Pair]]:
    """Four examples, and up to `count` rows that the probe did not train on. Half of each are true.

    A row in the group of a training row counts as trained on. The examples are such rows, if there
    are any.
    """
    everything = list(source.pairs(about["seed"]))
    different = {statement_of(p): p for p in everything if p.label is not None}
    if not (pairs := list(different.values())):
        raise ProbebookError(f"{source.name} has no labels to judge the model's verdicts by.")
    pairs = [pairs[k] for k in np.random.RandomState(seed).permutation(len(pairs))]
    if "trained_on" not in about:
        notify("The probe does not list its training rows, so all these rows are taken to be new.")
    seen = trained_on(about, source, everything)
    trained = set(map(statement_of, itertools.compress(everything, seen)))

    def first(rows: list[Pair], label: int, most: int) -> list[Pair]:
        return list(itertools.islice((p for p in rows if p.label == label and fits(p)), most))

    by_use = sorted(pairs, key=lambda pair: statement_of(pair) not in trained)
    false, true = (first(by_use, label, 2) for label in (0, 1))
    examples = [*false[:1], *true, *false[1:]]
    new = [pair for pair in pairs if statement_of(pair) not in trained and pair not in examples]
    false, true = (first(new, label, count // 2) for label in (0, 1))
    if (each := min(len(false), len(true))) < FEWEST_OF_A_CLASS:
        raise ProbebookError(
            f"{source.name} has {len(true)} true and {len(false)} false rows that are short enough "
            "and that the probe did not train on, besides four examples. Judging the model's "
            f"verdicts takes {FEWEST_OF_A_CLASS} of each."
        )
    return examples, false[:each] + true[:each]
