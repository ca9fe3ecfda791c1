"""Tell users in brief what was found in their own model and data, and what was read.

The build checks their files and prints the result at once. The chapter `result` and the landing
page show the same. A "reader" is whatever answers a question: a probe, the model itself, or
a classifier that only counts the words.
"""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probebook.book.chapters import Chapter
from probebook.data.sanity import ENOUGH_ROWS, FEWEST_FOR_A_BOOK, IMBALANCED
from probebook.errors import ProbebookError, notify
from probebook.evaluation import intervals
from probebook.evaluation.arrays import note_answer_words
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import FROM_FILES, load_cells
from probebook.probes.baselines import Logistic
from probebook.probes.estimators import CCS, MD, PairProbe

# The readers that are scored against labels.
SUPERVISED, LABEL_FREE, ZERO_SHOT = "supervised", "label-free", "zero-shot"
WORD_COUNTS = "word counts"
# With no labels, MD is scored by its agreement with these.
WITH_CCS, WITH_MODEL = "with CCS", "with the model"

_ON_TRAINING = "on training pairs"
_COLUMNS = ["cell", "reader", "value", "low", "high", "chance", "rows", "beats chance", "note"]


# The scores


def against_chance(share: float, y: NDArray[Any], rows: int | None = None) -> dict[str, Any]:
    """Compare an accuracy on the labels `y` with chance, by Wilson's interval.

    Chance is the accuracy of always giving the commoner label. `rows` is how many were scored, if
    that was only a sample.
    """
    rows = rows or len(y)
    correct = np.arange(rows) < round(share * rows)
    _, low, high = intervals.share(correct)
    chance = float(max(y.mean(), 1 - y.mean()))
    return {
        "value": float(share),
        "low": low,
        "high": high,
        "chance": chance,
        "rows": rows,
        "beats chance": low > chance,
    }


def score_readers(cells: Sequence[Cell], epochs: int, seed: int) -> pd.DataFrame:
    """Score every reader on the cells, with a row for each cell and reader.

    The `value` is an accuracy, or an agreement if no cell has labels. A reader that cannot run
    has a `note` and no value.
    """
    labelled = [cell for cell in cells if cell.labelled]
    if labelled:
        scored = [(cell, _accuracies(cell) | _word_count_reader(cell)) for cell in labelled]
    else:
        scored = [(cell, _agreements(cell, epochs, seed)) for cell in cells if not cell.single]
    rows = []
    for cell, readers in scored:
        for reader, scores in readers.items():
            defaults = {"cell": cell.title, "reader": reader, "beats chance": False, "note": ""}
            rows.append(defaults | scores)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _accuracies(cell: Cell) -> dict[str, dict[str, Any]]:
    """Score the two probes and the model's own answers against the labels."""

    def score(probe: PairProbe) -> dict[str, Any]:
        try:
            return against_chance(cell.fit(probe).score(cell.X_test, cell.y_test), cell.y_test)
        except ProbebookError as error:
            notify(f"{cell.data_title}: {error}")
            return {"note": "cannot be fitted"}

    if cell.single:
        no_score = {"note": "needs pairs"}
        return {SUPERVISED: score(Logistic()), LABEL_FREE: no_score, ZERO_SHOT: no_score}
    answers = cell.model_answers(calibrated=True)
    rows, note = _rows_to_score(cell, answered=(cell.y >= 0) & (answers >= 0))
    zero_shot = {"note": note}
    if rows.any():
        zero_shot |= against_chance((answers == cell.y)[rows].mean(), cell.y[rows])
    return {SUPERVISED: score(Logistic()), LABEL_FREE: score(MD("auto")), ZERO_SHOT: zero_shot}


def _word_count_reader(cell: Cell) -> dict[str, dict[str, Any]]:
    """Return what word counts alone scored on the cell's split, if its file has kept that."""
    if cell.activations is None or "word_counts" not in cell.activations.provenance:
        return {}
    stored = cell.activations.provenance["word_counts"]
    return {WORD_COUNTS: against_chance(stored["accuracy"], cell.y_test, stored["test_rows"])}


