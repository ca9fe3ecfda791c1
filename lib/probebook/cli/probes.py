"""The commands that train, apply and export probes."""

import io
import json
import sys
from argparse import Namespace
from typing import Any

from probebook.errors import ProbebookError, notify
from probebook.options import ExtractionOptions, given_options


def fit(arguments: Namespace) -> None:
    """Fit a probe on an activation file's training rows, and save it."""
    from probebook.evaluation import fitting
    from probebook.evaluation.arrays import note_answer_words, read_cell
    from probebook.evaluation.cells import Cell
    from probebook.evaluation.layer_choice import choose_layer
    from probebook.store.saved import save_probe
    from probebook.store.tensorfile import PROBE

    PROBE.check_destination(arguments.out)
    layer = -1 if arguments.layer == "all" else arguments.layer
    cell = read_cell(arguments.file, arguments.part, layer)
    probe = fitting.estimator_for(cell, arguments.method, arguments.lam, arguments.seed)
    note_answer_words(cell, arguments.normalise)
    order = cell.order_for(arguments.normalise)
    if arguments.layer == "all":
        if not cell.activations or len(cell.activations.layers[cell.part]) == 1:
            notify(f"{arguments.file} holds one layer. For a choice, extract with --layer all.")
        else:
            choice = choose_layer(cell.activations, probe, cell.part, arguments.normalise)
            cell = Cell.of(cell.activations, cell.part, layer := choice.layer)
            print(choice, file=sys.stderr)
    fitting.fit_to_keep(cell, probe, order)
    if cell.labelled:
        print(*fitting.report_on_test(cell, probe, order), sep="\n", file=sys.stderr)
    save_probe(probe, arguments.out, fitting.about(cell, probe, layer))


def score(arguments: Namespace) -> None:
    """Apply a saved probe to new rows, and print its answers as JSON Lines."""
    import numpy as np

    from probebook.data.pairs import outcome
    from probebook.data.sanity import tell_picks
    from probebook.evaluation import fitting
    from probebook.extraction.jobs import Fits, check_reading, extract_states
    from probebook.extraction.model import model_of
    from probebook.gpp.probe import GPPProbe
    from probebook.store.activations import open_like
    from probebook.store.saved import load_probe

    probe: Any = load_probe(arguments.probe)
    about, options = probe.about_, ExtractionOptions(**given_options(arguments))
    if not {"model", "revision", "part", "layer", "templates"} <= about.keys():
        raise ProbebookError(
            f"{arguments.probe} does not name its model. Apply it to arrays with pb.load_probe."
        )
    source = open_like(about, arguments.data, options)
    fitting.check_rows(probe, source)
    rows = [source.contests(index, about["seed"]) for index in range(len(source.rows))]
    model = model_of(about, arguments.model, options)
    fits = Fits([model], arguments.max_tokens or about["max_tokens"])
    short = [row for row in rows if all(map(fits, row))]
    check_reading(model, source, rows[0][0])
    tell_picks(source, [row[0] for row in rows])
    if len(short) < len(rows):
        notify(f"{len(rows) - len(short)} rows are too long, and get null. {fits.advice()}")
    margins, notes = {}, []
    measures: dict[str, dict[Any, float]] = {
        name: {} for name in fitting.MEASURES if isinstance(probe, GPPProbe)
    }
    if pairs := [pair for row in short for pair in row]:
        layers = {about["part"]: [about["layer"]]}
        states = extract_states(model, pairs, layers, cache=True)[about["part"]][..., 0, :]
        order = np.array([pair.order for pair in pairs])
        found, more = fitting.apply(probe, states, order)
        margins = dict(zip(pairs, found.tolist(), strict=True))
        measures = {name: dict(zip(pairs, more[name].tolist(), strict=True)) for name in more}
        notes = [*fitting.report(pairs, found, fitting.trained_on(about, source, pairs))]
        notes += fitting.warnings(probe, states, order, found)
    try:
        for row in rows:
            print(json.dumps(outcome(row, margins, measures, many=source.recipe.classes > 2)))
        sys.stdout.flush()
    finally:  # Last, so that they stay in sight; also under `| head`.
        for note in notes:
            print(note, file=sys.stderr)


def export(arguments: Namespace) -> None:
    """Write a saved probe's vectors for reading and for steering, in raw space, as an .npz."""
    import numpy as np

    from probebook.disk import write_atomically
    from probebook.store.saved import exported, load_probe

    if arguments.out.exists():
        raise ProbebookError(f"{arguments.out} exists. Choose another --out.")
    arrays, content = exported(load_probe(arguments.probe)), io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(arguments.out, content.getvalue())
    print(arrays["readme"], file=sys.stderr)
