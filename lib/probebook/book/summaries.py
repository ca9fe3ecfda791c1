"""The parts of pages that sum up a run."""

from collections.abc import Mapping

import pandas as pd

from probebook.book import confirming, markup, numbers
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
    return {
        "inputs": "" if published else _inputs(run),
        "commands": _commands(helps),
        "scorecard": _scorecard(
            run, confirming.second_verdicts(run.values()) if published else None
        ),
        "environment": markup.frame_html(pd.DataFrame(facts, columns=["", "this run"])),
        "chapters": markup.frame_html(_chapter_runs(run)),
        "recordings": recordings(),
    }


def _scorecard(run: Run, second: pd.DataFrame | None) -> str:
    parts: dict[str, list[pd.DataFrame]] = {}
    for chapter, notebook in run.items():
        for packed in (data[numbers.MIME] for data in numbers.carried_by(notebook)):
            if packed["name"].startswith("claims-"):
                claims = numbers.unpack(packed).assign(link=f"notebooks/{chapter.name}.html")
                claims = claims[claims["headline"]] if "headline" in claims else claims
                if len(claims):
                    parts.setdefault(chapter.part, []).append(confirming.beside(claims, second))
    return "\n\n".join(
        f"### {part}\n\n{markup.claims_html(pd.concat(frames))}" for part, frames in parts.items()
    )


def _inputs(run: Run) -> str:
    """What a run other than the published one is about, and what it leaves out."""
    about = {title_of(notebook): notebook.metadata["probebook"] for notebook in run.values()}
    used = [one["parameters"] for one in about.values() if not one["left_out"]]
    models, datasets = (
        ", ".join(dict.fromkeys(n for p in used for n in p.get(many, [p.get(one)]) if n))
        for one, many in (("model", "models"), ("data", "datasets"))
    )
    lines = [
        f"This copy of the book was computed with its own parameters, on {models} and {datasets}."
    ]
    lines += [
        f"“{title}” is left out, because {one['left_out']}."
        for title, one in about.items()
        if one["left_out"]
    ]
    return f'<div class="admonition note">{"".join(map(markup.paragraph, lines))}</div>'


def _commands(helps: Mapping[str, str]) -> str:
    return "\n\n".join(f"## {name}\n\n```text\n{text}```" for name, text in helps.items())


def _chapter_runs(run: Run) -> pd.DataFrame:
    rows = []
    for notebook in run.values():
        about = notebook.metadata["probebook"]
        seed = about["parameters"].get("seed")
        rows.append((title_of(notebook), "" if seed is None else str(seed), about["seconds"]))
    return pd.DataFrame(rows, columns=["chapter", "seed", "seconds"])
