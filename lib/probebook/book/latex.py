"""The paper's tables as LaTeX. Every text is escaped, so a user's text stays text."""

import re
from typing import Any

from probebook.evaluation.tables import Table

_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi
rho varsigma sigma tau upsilon phi chi psi omega"""
_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_ESCAPES |= {"[": "{[}", "*": "{*}"} | {character: "\\" + character for character in "&%$#_{}"}
_ESCAPES |= {chr(ord("α") + k): f"$\\{name}$" for k, name in enumerate(_GREEK.split())}


def table(one: Table) -> str:
    """Each row of ours, and under it the paper's. It shrinks if it is wider than the text."""
    names = list(one.frame["method"].unique())
    lines = [_row(*map(_escaped, [one.heading, *names])), r"\midrule"]
    for row, methods in one.frame.assign(printed=one.printed).groupby("row", sort=False):
        pairs = methods[["ours", "best"]].itertuples(index=False)
        cells = [rf"\textbf{{{ours:.4f}}}" if best else f"{ours:.4f}" for ours, best in pairs]
        lines.append(_row(_escaped(row), *cells))
        if any(printed := list(methods["printed"])):
            papers = (digits and rf"\textit{{{digits}}}" for digits in printed)
            lines.append(_row(r"\quad\textit{the paper}", *papers))
    caption = _escaped(re.sub(r"^Table \d+\. ", "", one.title))
    caption += " Rows in italics are from Fry et al.\\ (2023)." * any(one.printed)
    opening = [
        r"% Needs \usepackage{booktabs, graphicx}",
        r"\begin{table}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(names)}}}",
        r"\toprule",
    ]
    closing = [r"\bottomrule", r"\end{tabular}}", rf"\caption{{{caption}}}", r"\end{table}", ""]
    return "\n".join([*opening, *lines, *closing])


def _row(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(value: Any) -> str:
    return "".join(_ESCAPES.get(character, character) for character in " ".join(str(value).split()))
