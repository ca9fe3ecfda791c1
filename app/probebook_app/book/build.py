"""`probebook build`: check the parameters, extract what is not recorded, execute, and render."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nbformat

import probebook
import probebook_app
from probebook.disk import digest, file_digest, writing
from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Cell
from probebook.hardware import choose_device
from probebook.recorded import LARGER_FOLDER, Subject, larger_folder
from probebook.settings import CACHE, DEVICE, environment
from probebook_app.book import folder
from probebook_app.book.announce import Result, announce
from probebook_app.book.chapters import RESULT, Chapter, all_chapters, title_of
from probebook_app.book.execute import execute_all, title_only, versions
from probebook_app.book.notebooks import read_unedited, store
from probebook_app.book.parameters import (
    Preset,
    Values,
    check_parameters,
    is_own_book,
    values_by_chapter,
)
from probebook_app.book.render import render
from probebook_app.book.user_files import UserFiles
from probebook_app.chapter.needs import Needs
from probebook_app.data.sanity import FEWEST_FOR_A_BOOK
from probebook_app.extracting.writing import describe, from_layer, save_activations
from probebook_app.loading import (
    EXTRACTED,
    FROM_FILES,
    LOADING_OPTIONS,
    extracted_path,
    recording_for,
)
from probebook_app.options import ExtractionOptions
from probebook_app.probing.description import collect_notes, describe_cell

# The key of a notebook that a later build must not reuse.
_NO_KEY = ""


def build_book(out: Path, parameters: Values) -> Path:
    """Build the book, and return the path of its landing page.

    Args:
        out: The folder to build in.
        parameters: The chapters' parameters, the extraction options, the "preset", and files of
            "activations".
    """
    with collect_notes() as warnings:
        return _build(out, parameters, warnings)


def _build(out: Path, parameters: Values, warnings: list[str]) -> Path:
    # Everything that can be refused is checked before anything is written.
    chapters = all_chapters()
    preset, given, extraction = check_parameters(parameters, chapters)
    options = ExtractionOptions.of(extraction)
    layer = given.get("layer", -1)
    values = values_by_chapter(chapters, preset, given)
    needs = {chapter: chapter.needs(values[chapter]) for chapter in chapters}
    irrelevant = _irrelevant_chapters(needs, given, preset, options)
    left_out = irrelevant | _chapters_without_recordings(needs, irrelevant)
    needs = {chapter: needs[chapter] for chapter in chapters if chapter not in left_out}
    _check_embedding_folders(needs.values())
    sources = {chapter: _source_digest(chapter, need) for chapter, need in needs.items()}
    inputs = UserFiles([*values.values(), extraction], out)
    # Where the work is done is no parameter of a chapter's. Kernels read it from the environment.
    extraction = {name: value for name, value in extraction.items() if name not in LOADING_OPTIONS}

    with (
        environment(**_kernel_variables(out, options)),
        folder.claim(out),
        folder.replacing(out / "activations"),
        folder.replacing(out / "inputs"),
    ):
        device = choose_device(None, mps=False)
        inputs.copy_and_link()
        extraction = inputs.portable(extraction)
        wanted = _layers_to_extract(needs.values(), inputs, options, layer, live=preset.live)
        extracted = []
        if wanted:
            extracted = _extract(wanted, inputs, options, layer, out / "activations")
        if wanted or is_own_book(given):  # By this, a chapter also knows that the run is not ours.
            extraction["folder"] = EXTRACTED
        for chapter in chapters:
            values[chapter] = inputs.portable(values[chapter]) | {"extraction": extraction}
        changes = {chapter: chapter.changes(values[chapter]) for chapter in chapters}

        about: dict[str, Any] = {"own": False, "cells": extracted, "files": inputs.digests()}
        notebooks = out.resolve() / "notebooks"
        with writing(notebooks):
            notebooks.mkdir(exist_ok=True)
        # The chapters run in their own folder, as they will when a user opens one.
        with contextlib.chdir(notebooks):
            for chapter in needs:
                if chapter.name == RESULT and is_own_book(given):
                    result = announce(chapter, values[chapter], extracted)
                    about |= result.about | {"on_no_states": _chapters_on_no_states(needs)}
                    left_out |= _chapters_on_noise(needs, result, inputs)
            if about.get("single"):
                left_out |= _chapters_that_need_pairs(needs)
            to_run = {chapter: changes[chapter] for chapter in needs if chapter not in left_out}
            _execute_outdated(to_run, sources, device.type, notebooks.parent)

        for chapter, reason in left_out.items():
            store(out, chapter, title_only(chapter, reason), _NO_KEY)
        _repeat_stored_warnings(out, chapters)
        published = not left_out and not any(changes.values())
        about["notes"] = [inputs.without_paths(warning) for warning in warnings]
        _record_build(out, chapters[0], None if published else about)
        return render(out / "notebooks", out, published=published)


def _check_embedding_folders(needs: Iterable[Needs]) -> None:
    """Refuse a folder of embeddings that holds none."""
    for need in needs:
        for name in need.folders:
            if name and not any(Path(name).glob("*.safetensors")):
                raise ProbebookError(f"{name} is not a folder that holds .safetensors files.")


def _kernel_variables(out: Path, options: ExtractionOptions) -> dict[str, str]:
    """Return the environment variables that name the cache, the recordings and the device."""
    cache = Path(os.environ.get(CACHE) or out / "cache")
    variables = {
        CACHE: str(cache.resolve()),
        LARGER_FOLDER: str(larger_folder().resolve()),
    }
    if options.device:
        variables[DEVICE] = options.device
    return variables


# Chapters that are left out. Each reason completes "It is left out because".


def _irrelevant_chapters(
    needs: Mapping[Chapter, Needs], given: Values, preset: Preset, options: ExtractionOptions
) -> dict[Chapter, str]:
    """Return the chapters that say nothing about the user's model or data, with the reasons."""
    reasons = {}
    for chapter, need in needs.items():
        unmet = [reason for name, reason in need.only_with.items() if name not in given]
        if need.larger and (preset.live or is_own_book(given)):
            reasons[chapter] = (
                "it is about the book's own recordings, and not about this model or data"
            )
        elif need.larger and options.pool != "last":
            reasons[chapter] = "it reads the book's own recordings, which are not pooled"
        elif unmet and is_own_book(given):
            reasons[chapter] = unmet[0]
    return reasons


