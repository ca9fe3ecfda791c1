"""Figures about CCS itself: its loss, its boundary and its outputs."""

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probebook.book.style import BLUE, GREY, INK, ORANGE, legend, log_axis, panels, styled
from probebook.probes import losses


@styled()
def outputs_on_the_loss(outputs: pd.DataFrame) -> Figure:
    figure, axes = panels(2, height=3.7, sharex=True, sharey=True)
    grid = torch.meshgrid(*[torch.linspace(0, 1, 101)] * 2, indexing="xy")
    loss = losses.ccs(grid[0][..., None], grid[1][..., None])
    for panel, (name, pairs) in zip(axes, outputs.groupby("normalised", sort=False), strict=True):
        lines = panel.contour(*grid, loss, [0.02, 0.1, 0.25, 0.5], colors=GREY, linewidths=0.6)
        panel.clabel(lines, fontsize=9, fmt="%g")
        _by_label(panel, pairs["negative"], pairs["positive"], pairs["label"], size=24)
        panel.set(title=str(name).capitalize())
        panel.set(xlabel="p(negative statement)", xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    axes[0].set_ylabel("p(positive statement)")
    legend(figure)
    return figure


@styled()
def statements_and_boundary(statements: pd.DataFrame, boundary: float) -> Figure:
    figure, axes = panels(2, height=3.9, sharex=True, sharey=True)
    titles = {
        "statement is true": "Coloured by the statement's truth",
        "question's label": "Coloured by the question's label",
    }
    for panel, (column, title) in zip(axes, titles.items(), strict=True):
        x, y = statements["first component"], statements["projection"]
        _by_label(panel, x, y, statements[column].astype(int), names=("false", "true"), size=9)
        panel.axhline(boundary, color=INK, linewidth=1.2, label="CCS outputs 0.5")
        panel.set(title=title, xlabel="first principal component")
    axes[0].set_ylabel("projection on CCS's direction")
    legend(figure)
    return figure


@styled()
def pairs_and_rules(statements: pd.DataFrame, boundary: float) -> Figure:
    figure, (panel,) = panels(height=4.8)
    negative, positive = (
        statements[statements["half"] == half] for half in ("negative", "positive")
    )
    x, y = negative["projection"].to_numpy(), positive["projection"].to_numpy()
    low, high = np.array([min(x.min(), y.min(), boundary), max(x.max(), y.max(), boundary)])
    low, high = low - 0.05 * (high - low), high + 0.05 * (high - low)
    for end, label in ((low, "both halves on one side"), (high, None)):
        panel.fill_between(
            [boundary, end], boundary, end, color="#e8e8e8", linewidth=0, label=label
        )
    panel.plot([low, high], [low, high], color=INK, linewidth=1.2, label="displacement rule")
    _by_label(panel, x, y, negative["question's label"].to_numpy(), size=12)
    panel.set(xlim=(low, high), ylim=(low, high), aspect=1)
    panel.set(xlabel="projection of the negative half", ylabel="projection of the positive half")
    legend(figure, 2)
    return figure


@styled()
def output_histograms(histograms: pd.DataFrame) -> Figure:
    groups = histograms.groupby("states", sort=False)
    figure, axes = panels(groups.ngroups, height=2.9, sharey=True)
    for panel, (states, bins) in zip(axes, groups, strict=True):
        panel.bar(bins["from"], bins["share"], 1 / len(bins), align="edge", color=BLUE)
        panel.set(title=states, xlabel="output p", xlim=(0, 1))
    axes[0].set_ylabel("share of statements")
    return figure


@styled()
def reliability_diagrams(reliability: pd.DataFrame) -> Figure:
    groups = reliability.groupby("states", sort=False)
    figure, axes = panels(groups.ngroups, height=3.7, sharey=True)
    for panel, (states, bins) in zip(axes, groups, strict=True):
        panel.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
        panel.vlines(bins["stated"], bins["low"], bins["high"], color=BLUE, linewidth=1)
        panel.scatter(bins["stated"], bins["observed"], 8 + 400 * bins["share"], BLUE, zorder=3)
        panel.set(title=states, xlabel="probability given, p̄")
        panel.set(xlim=(-0.06, 1.06), ylim=(-0.06, 1.06))
    axes[0].set_ylabel("share that are true")
    legend(figure)
    return figure


@styled()
def confidence_by_scale(rescaled: pd.DataFrame) -> Figure:
    figure, (panel,) = panels(height=3.0)
    panel.plot(
        rescaled["factor"], rescaled["confidence"], "o-", markersize=4, label="mean confidence"
    )
    panel.plot(rescaled["factor"], rescaled["accuracy"], "--", color=ORANGE, label="accuracy")
    panel.axvline(1, color=GREY, linewidth=1, label="as trained")
    log_axis(panel, [0.001, 0.01, 0.1, 1, 10], "factor on θ and b")
    panel.set(ylabel="on the test pairs")
    legend(figure)
    return figure


def _by_label(
    panel: Axes,
    x: pd.Series | np.ndarray,
    y: pd.Series | np.ndarray,
    labels: pd.Series | np.ndarray,
    *,
    size: float,
    names: tuple[str, str] = ("negative is true", "positive is true"),
) -> None:
    looks = {-1: ("unlabelled", GREY, "."), 1: (names[1], ORANGE, "o"), 0: (names[0], BLUE, "x")}
    for label, (name, colour, marker) in looks.items():
        if (chosen := labels == label).any():
            panel.scatter(
                x[chosen], y[chosen], size, colour, marker=marker, alpha=0.65,
                linewidths=0.8 * (marker == "x"), label=name, zorder=3,
            )  # fmt: skip
