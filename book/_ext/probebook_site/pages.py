"""Rearrange an executed notebook into a chapter's page.

The summary moves to the top, folded code gets a label, and each figure and table gets an anchor
and links to its numbers.
"""

import base64
import copy
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote

import PIL.Image
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from probebook_app.chapter import interactive, markup, numbers


def chapter_page(executed: NotebookNode, *, published: bool, name: str = "") -> NotebookNode:
    """Return a copy of the notebook, arranged as its page.

    Cells tagged "summary" move under the opening. Those tagged "published" appear only in our own
    run. If the chapter's `name` is given, the page says how to run it.
    """
    page = copy.deepcopy(executed)
    opening, *rest = [cell for cell in page.cells if published or "published" not in tags(cell)]
    summary = [cell for cell in rest if "summary" in tags(cell)]
    body = [cell for cell in rest if "summary" not in tags(cell)]

    page.cells = [opening, *summary]
    reason = page.metadata["probebook"]["left_out"]
    if reason:
        note = markup.paragraph(f"This chapter is left out, because {reason}.")
        page.cells.append(new_markdown_cell(note))
    elif name:
        page.cells.append(new_markdown_cell(_how_to_run(name, published=published)))
    page.cells += _merge_silent_cells(body)

    for cell in page.cells:
        if cell.cell_type == "code":
            _label_fold(cell)
            _rewrite_outputs(cell.outputs)
    return page


def tags(cell: NotebookNode) -> list[str]:
    """Return a cell's tags."""
    return cell.metadata.get("tags", [])


def _how_to_run(name: str, *, published: bool) -> str:
    if published:
        install = '<a href="../book/manual/building.html#installing">install the book</a>'
        where = f"{install}, type <code>make lab</code> and open"
    else:
        where = "in this book's folder, open"
    path = f"<code>notebooks/{name}.ipynb</code>"
    download = f'<a href="../_sources/notebooks/{name}.ipynb" download>download it</a>'
    return (
        f'<p class="run"><b>To run this chapter,</b> {where} {path}, or {download} and open it in '
        "any Jupyter whose Python has probebook.</p>"
    )


# Folded code


def _merge_silent_cells(cells: Iterable[NotebookNode]) -> list[NotebookNode]:
    """Merge each folded cell that has no output into the folded cell after it, to save a line."""
    merged: list[NotebookNode] = []
    for cell in cells:
        if merged and _can_merge(merged[-1], cell):
            previous = merged.pop()
            cell.source = f"{previous.source}\n\n\n{cell.source}"
        merged.append(cell)
    return merged


def _can_merge(first: NotebookNode, second: NotebookNode) -> bool:
    both_folded = tags(first) == tags(second) == ["hide-input"]
    return both_folded and first.get("outputs") == [] and not _starts_with_imports(first)


def _starts_with_imports(cell: NotebookNode) -> bool:
    return cell.source.startswith(("import ", "from "))


def _label_fold(cell: NotebookNode) -> None:
    """Fold a cell of parameters, and give any cell a label that says what its fold holds."""
    if "parameters" in tags(cell) or "injected-parameters" in tags(cell):
        cell.metadata["tags"].append("hide-input")
    cell.metadata["mystnb"] = {"code_prompt_show": _fold_label(cell), "code_prompt_hide": "Hide"}


def _fold_label(cell: NotebookNode) -> str:
    if "parameters" in tags(cell):
        return "Show default parameters"
    if "injected-parameters" in tags(cell):
        return "Show this run's parameters"
    if "needs" in tags(cell):
        return "Show imports and inputs"
    if _starts_with_imports(cell):
        return "Show imports"
    if "summary" in tags(cell):
        return "Show code (it runs further down)"
    defined = re.findall(r"^(?:def|class) ([a-zA-Z]\w*)", cell.source, re.MULTILINE)
    if defined:
        return f"Show code: {', '.join(defined)}"
    return "Show code"


# Figures, tables, findings and cards


def _rewrite_outputs(outputs: Sequence[NotebookNode]) -> None:
    """Replace each output that carries numbers with the HTML that the page shows for it."""
    for index, output in enumerate(outputs):
        packed = output.get("data", {}).pop(numbers.MIME, None)
        if not packed:
            continue
        if packed["name"].startswith(("card-", "finding-")):
            output.data["text/html"] = _with_anchor(output.data["text/html"], packed["name"])
        elif "image/png" in output.data:
            # A figure's caption is the next output. Its slider, if any, goes between the two.
            caption = outputs[index + 1].data
            slider = interactive.pop_slider_html(output.data)
            caption["text/html"] = slider + _with_download_links(caption["text/html"], packed)
            figure = _with_anchor(_figure(packed["name"], output), packed["name"])
            output.update(data={"text/html": figure}, metadata={})
        else:
            table = _with_download_links(output.data["text/html"], packed)
            output.data["text/html"] = _with_anchor(table, packed["name"])


def _figure(name: str, output: NotebookNode) -> str:
    """Return a figure that a narrow screen scrolls sideways, and that opens alone when tapped."""
    address = quote(f"../results/{name}.png")
    alt = markup.text(output.metadata["image/png"]["alt"])
    # With its size given, a link to a figure lands on it while the images are still loading.
    width, height = PIL.Image.open(io.BytesIO(base64.b64decode(output.data["image/png"]))).size
    image = f'<img src="{address}" width="{width}" height="{height}" alt="{alt}">'
    return f'<div class="picture scroll"><a href="{address}">{image}</a></div>'


def _with_anchor(html: str, name: str) -> str:
    return f'<div class="result" id="{markup.text(markup.anchor(name))}">{html}</div>'


def _with_download_links(html: str, packed: Mapping[str, str]) -> str:
    """Add links to the result's files at the end of the first paragraph, which is its caption."""
    formats = {"csv": "CSV"}
    if "latex" in packed:
        formats["tex"] = "LaTeX"
    if "pdf" in packed:
        formats |= {"png": "PNG", "pdf": "PDF"}
    links = "".join(
        f' <a class="numbers" href="../results/{packed["name"]}.{suffix}" download>{label}</a>'
        for suffix, label in formats.items()
    )
    return html.replace("</p>", f"{links}</p>", 1)
