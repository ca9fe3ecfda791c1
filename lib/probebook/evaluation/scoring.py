"""Score directions on a cell's test rows, and on resamples of them.

`directions` is always `(k, d)`: k unit vectors in the cell's normalised space. A resampled score
has 1 + RESAMPLES values: first the one on the test pairs, then one for each bootstrap resample.
All the methods and models on one data set share their resamples, so the difference of two
resampled scores gives a paired interval.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell, Mask
from probebook.probes.inputs import Floats

# True where a probe chooses the positive statement, as (k, pairs, templates).
Answers = NDArray[np.bool_]

# Up to this many test pairs, the resamples are kept for the next call. That takes 16 MB.
_MOST_PAIRS_KEPT = 1000


# Scores on one cell.


def answers(cell: Cell, directions: Floats) -> Answers:
    """Return where each direction chooses the positive statement."""
    return np.moveaxis(cell.by_template @ directions.T > 0, 2, 0)


def is_reversed(cell: Cell, chosen: Answers) -> Mask:
    """Say which probes are wrong on most of the labelled training pairs, `(k,)`."""
    right = chosen == cell.y[:, None]
    return right[:, cell.labelled_train].mean((1, 2)) < 0.5


def share_right(cell: Cell, chosen: Answers, reverse: Mask) -> Floats:
    """Return the share of each row's templates that is right, `(k, n)`, with probes reversed."""
    chosen = np.where(reverse[:, None, None], ~chosen, chosen)
    return (chosen == cell.y[:, None]).mean(2)


# Resampled scores.


def resampled_test_means(cell: Cell, values: Floats) -> Floats:
    """Average `(k, test pairs)` over the pairs and their resamples, as `(1 + RESAMPLES, k)`."""
    pairs = values.shape[1]
    if pairs <= _MOST_PAIRS_KEPT:
        return _resample_counts(pairs, cell.data) @ values.T / pairs
    resamples = intervals.resamples(pairs, cell.data)
    return np.array([values @ np.bincount(rows, minlength=pairs) for rows in resamples]) / pairs


def sign_free_mean(accuracy: Floats) -> Floats:
    """Average max(a, 1 − a) over k probes, given their resampled accuracies `(1 + RESAMPLES, k)`.

    The test pairs choose between a and 1 − a once, for all the resamples. Choosing anew would
    lift every resample of a probe that is at chance.
    """
    return np.where(accuracy[0] < 0.5, 1 - accuracy, accuracy).mean(1)


@functools.lru_cache(8)
def _resample_counts(pairs: int, data: str) -> Floats:
    """Count how often each resample holds each pair. Whole numbers add up without rounding."""
    resamples = intervals.resamples(pairs, data)
    return np.array([np.bincount(rows, minlength=pairs) for rows in resamples], np.float64)
