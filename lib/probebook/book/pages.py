"""Turn an executed notebook, or a file of prose, into a page."""

import copy
import re
from collections.abc import Mapping

import nbformat
import pandas as pd
from nbformat import NotebookNode

from probebook.book import confirming, interactive, markup, numbers
from probebook.book.chapters import Chapter

Run = Mapping[Chapter, NotebookNode]


def chapter_page(
    executed: NotebookNode, *, published: bool, second: pd.DataFrame | None = None
) -> NotebookNode:
    """Cells tagged "summary" move under the opening. Those tagged "published" need our own run.

    `second` holds the verdicts on the confirmation set.
    """
    page = copy.deepcopy(executed)
    if reason := page.metadata["probebook"]["left_out"]:
        note = markup.paragraph(f"This chapter is left out, because {reason}.")
        page.cells.append(nbformat.v4.new_markdown_cell(note))
    opening, *rest = (c for c in page.cells if published or "published" not in _tags(c))
    page.cells = [opening, *sorted(rest, key=lambda cell: "summary" not in _tags(cell))]
    for cell in page.cells:
        if {"parameters", "injected-parameters"} & set(_tags(cell)):
            what = "default parameters" if "parameters" in _tags(cell) else "this run's parameters"
            cell.metadata["tags"].append("hide-input")
            cell.metadata["mystnb"] = {
                "code_prompt_show": f"Show {what}",
                "code_prompt_hide": "Hide",
            }
        elif names := re.findall(r"^(?:def|class) ([a-zA-Z]\w*)", cell.source, re.MULTILINE):
            cell.metadata["mystnb"] = {"code_prompt_show": f"Show code: {', '.join(names)}"}
        outputs = cell.get("outputs", [])
        for index, output in enumerate(outputs):
            if is_figure := "image/png" in output.get("data", ()):
                cell.metadata.setdefault("mystnb", {})["image"] = output.metadata.pop("image/png")
                cell.metadata["mystnb"]["image"]["width"] = "660px"
            packed = output.get("data", {}).pop(numbers.MIME, None)
            if packed and packed["name"].startswith("claims-"):
                claims = confirming.beside(numbers.unpack(packed), second)
                output.data["text/html"] = markup.claims_html(claims)
            elif packed:
                caption = outputs[index + is_figure].data  # A figure's comes after it.
                caption["text/html"] = _with_downloads(caption["text/html"], packed)
                caption["text/html"] = interactive.take_html(output.data) + caption["text/html"]
    return page


def prose_page(source: str, parts: Mapping[str, str], *, published: bool) -> str:
    """Fill in each `<!-- NAME -->`, and drop `<!-- published -->` blocks from other runs.

    Any other comment stays a comment.
    """
    block = re.compile(r"<!-- published -->(.*?)<!-- /published -->", re.DOTALL)
    source = block.sub(r"\1" if published else "", source)
    return re.sub(r"(?m)^<!-- (\w+) -->$", lambda found: parts.get(found[1], found[0]), source)


def _tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def _with_downloads(caption: str, packed: Mapping[str, str]) -> str:
    kinds = {"csv": "CSV"} | ({"tex": "LaTeX"} if "latex" in packed else {})
    links = "".join(
        f' <a class="numbers" href="../results/{packed["name"]}.{suffix}" download>{kind}</a>'
        for suffix, kind in kinds.items()
    )
    return caption.replace("</p>", f"{links}</p>", 1)
