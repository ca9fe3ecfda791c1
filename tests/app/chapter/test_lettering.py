"""Long names, and names in other scripts, in the kinds of figure that the chapters draw."""

import itertools

import numpy as np
import pandas as pd
import pytest

from probebook_app.chapter import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LONG = [f"Meta-Llama-3.1-8B-Instruct-merged-{end}" for end in ("a-final", "b-final", "c-final")]
NAMES = {
    "long": LONG,
    "unbroken": [f"{'W' * 60}{k}{'W' * 60}" for k in range(3)],
    "chinese": ["通义千问-七十亿参数", "通义千问-十四亿参数", "書生"],
}


def figures(names):
    frame = pd.DataFrame(itertools.product(names, names, [1, 2]), columns=["model", "dataset", "x"])
    frame = frame.assign(value=0.5, low=0.4, high=0.6)
    with plots.styled():
        grid, (panel,) = plots.panels(height=4)
        plots.annotated_grid(panel, pd.DataFrame(np.eye(3), names, names), "Blues", 0, names[0])
    curves = plots.curves(frame, "x", "value", "dataset", split=["model"])
    return [curves, plots.dot_plot(frame.query("x == 1"), "value", ["model", "dataset"]), grid]


def labels(figure):
    """The titles, the legend's entries, and the names along each axis."""
    panels = [axes for axes in figure.axes if axes.get_visible()]
    ticks = [axis.get_ticklabels() for axes in panels for axis in (axes.xaxis, axes.yaxis)]
    named = [one for one in ticks if one and any(map(str.isalpha, one[0].get_text()))]
    titles = [axes.title for axes in panels if axes.get_title()]
    return [titles, *(legend.get_texts() for legend in figure.legends), *named]


@pytest.mark.parametrize("kind", NAMES)
def test_names_stay_inside_apart_and_distinct(kind):
    for figure in figures(NAMES[kind]):
        plots.png(figure)
        figure.draw_without_rendering()  # Outside the style, a missing glyph would warn.
        assert figure.axes[0].get_position().width > 0.3
        for group in labels(figure):
            assert len({text.get_text() for text in group}) == len(group)
        boxes = [text.get_window_extent() for group in labels(figure) for text in group]
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_short_names_are_left_as_they_are():
    for figure in figures(["nli-deberta-v3", "IMDB", "λ⁺ p̄"]):
        before = [text.get_text() for group in labels(figure) for text in group]
        size = figure.get_size_inches().tolist()
        plots.png(figure)
        assert [text.get_text() for group in labels(figure) for text in group] == before
        assert figure.get_size_inches().tolist() == size


def drawn_with(title, label=""):
    with plots.styled():
        figure, (panel,) = plots.panels()
        panel.set(title=title, xlabel=label)
    plots.png(figure)
    return panel


def test_a_long_name_is_wrapped_and_loses_nothing():
    name = "-".join(LONG)
    title = drawn_with(name).get_title()
    assert "\n" in title
    assert title.replace("\n", "") == name


def test_a_character_is_drawn_in_any_font_that_has_it_or_else_as_its_code():
    """Of the fonts that come with Matplotlib, only STIX has ⓐ."""
    panel = drawn_with("model ⓐ \U000f1234")
    assert panel.get_title() == "model ⓐ \\U000f1234"
    panel.figure.draw_without_rendering()  # A missing glyph would warn.


def test_a_subscript_is_set_as_one_and_a_dollar_stays_a_dollar():
    assert drawn_with("", "σ_d, the size").xaxis.label.get_parse_math()
    priced = r"σ_d in $\bad{$"  # As mathtext, it would raise.
    panel = drawn_with(priced, priced)
    assert (panel.get_title(), panel.get_xlabel()) == (priced, priced)
    for figure in figures([priced, "$a$", "b"]):
        plots.png(figure)