def _words_do_as_well(word_counts: Mapping[Any, Any], probe_lows: pd.Series) -> bool:
    """Say whether word counts beat chance, and reach the interval of each of these probes."""
    return bool(word_counts["beats chance"] and word_counts["value"] >= probe_lows.max())


def given_away_by_words(frame: pd.DataFrame) -> list[str]:
    """Return the cells, of a frame from `score_readers`, where no probe beats word counts."""
    titles = []
    for word_counts in frame[frame["reader"] == WORD_COUNTS].to_dict("records"):
        is_probe = frame["reader"].isin([SUPERVISED, LABEL_FREE])
        probes = frame[is_probe & (frame["cell"] == word_counts["cell"])]
        if _words_do_as_well(word_counts, probes["low"]):
            titles.append(word_counts["cell"])
    return titles


def _agreements(cell: Cell, epochs: int, seed: int) -> dict[str, dict[str, Any]]:
    """Score how often MD answers as CCS does, and as the model does."""
    md_answers = MD("auto").fit(cell.X_train).predict(cell.X)

    def agreement(others: NDArray[Any], rows: NDArray[np.bool_]) -> dict[str, Any]:
        same = md_answers == others
        # With no labels MD's sign is arbitrary, so it follows the other reader's training answers.
        if not same[cell.train & (others >= 0)].mean() >= 0.5:
            same = ~same
        return against_chance(same[rows].mean(), others[rows])

    ccs_answers = CCS(epochs=epochs, random_state=seed).fit(cell.X_train).predict(cell.X)
    answers = cell.model_answers(calibrated=True)
    rows, note = _rows_to_score(cell, answered=answers >= 0)
    with_model = {"note": note}
    if rows.any():
        with_model |= agreement(answers, rows)
    return {WITH_CCS: agreement(ccs_answers, cell.test), WITH_MODEL: with_model}


def _rows_to_score(cell: Cell, answered: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], str]:
    """Choose the pairs on which to score the model's answers, with a note if not the test pairs."""
    if (answered & cell.test).any():
        return answered & cell.test, ""
    if answered.any():
        return answered, _ON_TRAINING
    return answered, "not asked"


# The scores in a sentence

_READERS_IN_WORDS = {
    SUPERVISED: "a probe trained on labels",
    LABEL_FREE: "a label-free probe",
    ZERO_SHOT: "the model's own answers",
    WORD_COUNTS: "word counts alone",
    WITH_CCS: "two label-free probes agree on",
    WITH_MODEL: "one agrees with the model's own answers on",
}
_WORDS_SUFFICE = (
    "The wording gives the labels away, so these accuracies do not show what the model knows."
)


def sentence(cells: Sequence[Cell], frame: pd.DataFrame) -> str:
    """Say in a sentence what the scores from `score_readers` show, and add any reason to doubt."""
    if frame.empty:
        return (
            "Nothing can be fitted: single statements need labels among both the training and the "
            "test rows, and the label-free probes need pairs."
        )
    scored = frame.dropna(subset="value")
    probes = scored[~scored["reader"].isin([ZERO_SHOT, WITH_MODEL, WORD_COUNTS])]
    if probes.empty:
        return "No probe can be fitted on these states."

    has_labels = WITH_CCS not in set(scored["reader"])
    if frame["cell"].nunique() == 1:
        test_rows = f"the {probes['rows'].iloc[0]:,.0f} test {cells[0].noun}"
    else:
        test_rows = f"the test {cells[0].noun}"

    clauses: list[str] = []
    for reader, rows in scored.groupby("reader", sort=False):
        subject, score = _READERS_IN_WORDS[str(reader)], _percent_range(rows["value"])
        if (rows["note"] == _ON_TRAINING).any():
            score += f" ({_ON_TRAINING})"
        if clauses:  # Only the first clause says what is counted.
            clauses.append(f"{subject} {score}")
        elif has_labels:
            clauses.append(f"{subject} gets {score} of {test_rows} right")
        else:
            clauses.append(f"{subject} {score} of {test_rows}")

    listed = clauses[-1]
    if len(clauses) > 1:
        listed = f"{', '.join(clauses[:-1])} and {listed}"
    opening = _conclusion(frame) if has_labels else "With no labels, no accuracy can be measured"
    said = f"{opening}: {listed}, where chance is {_percent_range(probes['chance'])}."

    given_away = given_away_by_words(frame)
    if given_away:
        where = f" for {' and '.join(given_away)}" if frame["cell"].nunique() > 1 else ""
        said += f" Word counts alone do about as well as any probe, or better{where}. "
        said += _WORDS_SUFFICE
    if (scored["reader"] == ZERO_SHOT).any():
        said += note_on_unifiedqa(cells)
    return said


