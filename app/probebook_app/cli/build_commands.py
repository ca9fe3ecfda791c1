"""The commands that make activations and the book: build, render, pairs, extract, record, audit.

A command's docstring is its help text. Each imports its heavy modules only when it runs.
"""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import yaml

from probebook import recorded
from probebook.errors import ProbebookError, notify
from probebook.recorded import truth
from probebook.settings import environment
from probebook_app.options import DataOptions, ExtractionOptions, given_options


def build(arguments: Namespace) -> None:
    """Execute the chapters and render them."""
    parameters = _chapter_parameters(arguments)
    variables = {}
    if arguments.recordings:
        folder = arguments.recordings
        if not any(folder.glob("*.safetensors")):
            raise ProbebookError(f"{folder} is not a folder that holds .safetensors files.")
        variables[recorded.LARGER_FOLDER] = str(folder.resolve())

    from probebook_app.book.build import build_book

    with environment(**variables):
        print(f"The book is at {build_book(arguments.out, parameters)}")


def _chapter_parameters(arguments: Namespace) -> dict[str, Any]:
    """Collect the chapters' parameters. A flag overrides -p, which overrides the file."""
    parameters = {}
    if arguments.parameters_file:
        parameters.update(_read_parameters(arguments.parameters_file))
    parameters.update(arguments.parameters)
    parameters.update(given_options(arguments))
    for name in ("preset", "model", "data", "normalise", "activations"):
        if getattr(arguments, name) is not None:
            parameters[name] = getattr(arguments, name)
    if arguments.method:
        parameters["methods"] = arguments.method
    return parameters


def _read_parameters(path: Path) -> dict[str, Any]:
    """Read a YAML file of parameters. Values stay text, so that the answer No is not False."""
    try:
        values = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ProbebookError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ProbebookError(f"{path} must hold lines of the form `name: value`.")
    return values


def render(arguments: Namespace) -> None:
    """Render the published results without executing anything."""
    from probebook_app.book.render import render_published

    print(f"The book is at {render_published(arguments.out)}")


def pairs(arguments: Namespace) -> None:
    """Print the contrast pairs, or the single statements, as they were read, as JSON Lines."""
    from probebook_app.data.sanity import check_pairs, preview_word_counts
    from probebook_app.data.source import open_source

    options = DataOptions(**given_options(arguments))
    source = open_source(arguments.data, options)
    all_pairs = list(source.pairs(options.sample_seed))
    check_pairs(source, all_pairs)
    preview_word_counts(source, all_pairs, options.sample_seed)
    for pair in all_pairs:
        for template in range(len(pair.texts)):
            print(json.dumps(pair.shown(template)))


def extract(arguments: Namespace) -> None:
    """Write a model's activations on a data set."""
    from probebook.store.tensorfile import ACTIVATIONS

    options = ExtractionOptions(**given_options(arguments))
    ACTIVATIONS.check_destination(arguments.out)
    from probebook_app.extracting.jobs import extract_all
    from probebook_app.extracting.writing import describe, save_activations

    job = recorded.Subject(arguments.model, arguments.data)
    (activations,) = extract_all(
        {job: arguments.layer}, options, part=arguments.part, zero_shot=arguments.zero_shot
    )
    save_activations(activations, arguments.out)
    if arguments.out.suffix.lower() in (".npz", ".npy", ".pt"):
        notify(f"Despite its name, {arguments.out} is safetensors. pb.load_activations reads it.")
    print(f"Wrote {arguments.out}: {describe(activations)}", file=sys.stderr)


