"""The commands that train and use probes: compare, fit, score, export and steer.

A command's docstring is its help text. Each imports its heavy modules only when it runs.
"""

import io
import json
import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from probebook.errors import ProbebookError, notify
from probebook.options import ExtractionOptions, given_options

if TYPE_CHECKING:
    import pandas as pd

    from probebook.evaluation.cells import Cell

# How many layers `steer` pushes at, unless --layers names them.
STEERED_LAYERS = 5


def compare(arguments: Namespace) -> None:
    """Run the paper's eight methods, the baselines and your own on activation files."""
    from probebook.evaluation.arrays import compare_cell, compare_columns
    from probebook.evaluation.comparison import transfer
    from probebook.probes.custom import load_methods
    from probebook.probes.protocol import Protocol

    cells = _read_cells(arguments)
    protocol = Protocol(epochs=arguments.epochs, seed=arguments.seed)
    methods = load_methods(arguments.method)
    if len(cells) == 1:
        frame = compare_cell(cells[0], protocol, methods, baselines=arguments.baselines)
        print(_as_json(frame) if arguments.json else _cell_table(cells[0], frame))
        return

    frame = transfer(cells, protocol, methods)
    _note_rows_left_out(cells, frame)
    if arguments.json:
        columns = ["method", "trained on", "tested on", "lambda", "accuracy", "cosine", "auroc"]
        print(_as_json(frame[columns].rename(columns=lambda name: name.replace(" ", "_"))))
        return
    within_files = frame[frame["trained on"] == frame["tested on"]]
    for cell in cells:
        rows = within_files[within_files["trained on"] == cell.data_title]
        if not rows.empty:
            print(_cell_table(cell, compare_columns(cell, rows)), end="\n\n")
    print(_transfer_table(frame, single=cells[0].single))


def _read_cells(arguments: Namespace) -> list["Cell"]:
    """Read a cell from each file. If two data sets have one name, all take their files' names."""
    from probebook.evaluation.arrays import note_answer_words, read_cell

    paths = arguments.files
    if len({path.resolve() for path in paths}) < len(paths):
        raise ProbebookError("A file is named twice. Name each once.")
    cells, path_by_layer = [], {}
    for path in paths:
        cell = read_cell(path, arguments.part, arguments.layer)
        note_answer_words(cell, arguments.normalise)
        if len(paths) > 1 and not cell.labelled:
            notify(f"{path} lacks the labels for an accuracy, so it takes no part in the transfer.")
        cells.append(cell.normalised_by(arguments.normalise))
        if cell.activations:
            number = cell.activations.layer_number(cell.part, arguments.layer)
            path_by_layer[f"layer {number} of the {cell.part}"] = path

    models = {cell.model for cell in cells if cell.activations}
    if len(path_by_layer) > 1 and len(models) == 1:  # `transfer` refuses different models.
        layers = ", and ".join(f"{path} gives {layer}" for layer, path in path_by_layer.items())
        raise ProbebookError(
            f"{layers}. Transfer needs one layer: choose it with --layer and --part."
        )
    if len({cell.data_title for cell in cells}) < len(cells):
        cells = [replace(cell, data=str(path)) for cell, path in zip(cells, paths, strict=True)]
    return cells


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


def _as_json(frame: "pd.DataFrame") -> str:
    return frame.to_json(orient="records", indent=2)


def _cell_table(cell: "Cell", frame: "pd.DataFrame") -> str:
    """Format the methods' scores on one cell, under a heading."""
    if cell.single:
        frame = frame.drop(columns=["lambda", "cosine"])
    table = frame.to_string(index=False, na_rep="", float_format="{:.4f}".format)
    return f"{cell.summary}\n{table}"


def _transfer_table(frame: "pd.DataFrame", *, single: bool) -> str:
    """Format a matrix for each method, with a row for each file that trains."""
    frame = frame.dropna(subset="accuracy")
    if frame.empty:
        return "Transfer needs labels, in the file that trains and in the one that tests."
    texts = [
        f"{accuracy:.3f}" if math.isnan(auroc) else f"{accuracy:.3f} ({auroc:.3f})"
        for accuracy, auroc in zip(frame["accuracy"], frame["auroc"], strict=True)
    ]
    grouped = frame.assign(text=texts).groupby(["method", "trained on", "tested on"], sort=False)
    matrices = grouped["text"].first().unstack(sort=False).loc[frame["method"].unique()]
    treated = "centred" if single else "normalised"
    return (
        "Transfer: accuracy (AUROC), with the sign that the training labels chose. Chance is 0.5,\n"
        f"and below it a probe is reversed. Each file is {treated} by its own training rows.\n"
        + matrices.to_string(na_rep="")
    )


