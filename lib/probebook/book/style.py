"""Draw the book's figures with Matplotlib, in one style and with room for any model's name.

A chapter decorates its drawing function with `styled`, starts the figure with `panels`, and hands
it to `display.show`, which calls `png`.
"""

import functools
import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import PIL.Image
import seaborn
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from probebook.errors import notify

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
    "text.parse_math": False,  # A $ in a model's or a file's name stays a $.
}


@contextmanager
def styled() -> Iterator[None]:
    """Give the book's style to the figures drawn in this context, or in the decorated function."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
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
        figure.savefig(drawing, format="png", dpi=figure.dpi, facecolor="white")

    # With a palette of 256 colours it takes a third of the room in a notebook.
    image = PIL.Image.open(drawing).convert("RGB")
    image = image.quantize(method=PIL.Image.Quantize.MAXCOVERAGE, dither=PIL.Image.Dither.NONE)
    smaller = io.BytesIO()
    image.save(smaller, "png")
    return smaller.getvalue()


def _wrap_long_names(figure: Figure) -> None:
    """Wrap the ticks, titles and legends that are too wide, and enlarge the figure to hold them.

    Lengths are in pixels. A figure whose texts fit is left as it is.
    """
    visible = [axes for axes in figure.axes if axes.get_visible()]
    wrapped_x = [axes for axes in visible if _wrap_tick_labels(axes.xaxis, figure)]
    wrapped_y = [axes for axes in visible if _wrap_tick_labels(axes.yaxis, figure)]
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
        _wrap(axes.title, axes.bbox.width)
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
                _wrap(entry, figure.bbox.width / across - 0.5 * figure.dpi)
            extra_height += box.get_window_extent().height - extent.height

    figure.set_figwidth(figure.get_figwidth() + extra_width / figure.dpi)
    figure.set_figheight(figure.get_figheight() + extra_height / figure.dpi)


def _wrap_tick_labels(axis: Axis, figure: Figure) -> bool:
    """Wrap the labels that would squeeze the panel, and return whether any changed."""
    labels = axis.get_ticklabels()
    before = [label.get_text() for label in labels]
    for label in labels:
        share_of_width = 0.22 if label.get_rotation() == 90 else 0.44
        label.set_text(_escape_missing_glyphs(label.get_text()))
        _wrap(label, share_of_width * figure.bbox.width)
    after = [label.get_text() for label in labels]
    if after == before:
        return False
    axis.set_ticks(axis.get_majorticklocs(), after)  # Or the next drawing would undo the change.
    return True


def _wrap(text: Text, pixels: float) -> None:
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
