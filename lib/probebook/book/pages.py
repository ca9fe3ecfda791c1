"""Turn an executed notebook into a page, and make the parts of pages that sum up a run."""

import copy
import re
from collections.abc import Mapping

import nbformat
import pandas as pd
from nbformat import NotebookNode

from probebook import recorded
from probebook.book import markup, numbers
from probebook.book.chapters import Chapter, title_of
from probebook.store.tensorfile import ACTIVATIONS, EMBEDDINGS

Run = Mapping[Chapter, NotebookNode]


def chapter_page(executed: NotebookNode, *, published: bool) -> NotebookNode:
    """Cells tagged "summary" move under the opening. Those tagged "published" need our own run."""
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
            if packed and not packed["name"].startswith("claims-"):
                caption = outputs[index + is_figure].data  # A figure's comes after it.
                caption["text/html"] = _with_downloads(caption["text/html"], packed)
    return page


def prose_page(source: str, parts: Mapping[str, str], *, published: bool) -> str:
    """Fill in each `<!-- NAME -->`, and drop `<!-- published -->` blocks from other runs.

    Any other comment stays a comment.
    """
    block = re.compile(r"<!-- published -->(.*?)<!-- /published -->", re.DOTALL)
    source = block.sub(r"\1" if published else "", source)
    return re.sub(r"(?m)^<!-- (\w+) -->$", lambda found: parts.get(found[1], found[0]), source)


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
        "scorecard": _scorecard(run),
        "environment": markup.frame_html(pd.DataFrame(facts, columns=["", "this run"])),
        "chapters": markup.frame_html(_chapter_runs(run)),
        "recordings": _recordings(),
    }


def _tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def _with_downloads(caption: str, packed: Mapping[str, str]) -> str:
    kinds = {"csv": "CSV"} | ({"tex": "LaTeX"} if "latex" in packed else {})
    links = "".join(
        f' <a class="numbers" href="../results/{packed["name"]}.{suffix}" download>{kind}</a>'
        for suffix, kind in kinds.items()
    )
    return caption.replace("</p>", f"{links}</p>", 1)


def _scorecard(run: Run) -> str:
    parts: dict[str, list[pd.DataFrame]] = {}
    for chapter, notebook in run.items():
        for packed in (data[numbers.MIME] for data in numbers.carried_by(notebook)):
            if packed["name"].startswith("claims-"):
                claims = numbers.unpack(packed).assign(link=f"notebooks/{chapter.name}.html")
                claims = claims[claims["headline"]] if "headline" in claims else claims
                if len(claims):
                    parts.setdefault(chapter.part, []).append(claims)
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


def _recordings() -> str:
    """A table of files for each environment that recorded some."""
    headers = [ACTIVATIONS.header(recording.path) for recording in recorded.RECORDINGS]
    headers += [EMBEDDINGS.header(recorded.FOLDER / n) for n in (recorded.SCENES, recorded.FASHION)]
    tables: dict[str, list[tuple[str, ...]]] = {}
    for about in headers:
        libraries = " and ".join(f"{n} {about['versions'][n]}" for n in ("torch", "transformers"))
        how = "Computed in {dtype} on {device}, from the seed {seed}".format(**about)
        too_long = "{too_long} of {examined}".format(**about) if "examined" in about else ""
        row = (about["model"], about["revision"][:7], about["data"], about["origin"], too_long)
        tables.setdefault(f"{how}, with {libraries}.", []).append(row)
    columns = ["model", "revision", "data", "origin", "too long"]
    return "\n\n".join(
        markup.paragraph(how, "legend above")
        + markup.frame_html(pd.DataFrame(rows, columns=columns))
        for how, rows in tables.items()
    )
