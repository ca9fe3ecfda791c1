"""The baseline that knows nothing: logistic regression on how often each word occurs.

Where it scores well, the wording gives the labels away, as when only the false answers end in a
full stop. A probe's accuracy then says little about what the model knows.
"""

import warnings
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from probebook.data.pairs import Pair

# Each side of the split gives a random sample of at most this size, which bounds the cost.
MOST_ROWS = 5_000
MOST_CHARACTERS = 5_000_000

# scikit-learn's own pattern would drop punctuation, and words of one letter or digit.
_WORD_OR_MARK = r"\w+|[^\w\s]"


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
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import accuracy_score, roc_auc_score

    # A capital can give a label away too: it shows which word opens the sentence.
    vectoriser = CountVectorizer(token_pattern=_WORD_OR_MARK, lowercase=False)
    vectoriser.fit(text for pair in training for texts in pair.texts for text in texts)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        classifier = LogisticRegression(max_iter=200).fit(_counts(vectoriser, training), y_train)
    margins = classifier.decision_function(_counts(vectoriser, testing))
    return WordCountScore(
        accuracy=float(accuracy_score(y_test, margins > 0)),
        auroc=float(roc_auc_score(y_test, margins)),
        train_rows=len(training),
        test_rows=len(testing),
    )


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


def _counts(vectoriser: Any, pairs: Sequence[Pair]) -> Any:
    """Count each statement's words, or those of a pair's positive half less its negative half's."""

    def of_half(half: int) -> Any:
        return vectoriser.transform(" ".join(texts[half] for texts in pair.texts) for pair in pairs)

    if pairs[0].single:
        return of_half(0)
    return of_half(1) - of_half(0)
