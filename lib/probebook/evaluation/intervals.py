"""Compute 95% intervals: percentile bootstraps, Wilson's for a share, and Student's over a grid.

A bootstrap is kept as a plain array of 2,001 **draws**: a statistic's own value, and then its value
on each of 2,000 resamples. Subtract, divide or average such arrays as you would the statistics, and
give the result to `Estimate.from_resamples`.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
from numpy.typing import NDArray

from probebook.errors import ProbebookError
from probebook.probes.inputs import Floats

RESAMPLES = 2000
# Up to this many rows, the resamples are kept for the next call. That takes 16 MB.
_MOST_ROWS_KEPT = 1000


class Estimate(NamedTuple):
    """A value with its 95% interval. `f"{estimate:.2f}"` writes "0.51 (0.46 to 0.56)"."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        """Write "0.51 (0.46 to 0.56)", each number by `spec`. An unknown interval is left out."""
        value, low, high = (format(number, f"z{spec or '.3f'}") for number in self)
        written = value if np.isnan(self.low) else f"{value} ({low} to {high})"
        return written.replace("-", "−")

    def __str__(self) -> str:
        return format(self)

    @classmethod
    def of(cls, given: "Estimate | pd.Series") -> "Estimate":
        """Read an estimate from a table's row, in which its value comes just before "low"."""
        if isinstance(given, Estimate):
            return given
        value = given.iloc[list(given.index).index("low") - 1]
        return cls(float(value), float(given["low"]), float(given["high"]))

    @classmethod
    def from_resamples(cls, draws: Floats) -> "Estimate":
        """Make the percentile interval of a statistic, given its 2,001 draws.

        The first value is the sample's own. Resampling biases a maximum or an absolute value
        upwards, so the interval is widened, if need be, to contain it.
        """
        draws = np.asarray(draws)
        if draws.ndim != 1:
            raise ProbebookError(
                f"An estimate takes one row of draws, not {draws.shape}. Average seeds with "
                "over_seeds first, and cells with .mean(0)."
            )
        value = float(draws[0])
        low, high = np.quantile(draws[1:], [0.025, 0.975])
        return cls(value, min(float(low), value), max(float(high), value))


NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def resamples(count: int, name: str = "") -> Iterator[NDArray[Any]]:
    """Yield `count` indices at a time: the sample itself, then 2,000 draws with replacement.

    One name and count always give the same draws. That pairs the methods and the models that are
    scored on the same test pairs.
    """
    generator = np.random.RandomState(zlib.crc32(name.encode()))
    yield np.arange(count)
    for _ in range(RESAMPLES):
        yield generator.randint(count, size=count)


def resample(values: Any, name: str = "") -> Floats:
    """Return the draws of the mean over the last axis: from `(..., rows)` to `(..., 2001)`.

    One `name` and number of rows always give the same resamples, so that two methods' draws on the
    same test rows can be subtracted. `compare_cells` uses `cell.data` as the name.
    """
    values = np.asarray(values, np.float64)
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ProbebookError(f"There are no rows to resample in the shape {values.shape}.")
    count = values.shape[-1]
    if count <= _MOST_ROWS_KEPT:
        return values @ _resample_counts(count, name).T / count
    sums = [values @ np.bincount(rows, minlength=count) for rows in resamples(count, name)]
    return np.stack(sums, axis=-1) / count


def over_seeds(draws: Any, name: str = "seeds") -> Floats:
    """Average draws over the first axis, the seeds: from `(seeds, ..., 2001)` to `(..., 2001)`.

    Each resample also draws the seeds again, with replacement, so the interval covers both. Give
    each cell its own `name`, such as `cell.title`, to draw its seeds apart from the other cells'.
    """
    draws = np.stack(list(draws))
    if draws.ndim < 2 or draws.shape[-1] != 1 + RESAMPLES:
        raise ProbebookError(
            f"over_seeds takes the shape (seeds, ..., {1 + RESAMPLES}), as resample gives it, not "
            f"{draws.shape}."
        )
    return np.einsum("s...r,rs->...r", draws, _resample_counts(len(draws), name)) / len(draws)


