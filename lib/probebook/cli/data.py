"""The commands that lead from rows to activations."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from probebook import recorded
from probebook.errors import ProbebookError, notify
from probebook.options import DataOptions, ExtractionOptions, given_options
from probebook.recorded import truth


def pairs(arguments: Namespace) -> None:
    """Print the contrast pairs, or the single statements, as they were read, as JSON Lines."""
    from probebook.data.sanity import check_pairs
    from probebook.data.source import open_source

    options = DataOptions(**given_options(arguments))
    source = open_source(arguments.data, options)
    found = list(source.pairs(options.sample_seed))
    check_pairs(source, found)
    for pair in found:
        for template in range(len(pair.texts)):
            print(json.dumps(pair.shown(template)))


def extract(arguments: Namespace) -> None:
    """Write a model's activations on a data set."""
    from probebook.store.tensorfile import ACTIVATIONS

    options = ExtractionOptions(**given_options(arguments))
    ACTIVATIONS.check_destination(arguments.out)
    from probebook.extraction.jobs import extract_all

    job = recorded.Subject(arguments.model, arguments.data)
    (activations,) = extract_all(
        {job: arguments.layer}, options, part=arguments.part, zero_shot=arguments.zero_shot
    )
    activations.save(arguments.out)
    if arguments.out.suffix.lower() in (".npz", ".npy", ".pt"):
        notify(f"Despite its name, {arguments.out} is safetensors. pb.load_activations reads it.")
    print(f"Wrote {arguments.out}: {activations.describe()}", file=sys.stderr)


def record(arguments: Namespace) -> None:
    """Extract the activations that ship with the book again."""
    from probebook.data.source import open_source
    from probebook.disk import check_writable
    from probebook.extraction.recording import record
    from probebook.steering import truth_recording as statements
    from probebook.vision.image_datasets import read_fashion
    from probebook.vision.image_recording import record_fashion, record_scenes

    known = recorded.LARGER if arguments.larger else recorded.RECORDINGS
    names = [recording.file_name for recording in known]
    names += truth.FILES if arguments.larger else recorded.IMAGES
    # A file in a folder goes by the folder's name.
    chosen = [n for n in names if any(part in n.split("/")[0] for part in arguments.names or [""])]
    if not chosen:
        raise ProbebookError(f"No recording matches {arguments.names}. They are {names}.")
    folder = arguments.data_dir and Path(arguments.data_dir)
    texts = [recording for recording in known if recording.file_name in chosen]
    # Missing data is found before the first file is replaced.
    check_writable(arguments.out / chosen[0])
    for data in dict.fromkeys(recording.data for recording in texts):
        open_source(data, DataOptions(data_dir=arguments.data_dir))
    topics = statements.sources_for(chosen, arguments.data_dir)
    if recorded.FASHION in chosen:
        read_fashion(folder)
    if recorded.SCENES in chosen:
        print(record_scenes(arguments.out, arguments.shapes), flush=True)
    if recorded.NEW_SCENES in chosen:
        new = (arguments.out / recorded.NEW_SCENES).parent
        print(record_scenes(new, arguments.shapes, seed=1), flush=True)
    if recorded.FASHION in chosen:
        print(record_fashion(arguments.out, folder), flush=True)
    for path in record(texts, arguments.out, folder):
        print(path, flush=True)
    for path in statements.record(chosen, topics, arguments.out):
        print(path, flush=True)


def audit(arguments: Namespace) -> None:
    """Check activation files against their model and their data."""
    from probebook.extraction.recording import audit
    from probebook.steering import truth_recording as statements

    if arguments.rows < 1:
        raise ProbebookError("--rows must be at least 1.")
    if (arguments.seed or 0) < 0:
        raise ProbebookError("--seed must be at least 0.")
    paths = arguments.files or [recording.path for recording in recorded.RECORDINGS]
    failed = 0
    for path in paths:
        try:
            result = (statements.audit if path.name in truth.FILES else audit)(
                path,
                rows=arguments.rows,
                seed=arguments.seed,
                model=arguments.model,
                data=arguments.data,
                options=ExtractionOptions(**given_options(arguments)),
            )
            passed, report = result.passed, str(result)
        except ProbebookError as error:
            passed, report = False, str(error)
        failed += not passed
        print(f"{'ok' if passed else 'FAILED'}  {path.name}: {report}", flush=True)
    if failed:
        raise ProbebookError(f"{failed} of {len(paths)} files failed the audit.")
