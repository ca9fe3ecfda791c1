"""Draw the book's figures with Matplotlib, in one style and with room for any model's name.

A chapter decorates its drawing function with `styled`, starts the figure with `panels`, and hands
it to `display.show`, which calls `png` and then `pdf`.
"""

import functools
import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
import matplotlib.style
import numpy as np
import pandas as pd
import PIL.Image
import seaborn
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from probebook.errors import notify
from probebook.evaluation.cells import Cell

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
INK, GREY, PALE = "#222222", "#777777", "#dddddd"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")
WIDTH = 6.6  # In inches.

# Each character is drawn in the first of these fonts that has it. Matplotlib ships the first two.
_PREFERRED_FONTS = (
    "DejaVu Sans",
    "STIXGeneral",
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
)
# Matplotlib would log a warning for each one that is not installed.
_FONTS = [name for name in _PREFERRED_FONTS if name in font_manager.get_font_names()]

_SETTINGS: Any = {
    **seaborn.axes_style("ticks"),
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "font.family": _FONTS,
    "font.size": 10.5,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType. Many publishers refuse the default, Type 3.
    "text.parse_math": False,  # A $ in a model's or a file's name stays a $.
}


@contextmanager
def styled() -> Iterator[None]:
    """Give the book's style to the figures drawn in this context, or in the decorated function.

    It starts from Matplotlib's defaults, so nothing in a user's matplotlibrc reaches a figure.
    """
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # An unusual name causes these warnings until `png` has fitted it to the figure.
        warnings.filterwarnings("ignore", "Glyph .* missing from|constrained_layout not applied")
        yield


# Panels, legends and axes


