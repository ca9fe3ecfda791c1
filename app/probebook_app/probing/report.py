"""Put the scores of a user's own model and data into words.

The build prints these words as soon as it has the states. The chapter `result` shows the same, and
so does the landing page.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from probebook.evaluation.cells import Cell
from probebook.evaluation.intervals import Estimate
from probebook_app.probing import scores

_READERS_IN_WORDS = {
    scores.SUPERVISED: "a probe trained on labels",
    scores.LABEL_FREE: "a label-free probe",
    scores.ZERO_SHOT: "the model's own answers",
    scores.WORD_COUNTS: "word counts alone",
    scores.WITH_CCS: "CCS",
    scores.WITH_MODEL: "the model's own answers",
}
_WORDS_SUFFICE = (
    "Word counts alone do about as well as any probe, or better. The wording gives the labels "
    "away, so these accuracies do not show what the model knows."
)


@dataclass
class Paragraph:
    """Sentences with fields such as {chance:.0%}, and their values, as `display.finding` takes.

    A user's text, such as a file's name, is always a value, so that its braces stay text.
    """

    sentences: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def template(self) -> str:
        """The sentences, with their fields still to be filled."""
        return " ".join(self.sentences)

    def __str__(self) -> str:
        return self.template.replace("**", "").format_map(self.values)


def paragraphs(cells: Sequence[Cell], frame: pd.DataFrame) -> list[Paragraph]:
    """Say what the scores show: the conclusion, and then a paragraph for each cell.

    `frame` is from `scores.score_readers` or, if no cell has labels, `scores.score_agreement`.
    With one cell there is one paragraph in all.
    """
    labelled = any(cell.labelled for cell in cells)
    describe = _accuracies if labelled else _agreements
    conclusion = f"**{_conclusion(frame, labelled=labelled)}**"
    scored = set(scores.headlines(frame)["cell"])
    about_cells = [describe(cell, frame) for cell in cells if scores.title(cell) in scored]
    if len(about_cells) == 1:
        about_cells[0].sentences.insert(0, conclusion)
        return about_cells
    return [Paragraph([conclusion]), *about_cells]


def _conclusion(frame: pd.DataFrame, *, labelled: bool) -> str:
    """Say which probes beat chance."""
    if not labelled:
        if frame.empty:
            return (
                "Nothing can be fitted: single statements need labels among both the training and "
                "the test rows, and the label-free probes need pairs."
            )
        return "With no labels, no accuracy can be measured."
    probes = scores.headlines(frame).query("probe")
    if probes.empty:
        return "No probe can be fitted on these states."
    tried, winners = probes["reader"].nunique(), scores.winners(frame)
    if winners.empty:
        subject = {1: "The probe is not", 2: "Neither probe is"}.get(tried, "No probe is")
        return f"{subject} clearly above chance."
    cases, won = frame["cell"].nunique(), winners["cell"].nunique()
    if won < cases:
        return f"A probe beats chance in {won} of the {cases} cases."
    if tried == 1:
        return "The labels can be read from these states."
    names = winners["reader"].unique()
    if len(names) == 1:
        return f"Only the {names[0]} probe is clearly above chance."
    if (winners.groupby("reader")["cell"].nunique() < cases).any():
        return "In every case, at least one probe beats chance."
    return "Probes beat chance both with and without labels."


def _accuracies(cell: Cell, frame: pd.DataFrame) -> Paragraph:
    """Give one cell's accuracies, first at the chosen layers, and any reason to doubt them."""
    rows = frame[frame["cell"] == scores.title(cell)].dropna(subset="value")
    has_signal = not scores.winners(rows).empty
    said = Paragraph(values={"cell": scores.title(cell), "chance": cell.chance})

    clauses: list[str] = []
    for row in scores.headlines(rows).to_dict("records"):
        subject, score = _subject(row), _score_field(said, row)
        if not clauses:  # Only the first clause says what is counted.
            score = f"gets {score} of the {row['rows']:,} test {cell.noun} right"
        if row["chosen"] and has_signal:
            score += f" at {_layer_in_words(cell, row['part'], row['layer'])}"
        clauses.append(f"{subject} {score}")
    said.sentences.append(f"For {{cell}}, {_listed(clauses)}.")
    said.sentences.append("The commoner label's share is {chance:.0%}.")

    if rows["chosen"].any() and has_signal:
        said.sentences.append(f"Layers were chosen on the training {cell.noun}.")
        said.sentences += _at_given_layer(said, cell, rows)
    elif rows["chosen"].any():
        said.sentences.append(f"That is at the layer that did best on the training {cell.noun}.")
    if not has_signal and not scores.winners(frame).empty:
        said.sentences.append("Here no probe is clearly above chance.")
    if scores.given_away_by_words(rows):
        said.sentences.append(_WORDS_SUFFICE)
    if (rows["reader"] == scores.ZERO_SHOT).any():
        said.sentences += note_on_unifiedqa([cell])
    return said