def fit(arguments: Namespace) -> None:
    """Fit a probe on an activation file's training rows, and save it."""
    from probebook.evaluation import fitting
    from probebook.evaluation.arrays import note_answer_words, read_cell
    from probebook.evaluation.cells import Cell
    from probebook.store.saved_probes import save_probe
    from probebook.store.tensorfile import PROBE

    PROBE.check_destination(arguments.out)
    layer = -1 if arguments.layer == "all" else arguments.layer
    cell = read_cell(arguments.file, arguments.part, layer)
    probe = fitting.estimator_for(cell, arguments.method, arguments.lam, arguments.seed)
    note_answer_words(cell, arguments.normalise)
    order = cell.answer_order_for(arguments.normalise)

    if arguments.layer == "all":
        if cell.activations and len(cell.activations.layers[cell.part]) > 1:
            choice = fitting.choose_layer(cell.activations, probe, cell.part, arguments.normalise)
            print(choice, file=sys.stderr)
            layer = choice.layer
            cell = Cell.from_activations(cell.activations, cell.part, layer)
        else:
            notify(f"{arguments.file} holds one layer. For a choice, extract with --layer all.")

    fitting.fit_for_saving(cell, probe, order)
    if cell.labelled:
        for line in fitting.report_on_test(cell, probe, order):
            print(line, file=sys.stderr)
    save_probe(probe, arguments.out, fitting.probe_metadata(cell, probe, layer))


def score(arguments: Namespace) -> None:
    """Apply a saved probe to new rows, and print its answers as JSON Lines."""
    import numpy as np

    from probebook.data.pairs import score_line
    from probebook.data.sanity import report_label_meanings
    from probebook.evaluation import applying
    from probebook.extraction.jobs import LengthFilter, check_read_position, extract_states
    from probebook.extraction.model import model_from_provenance
    from probebook.gpp.probe import GPPProbe
    from probebook.store.activations import open_with_stored_recipe
    from probebook.store.saved_probes import load_probe

    probe: Any = load_probe(arguments.probe)
    metadata = probe.about_
    options = ExtractionOptions(**given_options(arguments))
    if not {"model", "revision", "part", "layer", "templates"} <= metadata.keys():
        raise ProbebookError(
            f"{arguments.probe} does not name its model. Apply it to arrays with pb.load_probe."
        )
    source = open_with_stored_recipe(metadata, arguments.data, options)
    applying.check_probe_can_read(probe, source)
    # A row is a list of pairs. It has several if it has more than two answers to choose from.
    rows = [source.pairs_to_score(index, metadata["seed"]) for index in range(len(source.rows))]

    model = model_from_provenance(metadata, arguments.model, options)
    is_short = LengthFilter([model], arguments.max_tokens or metadata["max_tokens"])
    short_rows = [row for row in rows if all(is_short(pair) for pair in row)]
    check_read_position(model, source, rows[0][0])
    report_label_meanings(source, [row[0] for row in rows])
    too_long = len(rows) - len(short_rows)
    if too_long:
        notify(f"{too_long} rows are too long, and get null. {is_short.advice()}")

    pairs = [pair for row in short_rows for pair in row]
    margin_by_pair, notes = {}, []
    measures_by_pair: dict[str, dict[Any, float]] = {}
    if isinstance(probe, GPPProbe):
        measures_by_pair = {name: {} for name in applying.GPP_MEASURES}
    if pairs:
        part, layer = metadata["part"], metadata["layer"]
        states = extract_states(model, pairs, {part: [layer]}, cache=True)[part][..., 0, :]
        order = np.array([pair.order for pair in pairs])
        margins, measures = applying.margins_and_measures(probe, states, order)
        margin_by_pair = dict(zip(pairs, margins.tolist(), strict=True))
        for name, values in measures.items():
            measures_by_pair[name] = dict(zip(pairs, values.tolist(), strict=True))
        seen = applying.seen_in_training(metadata, source, pairs)
        notes = applying.accuracy_report(pairs, margins, seen)
        notes += applying.shift_warnings(probe, states, order, margins)

    many_answers = source.recipe.classes > 2
    try:
        for row in rows:
            print(json.dumps(score_line(row, margin_by_pair, measures_by_pair, many=many_answers)))
        sys.stdout.flush()
    finally:  # The notes come last so that they stay in sight, and come even under `| head`.
        for note in notes:
            print(note, file=sys.stderr)


