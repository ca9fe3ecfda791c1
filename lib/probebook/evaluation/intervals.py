"""95% intervals: percentile bootstraps, and Wilson's for a share of cells."""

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
        """From a statistic on each row of `resamples`, of which the first is the sample itself."""
        low, high = np.quantile(draws[1:], [0.025, 0.975])
        return cls(float(draws[0]), float(low), float(high))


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
