"""Frames as HTML. Every text is escaped here, so a user's text stays text."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from probebook.evaluation.intervals import Estimate
from probebook.evaluation.tables import Table


def text(value: Any) -> str:
    """Line breaks become entities, because a blank line would end an HTML block in Markdown."""
    return re.sub(r"\r\n?|\n", "&#10;", html.escape(str(value)))


def prose(value: Any) -> str:
    """As `text`, but σ_d gets its subscript."""
    return re.sub(r"\bσ_([a-z])\b", r"σ<sub>\1</sub>", text(value))


def paragraph(words: str, kind: str = "said") -> str:
    return f'<p class="{kind} tex2jax_ignore mathjax_ignore">{prose(words)}</p>'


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


def paper_table_html(table: Table) -> str:
    """Ours, to the paper's four places, with the paper's value under it."""
    rows = []
    for row, methods in table.frame.assign(printed=table.printed).groupby("row", sort=False):
        cells = [text(row)]
        for ours, printed, best in methods[["ours", "printed", "best"]].itertuples(index=False):
            value = f"<b>{number(ours, 4)}</b>" if best else number(ours, 4)
            cells.append(f"{value}<small>{printed}</small>" if printed else value)
        rows.append(cells)
    names = list(table.frame["method"].unique())
    return table_html([table.heading, *names], rows, [False] + [True] * len(names))


def anchor(name: str) -> str:
    """The id of the figure or table of this name. A section may have the bare name."""
    return f"result-{name}"


def claims_html(claims: pd.DataFrame) -> str:
    """A card for each claim.

    With a column `link`, which names its chapter's page or is empty on that page, a card links to
    the figure or table behind it. On another page, it also folds its rule away.
    """
    cards = "".join(_card(row) for row in claims.to_dict("records"))
    return f'<div class="claims tex2jax_ignore mathjax_ignore">{cards}</div>'


def _card(row: Mapping[Any, Any]) -> str:
    def words(column: str) -> str:
        """Older notebooks lack some columns."""
        return row[column] if isinstance(row.get(column), str) else ""

    values = {"The paper": row["paper"], "This run": _estimate(*map(row.get, Estimate._fields))}
    if row.get("cells", 0) > 1:
        values["Met in"] = f"{row['cells met']:.0f} of {row['cells']:.0f} cells"
    if words("control"):
        values[row["control"]] = _decimal(row["control's value"])
    if second := words("again verdict"):
        again = _estimate(*(row[f"again {name}"] for name in Estimate._fields))
        values[f"Again, on {row['again on']}"] = f"{again}, {second}"
    values["This run"] = f"{words('quantity')} {values['This run']}".strip()
    facts = "".join(f"<span><i>{prose(k)}:</i> {prose(v)} </span>" for k, v in values.items() if v)
    if words("doubt"):
        facts = f"<span>No verdict, because {text(row['doubt'])}. </span>{facts}"
    title, rule = prose(row["claim"]), f"<small>Rule: {prose(row['rule'])}</small>"
    body = f"<div>{facts}{rule}</div>"
    if page := words("link"):
        body = f"<details><summary>{facts}</summary>{rule}</details>"
    place = f"#{anchor(words('shown in'))}" if "link" in row and words("shown in") else ""
    if page or place:
        title = f'<a href="{text(page + place)}">{title}</a>'
    verdict = f'<span class="verdict {row["verdict"].replace(" ", "-")}"> {row["verdict"]} </span>'
    return f'<div class="claim"><b>{title}</b>{verdict}{body}</div>'


def _decimal(value: Any) -> str:
    """JSON gives a whole number back as an int, and NaN as None."""
    return "" if value is None else number(float(value))


def _estimate(value: Any, low: Any, high: Any) -> str:
    return _decimal(value) if pd.isna(low) else str(Estimate(value, low, high))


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
        f"<thead><tr>{line('th', map(prose, header))}</tr></thead>"
        f"<tbody>{body}</tbody></table></div>"
    )