def export(arguments: Namespace) -> None:
    """Write a saved probe's vectors for reading and for steering, in raw space, as an .npz."""
    import numpy as np

    from probebook.disk import write_atomically
    from probebook.store.saved_probes import export_arrays, load_probe

    if arguments.out.exists():
        raise ProbebookError(f"{arguments.out} exists. Choose another --out.")
    arrays = export_arrays(load_probe(arguments.probe))
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(arguments.out, content.getvalue())
    print(arrays["readme"], file=sys.stderr)


def steer(arguments: Namespace) -> None:
    """Push the model along a saved probe's direction, and report the change in its verdicts."""
    _check_steering_flags(arguments)

    import numpy as np

    from probebook.extraction.jobs import LengthFilter
    from probebook.extraction.model import model_from_provenance
    from probebook.probes.steering_vector import steering_vector
    from probebook.steering.experiment import choose_rows, measure, statement_of
    from probebook.steering.verdicts import Question, TrueFalseTask
    from probebook.store.activations import open_with_stored_recipe
    from probebook.store.saved_probes import load_probe

    probe: Any = load_probe(arguments.probe)
    metadata = probe.about_
    options = ExtractionOptions(**given_options(arguments))
    if not {"model", "revision", "layer", "templates"} <= metadata.keys():
        raise ProbebookError(f"{arguments.probe} does not name its model. Use pb.steer.")
    push = steering_vector(probe)
    source = open_with_stored_recipe(metadata, arguments.data, options)
    model = model_from_provenance(metadata, arguments.model, options)

    is_short = LengthFilter([model], arguments.max_tokens or metadata["max_tokens"])
    example_rows, rows = choose_rows(source, metadata, arguments.rows, arguments.seed, is_short)
    examples = [(statement_of(pair), pair.label or 0) for pair in example_rows]
    false_word, true_word = (word.strip() for word in arguments.words)
    question = Question(f" {arguments.question.strip()}", (false_word, true_word), examples)
    layers = arguments.layers or _layers_up_to(metadata["layer"])
    task = TrueFalseTask(model, question, layers, arguments.tokens)

    last = model.depths["decoder"]
    if last in task.layers:
        raise ProbebookError(
            f"Layer {last} is the last, so no later token reads it, and a push there cannot reach "
            f"the verdict. Fit the probe at a middle layer, such as {last * 3 // 5}, or give "
            "--layers below the last."
        )
    if model.chat_template:
        notify("The probe read the chat format, but the verdicts are asked for in plain text.")
    statements = [statement_of(pair) for pair in rows]
    labels = np.array([pair.label for pair in rows])
    fewest = min(len(tokens) for tokens in model.tokenize(statements, special=False))
    if arguments.tokens > fewest:
        raise ProbebookError(f"--tokens must be at most {fewest}, the shortest statement's length.")

    frame = measure(task, statements, labels, push.vector, arguments.strengths, arguments.seed)
    heading = (
        f"{model.name}, {len(rows)} held-out rows of {source.name}. Pushed at layers "
        f"{', '.join(map(str, task.layers))}; one class gap is {push.gap:.3g} long."
    )
    if arguments.json:
        print(heading, file=sys.stderr)
        print(_as_json(frame))
    else:
        print(heading)
        print(frame.to_string(index=False, na_rep="", float_format="{:.2f}".format))
    untouched = frame.iloc[0]
    if untouched["low"] <= 0.5:
        notify(
            f"Untouched, {model.name} cannot be shown to do this task: its accuracy of "
            f"{untouched['accuracy']:.2f} is not clearly above chance. So a changed verdict is no "
            "sign that it uses this direction to judge truth. Try more --rows, another "
            "--question, or a larger model."
        )


def _layers_up_to(layer: int) -> range:
    """Return the layers that end at the probe's, without the embeddings unless it reads those."""
    if layer == 0:
        return range(1)
    return range(max(layer - STEERED_LAYERS + 1, 1), layer + 1)


def _check_steering_flags(arguments: Namespace) -> None:
    for name, least in {"rows": 10, "tokens": 1, "seed": 0}.items():
        if not least <= getattr(arguments, name) < 2**32:
            raise ProbebookError(f"--{name} must be at least {least}, and below 2³².")
    if not all(0 < strength < math.inf for strength in arguments.strengths):
        raise ProbebookError("--strengths must be above 0. Each is pushed in both directions.")
    if not all(text.strip() for text in (arguments.question, *arguments.words)):
        raise ProbebookError("--question and --words must not be blank.")
