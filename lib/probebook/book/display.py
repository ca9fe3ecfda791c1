"""The calls with which a chapter shows its results, in Jupyter and in the book alike.

Each table, figure and list of verdicts also carries its numbers in the notebook's output. See
`probebook.book.numbers`.
"""

import base64
from collections.abc import Sequence
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from probebook.book import markup, numbers
from probebook.book.plots import pdf, png
from probebook.errors import NotApplicable
from probebook.evaluation.claims import Claim, claims_frame
from probebook.evaluation.tables import Table

_FIGURE_PIXELS = 660  # The width at which a figure is shown.


def require(condition: bool, reason: str) -> None:
    """Stop the chapter unless the condition holds.

    `reason` completes the sentence "This chapter is left out, because …".
    """
    if not condition:
        raise NotApplicable(reason)


def say(words: str) -> None:
    """Show a paragraph of plain text."""
    _show_html(markup.paragraph(words))


def table(name: str, frame: pd.DataFrame, caption: str) -> None:
    """Show a frame as a table under its caption. The book offers it as results/NAME.csv."""
    html = markup.paragraph(caption, "legend above") + markup.frame_html(frame)
    _show_html(html, numbers.pack(name, frame))


def paper_table(*tables: Table) -> None:
    """Show tables in the paper's layout. The book offers each as CSV and as LaTeX."""
    for one in tables:
        caption = one.title
        if any(one.printed):
            caption += " Under each of our values, in grey, is the paper's."
        html = markup.paragraph(caption, "legend above") + markup.paper_table_html(one)
        frame = one.frame.rename(columns={"row": one.heading})
        _show_html(html, numbers.pack(one.name, frame, markup.paper_table_latex(one)))


def show(
    name: str,
    frame: pd.DataFrame,
    figure: Figure,
    *,
    caption: str,
    alt: str,
    slider: dict[str, Any] | None = None,
) -> None:
    """Show a figure with its caption. Call it at most once in a notebook cell.

    `frame` holds what the figure plots, and the book offers it as results/NAME.csv, beside NAME.png
    and NAME.pdf. A `slider`, from `interactive.slider`, takes the figure's place wherever Plotly
    can draw it.
    """
    output = {
        "image/png": base64.b64encode(png(figure)).decode(),
        "text/plain": alt,
        numbers.MIME: numbers.pack(name, frame, pdf=pdf(figure)),
    }
    if slider:
        output.update(slider)
    display(output, raw=True, metadata={"image/png": {"alt": alt, "width": _FIGURE_PIXELS}})
    _show_html(markup.paragraph(caption, "legend"))


def verdicts(name: str, claims: Sequence[Claim]) -> None:
    """Show claims with their verdicts. The landing page gathers the headline claims."""
    frame = claims_frame(claims)
    _show_html(markup.claims_html(frame), numbers.pack(f"claims-{name}", frame))


def _show_html(html: str, packed_numbers: dict[str, Any] | None = None) -> None:
    output: dict[str, Any] = {"text/html": html}
    if packed_numbers:
        output[numbers.MIME] = packed_numbers
    display(output, raw=True)