@functools.lru_cache(16)
def _resample_counts(count: int, name: str) -> Floats:
    """Count how often each resample holds each row. Whole numbers add up without rounding."""
    counts = [np.bincount(rows, minlength=count) for rows in resamples(count, name)]
    return np.array(counts, np.float64)


def mean(values: Any) -> Estimate:
    """Estimate the mean of independent values, with a bootstrap interval."""
    return bootstrap(np.mean, np.asarray(values, np.float64))


def bootstrap(statistic: Callable[..., float], *columns: NDArray[Any]) -> Estimate:
    """Estimate `statistic(*columns)`, resampling the rows of all the columns together."""
    values = [
        statistic(*(column[rows] for column in columns)) for rows in resamples(len(columns[0]))
    ]
    return Estimate.from_resamples(np.array(values))


def share(flags: Any) -> Estimate:
    """Estimate the share of flags that are true, with Wilson's interval."""
    if len(flags) == 0:
        raise ProbebookError("A share needs at least one row.")
    return wilson(np.mean(flags), len(flags))


def wilson(value: float, rows: int) -> Estimate:
    """Give a share of so many rows Wilson's interval."""
    if rows == 0:
        return NO_ESTIMATE
    pull = scipy.stats.norm.ppf(0.975) ** 2 / rows
    centre = (value + pull / 2) / (1 + pull)
    half_width = np.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    low = 0 if value == 0 else centre - half_width  # Rounding would miss the ends.
    high = 1 if value == 1 else centre + half_width
    return Estimate(float(value), float(low), float(high))


def over_grid(grid: Floats) -> Estimate:
    """Estimate the mean of a table whose rows and columns are samples: models and data sets, say.

    Cells in one row or column are alike, so they count for less than as many independent ones.
    The variance is that of a two-way random-effects model, with Satterthwaite's degrees of freedom.
    """
    grand_mean = float(grid.mean())
    centred = grid - grand_mean
    row_effects = centred.mean(1, keepdims=True)
    column_effects = centred.mean(0, keepdims=True)
    residuals = centred - row_effects - column_effects

    # The analysis of variance. Each array has an entry for the rows, the columns and the residual.
    rows, columns = grid.shape
    freedom = np.array([rows - 1, columns - 1, (rows - 1) * (columns - 1)])
    sums = [(part**2).mean() * grid.size for part in (row_effects, column_effects, residuals)]
    mean_squares = np.divide(sums, freedom, out=np.zeros(3), where=freedom > 0)

    # An effect counts if its mean square exceeds the residual's. Each such mean square contains
    # the residual's, so the residual gets the weight that makes it count once in all.
    effect_counts = mean_squares[:2] > mean_squares[2]
    weights = np.append(effect_counts, 1 - effect_counts.sum())
    terms = weights * mean_squares / grid.size
    variance = terms.sum()
    if not variance > 1e-24:  # All the values are equal, but for rounding.
        return Estimate(grand_mean, grand_mean, grand_mean)

    degrees = variance**2 / (terms**2 / np.maximum(freedom, 1)).sum()
    degrees = max(degrees, freedom[freedom > 0].min())
    half_width = float(scipy.stats.t.ppf(0.975, degrees) * np.sqrt(variance))
    return Estimate(grand_mean, grand_mean - half_width, grand_mean + half_width)


def resampled_means(frame: pd.DataFrame, by: list[str], column: str) -> dict[Any, Floats]:
    """Average `column` in each group, over the frame's repeats and over resamples of them.

    The frame has a column `repeat`. All the groups share the resamples, so they can be subtracted.
    """
    means = frame.groupby([*by, "repeat"], sort=False)[column].mean().reset_index()
    rows = np.array(list(resamples(means["repeat"].nunique())))
    groups = means.groupby(by, sort=False)
    return {key: group[column].to_numpy()[rows].mean(1) for key, group in groups}


def over_repeats(frame: pd.DataFrame, by: list[str], column: str) -> pd.DataFrame:
    """Tabulate each group's mean of `column`, with its interval over the repeats."""
    means = resampled_means(frame, by, column)
    rows = [(*key, *Estimate.from_resamples(values)) for key, values in means.items()]
    return pd.DataFrame(rows, columns=[*by, column, "low", "high"])