def note_on_word_counts(cell: Cell, chosen: pd.DataFrame) -> str:
    """Return sentences that set word counts beside the chosen layers' probes, or else "".

    `chosen` has a row for each probe, with the `low` end of its test accuracy's interval.
    """
    readers = _word_count_reader(cell) if cell.labelled else {}
    if not readers:
        return ""
    word_counts = readers[WORD_COUNTS]
    score = f" Word counts alone get {percent(word_counts['value'])}"
    if _words_do_as_well(word_counts, chosen["low"]):
        return f"{score}: about as well as the best layer, or better. {_WORDS_SUFFICE}"
    return f"{score}."


def note_on_unifiedqa(cells: Sequence[Cell]) -> str:
    """Return sentences to follow a zero-shot accuracy if a cell is UnifiedQA's, or else ""."""
    if not any("unifiedqa" in cell.model.lower() for cell in cells):
        return ""
    return (
        " UnifiedQA's documented format is lower case, with the question first and a literal \\n "
        "between the parts. Neither our prompts nor the paper's follow it, so its zero-shot "
        "accuracy on them may be too low."
    )


def _conclusion(frame: pd.DataFrame) -> str:
    """Say which of the two probes beat chance."""
    cell_count = frame["cell"].nunique()
    wins = frame.groupby("reader")["beats chance"].sum()
    supervised_wins, label_free_wins = wins[SUPERVISED], wins[LABEL_FREE]
    has_pairs = frame[frame["reader"] == LABEL_FREE]["value"].notna().any()

    if not supervised_wins and not label_free_wins:
        subject = "Neither probe is" if has_pairs else "The probe is not"
        return f"{subject} clearly above chance at this layer"
    always_wins = supervised_wins == cell_count and (label_free_wins == cell_count or not has_pairs)
    if cell_count > 1 and not always_wins:
        words = f"With labels a probe beats chance in {supervised_wins} of the {cell_count} cases"
        if has_pairs:
            words += f", and without them in {label_free_wins}"
        return words
    if not has_pairs:
        return "The labels can be read from these states"
    if supervised_wins and label_free_wins:
        return "Probes beat chance both with and without labels"
    winner = SUPERVISED if supervised_wins else LABEL_FREE
    return f"Only the {winner} probe is clearly above chance"


def _percent_range(values: pd.Series) -> str:
    lowest, highest = percent(values.min()), percent(values.max())
    return lowest if lowest == highest else f"{lowest} to {highest}"


def percent(share: float) -> str:
    """Write a share as a whole percentage.

    It is first rounded to two decimals, as in a table, so that 0.925 is not 92% beside a .93.
    """
    return f"{round(float(share), 2):.0%}"


# What was read


