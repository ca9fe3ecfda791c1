"""The commands that train probes: compare and fit.

A command's docstring is its help text. Each imports its heavy modules only when it runs.
"""

import itertools
import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from probebook.errors import ProbebookError, notify
from probebook_app.cli.output import as_json, printing_to_stderr

if TYPE_CHECKING:
    import pandas as pd

    from probebook.evaluation.cells import Cell


def compare(arguments: Namespace) -> None:
    """Run the paper's eight methods, the baselines and your own on activation files."""
    if arguments.layer == "all":
        raise ProbebookError(
            "compare reads one layer: give --layer its number. `probebook fit --layer all` finds "
            "the best."
        )
    with printing_to_stderr():
        report = _comparison_report(arguments)
    print(report)


def _comparison_report(arguments: Namespace) -> str:
    """Train and test the methods, and return the tables or the JSON."""
    from probebook.evaluation.arrays import compare_table
    from probebook.probes.protocol import Protocol
    from probebook_app.probing import transfer
    from probebook_app.probing.methods import load_methods

    cells = _cells_to_compare(arguments)
    protocol = Protocol(epochs=arguments.epochs, seed=arguments.seed)
    methods = load_methods(arguments.method)
    baselines = arguments.baselines or len(cells) > 1
    results = transfer.compare_across(cells, protocol, methods, baselines=baselines)
    if len(cells) == 1:
        frame = compare_table(results)
        if arguments.json:
            return as_json(_with_word_counts(frame, cells * len(frame)))
        return _cell_table(cells[0], frame)

    frame = transfer.table(results)
    _note_rows_left_out(cells, frame)
    if arguments.json:
        by_title = {cell.data_title: cell for cell in cells}
        tested = [by_title[title] for title in frame["tested on"]]
        frame = _with_word_counts(frame.drop(columns="test rows"), tested)
        return as_json(frame.rename(columns=lambda name: name.replace(" ", "_")))
    tables = []
    for cell in cells:
        on_itself = [one for one in results if one.source is cell and one.target is cell]
        if on_itself:
            tables.append(_cell_table(cell, compare_table(on_itself)))
    tables.append(_transfer_table(frame, single=cells[0].single))
    return "\n\n".join(tables)


