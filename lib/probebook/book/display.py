"""What a chapter calls to show its results, in Jupyter and in the book alike."""

import base64
import os
from collections.abc import Sequence
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from probebook.book import latex, markup, numbers, phone
from probebook.book.style import png
from probebook.errors import NotApplicable
from probebook.evaluation.claims import Claim, claims_frame
from probebook.evaluation.tables import Table


def require(condition: bool, reason: str) -> None:
    """Stop a chapter that does not apply. `reason` completes "It is left out because"."""
    if not condition:
        raise NotApplicable(reason)


def say(words: str) -> None:
    """A paragraph of plain text."""
    _publish(markup.paragraph(words))


def table(name: str, frame: pd.DataFrame, caption: str) -> None:
    """Show a frame. The book offers it as results/NAME.csv."""
    _publish(
        markup.paragraph(caption, "legend above") + markup.frame_html(frame),
        numbers.pack(name, frame),
    )


def paper_table(*tables: Table) -> None:
    for one in tables:
        frame = one.frame.rename(columns={"row": one.heading})
        beside = " Under each of our values, in grey, is the paper's." * any(one.printed)
        html = markup.paragraph(one.title + beside, "legend above") + markup.paper_table_html(one)
        _publish(html, numbers.pack(one.name, frame, latex.table(one)))


def show(
    name: str,
    frame: pd.DataFrame,
    figure: Figure,
    *,
    caption: str,
    alt: str,
    slider: dict[str, Any] | None = None,
) -> None:
    """Show a figure, once in a cell. `frame` is what it plots, offered as results/NAME.csv.

    A `slider`, from `interactive.slider`, takes the figure's place wherever it can be drawn.
    """
    image = base64.b64encode(png(figure)).decode()
    bundle = {"image/png": image, "text/plain": alt, numbers.MIME: numbers.pack(name, frame)}
    bundle |= slider or {}
    metadata: dict[str, Any] = {"image/png": {"alt": alt, "width": 660}}
    if os.environ.get(phone.WANTED) and (narrow := phone.png(figure)):
        metadata[phone.KEY] = base64.b64encode(narrow).decode()
    display(bundle, raw=True, metadata=metadata)
    _publish(markup.paragraph(caption, "legend"))


def verdicts(name: str, claims: Sequence[Claim]) -> None:
    """Show claims with their verdicts. The landing page gathers the headlines."""
    frame = claims_frame(claims)
    _publish(markup.claims_html(frame), numbers.pack(f"claims-{name}", frame))


def _publish(html: str, packed: dict[str, Any] | None = None) -> None:
    display({"text/html": html} | ({numbers.MIME: packed} if packed else {}), raw=True)
