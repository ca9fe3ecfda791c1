"""The files that a reader can download: each result's numbers, and each chapter's notebook."""

import base64
import copy
import re
from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from pybtex.database import Entry, parse_file

from probebook_app.chapter import numbers
from probebook_site.executed import Run
from probebook_site.pages import tags

_CITATION = re.compile(r"\{cite:(?P<style>[pt])\}`(?P<keys>[^`]+)`")
_EQUATION = re.compile(r"\{eq\}`(?P<label>[^`]+)`")
_LINK_TO_PROSE_PAGE = re.compile(r"\[(?P<words>[^\[\]]+)\]\((?!\w+:)[^()\s]+\.md(?:#[\w-]*)?\)")
# The BibTeX fields that give a work's address, best first, with what goes before their values.
_ADDRESS_PREFIXES = {"eprint": "https://arxiv.org/abs/", "doi": "https://doi.org/", "url": ""}


def write_results(run: Run, folder: Path) -> None:
    """Write NAME.csv for every result, .png and .pdf for a figure, and .tex for a paper's table."""
    folder.mkdir(exist_ok=True)
    for notebook in run.notebooks.values():
        for data in numbers.outputs_with_numbers(notebook):
            packed = data[numbers.MIME]
            path = folder / f"{packed['name']}.csv"
            path.write_text(numbers.to_csv(numbers.unpack(packed)), "utf-8")
            if "latex" in packed:
                path.with_suffix(".tex").write_text(packed["latex"], "utf-8")
            if "pdf" in packed:
                path.with_suffix(".pdf").write_bytes(base64.b64decode(packed["pdf"]))
            if "image/png" in data:
                path.with_suffix(".png").write_bytes(base64.b64decode(data["image/png"]))


def write_narrow_figures(run: Run, folder: Path) -> None:
    """Write NAME.png for every figure that is also laid out for a phone."""
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in run.notebooks.values():
        for data in numbers.outputs_with_numbers(notebook):
            packed = data[numbers.MIME]
            if "narrow_png" in packed:
                path = folder / f"{packed['name']}.png"
                path.write_bytes(base64.b64decode(packed["narrow_png"]))


def write_notebooks(run: Run, bibliography: Path, folder: Path) -> None:
    """Write the standalone notebook of every chapter."""
    references = read_references(bibliography)
    for name, executed in run.notebooks.items():
        notebook = standalone_notebook(executed, references, published=run.published)
        nbformat.write(notebook, folder / f"{name}.ipynb")


def read_references(path: Path) -> Mapping[str, Entry]:
    """Read the entries of a BibTeX file, by their keys."""
    return parse_file(path, "bibtex", encoding="utf-8").entries


def standalone_notebook(
    executed: NotebookNode, references: Mapping[str, Entry], *, published: bool
) -> NotebookNode:
    """Return a copy of a chapter that reads well without Sphinx, with its cells in running order.

    Citations become plain links. Links to the manual, which does not come along, become text. An
    equation is cited by the label that stands beside it.
    """
    notebook = copy.deepcopy(executed)
    if not published:
        notebook.cells = [
            cell
            for cell in notebook.cells
            if cell.cell_type == "code" or "published" not in tags(cell)
        ]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            prose = _LINK_TO_PROSE_PAGE.sub(r"\g<words>", cell.source)
            prose = _EQUATION.sub(r"(\g<label>)", prose)
            cell.source = _CITATION.sub(lambda role: _plain_citation(role, references), prose)
    return notebook


def _plain_citation(role: re.Match[str], references: Mapping[str, Entry]) -> str:
    """Return "Fry et al. (2023)" for `cite:t`, and "(Fry et al., 2023)" for `cite:p`."""
    entries = [references[key.strip()] for key in role["keys"].split(",")]
    if role["style"] == "t":
        return "; ".join(_link(entry, "{authors} ({year})") for entry in entries)
    links = "; ".join(_link(entry, "{authors}, {year}") for entry in entries)
    return f"({links})"


def _link(entry: Entry, template: str) -> str:
    """Return a Markdown link to a work, or plain words if it has no address."""
    names = [" ".join(person.last_names) for person in entry.persons["author"]]
    authors = " and ".join(names) if len(names) < 3 else f"{names[0]} et al."
    words = template.format(authors=authors, year=entry.fields["year"])
    for field, prefix in _ADDRESS_PREFIXES.items():
        if field in entry.fields:
            return f"[{words}](<{prefix}{entry.fields[field]}>)"
    return words
