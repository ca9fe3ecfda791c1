"""The command that compares the methods, within one activation file and across several."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from probebook.errors import ProbebookError, notify

if TYPE_CHECKING:
    import pandas as pd

    from probebook.evaluation.cells import Cell


def compare(arguments: Namespace) -> None:
    """Run the paper's eight methods, the baselines and your own on activation files."""
    from probebook.evaluation.arrays import as_compared, compare_cell
    from probebook.evaluation.results import transfer
    from probebook.probes.custom import load_methods
    from probebook.probes.protocol import Protocol

    cells = _cells(arguments)
    protocol = Protocol(epochs=arguments.epochs, seed=arguments.seed)
    methods = load_methods(arguments.method)
    if len(cells) == 1:
        frame = compare_cell(cells[0], protocol, methods, baselines=arguments.baselines)
        print(
            frame.to_json(orient="records", indent=2) if arguments.json else _table(cells[0], frame)
        )
        return
    frame = transfer(cells, protocol, methods)
    _note_shared_rows(cells, frame)
    if arguments.json:
        columns = ["method", "trained on", "tested on", "lambda", "accuracy", "cosine", "auroc"]
        named = frame[columns].rename(columns=lambda name: name.replace(" ", "_"))
        print(named.to_json(orient="records", indent=2))
        return
    for cell in cells:
        at_home = frame[(frame[["trained on", "tested on"]] == cell.data_title).all(axis=1)]
        if len(at_home):
            print(_table(cell, as_compared(cell, at_home)), end="\n\n")
    print(_matrices(frame, "centred" if cells[0].single else "normalised"))


def _cells(arguments: Namespace) -> list["Cell"]:
    """Each file's cell. Where two hold data of one name, all take their files' names."""
    from probebook.evaluation.arrays import note_answer_words, read_cell

    paths, cells, layers = arguments.files, [], {}
    if len({path.resolve() for path in paths}) < len(paths):
        raise ProbebookError("A file is named twice. Name each once.")
    for path in paths:
        cell = read_cell(path, arguments.part, arguments.layer)
        note_answer_words(cell, arguments.normalise)
        if len(paths) > 1 and not cell.labelled:
            notify(f"{path} lacks the labels for an accuracy, so it takes no part in the transfer.")
        cells.append(cell.normalised_by(arguments.normalise))
        if cell.activations:
            layer = cell.activations.layer_number(cell.part, arguments.layer)
            layers[f"layer {layer} of the {cell.part}"] = path
    if len(layers) > 1 and len({cell.model for cell in cells if cell.activations}) == 1:
        held = ", and ".join(f"{path} gives {layer}" for layer, path in layers.items())
        raise ProbebookError(
            f"{held}. Transfer needs one layer: choose it with --layer and --part."
        )
    if len({cell.data_title for cell in cells}) == len(cells):
        return cells
    return [replace(cell, data=str(path)) for cell, path in zip(cells, paths, strict=True)]


def _table(cell: "Cell", frame: "pd.DataFrame") -> str:
    shown = frame.drop(columns=["lambda", "cosine"]) if cell.single else frame
    table = shown.to_string(index=False, na_rep="", float_format="{:.4f}".format)
    return f"{repr(cell)[1:-1]}\n{table}"


def _matrices(frame: "pd.DataFrame", treated: str) -> str:
    scored = frame.dropna(subset="accuracy")
    if scored.empty:
        return "Transfer needs labels, in the file that trains and in the one that tests."
    texts = [
        f"{accuracy:.3f} ({auroc:.3f})".replace(" (nan)", "")
        for accuracy, auroc in zip(scored["accuracy"], scored["auroc"], strict=True)
    ]
    by_method = scored.assign(text=texts).groupby(["method", "trained on", "tested on"], sort=False)
    matrices = by_method["text"].first().unstack(sort=False)
    methods = list(dict.fromkeys(scored["method"]))
    return (
        "Transfer: accuracy (AUROC), with the sign that the training labels chose. Chance is 0.5,\n"
        f"and below it a probe is reversed. Each file is {treated} by its own training rows.\n"
        + matrices.loc[methods].to_string(na_rep="")
    )


def _note_shared_rows(cells: Sequence["Cell"], frame: "pd.DataFrame") -> None:
    counts = frame[["trained on", "tested on", "test rows"]].drop_duplicates()
    whole = {cell.data_title: cell.test.sum() for cell in cells}
    for source, target, count in counts.itertuples(index=False):
        if count < whole[target]:
            notify(
                f"{whole[target] - count:,} of the {whole[target]:,} test rows of {target} are "
                f"left out of the transfer from {source}, which trains on them or on their group."
            )
