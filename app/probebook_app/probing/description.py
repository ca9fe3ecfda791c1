"""Describe what a build reads, check the user's activation files, and collect the warnings."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Cell
from probebook_app.data.sanity import ENOUGH_ROWS, FEWEST_FOR_A_BOOK
from probebook_app.data.source import IMBALANCED
from probebook_app.loading import FROM_FILES, load_cells
from probebook_app.probing.layers import has_layers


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
    if any(has_layers(cell) and cell.labelled for cell in cells):
        merged["layer"] += "\nand, for the result, the one that each probe chose"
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
    cells_of = {file: load_cells(FROM_FILES, file, layer=layer) for file in files}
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
        for warning in _data_warnings(cell):
            notify(f"{file}: {warning}.")

    all_cells = load_cells(FROM_FILES, files, layer=layer)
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