def panels(
    columns: int = 1, rows: int = 1, *, height: float = 3.3, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Make a figure of the page's width, and return it with its panels, row by row.

    `height` is in inches. `shared` goes to `Figure.subplots`, as in `sharey=True`.
    """
    figure = Figure(figsize=(WIDTH, height), dpi=170, layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).flat)


def legend(figure: Figure, columns: int = 4) -> None:
    """Put one legend above all the panels, with each label once."""
    handle_of: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handle_of.update(zip(labels, handles, strict=True))
    figure.legend(
        handle_of.values(),
        handle_of.keys(),
        loc="outside upper center",
        ncols=columns,
        columnspacing=1.2,
        handletextpad=0.4,
    )


def log_axis(axes: Axes, ticks: Sequence[float], label: str) -> None:
    """Make the x axis logarithmic, with these ticks written as plain numbers."""
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel(label)


def lambda_position(lam: Any) -> Any:
    """Return the x at which to plot λ on a `lambda_axis`."""
    return -np.log10(1 - np.asarray(lam, np.float64))


def lambda_axis(axes: Axes) -> None:
    """Label the x axis with λ, on a scale that stretches the approach to 1."""
    ticks = (0, 0.5, 0.9, 0.99, 0.999)
    axes.set_xticks(lambda_position(ticks), [f"{tick:g}" for tick in ticks])
    axes.set(xlabel="λ", xlim=(-0.12, 3.12))


def mark_chance(axes: Axes, cells: Sequence[Cell], axis: str = "x") -> None:
    """Draw a dotted line at the cells' mean chance level, on the axis of accuracy."""
    draw = axes.axvline if axis == "x" else axes.axhline
    draw(float(np.mean([cell.chance for cell in cells])), color=GREY, linestyle=":", label="chance")


def rows_axis(axes: Axes, names: Sequence[str]) -> None:
    """Give the y axis a grid line for each name, from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color=PALE, linewidth=0.6)
    axes.set_axisbelow(True)


# From a figure to its picture


def png(figure: Figure) -> bytes:
    """Fit the figure's texts to it, and return it as a PNG.

    The background is white, so that the picture reads the same in the dark theme.
    """
    drawing = io.BytesIO()
    with styled():
        for text in figure.findobj(Text):
            text.set_text(_escape_missing_glyphs(text.get_text()))
        for axes in figure.axes:
            _set_subscripts(axes.xaxis.label)
            _set_subscripts(axes.yaxis.label)
        _wrap_long_names(figure)
        _save_as_laid_out(figure, drawing, format="png", dpi=figure.dpi, facecolor="white")

    # With a palette of 256 colours it takes a third of the room in a notebook.
    image = PIL.Image.open(drawing).convert("RGB")
    image = image.quantize(method=PIL.Image.Quantize.MAXCOVERAGE, dither=PIL.Image.Dither.NONE)
    smaller = io.BytesIO()
    image.save(smaller, "png")
    return smaller.getvalue()


def pdf(figure: Figure) -> bytes:
    """Return a figure that `png` has fitted as a vector PDF, with its fonts embedded.

    It carries no date, so the same figure always has the same bytes.
    """
    drawing = io.BytesIO()
    with styled():
        _save_as_laid_out(figure, drawing, format="pdf", metadata={"CreationDate": None})
    return drawing.getvalue()


def _save_as_laid_out(figure: Figure, file: io.BytesIO, **settings: Any) -> None:
    """Save a figure without laying its panels out again, which takes longer than drawing them."""
    engine = figure.get_layout_engine()
    figure.set_layout_engine("none")
    figure.savefig(file, **settings)
    figure.set_layout_engine(engine)


def _wrap_long_names(figure: Figure) -> None:
    """Wrap the ticks, titles and legends that are too wide, and enlarge the figure to hold them.

    Lengths are in pixels. A figure whose texts fit is left as it is.
    """
    visible = [axes for axes in figure.axes if axes.get_visible()]
    wrapped_x = [axes for axes in visible if wrap_tick_labels(axes.xaxis, figure)]
    wrapped_y = [axes for axes in visible if wrap_tick_labels(axes.yaxis, figure)]
    figure.draw_without_rendering()  # This lays the panels out.
    columns = len({round(axes.bbox.x0) for axes in visible})
    rows = len({round(axes.bbox.y0) for axes in visible})

    # What each panel lacks for its wrapped ticks and its wrapped title.
    lacking_width, lacking_height, title_growth = [0.0], [0.0], [0.0]
    for axes in wrapped_x:
        widths = [label.get_window_extent().width for label in axes.get_xticklabels()]
        lacking_width.append(1.1 * max(widths) * len(widths) - axes.bbox.width)
    for axes in wrapped_y:
        heights = [label.get_window_extent().height for label in axes.get_yticklabels()]
        lacking_height.append(1.25 * max(heights) * len(heights) - axes.bbox.height)
    for axes in visible:
        before = axes.title.get_window_extent().height
        wrap(axes.title, axes.bbox.width)
        title_growth.append(axes.title.get_window_extent().height - before)
    extra_width = columns * max(lacking_width)
    extra_height = rows * (max(lacking_height) + max(title_growth))

    for box in figure.legends:
        extent = box.get_window_extent()
        if extent.width > figure.bbox.width:
            entries = box.get_texts()
            across = len({round(entry.get_window_extent().x0) for entry in entries})
            for entry in entries:
                # An entry's marker and spacing take half an inch.
                wrap(entry, figure.bbox.width / across - 0.5 * figure.dpi)
            extra_height += box.get_window_extent().height - extent.height

    if extra_width or extra_height:
        figure.set_figwidth(figure.get_figwidth() + extra_width / figure.dpi)
        figure.set_figheight(figure.get_figheight() + extra_height / figure.dpi)
        figure.draw_without_rendering()


def wrap_tick_labels(axis: Axis, figure: Figure) -> bool:
    """Wrap the labels that would squeeze the panel, and return whether any changed."""
    labels = axis.get_ticklabels()
    before = [label.get_text() for label in labels]
    for label in labels:
        share_of_width = 0.22 if label.get_rotation() == 90 else 0.44
        label.set_text(_escape_missing_glyphs(label.get_text()))
        wrap(label, share_of_width * figure.bbox.width)
    after = [label.get_text() for label in labels]
    if after == before:
        return False
    axis.set_ticks(axis.get_majorticklocs(), after)  # Or the next drawing would undo the change.
    return True


def wrap(text: Text, pixels: float) -> None:
    """Break a text into ever shorter lines, until none is longer than this."""

    def length() -> float:
        extent = text.get_window_extent()
        return extent.height if text.get_rotation() == 90 else extent.width

    lines = text.get_text().split("\n")
    characters = max(len(line) for line in lines)
    while characters > 8 and length() > pixels:
        characters = characters * 9 // 10
        text.set_text("\n".join(textwrap.fill(line, characters) for line in lines))


def _set_subscripts(label: Text) -> None:
    """Write σ_d with a subscript, unless mathtext would misread the rest of the label."""
    words = label.get_text()
    with_math = re.sub(r"\bσ_([a-z])\b", r"$\\mathregular{\\sigma_\1}$", words)
    if with_math != words and "$" not in words and "\\" not in words:
        label.set_text(with_math)
        label.set_parse_math(True)


def _escape_missing_glyphs(words: str) -> str:
    """Write each character that no font has as its code, because empty boxes all look alike."""
    for character in set(words) - _drawable_characters():
        _advise_a_font()
        words = words.replace(character, character.encode("unicode_escape").decode())
    return words


@functools.cache
def _drawable_characters() -> set[str]:
    characters = {"\n"}
    for name in _FONTS:
        font = font_manager.get_font(font_manager.findfont(name))
        characters.update(chr(code) for code in font.get_charmap())
    return characters


@functools.cache  # So that it is said once.
def _advise_a_font() -> None:
    notify(
        "No font of the figures has some characters of a name, so they show their codes. Install "
        f"one that has them ({', '.join(_PREFERRED_FONTS[2:])}), and "
        f"delete fontlist-*.json in {matplotlib.get_cachedir()}."
    )


@styled()
def curves(
    frame: pd.DataFrame,
    x: str,
    y: str,
    by: str,
    *,
    split: Sequence[str] = (),
    columns: int = 2,
    log: bool = True,
    level: float | None = None,
    share: bool | str = True,
) -> Figure:
    """Plot `y` against `x`, with a line for each value of `by` and a panel for each of `split`.

    The columns low and high, if the frame has them, give each line a band. `level` draws a dotted
    horizontal line, `log` makes the x axis logarithmic, and `share` is Matplotlib's `sharey`.
    """
    groups = list(frame.groupby(list(split), sort=False)) if split else [((), frame)]
    names = list(frame[by].unique())
    columns = min(columns, len(groups))
    rows = math.ceil(len(groups) / columns)
    ticks = sorted(frame[x].unique())
    if len(ticks) > 5 and columns > 1:
        ticks = ticks[::2]

    figure, axes = panels(columns, rows, height=1.3 + 2.1 * rows, sharex=True, sharey=share)
    for panel, (title, part) in zip(axes, groups, strict=False):
        for name, line in part.groupby(by, sort=False):
            colour = COLOURS[names.index(name) % len(COLOURS)]
            marker = MARKERS[names.index(name) % len(MARKERS)]
            panel.plot(line[x], line[y], color=colour, marker=marker, markersize=4, label=str(name))
            if "low" in line:
                panel.fill_between(
                    line[x], line["low"], line["high"], color=colour, alpha=0.15, linewidth=0
                )
        if level is not None:
            panel.axhline(level, color=GREY, linestyle=":", linewidth=1)
        if log:
            log_axis(panel, ticks, "")
        panel.set_title("\n".join(map(str, title)), fontsize=10.5)
    for panel in axes[len(groups) :]:
        panel.set_visible(False)
    figure.supxlabel(x, fontsize=10.5)
    figure.supylabel(y, fontsize=10.5)

    # In characters, with six for each entry's marker.
    legend_length = sum(len(str(name)) + 6 for name in names)
    legend(figure, 3 if legend_length > 70 else 5)
    return figure


@styled()
def dot_plot(
    frame: pd.DataFrame,
    value: str,
    label: str | Sequence[str],
    *,
    by: str | None = None,
    split: str | Sequence[str] = (),
    level: float | str | Sequence[float | str] = (),
    columns: int = 1,
    share: Literal["xy", "x", "y", ""] = "x",
) -> Figure:
    """Draw each row of a frame as a dot, with a bar from its columns low to high if it has them.

    Everything keeps the frame's order, and a row without a value is left out.

    Args:
        frame: A row for each dot.
        value: The column to plot. Its name labels the x axis.
        label: The column, or columns, that name the dot's line on the y axis.
        by: A column whose values get a colour, a marker and an entry in the legend.
        split: The column, or columns, whose values get a panel each.
        level: Where to draw a vertical line, or a list of two. A column's name, such as "chance",
            gives each panel its own mean of that column, and names the line in the legend.
        columns: How many panels stand side by side.
        share: The axes that the panels have in common. Without "x" they measure different things,
            so each one's name stands under its x axis, in the place of `value`.
    """
    frame = frame.dropna(subset=value).reset_index(drop=True)
    frame["_line"] = _joined(frame, label, ", ")
    frame["_panel"] = _joined(frame, split, "\n")
    frame["_series"] = _joined(frame, by or (), "")
    series = list(frame["_series"].unique())
    parts = dict(list(frame.groupby("_panel", sort=False)))
    lines = [list((frame if "y" in share else part)["_line"].unique()) for part in parts.values()]

    # Bars on one line would hide each other, so each series moves a little up or down.
    apart = "low" in frame and frame.duplicated(["_panel", "_line"]).any()
    step = min(0.26, 0.6 / len(series)) if apart else 0
    columns = min(columns, len(parts))
    line_height = 0.17 + 0.07 * len(series) if apart else 0.24  # In inches.
    heights = [
        line_height * max(len(names) for names in lines[first : first + columns])
        for first in range(0, len(parts), columns)
    ]
    figure, axes = panels(
        columns,
        len(heights),
        height=0.9 + sum(heights) + (0.5 * len(heights) if split else 0),
        height_ratios=heights,
        sharex="x" in share,
        sharey="y" in share,
    )

    levels = level if isinstance(level, Sequence) and not isinstance(level, str) else [level]
    for panel, (title, part), names in zip(axes, parts.items(), lines, strict=False):
        for name, dots in part.groupby("_series", sort=False):
            k = series.index(name)
            colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
            y = dots["_line"].map(names.index) + step * (k - (len(series) - 1) / 2)
            if "low" in dots:
                panel.hlines(y, dots["low"], dots["high"], colour)
            panel.plot(dots[value], y, marker, color=colour, markersize=5, label=name or None)
        for one, dashes in zip(levels, (":", "--"), strict=False):
            x, entry = (part[one].mean(), one) if isinstance(one, str) else (one, None)
            panel.axvline(x, color=GREY, linestyle=dashes, zorder=1, label=entry)
        rows_axis(panel, names)
        panel.locator_params(axis="x", nbins=5 if columns < 3 else 3)
        if split and "x" not in share:
            panel.set_xlabel(str(title))
        else:
            panel.set_title(str(title), fontsize=10.5)
    for panel in axes[len(parts) :]:
        panel.set_visible(False)
    for panel in axes[len(parts) - columns : len(parts)]:  # Those with nothing below them.
        panel.tick_params(labelbottom=True)

    if "x" in share and columns > 1:
        figure.supxlabel(value, fontsize=10.5)
    elif "x" in share or not split:
        axes[-1].set_xlabel(value)
    if by or any(isinstance(one, str) for one in levels):
        legend(figure)
    return figure


def _joined(frame: pd.DataFrame, columns: str | Sequence[str], separator: str) -> list[str]:
    """Write each row's values in these columns as one text."""
    names = [columns] if isinstance(columns, str) else list(columns)
    return [separator.join(map(str, row)) for row in frame[names].astype(object).to_numpy()]


def cell_names(frame: pd.DataFrame) -> list[str]:
    """Name each row of a frame as "model, dataset"."""
    return list(frame["model"] + ", " + frame["dataset"])


def annotated_grid(
    panel: Axes, grid: pd.DataFrame, colours: str, lowest: float, title: str
) -> None:
    """Draw a heat map with each number in its square. The colour map runs from `lowest` to 1."""
    seaborn.heatmap(
        grid,
        ax=panel,
        vmin=lowest,
        vmax=1,
        cmap=colours,
        cbar=False,
        annot=grid.map(lambda value: f"{value:.2f}".removeprefix("0")),
        fmt="",
        annot_kws={"size": 9.5},
        linewidths=0.4,
        xticklabels=True,
        yticklabels=True,
    )
    panel.set(title=title, xlabel="", ylabel="")
    panel.tick_params(axis="x", length=0, rotation=90)
    panel.tick_params(axis="y", length=0, rotation=0)


def scatter_by_label(
    panel: Axes,
    x: pd.Series | np.ndarray,
    y: pd.Series | np.ndarray,
    labels: pd.Series | np.ndarray,
    *,
    size: float,
    names: tuple[str, str] = ("negative is true", "positive is true"),
) -> None:
    """Draw points with a colour and a marker for each label. `names` are those of 0 and 1."""
    kinds = [(-1, "unlabelled", GREY, "."), (1, names[1], ORANGE, "o"), (0, names[0], BLUE, "x")]
    for label, name, colour, marker in kinds:
        chosen = labels == label
        if chosen.any():
            panel.scatter(
                x[chosen],
                y[chosen],
                size,
                colour,
                marker=marker,
                alpha=0.65,
                linewidths=0.8 if marker == "x" else 0,
                label=name,
                zorder=3,
            )
