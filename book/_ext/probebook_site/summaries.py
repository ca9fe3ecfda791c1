"""The parts of pages that sum up a run: quoted findings, the scorecard and the Status tables.

A page of prose asks for a part with a line `<!-- NAME -->`. Each part is Markdown or HTML.
"""

import re
import shutil
import subprocess
from collections.abc import Mapping
from importlib.metadata import version

import pandas as pd

from probebook.errors import ProbebookError
from probebook_app.book.chapters import SOURCES
from probebook_app.chapter import markup, numbers
from probebook_site import commands, pages, provenance
from probebook_site.executed import Run

# As in {{md-lead.lead:.2f}}: a finding's name, the key of one of its values, and a format.
_QUOTED_VALUE = re.compile(r"\{\{(?P<finding>[a-z\d-]+)\.(?P<key>\w+):(?P<format>[^{}]+)\}\}")
_QUOTED_FIGURE = re.compile(r"(?m)^<!-- figure (?P<name>[\w-]+)(?P<narrow> narrow)? -->$")
# If more chapters than this are left out, their reasons are folded away.
_MOST_REASONS_ON_VIEW = 4


def all_parts(run: Run) -> dict[str, str]:
    """Return every part, by the name with which a page asks for it."""
    return {
        "inputs": _note_on_inputs(run),
        "scorecard": scorecard(run),
        "this_run": _input_tables(run),
        "commit": commit(),
        "environment": _environment_table(run),
        "chapters": _chapter_table(run) + reasons_left_out(run),
        "recordings": provenance.recordings(),
        "commands": commands.reference(),
    }


def fill_in(page: str, parts: Mapping[str, str], run: Run) -> str:
    """Replace each `<!-- NAME -->` line with its part, and drop the blocks that do not apply.

    A `<!-- published -->` block appears only in our own run. An `<!-- ours -->` block appears
    unless the book is about the user's own model or data. Any other comment stays a comment.
    A finding's value is quoted as {{NAME.KEY:FORMAT}}, and a figure as `<!-- figure NAME -->`.
    """
    for marker, applies in {"published": run.published, "ours": not run.is_users_own}.items():
        block = re.compile(rf"<!-- {marker} -->(.*?)<!-- /{marker} -->", re.DOTALL)
        page = block.sub(r"\1" if applies else "", page)
    page = _QUOTED_VALUE.sub(lambda quoted: _value_of_finding(quoted, run), page)
    page = _QUOTED_FIGURE.sub(lambda quoted: _figure_of_chapter(quoted, run), page)
    return re.sub(r"(?m)^<!-- (\w+) -->$", lambda line: parts.get(line[1], line[0]), page)


# The landing page


def _value_of_finding(quoted: re.Match[str], run: Run) -> str:
    """Write the value that a page quotes, as its chapter computed it."""
    frame = run.frame(f"finding-{quoted['finding']}")
    values = {} if frame is None else dict(zip(frame["quantity"], frame["value"], strict=True))
    if quoted["key"] not in values:
        raise ProbebookError(f"A page quotes {quoted[0]}, which no chapter's finding has.")
    return format(values[quoted["key"]], quoted["format"]).replace("-", "−")


def _figure_of_chapter(quoted: re.Match[str], run: Run) -> str:
    """Show a chapter's figure, as a link to its place. Only the published run must have it."""
    for chapter, notebook in run.notebooks.items():
        for cell in notebook.cells:
            for output in cell.get("outputs", ()):
                packed = output.get("data", {}).get(numbers.MIME, {})
                if packed.get("name") == quoted["name"] and "image/png" in output.data:
                    link = f"notebooks/{chapter}.html#{markup.anchor(quoted['name'])}"
                    narrow = bool(quoted["narrow"])
                    return pages.picture(output, root="", link=link, always_narrow=narrow)
    if run.published:
        raise ProbebookError(f"A page shows the figure {quoted['name']}, which no chapter draws.")
    return ""


def _note_on_inputs(run: Run) -> str:
    """Say what a run other than the published one is about, and what any run leaves out."""
    note = ""
    if not run.published:
        models = _values_used(run, single="model", plural="models")
        datasets = _values_used(run, single="data", plural="datasets")
        note = markup.paragraph(
            f"This copy of the book was computed on {models} and {datasets}. It is not the "
            "published run, so it leaves out the prose that interprets that run."
        )
    note += reasons_left_out(run)
    return f'<div class="admonition note">{note}</div>' if note else ""


def _values_used(run: Run, *, single: str, plural: str) -> str:
    """List the distinct values of a parameter, which each chapter takes singly or as a list."""
    values = []
    for record in run.records.values():
        parameters = record["parameters"]
        if plural in parameters:
            values += parameters[plural]
        else:
            values.append(parameters.get(single))
    return ", ".join(value for value in dict.fromkeys(values) if value)


def reasons_left_out(run: Run) -> str:
    """Say why each chapter that does not apply is left out."""
    reasons = "".join(
        markup.paragraph(f"“{run.title(name)}” is left out, because {reason}.")
        for name, reason in run.left_out.items()
    )
    count = len(run.left_out)
    if count > _MOST_REASONS_ON_VIEW:
        return f"<details><summary>{count} chapters are left out</summary>{reasons}</details>"
    return reasons


def scorecard(run: Run) -> str:
    """Return a line for each card: its claim, which links to its evidence, and its verdict."""
    lines = ""
    for chapter, name, card in run.cards():
        address = f"notebooks/{chapter}.html#{markup.anchor(name)}"
        claim = f'<a href="{address}">{markup.text(card["claim"])}</a>'
        lines += f"<li>{claim}{markup.verdict_html(card['verdict'])}</li>"
    return f'<ul class="scorecard">{lines}</ul>' if lines else ""


# The Status page


def _input_tables(run: Run) -> str:
    """Describe the activations that this build extracted or was given, and the user's files."""
    tables = [pd.DataFrame(rows, columns=["", "activations"]) for rows in run.build["cells"]]
    if run.build["files"]:
        tables.append(pd.DataFrame(run.build["files"].items(), columns=["file", "SHA-256"]))
    if not tables:
        return ""
    html = "".join(markup.frame_html(table) for table in tables)
    return f'## Inputs\n\n<div style="overflow-wrap: anywhere">{html}</div>'


def commit() -> str:
    """Say which version of probebook made the site and, in a clone, from which commit."""
    words = f"probebook {version('probebook')} rendered this site"
    if (SOURCES / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        described = subprocess.run(command, cwd=SOURCES, capture_output=True, text=True)
        commit, edited, _ = described.stdout.strip().partition("-dirty")
        if commit:
            words += f", from commit `{commit}`"
        if edited:
            words += " with changes that were not committed"
    return f"{words}."


def _environment_table(run: Run) -> str:
    """List the hardware and the libraries' versions, once for each machine that ran a chapter."""
    machines = {
        (record["hardware"], tuple(record["versions"].items())) for record in run.records.values()
    }
    rows = []
    for hardware, versions in sorted(machines):
        rows += [("hardware", hardware), *versions]
    return markup.frame_html(pd.DataFrame(rows, columns=["", "this run"]))


def _chapter_table(run: Run) -> str:
    """List the seed and the running time of each chapter that ran."""
    rows = []
    for name, record in run.records.items():
        if name not in run.left_out:
            seed = record["parameters"].get("seed")
            rows.append((run.title(name), "" if seed is None else str(seed), record["seconds"]))
    return markup.frame_html(pd.DataFrame(rows, columns=["chapter", "seed", "seconds"]))
