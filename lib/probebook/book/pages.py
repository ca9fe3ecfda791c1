"""Turn an executed notebook, or a file of prose, into a page."""

import base64
import copy
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote

import nbformat
import pandas as pd
import PIL.Image
from nbformat import NotebookNode

from probebook.book import confirming, interactive, markup, numbers, phone
from probebook.book.chapters import Chapter

Run = Mapping[Chapter, NotebookNode]
_IMPORTS = ("import ", "from ")


def chapter_page(
    executed: NotebookNode, *, published: bool, second: pd.DataFrame | None = None, name: str = ""
) -> NotebookNode:
    """Cells tagged "summary" move under the opening. Those tagged "published" need our own run.

    `second` holds the verdicts on the confirmation set. With its `name`, it says how to run it.
    """
    page = copy.deepcopy(executed)
    opening, *rest = (c for c in page.cells if published or "published" not in _tags(c))
    summary = [cell for cell in rest if "summary" in _tags(cell)]
    if reason := page.metadata["probebook"]["left_out"]:
        notes = [markup.paragraph(f"This chapter is left out, because {reason}.")]
    else:
        notes = [_how_to_run(name, published=published)] * bool(name)
    page.cells = [opening, *summary, *map(nbformat.v4.new_markdown_cell, notes)]
    page.cells += _joined(cell for cell in rest if "summary" not in _tags(cell))
    shown = [data[numbers.MIME]["name"] for data in numbers.carried_by(page)]
    for cell in (cell for cell in page.cells if cell.cell_type == "code"):
        _fold(cell)
        for index, output in enumerate(cell.outputs):
            packed = output.get("data", {}).pop(numbers.MIME, None)
            if packed and packed["name"].startswith("claims-"):
                output.data["text/html"] = _cards(numbers.unpack(packed), second, shown)
            elif packed and "image/png" in output.data:
                caption = cell.outputs[index + 1].data
                caption["text/html"] = _with_downloads(caption["text/html"], packed)
                caption["text/html"] = interactive.take_html(output.data) + caption["text/html"]
                output.update(data={"text/html": _figure(packed["name"], output)}, metadata={})
            elif packed:
                table = _with_downloads(output.data["text/html"], packed)
                output.data["text/html"] = f"<div {_anchor(packed['name'])}>{table}</div>"
    return page


def pictures(notebook: NotebookNode) -> Iterator[tuple[str, bytes]]:
    """The files that a chapter's page shows, by their paths in the book."""
    for output in (out for cell in notebook.cells for out in cell.get("outputs", ())):
        if {numbers.MIME, "image/png"} <= output.get("data", {}).keys():
            yield from _drawings(output.data[numbers.MIME]["name"], output).items()


def prose_page(source: str, parts: Mapping[str, str], *, published: bool) -> str:
    """Fill in each `<!-- NAME -->`, and drop `<!-- published -->` blocks from other runs.

    Any other comment stays a comment.
    """
    block = re.compile(r"<!-- published -->(.*?)<!-- /published -->", re.DOTALL)
    source = block.sub(r"\1" if published else "", source)
    return re.sub(r"(?m)^<!-- (\w+) -->$", lambda found: parts.get(found[1], found[0]), source)


def _tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def _joined(cells: Iterable[NotebookNode]) -> list[NotebookNode]:
    """Folded code that shows nothing joins the folded cell after it, so they take one line."""
    joined: list[NotebookNode] = []
    for cell in cells:
        if joined and _tags(joined[-1]) == _tags(cell) == ["hide-input"] and _is_silent(joined[-1]):
            cell.source = f"{joined.pop().source}\n\n\n{cell.source}"
        joined.append(cell)
    return joined


def _is_silent(cell: NotebookNode) -> bool:
    return cell.get("outputs") == [] and not cell.source.startswith(_IMPORTS)


def _how_to_run(name: str, *, published: bool) -> str:
    path = f"<code>notebooks/{name}.ipynb</code>"
    download = f'<a href="../_sources/notebooks/{name}.ipynb" download>download it</a>'
    where = (
        "type <code>make lab</code> in a clone and open"
        if published
        else "in this book's folder, open"
    )
    return (
        f'<p class="run"><b>To run this chapter,</b> {where} {path}, or {download} and open it in '
        "any Jupyter whose Python has probebook.</p>"
    )


def _fold(cell: NotebookNode) -> None:
    """Say what each folded cell holds."""
    tags, label = _tags(cell), "Show code"
    if {"parameters", "injected-parameters"} & set(tags):
        label = "Show default parameters" if "parameters" in tags else "Show this run's parameters"
        tags.append("hide-input")
    elif "needs" in tags:
        label = "Show imports and inputs"
    elif cell.source.startswith(_IMPORTS):
        label = "Show imports"
    elif "summary" in tags:
        label = "Show code (it runs further down)"
    elif names := re.findall(r"^(?:def|class) ([a-zA-Z]\w*)", cell.source, re.MULTILINE):
        label = f"Show code: {', '.join(names)}"
    cell.metadata["mystnb"] = {"code_prompt_show": label, "code_prompt_hide": "Hide"}


def _cards(claims: pd.DataFrame, second: pd.DataFrame | None, shown: Sequence[str]) -> str:
    """A card links to its figure or table, if this run has shown that."""
    if "shown in" in claims:
        claims["shown in"] = claims["shown in"].where(claims["shown in"].isin(shown), "")
    return markup.claims_html(confirming.beside(claims, second).assign(link=""))


def _anchor(name: str) -> str:
    return f'class="result" id="{markup.text(markup.anchor(name))}"'


def _drawings(name: str, output: NotebookNode) -> dict[str, bytes]:
    """The figure, and then its drawing for a phone if it has one."""
    found = {"results": output.data["image/png"], "_images/phone": output.metadata.get(phone.KEY)}
    return {f"{folder}/{name}.png": base64.b64decode(one) for folder, one in found.items() if one}


def _figure(name: str, output: NotebookNode) -> str:
    """With its size, so that a link lands on it while pictures are still loading."""

    def attributes(path: str, content: bytes) -> str:
        width, height = PIL.Image.open(io.BytesIO(content)).size
        return f'"../{quote(path)}" width="{width}" height="{height}"'

    whole, *narrow = (attributes(*one) for one in _drawings(name, output).items())
    sources = "".join(f'<source media="(max-width: 560px)" srcset={one}>' for one in narrow)
    image = f'<img src={whole} alt="{markup.text(output.metadata["image/png"]["alt"])}">'
    kind = "picture" if narrow else "picture scroll"
    return (
        f'<div {_anchor(name)}><div class="{kind}"><picture>{sources}{image}</picture></div></div>'
    )


def _with_downloads(caption: str, packed: Mapping[str, str]) -> str:
    kinds = {"csv": "CSV"} | ({"tex": "LaTeX"} if "latex" in packed else {})
    links = "".join(
        f' <a class="numbers" href="../results/{packed["name"]}.{suffix}" download>{kind}</a>'
        for suffix, kind in kinds.items()
    )
    return caption.replace("</p>", f"{links}</p>", 1)
