"""The recorded sample of each topic's statements, paired with their negations."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from probebook.data.groups import TRAIN_SHARE, group_numbers
from probebook.data.pairs import Pair
from probebook.data.sampling import Sample
from probebook.data.source import Source, open_source
from probebook.errors import ProbebookError
from probebook.options import DataOptions


def topic_file(name: str, data_dir: str | None) -> Path:
    """The file `name`, in `data_dir` or in its folder statements/."""
    places = [Path(data_dir, folder, name) for folder in ("", "statements")] if data_dir else []
    if not (found := [place for place in places if place.is_file()]):
        raise ProbebookError(
            f"--data-dir must hold {name}, as the folder datasets/ of "
            "github.com/sciai-lab/Truth_is_Universal does."
        )
    return found[0]


def open_topic(topic: str, data_dir: str | None) -> Source:
    statements, negations = (str(topic_file(f"{no}{topic}.csv", data_dir)) for no in ("", "neg_"))
    return open_source(statements, DataOptions(negations=negations))


def subject(pair: Pair) -> str:
    """The words before a statement and its negation part, such as "The city of Lodz is"."""
    words = zip(*(text.split() for text in pair.texts[0]), strict=False)
    return " ".join(a for a, _ in itertools.takewhile(lambda two: two[0] == two[1], words))


def topic_sample(source: Source, size: int, seed: int) -> Sample:
    """`size` different statements, half of them true. No subject is on both sides of the split."""
    rng = np.random.RandomState(seed)
    room: dict[int | None, int] = dict.fromkeys((0, 1), size // 2)
    chosen: dict[str, Pair] = {}
    for index in rng.permutation(len(source.rows)).tolist():
        pair = source.pair(index, seed)
        if room.get(pair.label) and pair.hash not in chosen:
            room[pair.label] -= 1
            chosen[pair.hash] = replace(pair, group=subject(pair))
    if len(chosen) < size:
        raise ProbebookError(f"{source.name} lacks {size // 2} true statements, or as many false.")
    pairs = list(chosen.values())
    return Sample(source, seed, pairs, _split(pairs, rng), size, 0, group_numbers(pairs))


def _split(pairs: Sequence[Pair], rng: np.random.RandomState) -> NDArray[np.bool_]:
    """Subjects go to training in random order, as long as neither label passes its share."""
    subjects = np.array([pair.group for pair in pairs])
    labels, train = np.array([pair.label for pair in pairs]), np.zeros(len(pairs), bool)
    for one in rng.permutation(np.unique(subjects)):
        wider = train | (subjects == one)
        if max(Counter(labels[wider]).values()) <= round(TRAIN_SHARE * len(pairs) / 2):
            train = wider
    return train
