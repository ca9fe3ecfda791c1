"""Lines with bands, against a count or a share."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from probebook.book.style import COLOURS, GREY, MARKERS, legend, log_axis, panels, styled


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
    """A line for each value of `by`, in a panel for each value of `split`.

    The columns low and high, if there are any, give a band. `level` draws a dotted line.
    """
    groups = list(frame.groupby(list(split), sort=False)) if split else [((), frame)]
    columns, names = min(columns, len(groups)), list(frame[by].unique())
    rows = -(-len(groups) // columns)
    figure, axes = panels(columns, rows, height=1.3 + 2.1 * rows, sharex=True, sharey=share)
    for panel, (title, part) in zip(axes, groups, strict=False):
        for name, line in part.groupby(by, sort=False):
            colour, marker = (looks[names.index(name) % len(looks)] for looks in (COLOURS, MARKERS))
            panel.plot(line[x], line[y], color=colour, marker=marker, markersize=4, label=str(name))
            if "low" in line:
                panel.fill_between(
                    line[x], line["low"], line["high"], color=colour, alpha=0.15, linewidth=0
                )
        if level is not None:
            panel.axhline(level, color=GREY, linestyle=":", linewidth=1)
        if log:
            ticks = sorted(frame[x].unique())
            log_axis(panel, ticks[:: 2 if len(ticks) > 5 and columns > 1 else 1], "")
        panel.set_title("\n".join(map(str, title)), fontsize=10.5)
    for panel in axes[len(groups) :]:
        panel.set_visible(False)
    figure.supxlabel(x, fontsize=10.5)
    figure.supylabel(y, fontsize=10.5)
    legend(figure, 3 if sum(len(str(name)) + 6 for name in names) > 70 else 5)
    return figure
