"""The calls with which a chapter shows its results, in Jupyter and in the book alike.

Each table, figure, finding and card also carries its numbers in the notebook's output. See
`probebook_app.chapter.numbers`.
"""

import base64
import math
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from probebook.errors import NotApplicable
from probebook.evaluation.intervals import Estimate
from probebook_app.chapter import markup, numbers
from probebook_app.chapter.phone import narrowed
from probebook_app.chapter.plots import pdf, png
from probebook_app.chapter.tables import Table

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
    can draw it. A phone gets the same figure with its panels stacked.
    """
    output = {
        "image/png": base64.b64encode(png(figure)).decode(),
        "text/plain": alt,
        numbers.MIME: numbers.pack(name, frame, pdf=pdf(figure), narrow_png=png(narrowed(figure))),
    }
    if slider:
        output.update(slider)
    display(output, raw=True, metadata={"image/png": {"alt": alt, "width": _FIGURE_PIXELS}})
    _show_html(markup.paragraph(caption, "legend"))


def finding(name: str, sentence: str, /, **values: float | str | Estimate | pd.Series) -> None:
    """Show a paragraph with this run's numbers in it, as `sentence.format(**values)` writes it.

    A value may be an `Estimate`, or a table's row with the columns low and high. Then "{lead:.2f}"
    gives it with its interval, and "{lead.value:.2f}" without. Words between ** are bold. The
    landing page quotes a value as {{NAME.KEY:FORMAT}}.
    """
    rows = []
    written: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, str):
            written[key] = markup.text(value).replace("*", "&#42;")
        elif isinstance(value, Estimate | pd.Series):
            written[key] = Estimate.of(value)
            rows.append((key, *written[key]))
        else:
            written[key] = value
            rows.append((key, float(value), math.nan, math.nan))
    frame = pd.DataFrame(rows, columns=["quantity", "value", "low", "high"])
    _show_html(markup.finding_html(sentence, written), numbers.pack(f"finding-{name}", frame))


def card(
    name: str,
    claim: str,
    *,
    paper: str,
    quantity: str,
    ours: Estimate | pd.Series,
    above: float | None = None,
    below: float | None = None,
) -> None:
    """Show one of a paper's main claims, and whether this run sees it.

    Args:
        name: The card's name, unique in the book.
        claim: What the paper says, in a plain sentence.
        paper: The paper's own evidence, such as "a lead of 0.045".
        quantity: What `ours` measures, such as "MD-Acc's lead in accuracy".
        ours: This run's value, with its 95% interval.
        above: The run sees the claim if the whole interval is above this.
        below: Or, in its place, if the whole interval is below this.
    """
    ours = Estimate.of(ours)
    side, threshold = ("above", above) if below is None else ("below", below)
    if threshold is None:
        raise TypeError("A card needs a threshold, as above= or below=.")
    if ours.low > threshold:
        verdict = "seen" if side == "above" else "not seen"
    elif ours.high < threshold:
        verdict = "seen" if side == "below" else "not seen"
    else:
        verdict = "undecided"
    row = {"claim": claim, "paper": paper, "quantity": quantity, **ours._asdict()}
    row |= {"side": side, "threshold": float(threshold), "verdict": verdict}
    _show_html(markup.card_html(row), numbers.pack(f"card-{name}", pd.DataFrame([row])))


def _show_html(html: str, packed_numbers: dict[str, Any] | None = None) -> None:
    output: dict[str, Any] = {"text/html": html}
    if packed_numbers:
        output[numbers.MIME] = packed_numbers
    display(output, raw=True)
