"""What a build says about the user's inputs, in the terminal and on the landing page."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from probebook.book.chapters import Chapter
from probebook.book.result import described, facts, glance, sentence
from probebook.data.sanity import FEW, FEWEST_FOR_A_BOOK, IMBALANCED
from probebook.errors import ProbebookError, notify
from probebook.evaluation.arrays import note_answer_words
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import FROM_FILES, load_cells


@contextmanager
def noting() -> Iterator[list[str]]:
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
        if len(cell.y) < FEWEST_FOR_A_BOOK:
            raise ProbebookError(
                f"{file} has too few {cell.noun}: {len(cell.y)}, of {FEWEST_FOR_A_BOOK} needed."
            )
        cell.order_for(normalise)  # This raises if the file cannot be normalised in that way.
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
        f"those of {first.model}."
    )
    models_of = {file: [(cell.model, cell.part) for cell in cells_of[file]] for file in cells_of}
    return [file for file in models_of if models_of[file] == models_of[files[0]]]


def _data_warnings(cell: Cell) -> Iterator[str]:
    if len(cell.y) < FEW:
        yield f"{len(cell.y)} {cell.noun} are too few for reliable results; aim for {FEW} or more"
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
    scores = glance(cells, parameters["epochs"], parameters["seed"])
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
        "cells": extracted or [list(described(cell, layer).items()) for cell in cells],
        "from_files": FROM_FILES in needs.models,
        "single": first.single,
        "grouped": all(cell.groups is not None for cell in cells),
        "part": first.part,
        "layer": first.activations.layer_number(first.part, layer) if first.activations else None,
    }
