"""Rows that must stay on one side of every split: duplicates, and those that `--group` ties."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from probebook.data.pairs import Pair
from probebook.disk import digest
from probebook.errors import ProbebookError, notify

TRAIN_SHARE = 0.6


def group_numbers(pairs: Sequence[Pair]) -> NDArray[np.int64]:
    """A hash of each pair's group, so the same in every file. A duplicate joins two groups."""
    own = [int(digest(pair.group or pair.question)[:15], 16) for pair in pairs]
    joined: dict[int, int] = {}
    first: dict[tuple[str, ...], int] = {}

    def root(number: int) -> int:
        while number in joined:
            number = joined[number]
        return number

    for pair, number in zip(pairs, own, strict=True):
        low, high = sorted(map(root, (number, first.setdefault(pair.question, number))))
        if low != high:
            joined[high] = low
    return np.array(list(map(root, own)), np.int64)


def split_groups(
    groups: NDArray[np.int64], strata: Sequence[Hashable], seed: int, name: str
) -> NDArray[np.bool_]:
    """In random order, a group trains if that brings the strata nearer to their 60%."""
    members: dict[int, Counter[Hashable]] = defaultdict(Counter)
    for group, stratum in zip(groups.tolist(), strata, strict=True):
        members[group][stratum] += 1
    if len(members) < 2:
        raise ProbebookError(
            f"{name} puts all the rows in one group, which leaves none to test on."
        )
    room = {stratum: TRAIN_SHARE * count for stratum, count in Counter(strata).items()}
    numbers, training = list(members), []
    for index in np.random.RandomState(seed).permutation(len(numbers)):
        counts = members[numbers[index]]
        if sum(count * (2 * room[stratum] - count) for stratum, count in counts.items()) > 0:
            training.append(numbers[index])
            room |= {stratum: room[stratum] - count for stratum, count in counts.items()}
    if len(training) == len(numbers):
        training.remove(min(training, key=lambda group: members[group].total()))
    train = np.isin(groups, training)
    if len(members) < 10 or abs(train.mean() - TRAIN_SHARE) > 0.1:
        notify(
            f"{name} gives {len(members):,} groups. {len(training):,} of them train, with "
            f"{train.mean():.0%} of the rows."
        )
    return train
