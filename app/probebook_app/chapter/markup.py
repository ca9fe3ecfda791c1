"""Write paragraphs, tables and cards as HTML, and the paper's tables also as LaTeX.

Every text is escaped here, so a user's text stays text.
"""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from probebook.evaluation.intervals import Estimate
from probebook_app.chapter.tables import Table

# These classes keep MathJax from reading a $ in a name as the start of a formula.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
# A float this many times the size of its neighbours is what arithmetic leaves of a zero.
_ROUNDING_ERROR = 1e-15
# In the paper's tables, a value that may drift further than the first of these gets a dagger, and
# one that may drift as far as the second also loses a digit.
_STEADY_DRIFT, _DRIFT_OF_ONE_PLACE = 0.01, 0.1


# Text


def text(value: Any) -> str:
    """Escape a value for HTML.

    Line breaks become entities, because a blank line would end an HTML block in Markdown.
    """
    return re.sub(r"\r\n?|\n", "&#10;", html.escape(str(value)))


def _prose(value: Any) -> str:
    """Escape a value for HTML, and give σ_d its subscript."""
    return re.sub(r"\bσ_([a-z])\b", r"σ<sub>\1</sub>", text(value))


def paragraph(words: str, kind: str = "said") -> str:
    """Write plain text as a paragraph. `kind` is its CSS class."""
    return f'<p class="{kind} {_NO_MATH}">{_prose(words)}</p>'


def _float_text(value: float, digits: int, scale: float = 1) -> str:
    """Write a float to `digits` places or, if those are all zeros, to two significant digits.

    `scale` is the size of the numbers beside it, which tells a small result from rounding error.
    """
    if _ROUNDING_ERROR * scale < abs(value) < 0.5 * 10**-digits:
        return f"{value:.2g}"
    return f"{value:z.{digits}f}"


def number(value: Any, digits: int = 3, scale: float = 1) -> str:
    """Write a table's value: a float as `_float_text` does, a bool as yes or no, NaN as blank."""
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return _float_text(value, digits, scale).replace("-", "−")
    if isinstance(value, bool):
        value = "yes" if value else "no"
    shown = text(value)
    if len(shown) < 24:  # The style sheet keeps a short text on one line.
        return f'<span class="short">{shown}</span>'
    return shown


def anchor(name: str) -> str:
    """Return the id of the figure or table of this name. The prefix keeps it from a section's."""
    return f"result-{name}"


# Tables in HTML


def frame_html(frame: pd.DataFrame) -> str:
    """Write a frame as a table.

    The columns low and high are shown as the interval of the column before them.
    """
    columns = {name: _column_html(frame[name]) for name in frame}
    if "low" in columns:
        estimated = frame.columns[list(frame).index("low") - 1]
        lows, highs = columns.pop("low"), columns.pop("high")
        # A narrow table has room for the interval on the value's own line.
        small = '<small class="beside">' if len(columns) <= 4 else "<small>"
        columns[estimated] = [
            f"{value} {small}{low} to {high}</small>" if low else value
            for value, low, high in zip(columns[estimated], lows, highs, strict=True)
        ]
    header = [str(name) for name in columns]
    rows = zip(*columns.values(), strict=True)
    numeric = [pd.api.types.is_numeric_dtype(frame[name]) for name in columns]
    return _table_html(header, rows, numeric)


def _column_html(column: pd.Series) -> list[str]:
    largest = column.abs().max() if pd.api.types.is_float_dtype(column) else 1
    return [number(value, scale=min(largest, 1)) for value in column]


def paper_table_html(table: Table) -> str:
    """Write one of the paper's tables, with each of our values over the paper's."""
    rows = []
    for row, entries in _paper_table_entries(table).groupby("row", sort=False):
        model = _papers_model(entries)
        fields = [f"{text(row)}<small>the paper's {text(model)}</small>" if model else text(row)]
        for entry in entries.to_dict("records"):
            value = f"<b>{entry['digits']}</b>" if entry["best"] else entry["digits"]
            if entry["unsteady"]:
                value = f"†{value}"
            fields.append(
                f"{value}<small>{entry['printed']}</small>" if entry["printed"] else value
            )
        rows.append(fields)
    names = list(table.frame["method"].unique())
    written = _table_html([table.heading, *names], rows, [False] + [True] * len(names))
    note = _drift_note(table)
    return written + paragraph(f"† {note}", "legend") if note else written


def _paper_table_entries(table: Table) -> pd.DataFrame:
    """Add to a table's frame our `digits`, the paper's `printed` ones, and what is `unsteady`.

    A value gets two places, or one if another processor could change the second at will.
    """
    digits = [
        f"{ours:z.1f}" if drift >= _DRIFT_OF_ONE_PLACE else f"{ours:z.2f}"
        for ours, drift in zip(table.frame["ours"], table.drift, strict=True)
    ]
    unsteady = [drift > _STEADY_DRIFT for drift in table.drift]
    return table.frame.assign(digits=digits, printed=table.printed, unsteady=unsteady)


