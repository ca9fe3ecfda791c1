"""Figures that compare the eight methods."""

import math

import numpy as np
import pandas as pd
import seaborn
from matplotlib.figure import Figure

from probebook.book.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    SKY,
    lambda_axis,
    lambda_position,
    legend,
    panels,
    rows_axis,
    styled,
)


@styled()
def dots(table: pd.DataFrame, label: str) -> Figure:
    """A panel for each model of Table 1 or 2, with a dot for each method."""
    groups = table[table["row"] != "Average"].groupby("row", sort=False)
    columns = min(groups.ngroups, 2)
    rows = math.ceil(groups.ngroups / columns)
    figure, axes = panels(columns, rows, height=0.8 + 2.2 * rows, sharex=True, sharey=True)
    for panel, (model, methods) in zip(axes, groups, strict=False):
        y = np.arange(len(methods))
        if methods["paper"].notna().any():
            panel.plot(methods["paper"], y, "s", color=GREY, fillstyle="none", label="the paper's")
        panel.plot(methods["ours"], y, "o", color=BLUE, label="ours")
        panel.set_title(str(model))
        rows_axis(panel, list(methods["method"]))
    for panel in axes[groups.ngroups :]:
        panel.set_visible(False)
    figure.supxlabel(label, fontsize=10.5)
    legend(figure)
    return figure


@styled()
def heat_maps(values: pd.DataFrame, label: str, lowest: float) -> Figure:
    """Every cell and method: ours and, beside it, the paper's."""
    sources = {"ours": "Ours", "paper": "The paper's"}
    shown = [source for source in sources if values[source].notna().any()]
    values = values.assign(cell=_cell_names(values))
    cells, methods = values["cell"].unique(), values["method"].unique()
    figure, axes = panels(len(shown), height=1.9 + 0.23 * len(cells), sharey=True)
    for panel, source in zip(axes, shown, strict=True):
        grid = values.pivot_table(source, "cell", "method").reindex(index=cells, columns=methods)
        seaborn.heatmap(
            grid, vmin=lowest, vmax=1, cmap="viridis", cbar=False, ax=panel, linewidths=0.4,
            xticklabels=True, yticklabels=True,
        )  # fmt: skip
        panel.set(title=sources[source], xlabel="", ylabel="")
        panel.tick_params(length=0, labelsize=9.5)
        panel.tick_params(axis="x", rotation=90)
        panel.tick_params(axis="y", rotation=0)
    figure.colorbar(axes[0].collections[0], ax=axes, label=label, aspect=max(2 * len(cells), 8))
    return figure


@styled()
def leads(frame: pd.DataFrame, label: str, level: float = 0) -> Figure:
    """A value and its interval for each cell."""
    figure, (panel,) = panels(height=1.0 + 0.23 * len(frame))
    y = np.arange(len(frame))
    panel.axvline(level, color=INK, linewidth=1)
    panel.hlines(y, frame["low"], frame["high"], BLUE)
    panel.plot(frame["value"], y, "o", color=BLUE)
    panel.set_xlabel(label)
    rows_axis(panel, _cell_names(frame))
    return figure


@styled()
def seed_spread(frame: pd.DataFrame) -> Figure:
    figure, (panel,) = panels(height=1.3 + 0.23 * len(frame))
    y = np.arange(len(frame))
    panel.hlines(y, frame["lowest"], frame["highest"], SKY, linewidth=6, label="range of 20 seeds")
    panel.plot(frame["median"], y, "|", color=INK, markersize=10, label="their median")
    panel.plot(
        frame["best of ten"], y, "o", color=ORANGE, markersize=5, label="best of ten by loss"
    )
    panel.set_xlabel("CCS's test accuracy")
    rows_axis(panel, _cell_names(frame))
    legend(figure)
    return figure


@styled()
def chosen_lambdas(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby("method", sort=False)
    figure, (panel,) = panels(height=1.3 + 0.23 * len(frame) / groups.ngroups)
    looks = [(".", INK, "full"), ("o", ORANGE, "none"), ("x", BLUE, "full")]
    for (search, cells), (marker, colour, fill) in zip(groups, looks, strict=False):
        x, y = lambda_position(cells["lambda"]), np.arange(len(cells))
        panel.plot(x, y, marker, color=colour, fillstyle=fill, markersize=8, label=search)
    rows_axis(panel, _cell_names(cells))
    lambda_axis(panel)
    legend(figure)
    return figure


def _cell_names(frame: pd.DataFrame) -> list[str]:
    return list(frame["model"] + ", " + frame["dataset"])
