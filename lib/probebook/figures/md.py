"""Figures about the MD loss."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

from probebook.book.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    lambda_axis,
    lambda_position,
    legend,
    log_axis,
    panels,
    styled,
)


@styled()
def saturation(pairs: pd.DataFrame) -> Figure:
    """`pairs` has two rows, of the logits `negative` and `positive`."""
    figure, (panel,) = panels(height=3.1)
    logits = np.linspace(-4, 7, 200)
    panel.plot(logits, expit(logits), color=INK, linewidth=1.2)
    for ends, colour in zip(
        pairs[["negative", "positive"]].to_numpy(), (BLUE, ORANGE), strict=True
    ):
        outputs = expit(ends)
        label = f"midpoint {ends.mean():g}: outputs differ by {outputs[1] - outputs[0]:.2f}"
        panel.plot(ends, outputs, "o", color=colour, markersize=8, label=label, zorder=3)
        panel.vlines(ends, 0, outputs, colour, ":", linewidth=1)
        panel.hlines(outputs, -4, ends, colour, ":", linewidth=1)
        panel.plot(
            ends,
            [0, 0],
            [-4, -4],
            outputs,
            color=colour,
            linewidth=7,
            solid_capstyle="butt",
            clip_on=False,
        )
    panel.set(xlim=(-4, 7), ylim=(0, 1.05), xlabel="logit θᵀφ + b", ylabel="output p")
    legend(figure, 1)
    return figure


@styled()
def frontier(probes: pd.DataFrame) -> Figure:
    figure, (panel,) = panels(height=3.8)
    md, ccs, random = (probes[probes["method"] == name] for name in ("MD", "CCS", "Random"))
    panel.plot(md["sigma_m"], md["sigma_d"], ".-", color=BLUE, label="exact MD, along λ")
    for _, row in md[md["lambda"].isin([0, 0.9, 0.99, 0.999])].iterrows():
        panel.annotate(
            f"λ = {row['lambda']:g}", (row["sigma_m"], row["sigma_d"]), (-4, 7),
            textcoords="offset points", ha="right", color=BLUE,
        )  # fmt: skip
    panel.scatter(ccs["sigma_m"], ccs["sigma_d"], 30, ORANGE, marker="^", label="CCS", zorder=3)
    panel.scatter(random["sigma_m"], random["sigma_d"], 24, GREY, marker="x", label="random")
    panel.set(xscale="log", yscale="log", ylabel="σ_d, the size of the displacements")
    panel.margins(0.2, 0.12)
    ticks = [digit * 10.0**power for power in range(-6, 4) for digit in (1, 3)]
    (left, right), (bottom, top) = panel.get_xlim(), panel.get_ylim()
    log_axis(panel, [t for t in ticks if left <= t <= right], "σ_m, the size of the midpoints")
    panel.set_yticks(shown := [t for t in ticks if bottom <= t <= top], [f"{t:g}" for t in shown])
    legend(figure)
    return figure


@styled()
def along_lambda(probes: pd.DataFrame) -> Figure:
    labels = {"cosine": "mean cosine to CCS", "accuracy": "test accuracy"}
    columns = [column for column in labels if column in probes]
    figure, axes = panels(len(columns), height=3.3)
    md, ccs, random = (probes[probes["method"] == name] for name in ("MD", "CCS", "Random"))
    for panel, column in zip(axes, columns, strict=True):
        panel.plot(lambda_position(md["lambda"]), md[column], ".-", color=BLUE, label="exact MD")
        panel.axhline(ccs[column].mean(), color=ORANGE, linestyle="--", label="CCS")
        panel.axhline(random[column].mean(), color=GREY, linestyle=":", label="random")
        panel.set_ylabel(labels[column])
        lambda_axis(panel)
    axes[0].set_ylim(0, 1.02)
    legend(figure)
    return figure


@styled()
def convergence(frame: pd.DataFrame) -> Figure:
    figure, (left, right) = panels(2, height=3.1)
    x = lambda_position(frame["lambda"])
    left.plot(x, frame["cosine of Adam to exact"], "o-", color=GREEN)
    left.set(ylabel="cosine of Adam to exact", ylim=(0, 1.05))
    right.plot(x, frame["exact accuracy"], "o-", color=BLUE, label="exact")
    right.plot(x, frame["Adam accuracy"], "s--", color=ORANGE, markerfacecolor="none", label="Adam")
    right.set_ylabel("test accuracy")
    lambda_axis(left)
    lambda_axis(right)
    legend(figure)
    return figure
