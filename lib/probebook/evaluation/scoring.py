"""Score directions on a cell, average over cells, and say when the scores support no verdict.

`directions` is always `(k, d)`: k unit vectors in the cell's normalised space. A resampled score
has 1 + RESAMPLES values: first the one on the test pairs, then one for each bootstrap resample.
All the methods and models on one data set share their resamples, so the difference of two
resampled scores gives a paired interval.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell, Mask
from probebook.evaluation.intervals import Estimate
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines, share_correct, sign_free

# True where a probe chooses the positive statement, as (k, pairs, templates).
Answers = NDArray[np.bool_]

# What a verdict needs.
FEWEST_CELLS = 4
FEWEST_OF_A_CLASS = 5
# Several probes may be tried, so one must clear chance by more than the usual two.
STANDARD_ERRORS = 3

# Up to this many test pairs, the resamples are kept for the next call. That takes 16 MB.
_MOST_PAIRS_KEPT = 1000


# Scores on one cell.


def answers(cell: Cell, directions: Floats) -> Answers:
    """Return where each direction chooses the positive statement."""
    return np.moveaxis(cell.by_template @ directions.T > 0, 2, 0)


def training_accuracy(cell: Cell, directions: Floats) -> Floats:
    """Return each direction's plain accuracy on the labelled training pairs, `(k,)`."""
    return share_correct(directions, cell.by_template[cell.train], cell.y_train).mean(1)


def hits_on_test(cell: Cell, directions: Floats) -> Floats:
    """Return the share of each test pair's templates that is right, `(k, test pairs)`."""
    return share_correct(directions, cell.by_template[cell.test], cell.y_test)


def oriented(cell: Cell, directions: Floats) -> Floats:
    """Give each direction the sign that fits the training labels."""
    is_backwards = training_accuracy(cell, directions) < 0.5
    return np.where(is_backwards[:, None], -directions, directions)


def is_reversed(cell: Cell, chosen: Answers) -> Mask:
    """Say which probes are wrong on most of the labelled training pairs, `(k,)`."""
    right = chosen == cell.y[:, None]
    return right[:, cell.labelled_train].mean((1, 2)) < 0.5


def share_right(cell: Cell, chosen: Answers, reverse: Mask) -> Floats:
    """Return the share of each row's templates that is right, `(k, n)`, with probes reversed."""
    chosen = np.where(reverse[:, None, None], ~chosen, chosen)
    return (chosen == cell.y[:, None]).mean(2)


def signed_hits(cell: Cell, chosen: Answers) -> Floats:
    """Return that share on the test pairs, with the signs that fit the training labels."""
    return share_right(cell, chosen, is_reversed(cell, chosen))[:, cell.test]


def mass_mean(cell: Cell) -> Floats:
    """Return the plainest supervised direction, `(1, d)`: the mean of true minus false half."""
    signs = 2 * cell.y[cell.labelled_train] - 1
    total = signs @ cell.displacements[cell.labelled_train]
    return total[None] / (np.linalg.norm(total) or 1)


def describe_directions(cell: Cell, directions: Floats, references: Floats) -> pd.DataFrame:
    """Tabulate each direction's σ_d and σ_m in training, cosine to `references` and accuracy."""
    halves = np.concatenate(cell.normalisation(cell.X_train))
    negative, positive = halves.swapaxes(0, 1) @ directions.T
    columns = {
        "sigma_d": np.sqrt(((positive - negative) ** 2).mean(0)),
        "sigma_m": np.sqrt(((positive + negative) ** 2).mean(0)),
        "cosine": cosines(directions, references).mean(1),
    }
    if cell.labelled:
        columns["accuracy"] = sign_free(hits_on_test(cell, directions).mean(1))
    return pd.DataFrame(columns)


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


def resampled_sign_free_mean(cell: Cell, right: Floats) -> Floats:
    """Resample max(a, 1 − a), averaged over k, where a is the mean of `(k, test pairs)`."""
    return sign_free_mean(resampled_test_means(cell, right))


def resampled_sign_free_accuracy(cell: Cell, directions: Floats) -> Floats:
    """Resample the paper's accuracy, max(a, 1 − a), averaged over the directions."""
    return resampled_sign_free_mean(cell, hits_on_test(cell, directions))


@functools.lru_cache(8)
def _resample_counts(pairs: int, data: str) -> Floats:
    """Count how often each resample holds each pair. Whole numbers add up without rounding."""
    resamples = intervals.resamples(pairs, data)
    return np.array([np.bincount(rows, minlength=pairs) for rows in resamples], np.float64)


# Scores over several cells.


def average(each: Iterable[Floats]) -> Floats:
    """Average several arrays, such as the cells' resampled scores, element by element."""
    return np.mean(list(each), axis=0)


def over_cells(cells: Sequence[Cell], values: Any) -> Estimate:
    """Average one value for each cell. The interval allows for shared models and data sets."""
    index = pd.MultiIndex.from_tuples([((cell.model, cell.part), cell.data) for cell in cells])
    series = pd.Series(np.asarray(values, np.float64), index)
    models_by_datasets = series.groupby(level=[0, 1]).mean().unstack()
    return intervals.over_grid(models_by_datasets.to_numpy())


def share_of_cells(cells: Sequence[Cell], flags: Any) -> Estimate:
    """Estimate the share of cells whose flag is true.

    The interval is at least as wide as Wilson's, so it does not vanish when all the cells agree.
    """
    mean, wilson = over_cells(cells, flags), intervals.share(flags)
    low = min(mean.low, wilson.low)
    high = max(mean.high, wilson.high)
    return Estimate(mean.value, max(low, 0.0), min(high, 1.0))


def why_no_verdict(
    cells: Sequence[Cell], *probes: Sequence[Floats], fewest: int = FEWEST_CELLS
) -> str:
    """Say why these probes can support no verdict, or return "" if they can.

    Args:
        cells: The cells that the verdict would be about.
        probes: Each is one method's directions in every cell. One of them must beat chance.
        fewest: How many cells a verdict needs.
    """
    labelled = all(cell.labelled for cell in cells)
    if labelled:
        for cell in cells:
            if np.bincount(cell.y_test, minlength=2).min() < FEWEST_OF_A_CLASS:
                return "the test pairs are all, or nearly all, of one class"
    lead_over_chance = _accuracy_over_chance if labelled else _opposition_over_chance
    leads = (average(map(lead_over_chance, cells, directions)) for directions in probes)
    if not any(lead[0] > STANDARD_ERRORS * lead[1:].std() for lead in leads):
        return "the probes are at chance on the test pairs"
    if len(cells) < fewest:
        return f"it takes {fewest} cells to judge a method, and this run has {len(cells)}"
    return ""


def _accuracy_over_chance(cell: Cell, directions: Floats) -> Floats:
    """Resample the balanced accuracy less ½, with the signs that fit the training labels."""
    right = hits_on_test(cell, oriented(cell, directions)).mean(0)
    class_weights = len(right) / (2 * np.bincount(cell.y_test)[cell.y_test])
    lead = (right - 0.5) * class_weights
    return resampled_test_means(cell, lead[None])[:, 0]


def _opposition_over_chance(cell: Cell, directions: Floats) -> Floats:
    """Resample the share of test pairs whose halves lie on opposite sides of 0, less ½."""
    signs = np.sign(cell.normalisation(cell.X_test) @ directions.T)
    lead = -signs.prod(2).mean((1, 2)) / 2
    return resampled_test_means(cell, lead[None])[:, 0]