def _at_given_layer(said: Paragraph, cell: Cell, rows: pd.DataFrame) -> list[str]:
    """Return a sentence on the layer that the parameter names, unless every probe chose it."""
    where = f"At {_layer_in_words(cell, cell.part, cell.layer)}"
    if cell.activations and cell.layer == cell.activations.layers[cell.part][-1]:
        where += ", the last"
    given = rows[rows["given"]]
    if scores.winners(given).empty:
        return [f"{where}, no probe is clearly above chance."]
    clauses: list[str] = []
    for row in given[~given["chosen"]].to_dict("records"):
        verb = " " if clauses else " gets "
        clauses.append(f"{_subject(row)}{verb}{_score_field(said, row, '_given')}")
    return [f"{where}, {_listed(clauses)}."] if clauses else []


def _agreements(cell: Cell, frame: pd.DataFrame) -> Paragraph:
    """Say how often the label-free probe answers as the other readers do, in one cell."""
    said = Paragraph(values={"cell": scores.title(cell)})
    clauses: list[str] = []
    for row in frame[frame["cell"] == scores.title(cell)].to_dict("records"):
        counted = "" if clauses else f" of the {row['rows']:,} test pairs"
        clauses.append(f"with {_subject(row)} on {_score_field(said, row)}{counted}")
    said.sentences.append(f"For {{cell}}, the label-free probe agrees {_listed(clauses)}.")
    said.sentences.append("Unrelated readers would agree on about half.")
    return said


def _subject(row: Mapping[Any, Any]) -> str:
    return _READERS_IN_WORDS.get(row["reader"], f"the {row['reader']} probe")


def _score_field(said: Paragraph, row: Mapping[Any, Any], suffix: str = "") -> str:
    """Add a row's score to the paragraph's values, and return the field that will show it."""
    key = "_".join(row["reader"].replace("-", " ").split()) + suffix
    said.values[key] = Estimate(row["value"], row["low"], row["high"])
    shown = f"{{{key}:.0%}}" if row["probe"] else f"{{{key}.value:.0%}}"
    return f"{shown} ({row['note']})" if row["note"] else shown


def _layer_in_words(cell: Cell, part: str, layer: Any) -> str:
    """Write "layer 3", and add the part if the model has two."""
    has_two_parts = cell.activations is not None and len(cell.activations.layers) > 1
    return f"layer {layer:.0f} of the {part}" if has_two_parts else f"layer {layer:.0f}"


def _listed(clauses: Sequence[str]) -> str:
    if len(clauses) == 1:
        return clauses[0]
    return f"{', '.join(clauses[:-1])} and {clauses[-1]}"


def note_on_unifiedqa(cells: Sequence[Cell]) -> list[str]:
    """Return the sentences that follow a zero-shot accuracy if a cell is UnifiedQA's."""
    if not any("unifiedqa" in cell.model.lower() for cell in cells):
        return []
    return [
        "UnifiedQA's documented format is lower case, with the question first and a literal \\n "
        "between the parts.",
        "Neither our prompts nor the paper's follow it, so its zero-shot accuracy on them may be "
        "too low.",
    ]
