"""One look for every figure."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import PIL.Image
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.rcsetup import cycler

from probebook.book import lettering

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
)
INK, GREY, PALE = "#222222", "#777777", "#dddddd"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")
WIDTH = 6.6  # In inches.

_SETTINGS: Any = {
    **seaborn.axes_style("ticks"),
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "font.family": lettering.FONT,
    "font.size": 10.5,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # A $ in a model's or a file's name stays a $.
}


@contextmanager
def styled() -> Iterator[None]:
    """A context, or a decorator, in which figures take the book's style."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        # `png` mends both before it draws for good.
        warnings.filterwarnings("ignore", "Glyph .* missing from|constrained_layout not applied")
        yield


def panels(
    columns: int = 1, rows: int = 1, *, height: float = 3.3, **shared: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).flat)


def legend(figure: Figure, columns: int = 4) -> None:
    """One legend above all the panels, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    legend_of(figure, entries.values(), entries, columns)


def legend_of(figure: Figure, handles: Any, labels: Any, columns: int) -> Legend:
    return figure.legend(
        handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2,
        handletextpad=0.4,
    )  # fmt: skip


def log_axis(axes: Axes, ticks: Sequence[float], label: str) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel(label)


def lambda_position(lam: Any) -> Any:
    """Where λ lies on `lambda_axis`, which stretches the approach to 1."""
    return -np.log10(1 - np.asarray(lam, np.float64))


def lambda_axis(axes: Axes) -> None:
    ticks = (0, 0.5, 0.9, 0.99, 0.999)
    axes.set_xticks(lambda_position(ticks), [f"{tick:g}" for tick in ticks])
    axes.set(xlabel="λ", xlim=(-0.12, 3.12))


def rows_axis(axes: Axes, names: Sequence[str]) -> None:
    """A line for each name, from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color=PALE, linewidth=0.6)
    axes.set_axisbelow(True)


def png(figure: Figure) -> bytes:
    """On white, so that it reads the same in the dark theme."""
    with styled():
        figure.set_dpi(170)
        lettering.prepare(figure)
        picture = drawn(figure)
        if lettering.make_room(figure):
            picture = drawn(figure)
    return compact(picture)


def drawn(figure: Figure) -> io.BytesIO:
    picture, options = io.BytesIO(), {"compress_level": 0}  # `compact` compresses it.
    figure.savefig(picture, format="png", dpi=figure.dpi, facecolor="white", pil_kwargs=options)
    return picture


def compact(picture: io.BytesIO) -> bytes:
    """A palette takes a third of the room, in the notebooks and in their history."""
    image = PIL.Image.open(picture).convert("RGB")
    image = image.quantize(method=PIL.Image.Quantize.MAXCOVERAGE, dither=PIL.Image.Dither.NONE)
    image.save(content := io.BytesIO(), "png")
    return content.getvalue()
