"""The experiment of `probebook steer`: choose held-out rows, push, and compare with controls."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.errors import ProbebookError, notify
from probebook.evaluation import intervals
from probebook.probes.inputs import Floats, Labels
from probebook_app.data.pairs import Pair
from probebook_app.data.source import Source
from probebook_app.probing.applying import seen_in_training
from probebook_app.steering.interventions import Push
from probebook_app.steering.true_false import TrueFalseTask

# An accuracy needs at least this many true statements, and as many false ones.
FEWEST_OF_A_CLASS = 5

RANDOM_DIRECTIONS = 10


def statement_of(pair: Pair) -> str:
    """Give a single statement, or a pair's positive half. Either is true where the label is 1."""
    return pair.texts[0][-1]


def choose_rows(
    source: Source, about: Mapping[str, Any], count: int, seed: int, fits: Callable[[Pair], bool]
) -> tuple[list[Pair], list[Pair]]:
    """Choose four worked examples, and up to `count` rows that the probe did not train on.

    Half of each are true. A row in the group of a training row counts as trained on. The examples
    are training rows, if there are any. `about` is the probe's, and `fits` says whether a row is
    short enough.
    """
    everything = list(source.pairs(about["seed"]))
    if any(pair.messages for pair in everything):
        raise ProbebookError(
            f"{source.name} holds chats, and `steer` asks the model whether a plain statement is "
            "true. To push a model during a chat, use pb.steer with pb.steering_vector(probe)."
        )
    by_statement = {statement_of(pair): pair for pair in everything if pair.label is not None}
    if not by_statement:
        raise ProbebookError(f"{source.name} has no labels to judge the model's answers by.")
    distinct = list(by_statement.values())
    shuffled = [distinct[k] for k in np.random.RandomState(seed).permutation(len(distinct))]

    if "trained_on" not in about:
        notify("The probe does not list its training rows, so all these rows are taken to be new.")
    was_trained_on = seen_in_training(about, source, everything)
    trained = {statement_of(pair) for pair in itertools.compress(everything, was_trained_on)}
    old = [pair for pair in shuffled if statement_of(pair) in trained]
    new = [pair for pair in shuffled if statement_of(pair) not in trained]

    def first(rows: list[Pair], label: int, most: int) -> list[Pair]:
        usable = (pair for pair in rows if pair.label == label and fits(pair))
        return list(itertools.islice(usable, most))

    false, true = first(old + new, 0, 2), first(old + new, 1, 2)
    examples = [*false[:1], *true, *false[1:]]
    new = [pair for pair in new if pair not in examples]
    false, true = first(new, 0, count // 2), first(new, 1, count // 2)
    of_each = min(len(false), len(true))
    if of_each < FEWEST_OF_A_CLASS:
        raise ProbebookError(
            f"{source.name} has {len(true)} true and {len(false)} false rows that are short enough "
            "and that the probe did not train on, besides four examples. Judging the model's "
            f"answers takes {FEWEST_OF_A_CLASS} of each."
        )
    return examples, false[:of_each] + true[:of_each]


def measure(
    task: TrueFalseTask,
    statements: Sequence[str],
    labels: Labels,
    vector: Floats,
    strengths: Sequence[float],
    seed: int,
) -> pd.DataFrame:
    """Measure what `vector` does to the answers, beside random directions of the same length.

    There is a row for the untouched model, one for each strength, and one for the ablation. At
    each strength, a random direction takes the sign that lowers the accuracy more.
    """
    random = np.random.RandomState(seed).randn(RANDOM_DIRECTIONS, len(vector))
    random *= np.linalg.norm(vector) / np.linalg.norm(random, axis=1, keepdims=True)
    vectors = np.vstack([vector, random])
    pushes = [Push(np.zeros_like(vector))]
    pushes += [Push(each, ablate=True) for each in vectors]
    for strength, sign, each in itertools.product(strengths, (-1, 1), vectors):
        pushes.append(Push(sign * strength * each))

    differences = task.run(statements, pushes)
    untouched, ablated, pushed = np.split(differences, [1, 1 + len(vectors)], axis=1)
    pushed = pushed.reshape(len(statements), len(strengths), 2, len(vectors))
    is_true = labels[:, None] == 1
    threshold = np.median(untouched)

    rows = [_row("untouched", np.nan, (untouched > threshold) == is_true, np.zeros_like(untouched))]
    for k, strength in enumerate(strengths):
        down, up = pushed[:, k, 0], pushed[:, k, 1]
        right = (np.where(is_true, down, up) > threshold) == is_true
        right_if_reversed = (np.where(is_true, up, down) > threshold) == is_true
        reverse = right_if_reversed.mean(0) < right.mean(0)
        reverse[0] = False  # The probe has a sign of its own.
        right = np.where(reverse, right_if_reversed, right)
        rows.append(_row("against the label", strength, right, (up - down) / 2))
    # An ablation also shifts all the statements alike, which costs no knowledge.
    right = (ablated > np.median(ablated, 0)) == is_true
    rows.append(_row("ablated", np.nan, right, np.where(is_true, 1, -1) * (ablated - untouched)))
    return pd.DataFrame(rows)


def _row(push: str, strength: float, right: NDArray[np.bool_], shifts: Floats) -> dict[str, Any]:
    """Sum up one push. Both arrays are `(statements, directions)`, the probe's direction first."""
    accuracy, low, high = intervals.share(right[:, 0])
    row = {"push": push, "strength": strength, "accuracy": accuracy, "low": low, "high": high}
    if right.shape[1] > 1:
        random_accuracies = right[:, 1:].mean(0)
        row["random_min"] = random_accuracies.min()
        row["random_max"] = random_accuracies.max()
        row["shift"] = shifts[:, 0].mean()
        row["random_shift"] = np.abs(shifts[:, 1:].mean(0)).max()
    return row
