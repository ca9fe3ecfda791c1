"""What each command does. Its docstring is its help text."""

import json
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from probebook import recorded
from probebook.errors import ProbebookError
from probebook.options import DataOptions, ExtractionOptions


def build(arguments: Namespace) -> None:
    """Execute the chapters and render them."""
    from probebook.book.build import build_book

    named = [(name, getattr(arguments, name)) for name in ("model", "data")]
    texts = dict(arguments.parameters) | {name: text for name, text in named if text is not None}
    index = build_book(arguments.out, arguments.preset, texts, _given_options(arguments))
    print(f"The book is at {index}")


def render(arguments: Namespace) -> None:
    """Render the published results without executing anything."""
    from probebook.book.render import render_published

    print(f"The book is at {render_published(arguments.out)}")


def pairs(arguments: Namespace) -> None:
    """Print the contrast pairs as they were read, as JSON Lines."""
    options = DataOptions(**_given_options(arguments))
    for pair in list(options.open(arguments.data).pairs(options.sample_seed)):
        for negative, positive in pair.texts:
            print(json.dumps({"negative": negative, "positive": positive, "label": pair.label}))


def extract(arguments: Namespace) -> None:
    """Write a model's activations on a data set."""
    from probebook.tensorfile import ACTIVATIONS

    options = ExtractionOptions(**_given_options(arguments))
    ACTIVATIONS.check_destination(arguments.out)
    from probebook.extraction.jobs import extract_all

    job = (arguments.model, arguments.data)
    (activations,) = extract_all([job], options, layer=arguments.layer, part=arguments.part)
    activations.save(arguments.out)
    print(f"Wrote {arguments.out}: {activations.describe()}", file=sys.stderr)


def compare(arguments: Namespace) -> None:
    """Run the paper's eight methods on one activation file."""
    from probebook.probes.protocol import Protocol
    from probebook.results.cells import read_cell
    from probebook.results.comparison import Comparison

    cell = read_cell(arguments.file, arguments.part, arguments.layer)
    frame = Comparison([cell], Protocol(epochs=arguments.epochs, seed=arguments.seed)).frame
    frame = frame[["method", "lambda", "accuracy", "cosine"]]
    if arguments.json:
        print(frame.to_json(orient="records", indent=2))
    else:
        print(repr(cell)[1:-1])
        print(frame.to_string(index=False, na_rep="", float_format="{:.4f}".format))


def record(arguments: Namespace) -> None:
    """Extract the activations that ship with the book again."""
    from probebook.extraction.record import record
    from probebook.vision.record import record_fashion, record_scenes

    names = [*(r.file_name for r in recorded.RECORDINGS), recorded.SCENES, recorded.FASHION]
    chosen = [name for name in names if any(part in name for part in arguments.names or [""])]
    if not chosen:
        raise ProbebookError(f"No recording matches {arguments.names}. They are {names}.")
    folder = arguments.data_dir and Path(arguments.data_dir)
    if recorded.SCENES in chosen:
        print(record_scenes(arguments.out, arguments.shapes), flush=True)
    if recorded.FASHION in chosen:
        print(record_fashion(arguments.out, folder), flush=True)
    texts = [recording for recording in recorded.RECORDINGS if recording.file_name in chosen]
    for path in record(texts, arguments.out, folder):
        print(path, flush=True)


def audit(arguments: Namespace) -> None:
    """Check activation files against their model and their data."""
    from probebook.extraction.audit import audit

    if arguments.rows < 1:
        raise ProbebookError("--rows must be at least 1.")
    paths = arguments.files or [recording.path for recording in recorded.RECORDINGS]
    failed = 0
    for path in paths:
        try:
            result = audit(
                path,
                rows=arguments.rows,
                seed=arguments.seed,
                model=arguments.model,
                data=arguments.data,
                options=DataOptions(**_given_options(arguments)),
            )
            passed, report = result.passed, str(result)
        except ProbebookError as error:
            passed, report = False, str(error)
        failed += not passed
        print(f"{'ok' if passed else 'FAILED'}  {path.name}: {report}", flush=True)
    if failed:
        raise ProbebookError(f"{failed} of {len(paths)} files failed the audit.")


def _given_options(arguments: Namespace) -> dict[str, Any]:
    values = {f.name: getattr(arguments, f.name, None) for f in fields(ExtractionOptions)}
    return {name: value for name, value in values.items() if value is not None}
