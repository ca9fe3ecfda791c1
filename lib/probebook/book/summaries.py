"""The parts of pages that sum up a run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from probebook.book import confirming, finding, markup, numbers
from probebook.book.chapters import title_of
from probebook.book.pages import Run
from probebook.book.provenance import recordings


def summaries(run: Run, helps: Mapping[str, str], *, published: bool) -> dict[str, str]:
    about = [notebook.metadata["probebook"] for notebook in run.values()]
    machines = {(one["hardware"], *one["versions"].items()) for one in about}
    facts = [
        row
        for hardware, *libraries in sorted(machines)
        for row in [("hardware", hardware), *libraries]
    ]
    cosines, accuracies = (frame_of(run, name) for name in ("cosines", "accuracies"))
    found = published and cosines is not None and accuracies is not None
    return {
        "finding": finding.section(cosines, accuracies) if found else "",
        "inputs": _inputs(run, published=published),
        "commands": _commands(helps),
        "scorecard": _scorecard(
            run, confirming.second_verdicts(run.values()) if published else None
        ),
        "this_run": _this_run(run),
        "environment": markup.frame_html(pd.DataFrame(facts, columns=["", "this run"])),
        "chapters": markup.frame_html(_chapter_runs(run)) + left_out(run),
        "recordings": recordings(),
    }


def of_build(run: Run) -> Mapping[str, Any]:
    """What a build says of its inputs. The published notebooks say nothing."""
    found = (notebook.metadata["probebook"].get("build") for notebook in run.values())
    return next(filter(None, found), {"own": False, "notes": [], "cells": [], "files": {}})


def frame_of(run: Run, name: str) -> Any:
    """The numbers of a table or a figure, or None if no chapter of this run shows it."""
    shown = (data[numbers.MIME] for one in run.values() for data in numbers.carried_by(one))
    return next((numbers.unpack(packed) for packed in shown if packed["name"] == name), None)


def headlines(run: Run) -> dict[str, list[pd.DataFrame]]:
    """The main claims of each part of the book, a frame for each chapter."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for chapter, notebook in run.items():
        for packed in (data[numbers.MIME] for data in numbers.carried_by(notebook)):
            if packed["name"].startswith("claims-"):
                claims = numbers.unpack(packed).assign(link=f"notebooks/{chapter.name}.html")
                claims = claims[claims["headline"]] if "headline" in claims else claims
                if len(claims):
                    parts.setdefault(chapter.part, []).append(claims)
    return parts


def left_out(run: Run) -> str:
    """Why each chapter is left out. Many are folded away."""
    about = {title_of(notebook): notebook.metadata["probebook"] for notebook in run.values()}
    lines = [
        markup.paragraph(f"“{title}” is left out, because {one['left_out']}.")
        for title, one in about.items()
        if one["left_out"]
    ]
    folded = f"<details><summary>{len(lines)} chapters are left out</summary>{{}}</details>"
    return folded.format("".join(lines)) if len(lines) > 4 else "".join(lines)


def _scorecard(run: Run, second: pd.DataFrame | None) -> str:
    return "\n\n".join(
        f"### {part}\n\n{markup.claims_html(confirming.beside(pd.concat(frames), second))}"
        for part, frames in headlines(run).items()
    )


def _inputs(run: Run, *, published: bool) -> str:
    """What a run other than the published one is about, and what any run leaves out."""
    used = [notebook.metadata["probebook"]["parameters"] for notebook in run.values()]
    models, datasets = (
        ", ".join(dict.fromkeys(n for p in used for n in p.get(many, [p.get(one)]) if n))
        for one, many in (("model", "models"), ("data", "datasets"))
    )
    own = f"This copy of the book was computed with its own parameters, on {models} and {datasets}."
    note = markup.paragraph(own) * (not published) + left_out(run)
    return f'<div class="admonition note">{note}</div>' if note else ""


def _this_run(run: Run) -> str:
    """The activations that this build extracted or was given, and the user's files."""
    about = of_build(run)
    tables = [pd.DataFrame(rows, columns=["", "activations"]) for rows in about["cells"]]
    if about["files"]:
        tables.append(pd.DataFrame(about["files"].items(), columns=["file", "SHA-256"]))
    shown = "".join(map(markup.frame_html, tables))
    return f'## Inputs\n\n<div style="overflow-wrap: anywhere">{shown}</div>' if tables else ""


def _commands(helps: Mapping[str, str]) -> str:
    return "\n\n".join(f"## {name}\n\n```text\n{text}```" for name, text in helps.items())


def _chapter_runs(run: Run) -> pd.DataFrame:
    rows = []
    for notebook in run.values():
        about = notebook.metadata["probebook"]
        seed = about["parameters"].get("seed")
        if not about["left_out"]:
            rows.append((title_of(notebook), "" if seed is None else str(seed), about["seconds"]))
    return pd.DataFrame(rows, columns=["chapter", "seed", "seconds"])
