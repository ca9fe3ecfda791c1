"""A chapter as its page's button gives it: in its true order, with nothing that needs Sphinx."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path

from nbformat import NotebookNode
from pybtex.database import Entry, parse_file

from probebook.book import phone

_CITATION = re.compile(r"\{cite:([pt])\}`([^`]+)`")
_LINK_TO_A_PAGE = re.compile(r"\[([^\[\]]+)\]\((?!\w+:)[^()\s]+\.md(?:#[\w-]*)?\)")
_ADDRESSES = {"eprint": "https://arxiv.org/abs/", "doi": "https://doi.org/", "url": ""}


def read_references(path: Path) -> Mapping[str, Entry]:
    return parse_file(path, "bibtex", encoding="utf-8").entries


def notebook(
    executed: NotebookNode, references: Mapping[str, Entry], *, published: bool
) -> NotebookNode:
    """Citations become plain links. Links to the manual, which does not come along, become text."""

    def cite(role: re.Match[str]) -> str:
        layout = "{} ({})" if role[1] == "t" else "{}, {}"
        links = "; ".join(_link(references[key.strip()], layout) for key in role[2].split(","))
        return links if role[1] == "t" else f"({links})"

    whole = copy.deepcopy(executed)
    whole.cells = [
        cell
        for cell in whole.cells
        if published or cell.cell_type == "code" or "published" not in cell.metadata.get("tags", ())
    ]
    for cell in whole.cells:
        if cell.cell_type == "markdown":
            cell.source = _CITATION.sub(cite, _LINK_TO_A_PAGE.sub(r"\1", cell.source))
        for output in cell.get("outputs", ()):
            output.get("metadata", {}).pop(phone.KEY, None)
    return whole


def _link(entry: Entry, layout: str) -> str:
    names = [" ".join(person.last_names) for person in entry.persons["author"]]
    authors = " and ".join(names) if len(names) < 3 else f"{names[0]} et al."
    words = layout.format(authors, entry.fields["year"])
    found = [start + entry.fields[key] for key, start in _ADDRESSES.items() if key in entry.fields]
    return f"[{words}](<{found[0]}>)" if found else words
