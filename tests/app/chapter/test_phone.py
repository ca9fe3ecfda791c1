"""Any figure, laid out for a phone: stacked, legible, and with the same marks."""

import itertools

import numpy as np
import pandas as pd
import pytest

from probebook_app.chapter import phone, plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def narrowed(figure):
    plots.png(figure)
    narrow = phone.narrowed(figure)
    plots.png(narrow)
    narrow.draw_without_rendering()
    assert narrow.get_figwidth() == phone.WIDTH
    return narrow


def test_panels_stack_and_each_has_its_labels_beside_its_dots():
    levels = [["IMDB", "BoolQ", "RTE"], ["flan-t5-base, the decoder's last layer", "GPT-Neo"]]
    levels.append(["centred by the side", "centred by the answer", "not centred at all"])
    frame = pd.MultiIndex.from_product(levels, names=["data", "model", "way"]).to_frame(index=False)
    frame["accuracy"] = np.linspace(0.5, 0.9, len(frame))
    wide = plots.dot_plot(frame, "accuracy", "model", by="way", split="data", columns=2, share="xy")
    narrow = narrowed(wide)

    assert [axes.get_title() for axes in narrow.axes] == levels[0]
    assert all(upper.bbox.y0 > lower.bbox.y1 for upper, lower in itertools.pairwise(narrow.axes))
    for axes, before in zip(narrow.axes, wide.axes, strict=False):
        assert [" ".join(one.get_text().split()) for one in axes.get_yticklabels()] == levels[1]
        assert (axes.get_xlabel(), axes.get_position().width > 0.4) == ("accuracy", True)
        np.testing.assert_equal(axes.lines[0].get_xydata(), before.lines[0].get_xydata())
    (legend,) = narrow.legends
    assert [text.get_text() for text in legend.texts] == levels[2]
    assert legend.get_window_extent().width < narrow.bbox.width
    assert (wide.get_figwidth(), wide.get_supxlabel()) == (plots.WIDTH, "accuracy")


@pytest.mark.parametrize(("columns", "across"), [(1, 1), (2, 1), (8, 4)])
def test_pictures_keep_their_shape_and_small_ones_stay_side_by_side(columns, across):
    with plots.styled():
        figure, panels = plots.panels(columns, height=2)
        for panel in panels:
            panel.imshow(np.ones((2, 8)))
            panel.set_axis_off()
    narrow = narrowed(figure)
    boxes = [axes.bbox for axes in narrow.axes]
    assert [box.width / box.height for box in boxes] == pytest.approx([4] * columns)
    assert len({round(box.x0) for box in boxes}) == across
    assert sum(box.width * box.height for box in boxes) > 0.4 * narrow.bbox.size.prod()
