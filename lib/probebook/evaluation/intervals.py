"""95% intervals: percentile bootstraps, Wilson's for a share, and Student's over a grid."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
from numpy.typing import NDArray

from probebook.probes.inputs import Floats

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:z.3f} ({self.low:z.3f} to {self.high:z.3f})".replace("-", "−")

    @classmethod
    def of(cls, draws: Floats) -> "Estimate":
        """From a statistic on each row of `resamples`, of which the first is the sample itself.

        Resampling biases a maximum or a size upwards, so the interval is widened to the estimate.
        """
        value, (low, high) = float(draws[0]), np.quantile(draws[1:], [0.025, 0.975])
        return cls(value, min(float(low), value), max(float(high), value))


def resamples(count: int, name: str = "") -> NDArray[Any]:
    """Indices `(1 + RESAMPLES, count)`: the sample itself, then draws with replacement.

    One name and count always give the same draws. That pairs the methods and the models that are
    scored on the same test pairs.
    """
    draws = np.random.RandomState(zlib.crc32(name.encode())).randint(count, size=(RESAMPLES, count))
    return np.vstack([np.arange(count), draws])


def mean(values: Any) -> Estimate:
    return Estimate.of(np.asarray(values, np.float64)[resamples(len(values))].mean(1))


def bootstrap(statistic: Callable[..., float], *columns: NDArray[Any]) -> Estimate:
    rows = resamples(len(columns[0]))
    return Estimate.of(np.array([statistic(*(c[row] for c in columns)) for row in rows]))


def share(flags: Any) -> Estimate:
    test = scipy.stats.binomtest(int(np.sum(flags)), len(flags))
    return Estimate(float(test.statistic), *map(float, test.proportion_ci(method="wilson")))


def over_grid(grid: Floats) -> Estimate:
    """The mean of a table whose rows and columns are both samples, such as models and data sets.

    Cells in one row or column are alike, so they count for less than as many independent ones.
    The variance is that of a two-way random-effects model, with Satterthwaite's degrees of freedom.
    """
    centred = grid - grid.mean()
    rows, columns = centred.mean(1, keepdims=True), centred.mean(0, keepdims=True)
    freedom = np.array([rows.size - 1, columns.size - 1, (rows.size - 1) * (columns.size - 1)])
    sums = [(part**2).mean() * grid.size for part in (rows, columns, centred - rows - columns)]
    squares = np.divide(sums, freedom, out=np.zeros(3), where=freedom > 0)
    # An effect counts if its mean square exceeds the residual's, which it then contains.
    effects = squares[:2] > squares[2]
    terms = np.append(effects, 1 - effects.sum()) * squares / grid.size
    half = 0.0
    if terms.sum() > 1e-24:
        degrees = terms.sum() ** 2 / (terms**2 / np.maximum(freedom, 1)).sum()
        degrees = max(degrees, freedom[freedom > 0].min())
        half = scipy.stats.t.ppf(0.975, degrees) * np.sqrt(terms.sum())
    return Estimate(float(grid.mean()), float(grid.mean() - half), float(grid.mean() + half))


def resampled_means(frame: pd.DataFrame, by: list[str], column: str) -> dict[Any, Floats]:
    """Each group's mean of `column`, on the frame's repeats and on shared resamples of them."""
    means = frame.groupby([*by, "repeat"], sort=False)[column].mean().reset_index()
    rows = resamples(means["repeat"].nunique())
    groups = means.groupby(by, sort=False)
    return {key: group[column].to_numpy()[rows].mean(1) for key, group in groups}


def over_repeats(frame: pd.DataFrame, by: list[str], column: str) -> pd.DataFrame:
    """Each group's mean of `column`, with its interval over the repeats."""
    rows = [
        (*key, *Estimate.of(draws)) for key, draws in resampled_means(frame, by, column).items()
    ]
    return pd.DataFrame(rows, columns=[*by, column, "low", "high"])
