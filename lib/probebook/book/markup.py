"""Frames as HTML and LaTeX. Every text is escaped here, so a user's text stays text."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from probebook.evaluation.intervals import Estimate

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "λ": r"$\lambda$"}
_LATEX |= {"[": "{[}", "*": "{*}"} | {character: "\\" + character for character in "&%$#_{}"}


def text(value: Any) -> str:
    """Line breaks become entities, because a blank line would end an HTML block in Markdown."""
    return re.sub(r"\r\n?|\n", "&#10;", html.escape(str(value)))


def paragraph(words: str, kind: str = "said") -> str:
    return f'<p class="{kind} tex2jax_ignore mathjax_ignore">{text(words)}</p>'


def number(value: Any, digits: int = 3) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:z.{digits}f}".replace("-", "−")
    shown = text({True: "yes", False: "no"}[value] if isinstance(value, bool) else value)
    return f'<span class="short">{shown}</span>' if len(shown) < 24 else shown


def frame_html(frame: pd.DataFrame) -> str:
    """The columns low and high are shown as the interval of the column before them."""
    columns = {name: [number(value) for value in frame[name]] for name in frame}
    if "low" in columns:
        name = frame.columns[list(frame).index("low") - 1]
        parts = zip(columns[name], columns.pop("low"), columns.pop("high"), strict=True)
        small = '<small class="beside">' if len(columns) <= 4 else "<small>"
        columns[name] = [f"{value} {small}{low} to {high}</small>" for value, low, high in parts]
    numeric = [pd.api.types.is_numeric_dtype(frame[name]) for name in columns]
    return table_html(list(map(str, columns)), zip(*columns.values(), strict=True), numeric)


def paper_table_html(heading: str, frame: pd.DataFrame) -> str:
    """Ours, with the paper's value under it."""
    rows = []
    for row, methods in frame.groupby("row", sort=False):
        cells = [text(row)]
        for ours, paper, best in methods[["ours", "paper", "best"]].itertuples(index=False):
            value = f"<b>{number(ours)}</b>" if best else number(ours)
            cells.append(value if pd.isna(paper) else f"{value}<small>{number(paper)}</small>")
        rows.append(cells)
    names = list(frame["method"].unique())
    return table_html([heading, *names], rows, [False] + [True] * len(names))


def paper_table_latex(title: str, heading: str, frame: pd.DataFrame) -> str:
    """Our values alone. It needs the booktabs package."""
    names = list(frame["method"].unique())
    lines = [" & ".join(map(_latex, [heading, *names])) + r" \\", r"\midrule"]
    for row, methods in frame.groupby("row", sort=False):
        pairs = methods[["ours", "best"]].itertuples(index=False)
        cells = [rf"\textbf{{{ours:.4f}}}" if best else f"{ours:.4f}" for ours, best in pairs]
        lines.append(" & ".join([_latex(row), *cells]) + r" \\")
    caption = _latex(re.sub(r"^Table \d+\. |, beside the paper's .*(?=\.)", "", title))
    opening = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{l{'r' * len(names)}}}"]
    closing = [r"\bottomrule", r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}", ""]
    return "\n".join([*opening, r"\toprule", *lines, *closing])


def claims_html(claims: pd.DataFrame) -> str:
    """A card for each claim. With a column `link`, it links there and folds its rule away."""
    cards = []
    for row in claims.to_dict("records"):
        ours = f"{row.get('quantity', '')} {_estimate(row['value'], row['low'], row['high'])}"
        values = {"The paper": row["paper"], "This run": ours.strip()}
        if row.get("cells", 0) > 1:
            values["Met in"] = f"{row['cells met']} of {row['cells']} cells"
        if row.get("control"):
            values[row["control"]] = number(float(row["control's value"]))
        if isinstance(second := row.get("again verdict"), str):
            again = _estimate(*(row[f"again {name}"] for name in Estimate._fields))
            values[f"Again, on {row['again on']}"] = f"{again}, {second}"
        facts = "".join(
            f"<span><i>{text(k)}:</i> {text(v)} </span>" for k, v in values.items() if v
        )
        if row.get("doubt"):
            facts = f"<span>No verdict, because {text(row['doubt'])}. </span>{facts}"
        title, rule = text(row["claim"]), f"<small>Rule: {text(row['rule'])}</small>"
        body = f"<div>{facts}{rule}</div>"
        if "link" in row:
            title = f'<a href="{text(row["link"])}">{title}</a>'
            body = f"<details><summary>{facts}</summary>{rule}</details>"
        kind = row["verdict"].replace(" ", "-")
        verdict = f'<span class="verdict {kind}"> {row["verdict"]} </span>'
        cards.append(f'<div class="claim"><b>{title}</b>{verdict}{body}</div>')
    return f'<div class="claims tex2jax_ignore mathjax_ignore">{"".join(cards)}</div>'


def _estimate(value: float, low: float, high: float) -> str:
    return number(float(value)) if pd.isna(low) else str(Estimate(value, low, high))


def table_html(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]
) -> str:
    """`rows` are HTML already."""

    def line(tag: str, cells: Iterable[str]) -> str:
        kinds = (' class="number"' if flag else "" for flag in numeric)
        return "".join(f"<{tag}{kind}>{c}</{tag}>" for kind, c in zip(kinds, cells, strict=True))

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    return (
        '<div class="scroll tex2jax_ignore mathjax_ignore" tabindex="0"><table class="results">'
        f"<thead><tr>{line('th', map(text, header))}</tr></thead>"
        f"<tbody>{body}</tbody></table></div>"
    )


def _latex(value: Any) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(str(value).split()))
