"""Lay a finished figure out again for a phone: as wide as its screen, with the panels stacked."""

import copy
import itertools
import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.offsetbox import OffsetImage

from probebook_app.chapter import plots

WIDTH = 4.0  # In inches. On a screen of 390 pixels, a text of 10.5 points is then 13 pixels high.
_DECORATIONS = 1.2  # The inches that a row of panels is first given for its title and its labels.


@plots.styled()
def narrowed(wide: Figure) -> Figure:
    """Return a narrow copy of a figure that `plots.png` has drawn.

    Each panel keeps its height, or its shape if it is a picture, and gets its own axis labels.
    Panels that are small enough, such as thumbnails, stay side by side.
    """
    figure = copy.deepcopy(wide)
    for axes in figure.axes:
        if not axes.get_visible():
            axes.remove()
    # Twin axes have the same place in the grid. A colour bar or an inset has none, and follows.
    places: dict[SubplotSpec, list[Axes]] = {}
    for axes in figure.axes:
        if place := axes.get_subplotspec():
            places.setdefault(place, []).append(axes)
    engine = figure.get_layout_engine()
    grids = {place.get_gridspec() for place in places}
    if len(grids) != 1 or not isinstance(engine, ConstrainedLayoutEngine):
        return figure  # It was not made by `plots.panels`, so it can only be scaled down.
    panels = [twins[0] for twins in places.values()]
    sizes = [(panel.bbox.width / figure.dpi, panel.bbox.height / figure.dpi) for panel in panels]

    widest = max(len(place.colspan) / place.get_gridspec().ncols for place in places)
    columns = max(1, math.floor(WIDTH / (widest * wide.get_figwidth())))
    rows = math.ceil(len(panels) / columns)
    grid = figure.add_gridspec(rows, columns)
    for index, twins in enumerate(places.values()):
        for axes in twins:
            axes.set_subplotspec(grid[index])
    _label_every_panel(figure, panels, columns)
    _fit_legends(figure)
    tallest = max(height for _, height in sizes)
    figure.set_size_inches(WIDTH, rows * (tallest + _DECORATIONS))
    for panel in panels:
        plots.wrap_tick_labels(panel.yaxis, figure)
    engine.set(h_pad=0.08, hspace=0)
    engine.execute(figure)  # This gives the panels their new widths.

    rooms = [panel.get_position(original=True).size * figure.get_size_inches() for panel in panels]
    heights = [_fit_panel(*each) for each in zip(panels, sizes, rooms, strict=True)]
    row_heights = [max(heights[k : k + columns]) for k in range(0, len(panels), columns)]
    grid.set_height_ratios(row_heights)
    around = figure.get_figheight() - sum(height for _, height in rooms[::columns])
    figure.set_figheight(around + sum(row_heights))
    return figure


def _label_every_panel(figure: Figure, panels: Sequence[Axes], columns: int) -> None:
    """Give a panel the tick labels and the axis labels that it shared with its neighbours."""
    for index, panel in enumerate(panels):
        same_x = panel.get_shared_x_axes().get_siblings(panel)
        same_y = panel.get_shared_y_axes().get_siblings(panel)
        if any(other.get_xticklabels() for other in same_x):
            panel.tick_params(labelbottom=True)
        labels = [other.get_xlabel() for other in [panel, *same_x]] + [figure.get_supxlabel()]
        panel.xaxis.label.set_text(next(filter(None, labels), ""))
        if index % columns == 0:
            if any(other.get_yticklabels() for other in same_y):
                panel.tick_params(labelleft=True)
            labels = [other.get_ylabel() for other in [panel, *same_y]] + [figure.get_supylabel()]
            panel.yaxis.label.set_text(next(filter(None, labels), ""))
        for axis in (panel.xaxis, panel.yaxis):
            axis.label.set_visible(True)
    for text in figure.texts:
        if text.get_text() in (figure.get_supxlabel(), figure.get_supylabel()):
            text.set_text("")
        plots.wrap(text, WIDTH * figure.dpi)


def _fit_legends(figure: Figure) -> None:
    """Draw each of the figure's legends again above the panels, in as many columns as fit."""
    legends, figure.legends = figure.legends, []
    for old in legends:
        handles = [handle for handle in old.legend_handles if handle]
        labels = [text.get_text() for text in old.get_texts()]
        for columns in range(min(len(labels), 4), 0, -1):
            new = figure.legend(
                handles,
                labels,
                title=old.get_title().get_text(),
                loc="outside upper center",
                ncols=columns,
                columnspacing=1.2,
                handletextpad=0.4,
            )
            if columns == 1 or new.get_window_extent().width < WIDTH * figure.dpi:
                break
            new.remove()


def _fit_panel(panel: Axes, before: Sequence[float], room: Sequence[float]) -> float:
    """Fit a panel's texts to its new width, and return the height that it needs, in inches."""
    dpi = panel.figure.dpi
    scale = room[0] / before[0]
    # Text in a picture or a diagram shrinks with it. In a plot, it has to stay legible.
    shrink = min(1, max(scale, 0.75) if panel.axison else scale)
    for text in panel.texts:
        text.set_fontsize(float(text.get_fontsize()) * shrink)
    for thumbnail in panel.findobj(OffsetImage):
        thumbnail.set_zoom(thumbnail.get_zoom() * shrink)

    keeps_shape = panel.get_aspect() != "auto" or panel.get_box_aspect() or not panel.axison
    height = before[1] * scale if keeps_shape else before[1]
    height = min(height, max(before[1], WIDTH))
    if not panel.axison:
        return height
    plots.wrap(panel.xaxis.label, max(room[0], 2) * dpi)
    plots.wrap(panel.yaxis.label, (height + 0.5) * dpi)
    boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
    if any(one.overlaps(other) for one, other in itertools.pairwise(boxes)):
        panel.tick_params(axis="x", rotation=90)
    labels = [label.get_window_extent().height / dpi for label in panel.get_yticklabels()]
    return max(height, 1.1 * max(labels, default=0) * len(labels))
