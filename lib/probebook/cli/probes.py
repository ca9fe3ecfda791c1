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
    from probebook.evaluation.arrays import compare_cell, read_cell
    from probebook.evaluation.method_files import load_methods
    from probebook.probes.protocol import Protocol

    cell = read_cell(arguments.file, arguments.part, arguments.layer)
    protocol = Protocol(epochs=arguments.epochs, seed=arguments.seed)
    frame = compare_cell(cell, protocol, load_methods(arguments.method))
    if arguments.json:
        print(frame.to_json(orient="records", indent=2))
    else:
        print(repr(cell)[1:-1])
        print(frame.to_string(index=False, na_rep="", float_format="{:.4f}".format))


def fit(arguments: Namespace) -> None:
    """Fit a probe on an activation file's training pairs, and save it."""
    from probebook.evaluation.arrays import read_cell
    from probebook.store.saved import save_probe
    from probebook.store.tensorfile import PROBE

    PROBE.check_destination(arguments.out)
    cell = read_cell(arguments.file, arguments.part, arguments.layer)
    probe = _estimator(arguments.method, arguments.lam, arguments.seed)
    answers = cell.model_answers(calibrated=True)
    asked = cell.train & (answers >= 0)
    if probe.needs_labels() and not (cell.y >= 0).any():
        raise ProbebookError(f"--method {arguments.method} needs labels, and this file has none.")
    cell.fit(probe)
    if cell.labelled:
        print(f"Test accuracy: {probe.score(cell.X_test, cell.y_test):.3f}", file=sys.stderr)
    elif (cell.y >= 0).any():
        notify("The probe has used all the labels, so there is no test accuracy.")
    elif asked.any():
        probe.orient(cell.X[asked], answers[asked])
        notify("There are no labels, so the model's own answers chose the probe's sign.")
    else:
        notify("There are no labels, so the sign is arbitrary: the probe may answer the opposite.")
    about: dict[str, Any] = {}
    if cell.activations:
        layers = cell.activations.layers[cell.part]
        layer = layers[arguments.layer] if arguments.layer < 0 else arguments.layer
        about = cell.activations.provenance | {"part": cell.part, "layer": layer}
    save_probe(probe, arguments.out, about)


def _estimator(method: str, lam: float | None, seed: int) -> Any:
    from probebook.evaluation.method_files import load_methods
    from probebook.probes.methods import TABLE
    from probebook.probes.own import under
    from probebook.probes.protocol import Protocol
    from probebook.store.saved import check_savable

    ours = {row.flag: row.estimator for row in TABLE if row.flag}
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
    from probebook.extraction.model import model_of
    from probebook.extraction.pairs import extract_states, fits
    from probebook.store.activations import open_like
    from probebook.store.saved import load_probe

    probe: Any = load_probe(arguments.probe)
    about, options = probe.about_, ExtractionOptions(**given_options(arguments))
    if not {"model", "revision", "part", "layer", "templates"} <= about.keys():
        raise ProbebookError(
            f"{arguments.probe} does not name its model. Apply it to arrays with pb.load_probe."
        )
    source = open_like(about, arguments.data, options)
    pairs = list(source.pairs(about["seed"]))
    model = model_of(about, arguments.model, options)
    short = list(filter(fits([model], arguments.max_tokens or about["max_tokens"]), pairs))
    if len(short) < len(pairs):
        notify(f"{len(pairs) - len(short)} rows are too long, and get null. See --max-tokens.")
    margins = {}
    if short:
        states = extract_states(model, short, {about["part"]: [about["layer"]]}, cache=True)
        found = probe.decision_function(states[about["part"]][..., 0, :]).tolist()
        margins = {pair.row: margin for pair, margin in zip(short, found, strict=True)}
    for pair in pairs:
        (negative, positive), margin = pair.texts[0], margins.get(pair.row)
        answer = {"prediction": None if margin is None else int(margin > 0), "margin": margin}
        print(
            json.dumps({"negative": negative, "positive": positive, "label": pair.label} | answer)
        )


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
    arrays = {"direction": direction / np.linalg.norm(direction), "weights": weights}
    np.savez(content, format_version=1, offsets=offsets, **arrays)
    write_atomically(arguments.out, content.getvalue())
