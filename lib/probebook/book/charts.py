"""The kinds of figure that several chapters draw."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probebook.book.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    MARKERS,
    ORANGE,
    legend,
    log_axis,
    panels,
    rows_axis,
    styled,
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
def leads(frame: pd.DataFrame, label: str, level: float = 0) -> Figure:
    """Plot a value and its interval for each model and data set, beside a line at `level`."""
    figure, (panel,) = panels(height=1.0 + 0.23 * len(frame))
    y = np.arange(len(frame))
    panel.axvline(level, color=INK, linewidth=1)
    panel.hlines(y, frame["low"], frame["high"], BLUE)
    panel.plot(frame["value"], y, "o", color=BLUE)
    panel.set_xlabel(label)
    panel.locator_params(axis="x", nbins=6)
    rows_axis(panel, cell_names(frame))
    return figure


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


@styled()
def output_histograms(histograms: pd.DataFrame) -> Figure:
    """Plot a histogram of a probe's outputs for each value of the column states.

    A row is a bin: the column "from" is its left edge, and "share" is its height.
    """
    groups = histograms.groupby("states", sort=False)
    columns = min(groups.ngroups, 2)
    rows = groups.ngroups // columns
    figure, axes = panels(columns, rows, height=0.5 + 2.4 * rows, sharey=True)
    for panel, (states, bins) in zip(axes, groups, strict=True):
        panel.bar(bins["from"], bins["share"], 1 / len(bins), align="edge", color=BLUE)
        panel.set(title=states, xlabel="output on one statement", xlim=(0, 1))
    for panel in axes[::columns]:
        panel.set_ylabel("share of statements")
    return figure