def _chapters_without_recordings(
    needs: Mapping[Chapter, Needs], irrelevant: Mapping[Chapter, str]
) -> dict[Chapter, str]:
    """Warn of the chapters that lack their larger recordings, and return each with its reason."""
    reasons = {}
    for chapter, need in needs.items():
        if chapter not in irrelevant and need.lacking:
            reasons[chapter] = need.lacking
            notify(f"“{title_of(chapter.read())}” is left out, because {need.lacking}.")
    return reasons


def _chapters_that_need_pairs(needs: Mapping[Chapter, Needs]) -> dict[Chapter, str]:
    """Return the chapters that a book about single statements leaves out, with the reasons."""
    reasons = {}
    for chapter, need in needs.items():
        if need.statements:
            continue
        if need.subjects:
            reasons[chapter] = "it needs pairs, which --negations makes of single statements"
        else:
            reasons[chapter] = "it does not read these statements"
    return reasons


def _chapters_on_noise(
    needs: Mapping[Chapter, Needs], result: Result, inputs: UserFiles
) -> dict[Chapter, str]:
    """Return the chapters that would conclude from states in which no probe beats chance.

    States without labels cannot be judged, so they leave no chapter out.
    """
    is_at_chance = result.about["beats_chance"] is False
    reasons = {}
    for chapter, need in needs.items():
        if not need.concludes or not need.subjects:
            continue
        beats_chance = result.at_any_layer if need.layer == "all" else result.at_given_layer
        judged = [name for name in map(inputs.subject, need.subjects) if name in beats_chance]
        if is_at_chance:
            reasons[chapter] = "it draws conclusions from the probes, and none beats chance"
        elif judged and not any(beats_chance[name] for name in judged):
            if any(result.at_any_layer[name] for name in judged):
                reasons[chapter] = "no probe beats chance at the layer that it reads"
            else:
                reasons[chapter] = "no probe beats chance on the data that it reads"
    return reasons


def _chapters_on_no_states(needs: Mapping[Chapter, Needs]) -> list[str]:
    """Return the names of the chapters that read nothing of the user's, such as one on toy data."""
    return [
        chapter.name
        for chapter, need in needs.items()
        if not need.subjects and not any(need.folders)
    ]


# Extracting


