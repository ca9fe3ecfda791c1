"""Check that a figure draws the numbers that it carries, in the right panel and on its axes."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from matplotlib.patches import Rectangle, StepPatch
from matplotlib.ticker import FixedLocator


def stretched(row):
    return -np.log10(1 - row["lambda"])


def cell_name(row):
    return f"{row['model']}, {row['dataset']}"


def pick(row, what):
    """A function of the row, one of its columns, or a fixed value."""
    return what(row) if callable(what) else row.get(what, what)


@dataclass(frozen=True)
class Marks:
    """For each row there is a mark at (x, y). A text is looked up among the axis's ticks.

    `labels` are parts of the axes' labels, `panel` is a title or an index, `series` is the label in
    the legend, and `band` the axis along which low and high are drawn.
    """

    x: object
    y: object
    labels: tuple
    panel: object = 0
    series: object = None
    band: str = ""
    rows: object = field(default=lambda frame: frame)

    def check(self, frame, figure):
        rows = self.rows(frame).to_dict("records")
        assert rows
        for row in rows:
            axes = panel_of(figure, pick(row, self.panel))
            x, y = (
                place(axis, pick(row, what))
                for axis, what in ((axes.xaxis, self.x), (axes.yaxis, self.y))
            )
            assert has(axes, x, y, self.series and str(pick(row, self.series))), row
            for end in ("low", "high") if self.band else ():
                assert has(axes, *((row[end], y) if self.band == "x" else (x, row[end]))), row
        xlabel = axes.get_xlabel() or figure.get_supxlabel()
        ylabel = axes.get_ylabel() or figure.get_supylabel() or figure.axes[0].get_ylabel()
        assert (self.labels[0] in xlabel, self.labels[1] in ylabel) == (True, True)


@dataclass(frozen=True)
class Squares:
    """A heat map with `value` in the row `y` and the column `x`."""

    x: object
    y: object
    value: str
    panel: object

    def check(self, frame, figure):
        for row in frame.to_dict("records"):
            axes = panel_of(figure, pick(row, self.panel))
            x, y = place(axes.xaxis, pick(row, self.x)), place(axes.yaxis, pick(row, self.y))
            assert axes.collections[0].get_array()[int(y), int(x)] == pytest.approx(row[self.value])


def panel_of(figure, which):
    if isinstance(which, int):
        return figure.axes[which]
    (axes,) = (axes for axes in figure.axes if axes.get_title().lower() == which.lower())
    return axes


def place(axis, value):
    if not isinstance(value, str):
        return value
    ticks = axis.get_major_formatter().format_ticks(axis.get_majorticklocs())
    return axis.get_majorticklocs()[ticks.index(value)]


def has(axes, x, y, label=None):
    if not hasattr(axes, "marks"):
        axes.marks = [
            (a.get_label(), points(a)) for a in (*axes.lines, *axes.collections, *axes.patches)
        ]
    found = np.vstack([marks for name, marks in axes.marks if label in (None, name)])
    # On a line with a name, a dot plot sets its series a little apart.
    named = isinstance(axes.yaxis.get_major_locator(), FixedLocator) and axes.yaxis_inverted()
    return np.isclose(found, [x, y], atol=[1e-7, 0.3 if named else 1e-7]).all(1).any()


def points(artist):
    if isinstance(artist, Rectangle):
        return [(artist.get_x(), artist.get_height())]
    if isinstance(artist, StepPatch):
        return np.column_stack([artist.get_data().edges[:-1], artist.get_data().values])
    if hasattr(artist, "get_xydata"):
        return artist.get_xydata()
    if type(artist).__name__ == "PathCollection":
        return np.asarray(artist.get_offsets())
    return np.vstack([np.empty((0, 2)), *(path.vertices for path in artist.get_paths())])
