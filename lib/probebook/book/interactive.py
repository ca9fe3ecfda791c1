"""A figure with a slider, drawn by Plotly from numbers that a chapter has already computed.

A notebook stores only Plotly's description of it, beside the picture that stands in for it. The
book serves plotly.js from the installed package, and only the pages with a slider load it.
"""

import json
import shutil
from collections.abc import Iterable, MutableMapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from nbformat import NotebookNode

from probebook.book import markup, style

MIME = "application/vnd.plotly.v1+json"
_LIBRARY = "plotly.min.js"


class Step(NamedTuple):
    """One position of the slider. Every step has the same `traces`, at other x and y."""

    tick: str
    reading: str
    traces: Sequence[go.Scatter]


def panels(top: dict[str, Any], *below: dict[str, Any]) -> go.Figure:
    """One wide panel over a row of small ones. Each is given as its axes, `x` and `y`."""
    figure = go.Figure()
    figure.update_layout(
        template="none", height=500, margin={"l": 40, "r": 14, "t": 48, "b": 44}, dragmode=False,
        font={"size": 12, "color": style.INK}, paper_bgcolor="white", plot_bgcolor="white",
        legend={"orientation": "h", "x": 0.5, "xanchor": "center", "y": 1.01, "yanchor": "bottom"},
        legend_bgcolor="rgba(0, 0, 0, 0)",
    )  # fmt: skip
    plain = {"ticks": "outside", "ticklen": 3, "showline": True, "fixedrange": True}
    plain |= {"showgrid": False, "zeroline": False}
    gap = 0.12
    width = (1 + gap) / len(below) - gap
    for index, axes in enumerate([top, *below]):
        left, suffix = (index - 1) * (width + gap), str(index + 1) if index else ""
        across, up = ([left, min(left + width, 1)], [0, 0.29]) if index else ([0, 1], [0.53, 1])
        figure.layout[f"xaxis{suffix}"] = plain | {"domain": across, "anchor": f"y{suffix}"}
        figure.layout[f"yaxis{suffix}"] = plain | {"domain": up, "anchor": f"x{suffix}"}
        for name in "xy":
            axis = figure.layout[f"{name}axis{suffix}"]
            axis.update(axes.get(name, {}), title_standoff=4, title_font_size=12, tickangle=0)
        if index:  # Above the panel, where a phone has room for it.
            figure.add_annotation(
                text=axes["title"], x=sum(across) / 2, y=up[1], xref="paper", yref="paper",
                xanchor="center", yanchor="bottom", showarrow=False,
            )  # fmt: skip
    return figure


def trace(panel: int, x: Any, y: Any, colour: str, name: str = "", **look: Any) -> go.Scatter:
    """A line in that panel, or points with `mode="markers"`. A `name` goes in the legend."""
    x, y = (np.asarray(values, np.float64).round(3).tolist() for values in (x, y))
    drawn = go.Scatter(
        x=x, y=y, xaxis=f"x{panel + 1}", yaxis=f"y{panel + 1}", name=name, showlegend=bool(name),
        mode="lines", line_color=colour, marker_color=colour, hoverinfo="skip", cliponaxis=False,
    )  # fmt: skip
    return drawn.update(look)


def slider(figure: go.Figure, name: str, steps: Sequence[Step], guide: str) -> dict[str, Any]:
    """What `show` takes as its `slider`. `guide` tells the reader what to do, and what moves."""
    moving = [len(figure.data) + index for index in range(len(steps[0].traces))]
    positions = [
        {
            "label": step.tick,
            "name": step.reading,
            "method": "restyle",
            "args": [{axis: [list(one[axis]) for one in step.traces] for axis in "xy"}, moving],
        }
        for step in steps
    ]
    control = {"steps": positions, "currentvalue": {"prefix": f"{name}: "}, "pad": {"t": 40}}
    whole = go.Figure(figure)
    whole.for_each_yaxis(lambda axis: _hold_still(axis, figure))
    whole.add_traces(list(steps[0].traces))
    whole.update_layout(sliders=[control | {"name": name}], meta={"guide": guide})
    return {MIME: json.loads(whole.to_json())}


def _hold_still(axis: go.layout.YAxis, figure: go.Figure) -> None:
    """Fit an axis to the traces that stay, or it would shift with those that move."""
    if axis.range is None:
        name = axis.plotly_name.replace("axis", "")
        values = np.concatenate([one.y for one in figure.select_traces({"yaxis": name})])
        room = 0.08 * np.ptp(values) or 0.05
        axis.range = [values.min() - room, values.max() + room]


def take_html(bundle: MutableMapping[str, Any]) -> str:
    """Remove an output's slider, if it has one, and return what draws it on a chapter's page."""
    if (described := bundle.pop(MIME, None)) is None:
        return ""
    scripts = (f'<script defer src="../_static/{s}"></script>' for s in (_LIBRARY, "slider.js"))
    return (
        '<div class="slider tex2jax_ignore mathjax_ignore" hidden '
        f'data-figure="{markup.text(json.dumps(described, separators=(",", ":")))}"></div>'
        f'<link rel="stylesheet" href="../_static/slider.css">{"".join(scripts)}'
    )


def copy_library(notebooks: Iterable[NotebookNode], static: Path) -> None:
    """Put plotly.js among the book's static files, if any page needs it."""
    outputs = (out for one in notebooks for cell in one.cells for out in cell.get("outputs", ()))
    if any(MIME in output.get("data", ()) for output in outputs):
        with resources.as_file(resources.files("plotly") / "package_data" / _LIBRARY) as source:
            shutil.copyfile(source, static / _LIBRARY)
