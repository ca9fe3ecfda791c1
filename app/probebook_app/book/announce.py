"""Score a user's states and print the result, before any chapter runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from probebook.errors import ProbebookError
from probebook.evaluation.cells import Cell
from probebook.recorded import Subject
from probebook_app.book.chapters import Chapter
from probebook_app.loading import FROM_FILES, load_with_all_layers
from probebook_app.probing import scores
from probebook_app.probing.description import describe_cell, facts
from probebook_app.probing.layers import has_layers
from probebook_app.probing.report import paragraphs


@dataclass(frozen=True)
class Result:
    """What a build found in the user's states, before it runs any chapter.

    Attributes:
        about: What the landing page needs to know. A notebook file sorts its keys, so whatever has
            an order is a list of pairs.
        at_any_layer: For each model and data set that has labels, whether a probe beats chance.
        at_given_layer: The same, at the layer that the parameter `layer` names.
    """

    about: dict[str, Any]
    at_any_layer: dict[Subject, bool]
    at_given_layer: dict[Subject, bool]


def announce(chapter: Chapter, values: Mapping[str, Any], extracted: Sequence[Any]) -> Result:
    """Score the user's states, print the result in words, and return it.

    `values` are the parameters given to the chapter `result`. `extracted` describes the cells
    that this build extracted, if any.
    """
    needs = chapter.needs(values)
    parameters = chapter.resolve(values)
    layer = parameters["layer"]
    cells = load_with_all_layers(needs.models, needs.datasets, layer, needs.extraction)
    if len({cell.single for cell in cells}) > 1:
        raise ProbebookError(
            "Some data sets are pairs and some are not. Build a book for each kind."
        )
    labelled = {
        subject: scores.title(cell)
        for subject, cell in zip(needs.subjects, cells, strict=True)
        if cell.labelled
    }
    if labelled:
        frame = scores.score_readers(cells, scores.PROBES, needs.normalise)
    else:
        probe = scores.PROBES[scores.LABEL_FREE]
        epochs, seed = parameters["epochs"], parameters["seed"]
        frame = scores.score_agreement(cells, probe, needs.normalise, epochs, seed)
    for paragraph in paragraphs(cells, frame):
        print(paragraph, flush=True)

    winners = scores.winners(frame)
    anywhere, at_given = set(winners["cell"]), set(winners[winners["given"]]["cell"])
    first = cells[0]
    records = [cell.activations.provenance if cell.activations else {} for cell in cells]
    about = {
        "own": True,
        "title": _book_title(cells),
        "beats_chance": bool(anywhere) if labelled else None,
        "facts": list(facts(cells, layer).items()),
        "cells": extracted or [list(describe_cell(cell, layer).items()) for cell in cells],
        "from_files": FROM_FILES in needs.models,
        "single": first.single,
        "chats": "messages" in records[0],
        "prompts": any(record.get("templates") for record in records),
        "negations": all(record.get("negations") for record in records),
        "can_pool": all(record and record.get("pool") != "mean" for record in records),
        "grouped": all(cell.groups is not None for cell in cells),
        "one_layer": not any(has_layers(cell) for cell in cells),
    }
    return Result(
        about,
        at_any_layer={subject: name in anywhere for subject, name in labelled.items()},
        at_given_layer={subject: name in at_given for subject, name in labelled.items()},
    )


def _book_title(cells: Sequence[Cell]) -> str:
    models = list(dict.fromkeys(cell.model_title.removesuffix(f" {cell.part}") for cell in cells))
    datasets = list(dict.fromkeys(cell.data_title for cell in cells))
    model = models[0] if len(models) == 1 else f"{len(models)} models"
    data = " and ".join(datasets) if len(datasets) < 3 else f"{len(datasets)} data sets"
    return f"Probing {model} on {data}"