def record(arguments: Namespace) -> None:
    """Extract the activations that ship with the book again."""
    from probebook.disk import check_writable
    from probebook_app.data.source import open_source
    from probebook_app.recording import embeddings as image_recording
    from probebook_app.recording import knowing as knowing_recording
    from probebook_app.recording import texts as text_recording
    from probebook_app.recording import topics as truth_recording
    from probebook_app.recording import truth_probe
    from probebook_app.vision import photographs
    from probebook_app.vision.image_datasets import read_fashion

    recordings = recorded.LARGER if arguments.larger else recorded.RECORDINGS
    names = [recording.file_name for recording in recordings]
    names += [*truth.FILES, *photographs.FILES] if arguments.larger else recorded.IMAGES
    chosen = _matching_files(names, arguments.names)
    of_texts = [recording for recording in recordings if recording.file_name in chosen]
    data_dir = Path(arguments.data_dir) if arguments.data_dir else None

    # Open all the data first, so that nothing is replaced if some of it is missing.
    check_writable(arguments.out / chosen[0])
    for data in dict.fromkeys(recording.data for recording in of_texts):
        open_source(data, DataOptions(data_dir=arguments.data_dir))
    topics = truth_recording.sources_for(chosen, arguments.data_dir)
    if truth.KNOWING in chosen:
        cities_and_replies = knowing_recording.open_rows(arguments.data_dir)
    if recorded.FASHION in chosen:
        read_fashion(data_dir)
    photograph_sources = image_recording.photograph_sources(chosen, data_dir)

    if recorded.SCENES in chosen:
        print(image_recording.record_scenes(arguments.out, arguments.shapes), flush=True)
    if recorded.NEW_SCENES in chosen:
        folder = (arguments.out / recorded.NEW_SCENES).parent
        print(image_recording.record_scenes(folder, arguments.shapes, seed=1), flush=True)
    if recorded.FASHION in chosen:
        print(image_recording.record_fashion(arguments.out, data_dir), flush=True)
    for path in image_recording.record_photographs(chosen, photograph_sources, arguments.out):
        print(path, flush=True)
    for path in text_recording.record(of_texts, arguments.out, data_dir):
        print(path, flush=True)
    for path in truth_recording.record(chosen, topics, arguments.out):
        print(path, flush=True)
    if truth.PROBE in chosen:
        has_topics = all((arguments.out / name).exists() for name in truth.TOPIC_FILES)
        folder = arguments.out if has_topics else recorded.larger_folder()
        print(truth_probe.record(folder, arguments.out), flush=True)
    if truth.KNOWING in chosen:
        print(knowing_recording.record(cities_and_replies, arguments.out / truth.KNOWING))


def _matching_files(names: list[str], words: list[str]) -> list[str]:
    """Return the names that contain one of the words. A file in a folder goes by the folder's."""
    if not words:
        return names
    chosen = [name for name in names if any(word in name.split("/")[0] for word in words)]
    if not chosen:
        raise ProbebookError(f"No recording matches {words}. They are {names}.")
    return chosen


def audit(arguments: Namespace) -> None:
    """Check activation files against their model and their data."""
    if arguments.rows < 1:
        raise ProbebookError("--rows must be at least 1.")
    if arguments.seed is not None and arguments.seed < 0:
        raise ProbebookError("--seed must be at least 0.")
    paths = arguments.files or [recording.path for recording in recorded.RECORDINGS]
    failures = 0
    for path in paths:
        try:
            passed, report = _audit_file(path, arguments)
        except ProbebookError as error:
            passed, report = False, str(error)
        if not passed:
            failures += 1
        print(f"{'ok' if passed else 'FAILED'}  {path.name}: {report}", flush=True)
    if failures:
        raise ProbebookError(f"{failures} of {len(paths)} files failed the audit.")


def _audit_file(path: Path, arguments: Namespace) -> tuple[bool, str]:
    """Return whether one file passes the audit, and what was found."""
    from probebook.store.tensorfile import EMBEDDINGS, PROBE
    from probebook_app.extracting.audit import audit
    from probebook_app.recording import knowing as knowing_recording
    from probebook_app.recording import topics as truth_recording
    from probebook_app.vision import photographs

    if path.name == truth.PROBE:
        PROBE.read(path)
        return True, "the checksum matches. It is a probe, so no model was run"
    if path.name in photographs.FILES:
        EMBEDDINGS.read(path)
        return True, "the checksum matches. It holds images' embeddings, so no model was run"
    audit_file: Any = audit
    if path.name == truth.KNOWING:
        audit_file = knowing_recording.audit
    elif path.name in truth.FILES:
        audit_file = truth_recording.audit
    result = audit_file(
        path,
        rows=arguments.rows,
        seed=arguments.seed,
        model=arguments.model,
        data=arguments.data,
        options=ExtractionOptions(**given_options(arguments)),
    )
    return result.passed, str(result)