def _check_named_once(paths: Sequence[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise ProbebookError("A file is named twice. Name each once.")


def _cells_to_compare(arguments: Namespace) -> list["Cell"]:
    """Read a cell from each file. If two data sets have one name, all take their files' names."""
    from probebook_app.loading import read_files
    from probebook_app.probing.matching import check_same_model

    paths = arguments.files
    _check_named_once(paths)
    cells = read_files(paths, arguments.part, arguments.layer, alone=True)
    check_same_model(cells, paths)
    for cell, path in zip(cells, paths, strict=True):
        if len(paths) > 1 and not cell.labelled:
            notify(f"{path} lacks the labels for an accuracy, so it takes no part in the transfer.")
    cells = [cell.normalised_by(arguments.normalise) for cell in cells]
    if len({cell.data_title for cell in cells}) < len(cells):
        cells = [replace(cell, data=str(path)) for cell, path in zip(cells, paths, strict=True)]
    return cells


def _with_word_counts(frame: "pd.DataFrame", tested: Sequence["Cell"]) -> "pd.DataFrame":
    """Add the word counts' score in the cell that each row was tested on, if any file has one."""
    from probebook_app.data.word_counts import stored_word_counts

    scores = [stored_word_counts(cell.activations) for cell in tested]
    if not any(scores):
        return frame
    return frame.assign(
        word_counts_accuracy=[score["accuracy"] if score else math.nan for score in scores],
        word_counts_auroc=[score["auroc"] if score else math.nan for score in scores],
    )


def _note_rows_left_out(cells: Sequence["Cell"], frame: "pd.DataFrame") -> None:
    """Tell the user of test rows that a transfer skips because another file trains on them."""
    test_rows = {cell.data_title: cell.test.sum() for cell in cells}
    counts = frame[["trained on", "tested on", "test rows"]].drop_duplicates()
    for source, target, used in counts.itertuples(index=False):
        total = test_rows[target]
        if used < total:
            notify(
                f"{total - used:,} of the {total:,} test rows of {target} are "
                f"left out of the transfer from {source}, which trains on them or on their group."
            )


def _cell_table(cell: "Cell", frame: "pd.DataFrame") -> str:
    """Format the methods' scores on one cell, under a heading with that of word counts."""
    from probebook_app.probing.fitting import word_count_score

    heading = cell.summary
    if word_count_score(cell):
        heading += f". {word_count_score(cell)}"
    if cell.single:
        frame = frame.drop(columns=["lambda", "cosine", "sign_free_accuracy"])
    table = frame.to_string(index=False, na_rep="", float_format="{:.4f}".format)
    return f"{heading}\n{table}"


def _transfer_table(frame: "pd.DataFrame", *, single: bool) -> str:
    """Format a matrix for each method, with a row for each file that trains."""
    frame = frame.dropna(subset="accuracy")
    if frame.empty:
        return "Transfer needs labels, in the file that trains and in the one that tests."
    texts = [
        f"{accuracy:.3f}" if math.isnan(auroc) else f"{accuracy:.3f} ({auroc:.3f})"
        for accuracy, auroc in zip(frame["accuracy"], frame["auroc"], strict=True)
    ]
    # Rows and columns are picked by name: pandas 3's unstack(sort=False) mislabels its values.
    keys = ["method", "trained on"]
    by_name = frame.assign(text=texts).pivot(index=keys, columns="tested on", values="text")
    methods, files = frame["method"].unique(), frame["trained on"].unique()
    rows = [row for row in itertools.product(methods, files) if row in by_name.index]
    matrices = by_name.loc[rows, frame["tested on"].unique()]
    treated = "centred" if single else "normalised"
    return (
        "Transfer: accuracy (AUROC), with the sign that the training labels chose. Chance is 0.5,\n"
        f"and below it a probe is reversed. Each file is {treated} by its own training rows.\n"
        + matrices.to_string(na_rep="")
    )


def fit(arguments: Namespace) -> None:
    """Fit one probe on the training rows of one or more activation files, and save it."""
    from probebook.store.saved_probes import save_probe
    from probebook.store.tensorfile import PROBE
    from probebook_app.loading import read_files
    from probebook_app.probing import fitting
    from probebook_app.probing.layers import at_layer, choose_layer, shared_layers
    from probebook_app.probing.merging import (
        check_can_merge,
        merge,
        shared_normalisation,
        with_raw_states,
    )

    PROBE.check_destination(arguments.out)
    paths = arguments.files
    _check_named_once(paths)
    is_choosing = arguments.layer == "all"
    layer = -1 if is_choosing else arguments.layer
    sources = read_files(paths, arguments.part, layer, alone=not is_choosing)
    layers = shared_layers(sources, paths) if is_choosing else []
    if layers:
        sources = [at_layer(source, source.part, layers[-1]) for source in sources]
    normalise = shared_normalisation(sources, arguments.normalise)
    if len(sources) > 1:
        check_can_merge(sources, paths, normalise)
    cell = merge(sources)
    with printing_to_stderr():
        probe = fitting.estimator_for(cell, arguments.method, arguments.lam, arguments.seed)
        order = cell.answer_order_for(normalise)
        if len(layers) > 1:
            choice = choose_layer(sources, layers, probe, normalise)
            print(choice, file=sys.stderr)
            sources = [at_layer(source, source.part, choice.layer) for source in sources]
            cell = merge(sources)
        elif is_choosing and not layers:
            notify("An .npz file holds one layer, so none is chosen. Other files give their last.")
        elif is_choosing:
            holds = f"{paths[0]} holds" if len(paths) == 1 else "The files share"
            notify(f"{holds} one layer. For a choice, extract with --layer all.")
        has_sign = fitting.fit_for_saving(cell, probe, order, sources)

    if cell.labelled:
        lines = []
        if len(sources) > 1:
            cell = with_raw_states(cell, sources)
            lines = fitting.report_on_each_file(cell, probe, order, sources, paths)
        elif fitting.word_count_score(cell):
            lines = [fitting.word_count_score(cell)]
        for line in lines + fitting.report_on_test(cell, probe, order):
            print(line, file=sys.stderr)
    about = fitting.probe_metadata(cell, probe, sources, paths)
    if not has_sign:
        about["sign"] = "unknown"
    save_probe(probe, arguments.out, about)
