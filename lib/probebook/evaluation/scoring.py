"""Score directions on a cell's test pairs, with resamples that pair every comparison."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.evaluation import intervals
from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate, resamples
from probebook.probes.inputs import Floats
from probebook.probes.metrics import cosines, hits, sign_free

Answers = NDArray[np.bool_]  # (k, pairs, templates)


def training_accuracy(cell: Cell, directions: Floats) -> Floats:
    """Plain accuracy `(k,)` on the labelled training pairs."""
    return hits(directions, cell.by_template[cell.train], cell.y_train).mean(1)


def signed(cell: Cell, directions: Floats) -> Floats:
    """The directions, each turned the way that the training labels say."""
    return np.where(training_accuracy(cell, directions)[:, None] < 0.5, -directions, directions)


def mass_mean(cell: Cell) -> Floats:
    """The plainest supervised direction, `(1, d)`: the mean of true half minus false half."""
    total = (2 * cell.y[cell.known] - 1) @ cell.displacements[cell.known]
    return total[None] / (np.linalg.norm(total) or 1)


def hits_on_test(cell: Cell, directions: Floats) -> Floats:
    return hits(directions, cell.by_template[cell.test], cell.y_test)


def answers(cell: Cell, directions: Floats) -> Answers:
    """Where each direction chooses the positive statement."""
    return np.moveaxis(cell.by_template @ directions.T > 0, 2, 0)


def signed_hits(cell: Cell, chosen: Answers) -> Floats:
    """`(k, test pairs)`: the share that is right, with the sign that the training labels choose."""
    right = (chosen == cell.y[:, None]).mean(2)
    reverse = right[:, cell.known].mean(1, keepdims=True) < 0.5
    return np.where(reverse, 1 - right, right)[:, cell.test]


def describe(cell: Cell, directions: Floats, references: Floats) -> pd.DataFrame:
    """Each direction's spreads on the training pairs, cosine to the references, and accuracy."""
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


def draws(cell: Cell, values: Floats) -> Floats:
    """The means `(1 + resamples, k)` of `(k, test pairs)`. A data set's cells share resamples."""
    return _counts(values.shape[1], cell.data) @ values.T / values.shape[1]


def sign_free_draws(cell: Cell, directions: Floats) -> Floats:
    """The paper's metric, averaged over the directions, on the test pairs and on resamples."""
    return folded_draws(cell, hits_on_test(cell, directions))


def folded_draws(cell: Cell, right: Floats) -> Floats:
    """max(a, 1 − a) of `(k, test pairs)`, averaged over k. Resamples keep the sample's signs.

    Choosing the sign anew would lift every resample of a probe that is at chance.
    """
    plain = draws(cell, right)
    return np.where(plain[0] < 0.5, 1 - plain, plain).mean(1)


def average(each: Iterable[Floats]) -> Floats:
    return np.mean(list(each), axis=0)


@functools.lru_cache(8)
def _counts(count: int, name: str) -> Floats:
    """How often each resample holds each pair. Whole numbers add up without rounding."""
    rows = resamples(count, name)
    return np.array([np.bincount(row, minlength=count) for row in rows], np.float64)


# Whether there is anything to judge, and estimates that speak of other cells too.


FEWEST_CELLS = 4
FEWEST_OF_A_CLASS = 5
# Several probes may be tried, so one must clear chance by more than the usual two.
STANDARD_ERRORS = 3


def doubt(cells: Sequence[Cell], *probes: Sequence[Floats], fewest: int = FEWEST_CELLS) -> str:
    """Why these probes, each a direction for every cell, can support no verdict; or nothing."""
    labelled = all(cell.labelled for cell in cells)
    if labelled and any(
        np.bincount(c.y_test, minlength=2).min() < FEWEST_OF_A_CLASS for c in cells
    ):
        return "the test pairs are all, or nearly all, of one class"
    edge = _above_chance if labelled else _opposition
    edges = (average(map(edge, cells, directions)) for directions in probes)
    if not any(draws[0] > STANDARD_ERRORS * draws[1:].std() for draws in edges):
        return "the probes are at chance on the test pairs"
    if len(cells) < fewest:
        return f"it takes {fewest} cells to judge a method, and this run has {len(cells)}"
    return ""


def over_cells(cells: Sequence[Cell], values: Any) -> Estimate:
    """The mean of one value for each cell. The interval allows for shared states and data."""
    places = [((cell.model, cell.part), cell.data) for cell in cells]
    table = pd.Series(np.asarray(values, np.float64), pd.MultiIndex.from_tuples(places))
    return intervals.over_grid(table.groupby(level=[0, 1]).mean().unstack().to_numpy())


def share_of_cells(cells: Sequence[Cell], flags: Any) -> Estimate:
    """No narrower than Wilson's interval, which does not vanish when all the cells agree."""
    ours, wilson = over_cells(cells, flags), intervals.share(flags)
    low, high = np.clip([min(ours.low, wilson.low), max(ours.high, wilson.high)], 0, 1)
    return Estimate(ours.value, float(low), float(high))


def _above_chance(cell: Cell, directions: Floats) -> Floats:
    """Balanced accuracy less a half, on the test pairs and resamples, signed in training."""
    right = hits_on_test(cell, signed(cell, directions)).mean(0)
    weights = len(right) / (2 * np.bincount(cell.y_test)[cell.y_test])
    return draws(cell, ((right - 0.5) * weights)[None])[:, 0]


def _opposition(cell: Cell, directions: Floats) -> Floats:
    """Without labels: how much more often than half a test pair's halves lie on opposite sides."""
    signs = np.sign(cell.normalisation(cell.X_test) @ directions.T)
    return draws(cell, -signs.prod(2).mean((1, 2))[None] / 2)[:, 0]