def describe_cell(cell: Cell, layer: int) -> dict[str, str]:
    """Describe in words a cell's model, layer, prompt, data and split, and how it was extracted."""
    label_count = int((cell.y >= 0).sum())
    if label_count == len(cell.y):
        labelled = "all"
    elif label_count == 0:
        labelled = "none"
    else:
        labelled = f"{label_count:,}"
    data = f"{cell.data_title}: {len(cell.y):,} {cell.noun}, {labelled} labelled"
    split = f"{cell.train.sum():,} training and {cell.test.sum():,} test {cell.noun}"

    if cell.activations is None:
        if cell.groups is not None:
            split += ", with each group on one side"
        unknown = dict.fromkeys(("model", "revision", "layer", "prompt"), "not in an .npz file")
        return unknown | {"data": data, "split": split}

    provenance = cell.activations.provenance
    revision = provenance["revision"]
    if len(revision) == 64:  # A commit on the hub has 40 digits.
        revision += " (a hash of the folder's files)"
    if provenance.get("group"):
        split += f", with each value of “{provenance['group']}” on one side"
    states = f"{cell.activations.layer_number(cell.part, layer)}, in the {cell.part}"
    if _is_pooled(cell):
        tokens = "the last message" if "messages" in provenance else "each text"
        states += f", averaged over the tokens of {tokens}"
    elif "messages" in provenance:
        states += ", at the last token of the last message"
    return {
        "model": provenance["model"],
        "revision": revision,
        "layer": states,
        "prompt": _describe_prompt(provenance, single=cell.single),
        "data": data,
        "split": f"{split}, from the seed {provenance['seed']}",
        "origin": provenance["origin"],
        "too long": f"{provenance['too_long']:,} of {provenance['examined']:,} rows examined",
        "computed": f"in {provenance['dtype']} on {provenance['device']}",
    }


def _is_pooled(cell: Cell) -> bool:
    return cell.activations is not None and cell.activations.provenance.get("pool") == "mean"


def _describe_prompt(provenance: dict[str, Any], *, single: bool) -> str:
    if "messages" in provenance:
        return f"each chat in the column “{provenance['messages']}”, in the model's chat format"
    chat = ", in the model's chat format" if provenance.get("chat_template") else ""
    if single:
        return f"none: each statement alone{chat}"
    negations = provenance.get("negations")
    if negations:
        return f"none: each statement, paired with its negation from {negations}{chat}"
    templates = provenance["templates"]
    if not templates:
        return f"none: the data gives both statements of a pair{chat}"

    answers = provenance["answers"] or (provenance["right"], provenance["wrong"])
    if not isinstance(answers[0], str):  # Each template has its own answers.
        answers = answers[0]
    quoted_answers = " or ".join(f"“{answer}”" for answer in answers)
    template = templates[0].replace("\n", "\\n")
    words = f"“{template}”, answered {quoted_answers}{chat}"
    if len(templates) > 1:
        words += f"; the first of {len(templates)} templates"
    return words


def facts(cells: Sequence[Cell], layer: int) -> dict[str, str]:
    """Describe all the cells at once, with a line for each distinct model, prompt and so on."""
    descriptions = [describe_cell(cell, layer) for cell in cells]
    if len({description["prompt"] for description in descriptions}) > 1:
        for cell, description in zip(cells, descriptions, strict=True):
            description["prompt"] = f"{cell.data_title}: {description['prompt']}"
    merged = {}
    for name in ("model", "revision", "layer", "prompt", "data", "split"):
        distinct = dict.fromkeys(description[name] for description in descriptions)
        merged[name] = "\n".join(distinct)
    return merged


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    """Collect in a list what `notify` says in this context.

    A repeated note is silenced, even if it names the same file by another path.
    """
    notes: list[str] = []
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        note = record.getMessage()
        without_folders = re.sub(r"\S*[/\\]", "", note)
        if without_folders in seen:
            return False
        seen.add(without_folders)
        notes.append(note)
        return True

    logger = logging.getLogger("probebook")
    logger.addFilter(is_new)
    try:
        yield notes
    finally:
        logger.removeFilter(is_new)


