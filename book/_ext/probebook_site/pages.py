"""Rearrange an executed notebook into a chapter's page.

The summary moves to the top, folded code gets a label, and each figure and table gets a number,
an anchor and links to its files.
"""

import base64
import copy
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote

import PIL.Image
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from probebook_app.chapter import interactive, markup, numbers

# It holds the place of the chapter's number, which Sphinx gives once it has read every page.
CHAPTER_NUMBER = "<!-- chapter number -->"
NARROW_FOLDER = "_images/narrow"
_PHONE = "(max-width: 560px)"


def chapter_page(executed: NotebookNode, *, published: bool, name: str = "") -> NotebookNode:
    """Return a copy of the notebook, arranged as its page.

    What cells tagged "summary" show moves under the opening, and their code stays where it runs.
    Cells tagged "published" appear only in our own run. If the chapter's `name` is given, the page
    says how to run it, and numbers its figures and tables.
    """
    page = copy.deepcopy(executed)
    opening, *rest = [cell for cell in page.cells if published or "published" not in tags(cell)]
    summary, body = [], []
    for cell in rest:
        if "summary" not in tags(cell):
            body.append(cell)
        elif cell.cell_type == "code":
            summary.append(_take_outputs(cell))
            body.append(cell)
        else:
            summary.append(cell)

    page.cells = [opening, *summary]
    reason = page.metadata["probebook"]["left_out"]
    if reason:
        note = markup.paragraph(f"This chapter is left out, because {reason}.")
        page.cells.append(new_markdown_cell(note))
    elif name:
        page.cells.append(new_markdown_cell(_how_to_run(name, published=published)))
    page.cells += _merge_silent_cells(body)

    counts: Counter[str] = Counter()
    for cell in page.cells:
        if cell.cell_type == "code":
            _label_fold(cell)
            numbered = name and "solution" not in tags(cell)
            _rewrite_outputs(cell.outputs, counts if numbered else None)
        elif "published" in tags(cell) and cell.source.startswith(">"):
            cell.source = f"{{.published}}\n{cell.source}"  # MyST's way to give a block a class.
    return page


def tags(cell: NotebookNode) -> list[str]:
    """Return a cell's tags."""
    return cell.metadata.get("tags", [])


def _take_outputs(cell: NotebookNode) -> NotebookNode:
    """Move a code cell's outputs to a new cell, which shows nothing else."""
    # It needs a source, because MyST-NB passes over a cell that has none.
    shown = new_code_cell("...", metadata={"tags": sorted({*tags(cell), "remove-input"})})
    shown.outputs, cell.outputs = cell.outputs, []
    return shown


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
    only_folded = set(tags(first)) - {"summary"} == {"hide-input"}
    both_folded = only_folded and set(tags(first)) == set(tags(second))
    return both_folded and first.get("outputs") == [] and not _starts_with_imports(first)


def _starts_with_imports(cell: NotebookNode) -> bool:
    return cell.source.startswith(("import ", "from "))


def _label_fold(cell: NotebookNode) -> None:
    """Fold parameters and solutions, and give any cell a label that says what its fold holds."""
    if "solution" in tags(cell):
        cell.metadata["tags"] = sorted({*tags(cell), "hide-cell"})
        cell.metadata["mystnb"] = {"code_prompt_show": "Solution", "code_prompt_hide": "Solution"}
        return
    if "parameters" in tags(cell) or "injected-parameters" in tags(cell):
        cell.metadata["tags"] = sorted({*tags(cell), "hide-input"})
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
        return "Show the code behind the opening"
    defined = re.findall(r"^(?:def|class) ([a-zA-Z]\w*)", cell.source, re.MULTILINE)
    if defined:
        return f"Show code: {', '.join(defined)}"
    return "Show code"


# Figures, tables, findings and cards


def _rewrite_outputs(outputs: Sequence[NotebookNode], counts: Counter[str] | None) -> None:
    """Replace each output that carries numbers with the HTML that the page shows for it.

    `counts` has the figures and the tables so far. Without it, they get no number.
    """
    for index, output in enumerate(outputs):
        packed = output.get("data", {}).get(numbers.MIME)
        if not packed:
            continue
        if packed["name"].startswith(("card-", "finding-")):
            output.data["text/html"] = _with_anchor(output.data["text/html"], packed["name"])
        elif "image/png" in output.data:
            # A figure's caption is the next output. Its slider, if any, goes between the two.
            caption = outputs[index + 1].data
            slider = interactive.pop_slider_html(output.data)
            words = _with_number(caption["text/html"], "Figure", packed["name"], counts)
            caption["text/html"] = slider + _with_download_links(words, packed)
            figure = picture(output, root="../", link=f"../results/{quote(packed['name'])}.png")
            output.update(data={"text/html": _with_anchor(figure, packed["name"])}, metadata={})
        else:
            table = _with_number(output.data["text/html"], "Table", packed["name"], counts)
            table = _with_download_links(table, packed)
            output.data["text/html"] = _with_anchor(table, packed["name"])
        output.data.pop(numbers.MIME, None)


def picture(output: NotebookNode, *, root: str, link: str, always_narrow: bool = False) -> str:
    """Return the HTML of a figure, which a phone gets in its narrow layout.

    `root` leads from the page to the site's top folder, and `link` is where a click goes.
    """
    packed = output.data[numbers.MIME]
    file = f"{quote(packed['name'])}.png"
    alt = markup.text(output.metadata["image/png"]["alt"])
    html = f'<img src="{root}results/{file}" {_size(output.data["image/png"])} alt="{alt}">'
    if "narrow_png" in packed:  # The notebooks of earlier releases have none.
        media = "all" if always_narrow else _PHONE
        address, size = f"{root}{NARROW_FOLDER}/{file}", _size(packed["narrow_png"])
        html = f'<picture><source media="{media}" srcset="{address}" {size}>{html}</picture>'
    return f'<div class="picture"><a href="{link}">{html}</a></div>'


def _size(png: str) -> str:
    """Give an image's size, so that a link lands on its place while the page is still loading."""
    width, height = PIL.Image.open(io.BytesIO(base64.b64decode(png))).size
    return f'width="{width}" height="{height}"'


def number_in_paper(name: str) -> int | None:
    """Return the number of the paper's table that the result of this name recomputes, if any."""
    match = re.fullmatch(r"table-(\d\d)", name)
    return int(match[1]) if match else None


def _with_number(html: str, kind: str, name: str, counts: Counter[str] | None) -> str:
    """Begin a caption with a number such as 4.1. One of the paper's tables keeps the paper's."""
    start, _, rest = html.partition(">")
    if number := number_in_paper(name):
        label = f"Our version of the paper's Table {number}."
        rest = rest.removeprefix(f"Table {number}. ")
    elif counts is not None:
        counts[kind] += 1
        label = f"{kind} {CHAPTER_NUMBER}{counts[kind]}."
    else:
        return html
    return f'{start}><b class="label">{label}</b> {rest}'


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
