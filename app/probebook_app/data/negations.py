"""Find the rows of a data set that are each other's negations, so that a split keeps them together.

A probe that has trained on one of two such rows tends to give the other the same label.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.pairs import Pair
from probebook_app.data.source import BANANA, Source

_NEGATING_WORDS = {"not", "no", "never"}
# Words that come and go with a negation, as in "Bees do not make glass."
_AUXILIARIES = {"do", "does", "did"}
_CONTRACTIONS = {r"\bcan(no|['’])t\b": "can not", r"\bwon['’]t\b": "will not", r"n['’]t\b": " not"}


def likely_negations(source: Source, pairs: Sequence[Pair]) -> list[tuple[int, int]]:
    """List the indices of each two pairs of which one seems to negate the other.

    The book's own data sets are not searched, since their splits are those of the recordings.
    """
    recipe = source.recipe
    has_one_text = recipe.single or (recipe.templates and not recipe.answer_columns)
    is_recorded = source.origin == "bundled" or source.name.removesuffix(BANANA) in BENCHMARKS
    if is_recorded or recipe.negations:
        return []
    words = [_plain_words(pair) for pair in pairs]
    found = []

    # Next to each other, in any language: the other label, and a word or two added.
    index_of_row = {pair.row: k for k, pair in enumerate(pairs)}
    for one, pair in enumerate(pairs):
        other = index_of_row.get(pair.row + 1)
        if has_one_text and other is not None and {pair.label, pairs[other].label} == {0, 1}:
            shorter, longer = sorted([words[one], words[other]], key=len)
            if shorter < longer and len(longer - shorter) <= 2:
                found.append((one, other))

    # Anywhere in the file, in English: the same words, but for one such as "not".
    alike = defaultdict(list)
    for k, own_words in enumerate(words):
        alike[own_words - _NEGATING_WORDS].append(k)
    for indices in alike.values():
        if len({words[k] for k in indices}) > 1:
            found += itertools.pairwise(indices)
    return found


def _plain_words(pair: Pair) -> frozenset[str]:
    """Return a row's words, so that "It does not sing" and "It sings" differ only in "not"."""
    text = " ".join(pair.question).casefold()
    for contraction, in_full in _CONTRACTIONS.items():
        text = re.sub(contraction, in_full, text)
    words = set(re.findall(r"\w+", text)) - _AUXILIARIES
    return frozenset(word if word in _NEGATING_WORDS else _stem(word) for word in words)


def _stem(word: str) -> str:
    """Cut off what a verb loses after "does not" or "did not": "lives" and "lived" are "liv-"."""
    word = "have" if word in ("has", "had") else word
    return word[:2] + word[2:].rstrip("deisy") + "-"