def check_files(files: Sequence[str], layer: int, normalise: str) -> list[str]:
    """Check activation files as extraction checks data, and return those for the papers' chapters.

    Those chapters need every model on every data set. If the files do not hold that, only the
    first model's files are returned.
    """
    cells_of = {file: load_cells([FROM_FILES], [file], layer, {}) for file in files}
    first = cells_of[files[0]][-1]
    for file, cells in cells_of.items():
        cell = cells[-1]  # An encoder-decoder's file has two cells, with the same rows.
        if cell.single != first.single:
            raise ProbebookError(
                f"{files[0]} holds {first.noun} and {file} {cell.noun}. Build a book for each kind."
            )
        if _is_pooled(cell) != _is_pooled(first):
            raise ProbebookError(
                f"Only one of {files[0]} and {file} was extracted with --pool mean. Build a book "
                "for each kind."
            )
        if len(cell.y) < FEWEST_FOR_A_BOOK:
            raise ProbebookError(
                f"{file} has too few {cell.noun}: {len(cell.y)}, of {FEWEST_FOR_A_BOOK} needed."
            )
        # This raises if the file cannot be normalised in that way.
        cell.answer_order_for(normalise)
        note_answer_words(cell, normalise)
        for warning in _data_warnings(cell):
            notify(f"{file}: {warning}.")

    all_cells = load_cells([FROM_FILES], files, layer, {})
    models = {(cell.model, cell.part) for cell in all_cells}
    datasets = {cell.data for cell in all_cells}
    if len(models) * len(datasets) == len(all_cells):
        return list(files)
    notify(
        "These files do not hold every model on every data set, so the papers' chapters read only "
        f"those of {first.model_name}."
    )
    models_of = {file: [(cell.model, cell.part) for cell in cells_of[file]] for file in cells_of}
    return [file for file in models_of if models_of[file] == models_of[files[0]]]


def _data_warnings(cell: Cell) -> Iterator[str]:
    if len(cell.y) < ENOUGH_ROWS:
        yield (
            f"{len(cell.y)} {cell.noun} are too few for reliable results; "
            f"aim for {ENOUGH_ROWS} or more"
        )
    labels = cell.y[cell.y >= 0]
    if len(labels) == 0:
        yield "no row has a label, so only what needs no labels will run"
    elif not cell.labelled:
        yield "the labels are not used: an accuracy needs some in training and some in test"
    elif max(labels.mean(), 1 - labels.mean()) > IMBALANCED:
        yield f"the labels are imbalanced ({labels.sum():,} of {len(labels):,} are 1)"


def announce(
    chapter: Chapter, values: Mapping[str, Any], extracted: Sequence[Any]
) -> dict[str, Any]:
    """Print the result's sentence, and return what the landing page needs to know of the run.

    `values` are the parameters given to the chapter `result`. `extracted` describes the cells
    that this build extracted, if any. A notebook file sorts its keys, so whatever has an order is
    returned as a list of pairs.
    """
    needs = chapter.needs(values)
    parameters = chapter.resolve(values)
    cells = needs.cells(last=True)
    layer = parameters["layer"]
    if len({cell.single for cell in cells}) > 1:
        raise ProbebookError(
            "Some data sets are pairs and some are not. Build a book for each kind."
        )
    scores = score_readers(cells, parameters["epochs"], parameters["seed"])
    print(sentence(cells, scores), flush=True)

    models = list(dict.fromkeys(cell.model_title for cell in cells))
    datasets = list(dict.fromkeys(cell.data_title for cell in cells))
    model = models[0] if len(models) == 1 else f"{len(models)} models"
    data = " and ".join(datasets) if len(datasets) < 3 else f"{len(datasets)} data sets"
    first = cells[0]
    return {
        "own": True,
        "title": f"Probing {model} on {data}",
        "facts": list(facts(cells, layer).items()),
        "cells": extracted or [list(describe_cell(cell, layer).items()) for cell in cells],
        "from_files": FROM_FILES in needs.models,
        "single": first.single,
        "chats": first.activations is not None and "messages" in first.activations.provenance,
        "grouped": all(cell.groups is not None for cell in cells),
        "part": first.part,
        "layer": first.activations.layer_number(first.part, layer) if first.activations else None,
    }