def _papers_model(entries: pd.DataFrame) -> str:
    """Return the model that one row's printed values are from, or "" if the row names none."""
    model = entries.iloc[0].get("paper's model")
    return model if isinstance(model, str) and any(entries["printed"]) else ""


def _drift_note(table: Table) -> str:
    """Explain the dagger on a table's unsteady values, or return "" if it has none."""
    largest = max(table.drift)
    if largest <= _STEADY_DRIFT:
        return ""
    return f"Another processor's rounding can move these entries, some by about {largest:.1g}."


def _table_html(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]
) -> str:
    """Write a table that scrolls sideways. The header is plain text, and the rows are HTML."""

    def row_html(tag: str, fields: Iterable[str]) -> str:
        written = ""
        for field, is_number in zip(fields, numeric, strict=True):
            attributes = ' class="number"' if is_number else ""
            written += f"<{tag}{attributes}>{field}</{tag}>"
        return f"<tr>{written}</tr>"

    head = row_html("th", [_prose(name) for name in header])
    body = "".join(row_html("td", row) for row in rows)
    return (
        f'<div class="scroll {_NO_MATH}" tabindex="0"><table class="results">'
        f"<thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )


# Findings and cards in HTML

_VERDICT_WORDS = {"seen": "We see it", "not seen": "We do not see it", "undecided": "Undecided"}


def finding_html(sentence: str, values: Mapping[str, Any]) -> str:
    """Write a sentence with its values, of which any text must already be escaped."""
    template = re.sub(r"\*\*(.+?)\*\*", r"<b>\1</b>", _prose(sentence))
    written = re.sub(r"(?<=[\s(])-(?=\d)", "−", template.format_map(values))
    return f'<p class="said {_NO_MATH}">{written}</p>'


def card_html(card: Mapping[str, Any]) -> str:
    """Write a claim with its verdict, the paper's evidence and this run's."""
    ours = Estimate(card["value"], card["low"], card["high"])
    threshold = f"{card['threshold']:g}".replace("-", "−")
    run = f"{card['quantity']} is {ours}. The claim needs it {card['side']} {threshold}."
    heading = f"<b>{_prose(card['claim'])}</b>{verdict_html(card['verdict'])}"
    facts = f"<dt>The paper</dt><dd>{_prose(card['paper'])}</dd>"
    facts += f"<dt>This run</dt><dd>{_prose(run)}</dd>"
    return f'<div class="claim {_NO_MATH}">{heading}<dl>{facts}</dl></div>'


def verdict_html(verdict: str) -> str:
    """Write a card's verdict as a badge."""
    return f'<span class="verdict {verdict.replace(" ", "-")}">{_VERDICT_WORDS[verdict]}</span>'


# Tables in LaTeX

# In the order of Unicode, from α on. LaTeX has no command for omicron.
_GREEK_COMMANDS = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi
mathit{o} pi rho varsigma sigma tau upsilon phi chi psi omega"""
_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as options of the \\ before them.
    "[": "{[}",
    "*": "{*}",
    **{character: "\\" + character for character in "&%$#_{}"},
    **{chr(ord("α") + k): f"$\\{name}$" for k, name in enumerate(_GREEK_COMMANDS.split())},
}


def paper_table_latex(table: Table) -> str:
    """Write one of the paper's tables as LaTeX, with the paper's row under each of ours.

    The table shrinks if it is wider than the text.
    """
    names = list(table.frame["method"].unique())
    header = [_latex_text(name) for name in [table.heading, *names]]
    rows = []
    for row, entries in _paper_table_entries(table).groupby("row", sort=False):
        fields = [_latex_text(row)]
        for entry in entries.to_dict("records"):
            value = rf"\textbf{{{entry['digits']}}}" if entry["best"] else entry["digits"]
            fields.append(rf"$^\dagger${value}" if entry["unsteady"] else value)
        rows.append(_latex_row(fields))
        if any(entries["printed"]):
            printed = [rf"\textit{{{digits}}}" if digits else "" for digits in entries["printed"]]
            model = _papers_model(entries)
            source = f"the paper's {_latex_text(model)}" if model else "the paper"
            rows.append(_latex_row([rf"\quad\textit{{{source}}}", *printed]))

    caption = _latex_text(re.sub(r"^Table \d+\. ", "", table.title))  # LaTeX numbers it.
    if any(table.printed):
        caption += r" Rows in italics are from Fry et al.\ (2023)."
    if note := _drift_note(table):
        caption += rf" $^\dagger${note}"
    lines = [
        r"% Needs \usepackage{booktabs, graphicx}",
        r"\begin{table}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(names)}}}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{caption}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_row(fields: Sequence[str]) -> str:
    return " & ".join(fields) + r" \\"


def _latex_text(value: Any) -> str:
    """Escape a value for LaTeX, on one line."""
    one_line = " ".join(str(value).split())
    return "".join(_LATEX_ESCAPES.get(character, character) for character in one_line)
