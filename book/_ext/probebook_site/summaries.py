"""The parts of pages that sum up a run: the main finding, the scorecard and the Status tables.

A page of prose asks for a part with a line `<!-- NAME -->`. Each part is Markdown or HTML.
"""

import base64
import re
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from probebook.book import markup, plots
from probebook_site import provenance
from probebook_site.executed import Run

# The methods that the main finding names, with their labels in its figure.
_FINDING_LABELS = {"CCS": "CCS", "MD-CCS": "MD", "Random": "random", "Supervised": "with labels"}
# If more chapters than this are left out, their reasons are folded away.
_MOST_REASONS_ON_VIEW = 4


def all_parts(run: Run, command_helps: Mapping[str, str]) -> dict[str, str]:
    """Return every part, by the name with which a page asks for it."""
    return {
        "finding": _finding(run),
        "inputs": _note_on_inputs(run),
        "scorecard": scorecard(run),
        "this_run": _input_tables(run),
        "environment": _environment_table(run),
        "chapters": _chapter_table(run) + reasons_left_out(run),
        "recordings": provenance.recordings(),
        "commands": _commands(command_helps),
    }


def fill_in(page: str, parts: Mapping[str, str], run: Run) -> str:
    """Replace each `<!-- NAME -->` line with its part, and drop the blocks that do not apply.

    A `<!-- published -->` block appears only in our own run. An `<!-- ours -->` block appears
    unless the book is about the user's own model or data. Any other comment stays a comment.
    """
    for marker, applies in {"published": run.published, "ours": not run.is_users_own}.items():
        block = re.compile(rf"<!-- {marker} -->(.*?)<!-- /{marker} -->", re.DOTALL)
        page = block.sub(r"\1" if applies else "", page)
    return re.sub(r"(?m)^<!-- (\w+) -->$", lambda line: parts.get(line[1], line[0]), page)


# The landing page


def _finding(run: Run) -> str:
    """Return the published book's main finding, in words and a figure."""
    cosine_table = run.frame("cosines")
    accuracy_table = run.frame("accuracies")
    if not run.published or cosine_table is None or accuracy_table is None:
        return ""
    cosines = finding_averages(cosine_table)
    accuracies = finding_averages(accuracy_table)
    png = base64.b64encode(plots.png(finding_figure(cosines, accuracies))).decode()
    alt = "Dots for four probes: their accuracy and their cosine to CCS, ours beside the paper's."
    image = f'<img src="data:image/png;base64,{png}" alt="{alt}" width="480">'
    caption = (
        '<p class="legend">Means over the models and data sets of <a '
        'href="notebooks/comparison.html">the main comparison</a>. MD is tuned here to resemble '
        "CCS. As in the paper, a probe may be reversed if that scores better, so a random one "
        "exceeds 50%.</p>"
    )
    words = finding_words(cosines, accuracies)
    return f'{words}\n\n<div style="text-align: center">{image}</div>{caption}'


def finding_averages(table: pd.DataFrame) -> pd.DataFrame:
    """Return the means over models in Table 1 or 2, for the methods that the finding names."""
    averages = table[table["row"] == "Average"].set_index("method")
    return averages.loc[list(_FINDING_LABELS)]


def finding_words(cosines: pd.DataFrame, accuracies: pd.DataFrame) -> str:
    """Return the main finding as a paragraph of Markdown."""
    cosine = cosines["ours"]
    accuracy = accuracies["ours"]
    return (
        "**MD can mimic CCS, but both stay far behind a probe that is given labels.** "
        f"CCS answers {accuracy['CCS']:.0%} of the test questions rightly and MD "
        f"{accuracy['MD-CCS']:.0%}. A probe trained on labels gets {accuracy['Supervised']:.0%}, "
        f"and even a random one {accuracy['Random']:.0%}. MD's weights have a cosine of "
        f"{cosine['MD-CCS']:.2f} with CCS's, where 1 means the same direction and two runs of CCS "
        f"have {cosine['CCS']:.2f}."
    )


@plots.styled()
def finding_figure(cosines: pd.DataFrame, accuracies: pd.DataFrame) -> Figure:
    """Draw each method's accuracy and its cosine to CCS, ours beside the paper's."""
    figure, (left, right) = plots.panels(2, height=2.2, sharey=True)
    figure.set_figwidth(4.8)  # So that its text is legible on a phone.
    for panel, frame in [(left, accuracies), (right, cosines)]:
        y = range(len(frame))
        panel.plot(frame["paper"], y, "s", color=plots.GREY, fillstyle="none", label="the paper")
        panel.plot(frame["ours"], y, "o", color=plots.BLUE, label="this book")
        plots.rows_axis(panel, list(_FINDING_LABELS.values()))
    left.set(xlabel="accuracy", xlim=(0.475, 1.025))
    left.set_xticks([0.5, 0.75, 1], ["50%", "75%", "100%"])
    right.set(xlabel="likeness to CCS (cosine)", xlim=(-0.05, 1.05))
    right.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    plots.legend(figure)
    return figure


def _note_on_inputs(run: Run) -> str:
    """Say what a run other than the published one is about, and what any run leaves out."""
    note = ""
    if not run.published:
        models = _values_used(run, single="model", plural="models")
        datasets = _values_used(run, single="data", plural="datasets")
        note = markup.paragraph(
            "This copy of the book was computed with its own parameters, "
            f"on {models} and {datasets}."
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


# The Status page and the manual


def _input_tables(run: Run) -> str:
    """Describe the activations that this build extracted or was given, and the user's files."""
    tables = [pd.DataFrame(rows, columns=["", "activations"]) for rows in run.build["cells"]]
    if run.build["files"]:
        tables.append(pd.DataFrame(run.build["files"].items(), columns=["file", "SHA-256"]))
    if not tables:
        return ""
    html = "".join(markup.frame_html(table) for table in tables)
    return f'## Inputs\n\n<div style="overflow-wrap: anywhere">{html}</div>'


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


def _commands(helps: Mapping[str, str]) -> str:
    """Return a section for each command, with its help text."""
    return "\n\n".join(f"## {name}\n\n```text\n{text}```" for name, text in helps.items())
