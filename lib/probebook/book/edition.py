"""Fit the laid-out book to its run: what is in the sidebar, and what comes first."""

import json
import re
from pathlib import Path

import yaml

from probebook.book import opening, summaries
from probebook.book.chapters import RESULT
from probebook.book.pages import Run

# The manual's pages on our recordings, our timings and our repository.
_ONLY_OURS = [f"book/manual/{n}" for n in ("recordings", "reproducing", "speed", "contributing")]
_OURS = re.compile(r"<!-- ours -->.*?<!-- /ours -->", re.DOTALL)


def adapt(run: Run, source: Path) -> None:
    """Take what does not apply out of the sidebar. It keeps a page, so that no link breaks.

    A book about the user's own model or data also gets its own landing page.
    """
    if own := (about := summaries.of_build(run))["own"]:
        (source / "index.md").write_text(opening.page(run, about), "utf-8")
        status = source / "book" / "status.md"
        status.write_text(_OURS.sub("", status.read_text("utf-8")), "utf-8")
    absent = [c.name for c, notebook in run.items() if notebook.metadata["probebook"]["left_out"]]
    contents = yaml.safe_load((source / "_toc.yml").read_text("utf-8"))
    hidden = [f"notebooks/{name}" for name in absent] + _ONLY_OURS * own
    for part in contents["parts"]:
        for entry in [entry for entry in part["chapters"] if entry["file"] in hidden]:
            part["chapters"].remove(entry)
            _unlist(source / entry["file"])
    parts = [part for part in contents.pop("parts") if part["chapters"]]
    if own:
        parts.sort(key=lambda part: {"file": f"notebooks/{RESULT}"} not in part["chapters"])
    contents |= {"parts": parts} if parts else {}
    (source / "_toc.yml").write_text(yaml.safe_dump(contents, allow_unicode=True), "utf-8")
    # A chapter that is left out has no sections to link to.
    sections = re.compile(rf"(\]\((?:[\w./]*/)?(?:{'|'.join(absent)})\.ipynb)#[\w-]+")
    for path in [*source.rglob("*.md"), *source.glob("notebooks/*.ipynb")] if absent else ():
        path.write_text(sections.sub(r"\1", path.read_text("utf-8")), "utf-8")


def _unlist(page: Path) -> None:
    """Sphinx warns of a page that no table of contents lists, unless it is marked so."""
    marks = {"orphan": True, "nosearch": True}
    if (path := page.with_suffix(".md")).exists():
        path.write_text(f"---\n{yaml.safe_dump(marks)}---\n{path.read_text('utf-8')}", "utf-8")
    else:
        notebook = json.loads((path := page.with_suffix(".ipynb")).read_bytes())
        notebook["metadata"] |= marks
        path.write_text(json.dumps(notebook), "utf-8")
