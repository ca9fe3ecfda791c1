"""Figures about Gaussian Process Probes."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probebook.book.style import (
    BLUE,
    COLOURS,
    INK,
    MARKERS,
    ORANGE,
    legend,
    log_axis,
    panels,
    styled,
)
from probebook.vision import scenes

_MEASURES = {
    "judged": "judged probability",
    "alea": "alea (fuzziness)",
    "episteme": "episteme (sureness)",
}


@styled()
def priors(frame: pd.DataFrame) -> Figure:
    groups = frame.groupby("eps")
    figure, axes = panels(groups.ngroups, height=2.9, sharey=True)
    for panel, (eps, bins) in zip(axes, groups, strict=True):
        edges = [*bins["from"], 1]
        panel.stairs(bins["GPP"], edges, fill=True, color=BLUE, alpha=0.7, label="GPP's prior")
        panel.stairs(bins["Beta"], edges, color=ORANGE, linewidth=1.8, label="Beta(ε, ε)")
        panel.set(title=f"ε = {eps:g}", xlabel="g")
    axes[0].set_ylabel("probability of the bin")
    legend(figure)
    return figure


@styled()
def strength(frame: pd.DataFrame) -> Figure:
    figure, (panel,) = panels(height=3.0)
    panel.plot(frame["strength"], frame["GPP"], "o-", markersize=4, label="GPP")
    panel.plot(frame["strength"], frame["Beta"], "--", label="Beta(ε + s, ε)")
    log_axis(panel, [0.01, 0.1, 1, 10, 100], "strength s")
    panel.set_ylabel("mean of g")
    legend(figure)
    return figure


@styled()
def accumulating(frame: pd.DataFrame) -> Figure:
    figure, axes = panels(3, height=3.1)
    for panel, (column, title) in zip(axes, _MEASURES.items(), strict=True):
        for (share, line), marker in zip(frame.groupby("share"), MARKERS, strict=False):
            panel.plot(
                range(len(line)),
                line[column],
                marker=marker,
                markersize=4,
                label=f"{share:.0%} positive",
            )
        panel.set_xticks(range(0, len(line), 2), list(line["observations"].astype(str))[::2])
        panel.set(title=title, xlabel="observations")
    legend(figure)
    return figure


@styled()
def plane(grid: pd.DataFrame, observed: pd.DataFrame, places: pd.DataFrame) -> Figure:
    figure, axes = panels(3, height=3.5, sharex=True, sharey=True)
    for panel, (column, title) in zip(axes, _MEASURES.items(), strict=True):
        values = grid.pivot_table(column, "y", "x")
        filled = panel.contourf(values.columns, values.index, values, 12, cmap="cividis")
        figure.colorbar(
            filled, ax=panel, location="bottom", ticks=list(filled.levels)[1::4], format="{x:.2g}"
        )
        for label, marker in ((0, "x"), (1, "o")):
            points = observed[observed["label"] == label]
            x, y = points["x"], points["y"] + 0.8 * (label - 0.5)
            colour = "#e8590c" if label else "#19c2ff"
            panel.plot(x, y, marker, markersize=3.5, color=colour, label=f"label {label}")
        for name, x, y in places[["query", "x", "y"]].itertuples(index=False):
            box = {"boxstyle": "circle,pad=0.12", "facecolor": "white", "edgecolor": INK}
            panel.text(x, y, name[0], ha="center", va="center", bbox=box, fontsize=9)
        panel.set(title=title, xlabel="first feature")
    axes[0].set_ylabel("second feature")
    legend(figure)
    return figure


@styled()
def gallery(images: scenes.Images) -> Figure:
    figure, (panel,) = panels(height=1.8)
    panel.imshow(np.vstack([np.hstack(list(row)) for row in np.split(images, 2)]))
    panel.set_axis_off()
    return figure


@styled()
def episteme_against_judged(queries: pd.DataFrame) -> Figure:
    figure, axes = panels(2, height=3.5, sharex=True)
    counts = list(queries["observations"].unique())
    for panel, (method, points) in zip(axes, queries.groupby("method", sort=False), strict=True):
        for count, colour, marker in zip(counts, COLOURS, MARKERS, strict=False):
            some = points[points["observations"] == count]
            panel.scatter(
                some["judged"], some["episteme"], 12, colour, marker=marker, alpha=0.6,
                linewidths=0, label=f"{count} observations",
            )  # fmt: skip
        panel.set(title=method, xlabel="judged probability", xlim=(0, 1))
    axes[0].set_ylabel("episteme")
    legend(figure)
    return figure
