"""Draw contrast pairs in a plane, each as a line that joins its two halves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from probebook.evaluation.cells import Cell
from probebook.probes.inputs import Floats
from probebook_app.chapter import plots

X_LABEL = "where a pair's halves differ most"
Y_LABEL = "where the pairs differ most"


def plane(cell: Cell, states: Floats) -> Floats:
    """Return two perpendicular unit vectors, `(d, 2)`, from the training rows of `states`.

    `states` has the shape of `cell.X`, and is centred. The first vector is the direction of the
    largest displacements, and the second that of the largest midpoints, made perpendicular to it.
    Labels, if there are any, only turn the first towards the true halves.
    """
    negative, positive = np.concatenate(states[cell.train]).swapaxes(0, 1)
    across, up = (
        randomized_svd(rows, 1, n_iter=20, random_state=0)[2][0]
        for rows in (positive - negative, positive + negative)
    )
    known = cell.labelled_train
    chooses_positive = (states[known, :, 1] - states[known, :, 0]) @ across > 0
    if cell.labelled and (chooses_positive == cell.y[known, None]).mean() < 0.5:
        across = -across
    return normalize([across, up - (up @ across) * across]).T


def halves(cell: Cell, places: Floats, count: int) -> pd.DataFrame:
    """Tabulate both halves of the first `count` test pairs, under the first template.

    `places` has the shape of `cell.X`, with an x and a y for the features. The column `truth` is 1
    for a true half, 0 for a false one, and −1 without a label.
    """
    rows = np.flatnonzero(cell.test)[:count]
    labels = cell.y[rows, None]
    x, y = places[rows, 0].reshape(-1, 2).T
    columns = {
        "pair": np.arange(len(rows)).repeat(2),
        "half": ["negative", "positive"] * len(rows),
        "truth": np.where(labels < 0, -1, labels == [0, 1]).ravel(),
    }
    return pd.DataFrame(columns | {"x": x, "y": y})


def draw(panel: Axes, frame: pd.DataFrame, size: float = 24) -> None:
    """Draw a table from `halves`: a mark for each half by its truth, and a line for each pair."""
    x, y = (frame[axis].to_numpy().reshape(-1, 2).T for axis in "xy")
    panel.plot(x, y, color=plots.GREY, linewidth=0.8)
    names = ("false half", "true half")
    plots.scatter_by_label(panel, frame["x"], frame["y"], frame["truth"], size=size, names=names)
