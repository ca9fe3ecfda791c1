"""The baseline that knows nothing: logistic regression on how often each word occurs.

Where it scores well, the wording gives the labels away, as when only the false answers end in a
full stop. A probe's accuracy then says little about what the model knows.
"""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from probebook.store.activations import Activations
from probebook_app.data.pairs import Pair

# Each side of the split gives a random sample of at most this size, which bounds the cost.
MOST_ROWS = 5_000
MOST_CHARACTERS = 5_000_000

# Punctuation can give a label away, and so can a capital: it shows which word opens the sentence.
_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
# An answer is common if it is in this share of the training pairs, and in at least this many.
_COMMON_SHARE = 0.05
_COMMON_PAIRS = 3


class WordCountScore(TypedDict):
    """How well word counts predict the test rows' labels, and how many rows were used."""

    accuracy: float
    auroc: float
    train_rows: int
    test_rows: int


def score_word_counts(pairs: Sequence[Pair], train: NDArray[np.bool_]) -> WordCountScore | None:
    """Fit on the training rows, and score on the others. Give None unless each has both labels."""
    training = _labelled_sample(pairs, np.flatnonzero(train))
    testing = _labelled_sample(pairs, np.flatnonzero(~train))
    y_train = [pair.label for pair in training]
    y_test = [pair.label for pair in testing]
    if len(set(y_train)) < 2 or len(set(y_test)) < 2:
        return None

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import accuracy_score, roc_auc_score

    common_answers = _common_answers(training)
    vectoriser = DictVectorizer()
    X_train = vectoriser.fit_transform(_counts(pair, common_answers) for pair in training)
    X_test = vectoriser.transform(_counts(pair, common_answers) for pair in testing)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        classifier = LogisticRegression(max_iter=200).fit(X_train, y_train)
    margins = classifier.decision_function(X_test)
    return WordCountScore(
        accuracy=float(accuracy_score(y_test, margins > 0)),
        auroc=float(roc_auc_score(y_test, margins)),
        train_rows=len(training),
        test_rows=len(testing),
    )


def stored_word_counts(activations: Activations | None) -> WordCountScore | None:
    """Return the score that extraction kept in a file. Unlabelled and `.npz` files have none."""
    return activations.provenance.get("word_counts") if activations else None


def _labelled_sample(pairs: Sequence[Pair], indices: NDArray[np.intp]) -> list[Pair]:
    """Take the labelled pairs at these indices in random order, until a limit is reached."""
    sample = []
    characters = 0
    for index in np.random.RandomState(0).permutation(indices):
        pair = pairs[index]
        if pair.label is None:
            continue
        sample.append(pair)
        characters += sum(len(text) for texts in pair.texts for text in texts)
        if len(sample) == MOST_ROWS or characters >= MOST_CHARACTERS:
            break
    return sample


def _words(pair: Pair, half: int) -> Counter[str]:
    """Count the words of one half, under all the templates."""
    return Counter(word for texts in pair.texts for word in _WORD_OR_MARK.findall(texts[half]))


def _answers(negative: Counter[str], positive: Counter[str]) -> tuple[str, str]:
    """Return each half's answer: the words that it has beyond the other half's, such as "No"."""
    return " ".join(sorted(negative - positive)), " ".join(sorted(positive - negative))


def _common_answers(pairs: Sequence[Pair]) -> set[str]:
    """Find the answers that many pairs have. Single statements have none."""
    if pairs[0].single:
        return set()
    counts: Counter[str] = Counter()
    for pair in pairs:
        counts.update(_answers(_words(pair, 0), _words(pair, 1)))
    fewest = max(_COMMON_SHARE * len(pairs), _COMMON_PAIRS)
    return {answer for answer, count in counts.items() if count >= fewest}


def _counts(pair: Pair, common_answers: set[str]) -> Counter[str]:
    """Count a statement's words, or those of a pair's positive half less its negative half's.

    The words that both halves share would cancel, though a review's "awful" tells which of No and
    Yes is true. So beside a common answer they are counted again, as in "awful with Yes".
    """
    if pair.single:
        return _words(pair, 0)
    negative, positive = _words(pair, 0), _words(pair, 1)
    counts = positive.copy()
    counts.subtract(negative)
    for answer, sign in zip(_answers(negative, positive), (-1, 1), strict=True):
        if answer in common_answers:
            for word, count in (negative & positive).items():
                counts[f"{word} with {answer}"] += sign * count
    return counts
