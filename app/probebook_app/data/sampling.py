"""Choose the pairs to extract, and split them into training and test pairs.

Stored files depend on the samples and splits, so a seed must always give the same ones. That is
why the random numbers come from `RandomState`, whose stream NumPy has frozen.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from probebook.disk import digest
from probebook.errors import ProbebookError
from probebook.splits import join_groups, shuffled_indices, split_groups, split_rows
from probebook_app.data.labels import TRUTHS
from probebook_app.data.negations import likely_negations
from probebook_app.data.pairs import Pair
from probebook_app.data.source import Source
from probebook_app.data.word_counts import WordCountScore, score_word_counts

# Samples and splits are stratified by the index of the right answer, and by the side that it is
# on, which is the label. Unlabelled pairs are in the stratum None.
Stratum = tuple[int, int] | None


@dataclass(frozen=True)
class Sample:
    """Pairs and their split. Of the `examined` rows, `too_long` were left out for their length.

    Pairs with the same number in `groups` stay together. It is None where each stands alone.
    """

    source: Source
    seed: int
    pairs: list[Pair]
    train: NDArray[np.bool_]
    examined: int
    too_long: int
    groups: NDArray[np.int64] | None = None

    @cached_property
    def word_counts(self) -> WordCountScore | None:
        """What word counts alone score on this split, if there are labels enough."""
        return score_word_counts(self.pairs, self.train)


def draw(
    source: Source,
    *,
    size: int | None,
    seed: int,
    fits: Callable[[Pair], bool],
    advice: Callable[[], str] = lambda: "",
) -> Sample:
    """Draw `size` random pairs, balanced over classes and labels, and split them.

    With a size of None, every row is taken in order. `fits(pair)` says whether a pair is short
    enough, and `advice()` what to do about those that were not.
    """
    if size is None:
        pairs = [pair for pair in source.pairs(seed) if fits(pair)]
        too_long = len(source.rows) - len(pairs)
        if not pairs:
            raise ProbebookError(f"All {too_long} rows are too long. {advice()}".strip())
    else:
        pairs, too_long = _draw_balanced(source, size, seed, fits, advice)
    return split(source, pairs, seed, too_long)


def split(source: Source, pairs: list[Pair], seed: int, too_long: int = 0) -> Sample:
    """Split pairs into training and test pairs. Groups, duplicates and negations stay together."""
    examined = len(pairs) + too_long
    strata = [_stratum(pair) for pair in pairs]
    negations = likely_negations(source, pairs)
    groups = group_numbers(pairs, negations)
    if len(set(groups)) == 1:  # The user's groups are the statements and the negations, say.
        negations, groups = [], group_numbers(pairs)
    if source.group or negations:
        name = f"--group {source.group}" if source.group else "Keeping negations together"
        train = split_groups(groups, strata, seed, name)
        return Sample(source, seed, pairs, train, examined, too_long, groups)
    train = split_rows([pair.question for pair in pairs], strata, seed)
    has_duplicates = len(set(groups)) < len(groups)
    return Sample(
        source, seed, pairs, train, examined, too_long, groups if has_duplicates else None
    )


def _stratum(pair: Pair) -> Stratum:
    if pair.label is None:
        return None
    return pair.order[pair.label], pair.label


# Balanced samples


def _draw_balanced(
    source: Source, size: int, seed: int, fits: Callable[[Pair], bool], advice: Callable[[], str]
) -> tuple[list[Pair], int]:
    """Take rows in random order until each stratum is full. Also count those that were too long."""
    room = _stratum_sizes(source, size, seed)
    pairs = []
    too_long = 0
    for index in shuffled_indices(len(source.rows), seed):
        pair = source.pair(index, seed)
        if room[_stratum(pair)] == 0:
            continue
        if not fits(pair):
            too_long += 1
            continue
        room[_stratum(pair)] -= 1
        pairs.append(pair)
        if len(pairs) == size:
            return pairs, too_long

    remedy = "Ask for fewer with --pairs."
    if too_long:
        remedy += f" {advice()}"
    is_labelled = None not in room
    never_right = _answers_never_right(source, seed) if is_labelled else ""
    if never_right:
        remedy = f"No row's label picks {never_right}, so no sample is balanced."
    raise ProbebookError(
        f"{source.name} fills only {len(pairs)} places in a balanced sample of {size} "
        f"{source.noun} ({len(source.rows)} rows, {too_long} too long). {remedy}".strip()
    )


def _stratum_sizes(source: Source, size: int, seed: int) -> Counter[Stratum]:
    """Share the places of a sample evenly among the strata."""
    if all(pair.label is None for pair in source.pairs(seed)):
        return Counter({None: size})
    recipe = source.recipe
    sizes: Counter[Stratum] = Counter()
    for place in range(size):
        label = place % 2
        if recipe.classes > 2:
            right_answer = (place // 2) % recipe.classes
        elif recipe.swap:
            right_answer = 1 - label
        else:
            right_answer = label
        sizes[right_answer, label] += 1
    return sizes


def _answers_never_right(source: Source, seed: int) -> str:
    """Name the answers that no row's label picks, for a message."""
    recipe = source.recipe
    if recipe.right:
        return ""
    picked = {pair.order[pair.label] for pair in source.pairs(seed) if pair.label is not None}
    answers = TRUTHS if recipe.whole_column else recipe.answer_sets[0]
    return " or ".join(repr(answer) for k, answer in enumerate(answers) if k not in picked)


# Groups


def group_numbers(
    pairs: Sequence[Pair], negations: Iterable[tuple[int, int]] = ()
) -> NDArray[np.int64]:
    """Number the pairs, so that those which must stay on one side of a split share a number.

    Those are duplicates, rows with the same value for `--group`, and each two indices in
    `negations`. The number is a hash, and so the same in every file.
    """
    numbers = [int(digest(pair.group or pair.question)[:15], 16) for pair in pairs]
    return join_groups(numbers, [pair.question for pair in pairs], negations)
