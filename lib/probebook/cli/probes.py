"""The commands that train, apply and export probes."""

import io
import json
import sys
from argparse import Namespace
from typing import Any

from probebook.errors import ProbebookError, notify
from probebook.options import ExtractionOptions, given_options


def compare(arguments: Namespace) -> None:
    """Run the paper's eight methods, and your own, on one activation file."""
    from probebook.evaluation.arrays import compare_cell, note_answer_words, read_cell
    from probebook.evaluation.method_files import load_methods
    from probebook.probes.protocol import Protocol

    cell = read_cell(arguments.file, arguments.part, arguments.layer)
    protocol = Protocol(epochs=arguments.epochs, seed=arguments.seed)
    note_answer_words(cell, arguments.normalise)
    frame = compare_cell(
        cell.normalised_by(arguments.normalise), protocol, load_methods(arguments.method)
    )
    if arguments.json:
        print(frame.to_json(orient="records", indent=2))
    else:
        print(repr(cell)[1:-1])
        print(frame.to_string(index=False, na_rep="", float_format="{:.4f}".format))


def fit(arguments: Namespace) -> None:
    """Fit a probe on an activation file's training pairs, and save it."""
    from probebook.evaluation.arrays import note_answer_words, read_cell
    from probebook.evaluation.cells import pick
    from probebook.probes.steering_vector import class_difference
    from probebook.store.saved import save_probe
    from probebook.store.tensorfile import PROBE

    PROBE.check_destination(arguments.out)
    cell = read_cell(arguments.file, arguments.part, arguments.layer)
    probe = _estimator(arguments.method, arguments.lam, arguments.seed)
    answers = cell.model_answers(calibrated=True)
    asked = cell.train & (answers >= 0)
    if probe.needs_labels() and not (cell.y >= 0).any():
        raise ProbebookError(f"--method {arguments.method} needs labels, and this file has none.")
    note_answer_words(cell, arguments.normalise)
    cell.fit(probe, order := cell.order_for(arguments.normalise))
    if cell.labelled:
        accuracy = probe.score(cell.X_test, cell.y_test, answer_order=pick(order, cell.test))
        print(f"Test accuracy: {accuracy:.3f}", file=sys.stderr)
    elif (cell.y >= 0).any():
        notify("The probe has used all the labels, so there is no test accuracy.")
    elif asked.any():
        probe.orient(cell.X[asked], answers[asked], pick(order, asked))
        notify("There are no labels, so the model's own answers chose the probe's sign.")
    else:
        notify("There are no labels, so the sign is arbitrary: the probe may answer the opposite.")
    about: dict[str, Any] = {}
    if cell.activations:
        layers = cell.activations.layers[cell.part]
        layer = layers[arguments.layer] if arguments.layer < 0 else arguments.layer
        about = cell.activations.provenance | {"part": cell.part, "layer": layer}
    rows = cell.rows_for(probe)
    labels = cell.y[rows] if probe.needs_labels() else None
    probe.class_difference_ = class_difference(probe, cell.X[rows], labels, pick(order, rows))
    save_probe(probe, arguments.out, about)


def _estimator(method: str, lam: float | None, seed: int) -> Any:
    from probebook.evaluation.method_files import load_methods
    from probebook.gpp.probe import GPPProbe
    from probebook.probes.baselines import BASELINES
    from probebook.probes.methods import TABLE
    from probebook.probes.own import under
    from probebook.probes.protocol import Protocol
    from probebook.store.saved import check_savable

    ours = {row.flag: row.estimator for row in TABLE if row.flag}
    ours |= {name.lower(): probe for name, probe in BASELINES.items()} | {"gpp": GPPProbe()}
    if method not in ours and ":" not in method:
        raise ProbebookError(f"--method must be {', '.join(ours)} or FILE.py:NAME, not {method!r}.")
    (given,) = [ours[method]] if method in ours else load_methods([method]).values()
    check_savable(given)
    probe = under(Protocol(seed=seed), given)
    if lam is not None and "lam" not in probe.get_params():
        raise ProbebookError(f"--lam is for a method that has a λ, and {method} has none.")
    return probe if lam is None else probe.set_params(lam=lam)


def score(arguments: Namespace) -> None:
    """Apply a saved probe to new pairs, and print its answers as JSON Lines."""
    from probebook.data.contests import outcome
    from probebook.data.picks import tell_picks
    from probebook.extraction.model import model_of
    from probebook.extraction.pairs import Fits, check_reading, extract_states
    from probebook.store.activations import open_like
    from probebook.store.saved import load_probe

    probe: Any = load_probe(arguments.probe)
    about, options = probe.about_, ExtractionOptions(**given_options(arguments))
    if not {"model", "revision", "part", "layer", "templates"} <= about.keys():
        raise ProbebookError(
            f"{arguments.probe} does not name its model. Apply it to arrays with pb.load_probe."
        )
    source = open_like(about, arguments.data, options)
    rows = [source.contests(index, about["seed"]) for index in range(len(source.rows))]
    model = model_of(about, arguments.model, options)
    fits = Fits([model], arguments.max_tokens or about["max_tokens"])
    short = [row for row in rows if all(map(fits, row))]
    check_reading(model, source, rows[0][0])
    tell_picks(source, [row[0] for row in rows])
    if len(short) < len(rows):
        notify(f"{len(rows) - len(short)} rows are too long, and get null. {fits.advice()}")
    margins = {}
    if pairs := [pair for row in short for pair in row]:
        states = extract_states(model, pairs, {about["part"]: [about["layer"]]}, cache=True)
        order = [pair.order for pair in pairs]
        found = probe.decision_function(states[about["part"]][..., 0, :], order).tolist()
        margins = dict(zip(pairs, found, strict=True))
    for row in rows:
        print(json.dumps(outcome(row, margins, many=source.recipe.classes > 2)))


def export(arguments: Namespace) -> None:
    """Write a saved probe's direction in raw activation space, as an .npz."""
    import numpy as np

    from probebook.disk import write_atomically
    from probebook.store.saved import load_probe

    if arguments.out.exists():
        raise ProbebookError(f"{arguments.out} exists. Choose another --out.")
    probe, content = load_probe(arguments.probe), io.BytesIO()
    weights, offsets = probe.raw_weights()
    direction = weights.mean((0, 1))
    arrays: dict[str, Any] = {
        "direction": direction / np.linalg.norm(direction),
        "weights": weights,
    }
    if means := probe._answer_means:
        arrays |= {"answers": means.answers, "answer_means": means.means}
    version = 2 if means else 1
    np.savez(content, format_version=version, offsets=offsets, **arrays)
    write_atomically(arguments.out, content.getvalue())