def _layers_to_extract(
    needs: Iterable[Needs], inputs: UserFiles, options: ExtractionOptions, layer: int, *, live: bool
) -> dict[Subject, set[int | str]]:
    """Return the layers that the chapters read of each model and data set that is not recorded."""
    wanted: dict[Subject, set[int | str]] = {}
    for need in needs:
        for subject in need.subjects:
            if subject.model == FROM_FILES:
                continue
            if live or not recording_for(*inputs.subject(subject), layer, options):
                wanted.setdefault(subject, set()).add(need.layer)
    return wanted


def _extract(
    wanted: Mapping[Subject, set[int | str]],
    inputs: UserFiles,
    options: ExtractionOptions,
    layer: int,
    out: Path,
) -> list[list[tuple[str, str]]]:
    """Extract and save the wanted layers, and return a description of each model and data set.

    One pass serves the chapters that want one layer and the one that wants them all.
    """
    from probebook_app.extracting.jobs import extract_all

    jobs: dict[Subject, int | str] = {
        subject: -1 if layers == {-1} else "all" for subject, layers in wanted.items()
    }
    extracted = extract_all(jobs, options, needs_layer=layer, fewest=FEWEST_FOR_A_BOOK)
    descriptions = []
    for subject, activations in zip(jobs, extracted, strict=True):
        for wanted_layer in wanted[subject]:
            path = extracted_path(out, *inputs.subject(subject), wanted_layer)
            if isinstance(wanted_layer, str):
                save_activations(activations, path)
            else:
                save_activations(from_layer(activations, wanted_layer), path)
        print(f"{subject.model}: {describe(activations)}", file=sys.stderr)
        description = describe_cell(Cell.from_activations(activations, layer=layer), layer)
        descriptions.append(list(description.items()))
    return descriptions


# Executing. A stored notebook has a key, which covers all that its outputs depend on.


def _source_digest(chapter: Chapter, needs: Needs) -> str | None:
    """Return a digest of a chapter's source, and of the files that it reads.

    It is None for a chapter that runs a user's method, which may import or read any file.
    """
    if needs.methods:
        return None
    return digest([file_digest(chapter.source), needs.file_digests()])


def _shared_digest(out: Path, device: str) -> str:
    """Return a digest of what all chapters use: both packages, versions, device and input files."""
    files = []
    for package in (probebook, probebook_app):
        for pattern in ("*.py", "*.csv", "*.safetensors"):
            files += sorted(Path(package.__path__[0]).rglob(pattern))
    for pattern in ("activations/*", "inputs/*"):
        files += sorted(path for path in out.glob(pattern) if path.is_file())
    return digest([versions(), device, [file_digest(file) for file in files]])


def _execute_outdated(
    changes: Mapping[Chapter, Values], sources: Mapping[Chapter, str | None], device: str, out: Path
) -> None:
    """Execute and store each chapter, unless `out` holds its notebook, unedited, with that key."""
    shared = _shared_digest(out, device)
    keys = {}
    outdated = {}
    for chapter, parameters in changes.items():
        source = sources[chapter]
        keys[chapter] = digest([shared, parameters, source]) if source else _NO_KEY
        stored = read_unedited(out, chapter) if source else None
        if stored is None or stored.metadata["probebook"]["key"] != keys[chapter]:
            outdated[chapter] = parameters
    for chapter, notebook in execute_all(outdated, out / "jupyter"):
        store(out, chapter, notebook, keys[chapter])


def _repeat_stored_warnings(out: Path, chapters: list[Chapter]) -> None:
    """Give the warnings of the chapters that did not have to run again."""
    for chapter in chapters:
        for warning in _stored_notebook(out, chapter).metadata["probebook"].get("notes", ()):
            notify(warning)


def _record_build(out: Path, chapter: Chapter, about: Values | None) -> None:
    """Keep what the pages say of this build in a chapter's notebook, or remove it if None."""
    notebook = _stored_notebook(out, chapter)
    metadata = notebook.metadata["probebook"]
    previous = metadata.pop("build", None)
    if about:
        metadata["build"] = about
    if about or previous:
        store(out, chapter, notebook, metadata["key"])


def _stored_notebook(out: Path, chapter: Chapter) -> nbformat.NotebookNode:
    """Return the notebook that this build ran or reused."""
    notebook = read_unedited(out, chapter)
    if notebook is None:
        raise ProbebookError(f"{chapter.name}.ipynb was edited during the build. Build again.")
    return notebook
