"""Figures for the open questions and the checks."""

import math

import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probebook.book.style import (
    BLUE,
    COLOURS,
    MARKERS,
    ORANGE,
    legend,
    panels,
    rows_axis,
    styled,
)


@styled()
def carried(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby("model", sort=False)
    columns = min(groups.ngroups, 2)
    rows = math.ceil(groups.ngroups / columns)
    figure, axes = panels(columns, rows, height=1.3 + 2.2 * rows, sharex=True, sharey=True)
    names = frame["from"].unique()
    for panel, (model, routes) in zip(axes, groups, strict=False):
        grid = routes.pivot_table("accuracy", "from", "to").reindex(index=names, columns=names)
        _annotated(panel, grid, "PuOr", 0, str(model))
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel("tested on", fontsize=10.5)
    figure.supylabel("fitted on", fontsize=10.5)
    return figure


@styled()
def pairwise(frame: pd.DataFrame) -> Figure:
    figure, axes = panels(2, height=3.7, sharey=True)
    for panel, (column, lowest) in zip(axes, {"cosine": 0, "agreement": 0.5}.items(), strict=True):
        grid = frame.pivot_table(column, "second", "first")
        grid = grid.reindex(index=frame["second"].unique(), columns=frame["first"].unique())
        _annotated(panel, grid, "Blues", lowest, column)
    return figure


@styled()
def truth_or_word(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby(["states", "condition"], sort=False)
    rows = frame["states"].nunique()
    figure, axes = panels(3, rows, height=1.2 + 1.75 * rows, sharex=True, sharey=True)
    looks = {"truth": (BLUE, "o", -0.12), "word": (ORANGE, "s", 0.12)}
    for panel, ((states, condition), scores) in zip(axes, groups, strict=True):
        for target, some in scores.groupby("target"):
            colour, marker, shift = looks[str(target)]
            y = np.arange(len(some)) + shift
            panel.hlines(y, some["low"], some["high"], colour)
            panel.plot(
                some["accuracy"], y, marker, color=colour, markersize=5, label=f"the {target}"
            )
        rows_axis(panel, list(some["method"]))
        panel.set_title(f"{states}\n{str(condition).split(', ')[-1]}", fontsize=10)
        panel.set(xlim=(0.47, 1.03), xticks=[0.5, 0.75, 1], xticklabels=["0.5", "0.75", "1"])
    figure.supxlabel("test accuracy", fontsize=10.5)
    legend(figure)
    return figure


@styled()
def flatness(frame: pd.DataFrame) -> Figure:
    figure, (panel,) = panels(height=3.6)
    for k, (model, cells) in enumerate(frame.groupby("model", sort=False)):
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
        panel.scatter(cells["flatness"], cells["accuracy"], 40, colour, marker=marker, label=model)
    panel.set(xlabel="second eigenvalue, as a share of the first", ylabel="test accuracy")
    legend(figure, 2)
    return figure


def _annotated(panel: Axes, grid: pd.DataFrame, colours: str, lowest: float, title: str) -> None:
    texts = grid.map(lambda value: f"{value:.2f}".removeprefix("0"))
    seaborn.heatmap(
        grid, vmin=lowest, vmax=1, cmap=colours, cbar=False, annot=texts, fmt="", ax=panel,
        annot_kws={"size": 9.5}, linewidths=0.4, xticklabels=True, yticklabels=True,
    )  # fmt: skip
    panel.set(title=title, xlabel="", ylabel="")
    panel.tick_params(axis="x", length=0, rotation=90)
    panel.tick_params(axis="y", length=0, rotation=0)
