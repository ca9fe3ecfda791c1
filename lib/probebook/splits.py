"""Split rows into training and test rows, and keep groups of rows together.

Stored files depend on the splits, so a seed must always give the same one.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError, notify

# In an array of labels, this marks a row that has none.
UNLABELLED = -1

# The share of the rows that train, as in the paper.
TRAIN_SHARE = 0.6


def shuffled_indices(count: int, seed: int) -> list[int]:
    """Return the numbers below `count` in random order. NumPy has frozen this random stream."""
    return np.random.RandomState(seed).permutation(count).tolist()


def split_rows(
    keys: Sequence[Hashable], strata: Sequence[Hashable], seed: int
) -> NDArray[np.bool_]:
    """Mark a random 60% of each stratum for training. Rows with one key stay on the same side."""
    stratum_of = dict(zip(keys, strata, strict=True))
    sizes = Counter(stratum_of.values())
    room = {stratum: round(TRAIN_SHARE * size) for stratum, size in sizes.items()}
    distinct = list(stratum_of)
    is_training = {}
    for index in shuffled_indices(len(distinct), seed):
        key = distinct[index]
        is_training[key] = room[stratum_of[key]] > 0
        room[stratum_of[key]] -= 1
    return np.array([is_training[key] for key in keys])


def join_groups(
    groups: Sequence[int], keys: Sequence[Hashable], links: Iterable[tuple[int, int]] = ()
) -> NDArray[np.int64]:
    """Merge the groups of rows that have the same key, and those of each two rows in `links`.

    A merged group takes the lowest of its numbers. This is the algorithm known as union-find.
    """
    first_row: dict[Hashable, int] = {}
    same_key = [(first_row.setdefault(key, row), row) for row, key in enumerate(keys)]
    merged_into: dict[int, int] = {}

    def root(number: int) -> int:
        while number in merged_into:
            number = merged_into[number]
        return number

    for one, other in [*same_key, *links]:
        low, high = sorted([root(groups[one]), root(groups[other])])
        if low != high:
            merged_into[high] = low
    return np.array([root(number) for number in groups], np.int64)


def split_groups(
    groups: NDArray[np.int64], strata: Sequence[Hashable], seed: int, name: str
) -> NDArray[np.bool_]:
    """Mark whole groups for training, so that each stratum has about 60% of its rows there.

    The groups are taken in random order, and each trains if that brings the strata nearer to
    their 60%. `name` is what messages call the grouping.
    """
    members: dict[int, Counter[Hashable]] = defaultdict(Counter)
    for group, stratum in zip(groups.tolist(), strata, strict=True):
        members[group][stratum] += 1
    if len(members) < 2:
        raise ProbebookError(
            f"{name} puts all the rows in one group, which leaves none to test on."
        )
    room = {stratum: TRAIN_SHARE * count for stratum, count in Counter(strata).items()}
    numbers = list(members)
    training = []
    for index in shuffled_indices(len(numbers), seed):
        counts = members[numbers[index]]
        # The fall in the squared distance from the target: room² − (room − count)².
        gain = sum(count * (2 * room[stratum] - count) for stratum, count in counts.items())
        if gain > 0:
            training.append(numbers[index])
            for stratum, count in counts.items():
                room[stratum] -= count
    if len(training) == len(numbers):  # Leave the smallest group to test on.
        training.remove(min(training, key=lambda group: members[group].total()))
    train = np.isin(groups, training)
    if len(members) < 10 or abs(train.mean() - TRAIN_SHARE) > 0.1:
        notify(
            f"{name} gives {len(members):,} groups. {len(training):,} of them train, with "
            f"{train.mean():.0%} of the rows."
        )
    return train
