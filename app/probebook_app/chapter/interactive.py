"""Draw a figure with a slider, with Plotly, from numbers that a chapter has already computed.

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

from probebook_app.chapter import markup, numbers, plots

MIME = "application/vnd.plotly.v1+json"
_PLOTLY_SCRIPT = "plotly.min.js"
_PLAIN_AXIS = {
    "ticks": "outside",
    "ticklen": 3,
    "showline": True,
    "fixedrange": True,
    "showgrid": False,
    "zeroline": False,
}


# In a chapter


class Step(NamedTuple):
    """One position of the slider.

    `tick` labels it on the slider, and `reading` says in words what it shows. Every step has the
    same `traces`, at other x and y.
    """

    tick: str
    reading: str
    traces: Sequence[go.Scatter]


def panels(top: dict[str, Any], *below: dict[str, Any]) -> go.Figure:
    """Make a figure with one wide panel over a row of small ones.

    A panel is given as a dict, in which "x" and "y" hold Plotly's settings for its axes. A small
    one also has a "title".
    """
    figure = _empty_figure(height=500)
    # Positions are shares of the figure's width and height.
    _add_panel(figure, "", top, x_domain=[0, 1], y_domain=[0.53, 1])
    _add_row(figure, below, first_number=2, height=0.29)
    return figure


def row(*side_by_side: dict[str, Any]) -> go.Figure:
    """Make a figure with one row of panels, each given as a small one is to `panels`."""
    figure = _empty_figure(height=310)
    _add_row(figure, side_by_side, first_number=1, height=0.84)
    return figure


def _empty_figure(height: int) -> go.Figure:
    """Make a figure in the book's style, this many pixels high."""
    return go.Figure().update_layout(
        template="none",
        height=height,
        margin={"l": 40, "r": 14, "t": 48, "b": 44},
        dragmode=False,
        font={"size": 12, "color": plots.INK},
        paper_bgcolor="white",
        plot_bgcolor="white",
        legend={"orientation": "h", "x": 0.5, "xanchor": "center", "y": 1.01, "yanchor": "bottom"},
        legend_bgcolor="rgba(0, 0, 0, 0)",
    )


def _add_row(
    figure: go.Figure, side_by_side: Sequence[dict[str, Any]], first_number: int, height: float
) -> None:
    """Add panels of equal width along the figure's bottom, each under its title."""
    gap = 0.12
    width = (1 + gap) / len(side_by_side) - gap
    for index, panel in enumerate(side_by_side):
        left = index * (width + gap)
        right = min(left + width, 1)
        number = first_number + index
        suffix = "" if number == 1 else str(number)
        _add_panel(figure, suffix, panel, x_domain=[left, right], y_domain=[0, height])
        # The title goes above the panel, where a phone has room for it.
        figure.add_annotation(
            text=panel["title"],
            x=(left + right) / 2,
            y=height,
            xref="paper",
            yref="paper",
            xanchor="center",
            yanchor="bottom",
            showarrow=False,
        )


def _add_panel(
    figure: go.Figure,
    suffix: str,
    panel: dict[str, Any],
    x_domain: list[float],
    y_domain: list[float],
) -> None:
    """Add a panel's two axes. Plotly calls them xaxis and yaxis, then xaxis2 and yaxis2, …"""
    figure.layout[f"xaxis{suffix}"] = _PLAIN_AXIS | {"domain": x_domain, "anchor": f"y{suffix}"}
    figure.layout[f"yaxis{suffix}"] = _PLAIN_AXIS | {"domain": y_domain, "anchor": f"x{suffix}"}
    for name in ("x", "y"):
        axis = figure.layout[f"{name}axis{suffix}"]
        axis.update(panel.get(name, {}), title_standoff=4, title_font_size=12, tickangle=0)


def trace(panel: int, x: Any, y: Any, colour: str, name: str = "", **settings: Any) -> go.Scatter:
    """Make a line for a panel, or points with `mode="markers"`. The first panel is 0.

    A `name` goes in the legend, and `settings` go to Plotly's `Scatter`.
    """
    line = go.Scatter(
        x=[numbers.rounded(float(value), 3) for value in x],
        y=[numbers.rounded(float(value), 3) for value in y],
        xaxis=f"x{panel + 1}",
        yaxis=f"y{panel + 1}",
        name=name,
        showlegend=bool(name),
        mode="lines",
        line_color=colour,
        marker_color=colour,
        hoverinfo="skip",
        cliponaxis=False,
    )
    return line.update(settings)


def slider(figure: go.Figure, name: str, steps: Sequence[Step], guide: str) -> dict[str, Any]:
    """Describe the figure with a slider over these steps, as `display.show` takes it.

    `figure` holds the traces that never move. `name` is the quantity that the slider sets, and
    `guide` tells the reader what to do and what moves.
    """
    moving_traces = [len(figure.data) + index for index in range(len(steps[0].traces))]
    positions = []
    for step in steps:
        points = {
            "x": [list(line.x) for line in step.traces],
            "y": [list(line.y) for line in step.traces],
        }
        positions.append(
            {
                "label": step.tick,
                "name": step.reading,
                "method": "restyle",
                "args": [points, moving_traces],
            }
        )
    control = {
        "steps": positions,
        "currentvalue": {"prefix": f"{name}: "},
        "pad": {"t": 40},
        "name": name,
    }
    with_slider = go.Figure(figure)
    with_slider.for_each_yaxis(lambda axis: _fix_range(axis, figure))
    with_slider.add_traces(list(steps[0].traces))
    with_slider.update_layout(sliders=[control], meta={"guide": guide})
    return {MIME: json.loads(with_slider.to_json())}


def _fix_range(axis: go.layout.YAxis, figure: go.Figure) -> None:
    """Fit an axis to the traces that never move, or it would shift with those that do."""
    if axis.range is None:
        name = axis.plotly_name.replace("axis", "")
        values = np.concatenate([line.y for line in figure.select_traces({"yaxis": name})])
        margin = 0.08 * np.ptp(values) or 0.05
        axis.range = [values.min() - margin, values.max() + margin]


# On the book's pages


def pop_slider_html(bundle: MutableMapping[str, Any]) -> str:
    """Remove an output's slider, if it has one, and return the HTML that draws it on a page."""
    description = bundle.pop(MIME, None)
    if description is None:
        return ""
    figure = markup.text(json.dumps(description, separators=(",", ":")))
    return (
        f'<div class="slider tex2jax_ignore mathjax_ignore" hidden data-figure="{figure}"></div>'
        '<link rel="stylesheet" href="../_static/slider.css">'
        f'<script defer src="../_static/{_PLOTLY_SCRIPT}"></script>'
        '<script defer src="../_static/slider.js"></script>'
    )


def copy_plotly_script(notebooks: Iterable[NotebookNode], static: Path) -> None:
    """Put plotly.js among the book's static files, if any page needs it."""
    if any(_has_slider(notebook) for notebook in notebooks):
        script = resources.files("plotly") / "package_data" / _PLOTLY_SCRIPT
        with resources.as_file(script) as source:
            shutil.copyfile(source, static / _PLOTLY_SCRIPT)


def _has_slider(notebook: NotebookNode) -> bool:
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return any(MIME in output.get("data", ()) for output in outputs)
