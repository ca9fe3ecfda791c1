"""Whether there is anything to judge, and estimates that speak of other cells too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from probebook.evaluation import intervals, scoring
from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate
from probebook.probes.inputs import Floats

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
    edges = (scoring.average(map(edge, cells, directions)) for directions in probes)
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
    right = scoring.hits_on_test(cell, scoring.signed(cell, directions)).mean(0)
    weights = len(right) / (2 * np.bincount(cell.y_test)[cell.y_test])
    return scoring.draws(cell, ((right - 0.5) * weights)[None])[:, 0]


def _opposition(cell: Cell, directions: Floats) -> Floats:
    """Without labels: how much more often than half a test pair's halves lie on opposite sides."""
    signs = np.sign(cell.normalisation(cell.X_test) @ directions.T)
    return scoring.draws(cell, -signs.prod(2).mean((1, 2))[None] / 2)[:, 0]
