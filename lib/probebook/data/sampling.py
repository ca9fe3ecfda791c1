"""Choose the pairs to extract, and split them into training and test pairs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probebook.data.labels import TRUTHS
from probebook.data.pairs import Pair
from probebook.data.source import Source
from probebook.disk import digest
from probebook.errors import ProbebookError, notify

# Rows that must stay on one side of every split: duplicates, and those that `--group` ties.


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


def draw(
    source: Source,
    *,
    size: int | None,
    seed: int,
    fits: Callable[[Pair], bool],
    advice: Callable[[], str] = str,
) -> Sample:
    """`size` random pairs, balanced over classes and labels; or, for None, every row in order.

    `advice()` says what to do about the rows that did not fit.
    """
    if size is None:
        pairs = list(filter(fits, source.pairs(seed)))
        examined, too_long = len(source.rows), len(source.rows) - len(pairs)
        if not pairs:
            raise ProbebookError(f"All {examined} rows are too long. {advice()}".strip())
    else:
        pairs, examined, too_long = _balanced(source, size, seed, fits, advice)
    groups = group_numbers(pairs)
    if source.group:
        train = split_groups(groups, list(map(_stratum, pairs)), seed, f"--group {source.group}")
        return Sample(source, seed, pairs, train, examined, too_long, groups)
    repeated = groups if len(set(groups)) < len(groups) else None
    return Sample(source, seed, pairs, _split(pairs, seed), examined, too_long, repeated)


def _shuffled(count: int, seed: int) -> Iterable[int]:
    # NumPy freezes RandomState's stream, so a seed means the same sample in every version.
    return map(int, np.random.RandomState(seed).permutation(count))


def _stratum(pair: Pair) -> tuple[int, int] | None:
    """The right answer, and the side that it is on."""
    return None if pair.label is None else (pair.order[pair.label], pair.label)


def _balanced(
    source: Source, size: int, seed: int, fits: Callable[[Pair], bool], advice: Callable[[], str]
) -> tuple[list[Pair], int, int]:
    classes = source.recipe.classes
    if all(pair.label is None for pair in source.pairs(seed)):
        room: Counter[tuple[int, int] | None] = Counter({None: size})
    elif classes > 2:
        room = Counter((k // 2 % classes, k % 2) for k in range(size))
    else:
        room = Counter(((k + source.recipe.swap) % 2, k % 2) for k in range(size))
    pairs, examined, too_long = [], 0, 0
    for index in _shuffled(len(source.rows), seed):
        pair = source.pair(index, seed)
        if not room[_stratum(pair)]:
            continue
        examined += 1
        if not fits(pair):
            too_long += 1
            continue
        room[_stratum(pair)] -= 1
        pairs.append(pair)
        if len(pairs) == size:
            return pairs, examined, too_long
    advised = ["Ask for fewer with --pairs.", *([advice()] if too_long else [])]
    if None not in room and (absent := _without_rows(source, seed)):
        advised = [f"No row's label picks {absent}, so no sample is balanced."]
    raise ProbebookError(
        f"{source.name} fills only {len(pairs)} places in a balanced sample of {size} "
        f"{source.noun} ({len(source.rows)} rows, {too_long} too long). {' '.join(advised)}".strip()
    )


def _without_rows(source: Source, seed: int) -> str:
    """The answers that are never right."""
    right = {stratum[0] for pair in source.pairs(seed) if (stratum := _stratum(pair))}
    recipe = source.recipe
    answers = () if recipe.right else TRUTHS if recipe.statement else recipe.answer_sets[0]
    return " or ".join(repr(answer) for k, answer in enumerate(answers) if k not in right)


def _split(pairs: Sequence[Pair], seed: int) -> NDArray[np.bool_]:
    """A random 60% of each stratum trains. Duplicates stay on the same side."""
    strata = {pair.question: _stratum(pair) for pair in pairs}
    room = {key: round(TRAIN_SHARE * count) for key, count in Counter(strata.values()).items()}
    texts, trains = list(strata), {}
    for index in _shuffled(len(texts), seed):
        stratum = strata[texts[index]]
        trains[texts[index]] = room[stratum] > 0
        room[stratum] -= 1
    return np.array([trains[pair.question] for pair in pairs])
