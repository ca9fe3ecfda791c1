"""Long names, and names in other scripts, in the kinds of figure that the chapters draw."""

import io
import itertools

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from matplotlib.text import Text

from probebook.book import charts, lettering, phone, style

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
    with style.styled():
        grid, (panel,) = style.panels(height=4)
        charts.annotated_grid(panel, pd.DataFrame(np.eye(3), names, names), "Blues", 0, names[0])
    curves = charts.curves(frame, "x", "value", "dataset", split=["model"])
    return [curves, charts.leads(frame.query("x == 1"), "lead"), grid]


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
        style.png(figure)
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
        style.png(figure)
        assert [text.get_text() for group in labels(figure) for text in group] == before
        assert figure.get_size_inches().tolist() == size


def test_the_words_that_tell_names_apart_are_kept():
    names = [f"{LONG[0]} {part}, a_long_file_name.jsonl" for part in ("encoder", "decoder")]
    short = lettering._shortened(names, 24)
    assert ("encoder" in short[0], "decoder" in short[1]) == (True, True)


def test_another_font_draws_what_ours_lacks():
    """Of the fonts that come with Matplotlib, only STIX has this letter."""
    text = Text()
    lettering._write(text, "model ⓐ \U000f1234")
    assert text.get_text() == "model ⓐ \\U000f1234"
    assert len(text.get_fontfamily()) == 2


def test_a_subscript_is_set_as_one_and_a_dollar_stays_a_dollar():
    plain, priced = Text(parse_math=False), Text(parse_math=False)
    lettering._write(plain, "σ_d, the size")
    lettering._write(priced, r"σ_d in $\bad{$")
    assert (plain.get_parse_math(), "σ_d" in plain.get_text()) == (True, False)
    assert (priced.get_parse_math(), priced.get_text()) == (False, r"σ_d in $\bad{$")


def test_a_phone_gets_a_narrower_drawing_with_every_name():
    names = ["logistic regression", "nearest, centred", "Mahalanobis"]
    figure = figures(names)[0]
    wide = PIL.Image.open(io.BytesIO(style.png(figure)))
    narrow = PIL.Image.open(io.BytesIO(phone.png(figure)))
    assert narrow.width < 0.7 * wide.width
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == names
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


def test_a_figure_whose_texts_would_collide_gets_none():
    with style.styled():
        figure, (panel,) = style.panels(height=2)
        charts.annotated_grid(panel, pd.DataFrame(np.full((1, 26), 0.88)), "Blues", 0, "")
    style.png(figure)
    assert phone.png(figure) is None
