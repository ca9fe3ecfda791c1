"""The dot plot draws each row of a frame in its panel, on its line and in its series."""

import numpy as np
import pandas as pd
import pytest
from tests.chapters.marks import Marks

from probebook_app.chapter import plots


@pytest.fixture
def frame():
    levels = [["IMDB", "BoolQ", "AG News"], ["PCA", "CCS"], [1, 0.01]]
    frame = pd.MultiIndex.from_product(levels, names=["cell", "method", "α"]).to_frame(index=False)
    accuracy = np.linspace(0.5, 0.9, len(frame))
    chance = frame["cell"].map({"IMDB": 0.5, "BoolQ": 0.6, "AG News": 0.25})
    return frame.assign(accuracy=accuracy, low=accuracy - 0.01, high=accuracy + 0.02, chance=chance)


def names(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


@pytest.mark.parametrize(("columns", "share"), [(1, "x"), (2, "xy"), (3, "xy")])
def test_each_row_is_in_its_panel_and_series(frame, columns, share):
    options = {"by": "α", "split": "cell", "level": "chance", "columns": columns, "share": share}
    figure = plots.dot_plot(frame, "accuracy", "method", **options)
    Marks("accuracy", "method", ("accuracy", ""), "cell", "α", band="x").check(frame, figure)
    visible = [axes for axes in figure.axes if axes.get_visible()]
    assert [axes.lines[-1].get_xdata()[0] for axes in visible] == pytest.approx([0.5, 0.6, 0.25])
    assert [text.get_text() for text in figure.legends[0].texts] == ["1.0", "0.01", "chance"]
    assert names(visible[0]) == ["PCA", "CCS"]
    first, second = (line.get_ydata() for line in visible[0].lines[:2])
    assert all(first < second)


def test_panels_that_share_no_axis_have_their_own_lines_and_measure(frame):
    some = frame.query("α == 1").iloc[1:]
    figure = plots.dot_plot(some, "accuracy", ["method", "α"], split="cell", share="")
    assert [axes.get_xlabel() for axes in figure.axes] == ["IMDB", "BoolQ", "AG News"]
    assert [names(axes) for axes in figure.axes[:2]] == [["CCS, 1.0"], ["PCA, 1.0", "CCS, 1.0"]]
    assert not figure.legends


def test_a_series_without_values_is_not_in_the_legend(frame):
    frame = frame.drop(columns=["low", "high"])
    frame.loc[frame["α"] == 1, "accuracy"] = np.nan
    figure = plots.dot_plot(frame, "accuracy", ["cell", "method"], by="α", level=0.5)
    assert [text.get_text() for text in figure.legends[0].texts] == ["0.01"]
