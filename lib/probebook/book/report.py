"""What a build tells the user about their inputs, in the terminal and on the landing page."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from probebook.book import result
from probebook.book.chapters import Chapter
from probebook.data.sanity import FEW, FEWEST_FOR_A_BOOK, IMBALANCED
from probebook.errors import ProbebookError, notify
from probebook.evaluation.arrays import note_answer_words
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import FROM_FILES, load_cells


@contextmanager
def noting() -> Iterator[list[str]]:
    """Collect what `notify` says meanwhile. A repeat is silenced, also under another path."""
    notes, seen, logger = [], set(), logging.getLogger("probebook")

    def is_new(record: logging.LogRecord) -> bool:
        if (key := re.sub(r"\S*[/\\]", "", note := record.getMessage())) in seen:
            return False
        seen.add(key)
        notes.append(note)
        return True

    logger.addFilter(is_new)
    try:
        yield notes
    finally:
        logger.removeFilter(is_new)


def check_files(files: Sequence[str], layer: int, normalise: str) -> list[str]:
    """Refuse or warn as extraction would. Returns the files that the papers' chapters can take.

    Those need every model on every data set.
    """
    cells = {file: load_cells([FROM_FILES], [file], layer, {}) for file in files}
    first = cells[files[0]][-1]
    for file, (*_, cell) in cells.items():
        if cell.single != first.single:
            raise ProbebookError(
                f"{files[0]} holds {first.noun} and {file} {cell.noun}. Build a book for each kind."
            )
        if len(cell.y) < FEWEST_FOR_A_BOOK:
            raise ProbebookError(
                f"{file} has too few {cell.noun}: {len(cell.y)}, of {FEWEST_FOR_A_BOOK} needed."
            )
        cell.order_for(normalise)
        note_answer_words(cell, normalise)
        for note in _doubts(cell):
            notify(f"{file}: {note}.")
    whole = load_cells([FROM_FILES], files, layer, {})
    models, datasets = {(c.model, c.part) for c in whole}, {cell.data for cell in whole}
    if len(models) * len(datasets) == len(whole):
        return list(files)
    states = {file: [(cell.model, cell.part) for cell in cells[file]] for file in cells}
    notify(
        "These files do not hold every model on every data set, so the papers' chapters read only "
        f"those of {first.model}."
    )
    return [file for file in cells if states[file] == states[files[0]]]


def _doubts(cell: Cell) -> Iterator[str]:
    if len(cell.y) < FEW:
        yield f"{len(cell.y)} {cell.noun} are too few for reliable results; aim for {FEW} or more"
    if not len(labels := cell.y[cell.y >= 0]):
        yield "no row has a label, so only what needs no labels will run"
    elif not cell.labelled:
        yield "the labels are not used: an accuracy needs some in training and some in test"
    elif max(labels.mean(), 1 - labels.mean()) > IMBALANCED:
        yield f"the labels are imbalanced ({labels.sum():,} of {len(labels):,} are 1)"


def announce(
    chapter: Chapter, values: Mapping[str, Any], extracted: Sequence[Any]
) -> dict[str, Any]:
    """Print the result's sentence, and return what the landing page needs to know of its cells.

    A notebook file sorts its keys, so what has an order is a list.
    """
    needs, given = chapter.needs(values), chapter.resolve(values)
    cells, layer = needs.cells(last=True), given["layer"]
    if len({cell.single for cell in cells}) > 1:
        raise ProbebookError(
            "Some data sets are pairs and some are not. Build a book for each kind."
        )
    print(result.sentence(cells, result.glance(cells, given["epochs"], given["seed"])), flush=True)
    first = cells[0]
    models, datasets = (
        list(dict.fromkeys(getattr(cell, name) for cell in cells))
        for name in ("model_title", "data_title")
    )
    model = models[0] if len(models) == 1 else f"{len(models)} models"
    data = " and ".join(datasets) if len(datasets) < 3 else f"{len(datasets)} data sets"
    return {
        "own": True,
        "title": f"Probing {model} on {data}",
        "facts": list(result.facts(cells, layer).items()),
        "cells": extracted or [[*result.described(cell, layer).items()] for cell in cells],
        "from_files": FROM_FILES in needs.models,
        "single": first.single,
        "grouped": all(cell.groups is not None for cell in cells),
        "part": first.part,
        "layer": first.activations.layer_number(first.part, layer) if first.activations else None,
    }
