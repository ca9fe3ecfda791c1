"""`probebook build`: check the parameters, extract what is not recorded, execute, render."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nbformat

import probebook
from probebook.book import folder, report
from probebook.book.chapters import RESULT, Chapter, all_chapters, title_of
from probebook.book.execute import execute_all, title_only, versions
from probebook.book.inputs import Inputs
from probebook.book.jupyter import warm_up
from probebook.book.needs import Needs
from probebook.book.presets import PRESETS, Preset
from probebook.book.render import render
from probebook.book.result import described
from probebook.data.sanity import FEWEST_FOR_A_BOOK
from probebook.disk import digest, file_digest, write_atomically
from probebook.errors import ProbebookError, notify
from probebook.evaluation.cells import Cell
from probebook.evaluation.loading import (
    EXTRACTED,
    FROM_FILES,
    PLACEMENT,
    extracted_path,
    recording_for,
)
from probebook.hardware import choose_device
from probebook.options import (
    Declared,
    ExtractionOptions,
    declared_options,
    environment,
    flag,
    typed,
)
from probebook.parallel import DEVICE
from probebook.probes.inputs import check_choice, check_count, check_positive
from probebook.probes.protocol import Protocol
from probebook.recorded import LARGER_FOLDER, Subject, larger_folder

Values = Mapping[str, Any]
_SUBJECTS = ("model", "models", "data", "datasets", "distracted")


def build_book(out: Path, parameters: Values, helps: Mapping[str, str]) -> Path:
    """Build under `out`, and return the landing page.

    `parameters` may name the chapters' parameters, the extraction options, the "preset", and
    files of "activations".
    """
    with report.noting() as notes:
        return _build(out, parameters, helps, notes)


def _build(out: Path, parameters: Values, helps: Mapping[str, str], notes: list[str]) -> Path:
    chapters, root = all_chapters(), out.resolve()
    preset, given, extraction = _check(parameters, chapters)
    warm_up()
    options, layer = ExtractionOptions.of(extraction), given.get("layer", -1)
    values = _values(chapters, preset, given)
    needs = {chapter: chapter.needs(values[chapter]) for chapter in chapters}
    left_out = {c: why for c in chapters if (why := _beside_the_point(needs[c], given, preset))}
    lacking = {c: why for c in chapters if c not in left_out and (why := needs[c].lacking)}
    for chapter, why in lacking.items():
        notify(f"“{title_of(chapter.read())}” is left out, because {why}.")
    as_published = not left_out
    left_out |= lacking
    needs = {chapter: needs[chapter] for chapter in chapters if chapter not in left_out}
    _check_folders(needs.values())
    code = {chapter.name: chapter.code() for chapter in chapters}
    own_inputs = {
        c: [*need.own_inputs(), file_digest(c.source), *(code[name] for name in need.reruns)]
        for c, need in needs.items()
    }
    inputs = Inputs([*values.values(), extraction], out)
    cache = Path(os.environ.get("PROBEBOOK_CACHE") or out / "cache").resolve()
    # Where the work is done is no parameter of a chapter's. Kernels read it from the environment.
    settings = {"PROBEBOOK_CACHE": str(cache), LARGER_FOLDER: str(larger_folder().resolve())}
    settings |= {DEVICE: options.device} if options.device else {}
    for name in PLACEMENT:
        extraction.pop(name, None)
    with (
        environment(**settings),
        folder.claim(out),
        folder.replacing(out / "activations"),
        folder.replacing(out / "inputs"),
    ):
        device = choose_device(None, mps=False)
        inputs.bring()
        extraction, extracted = inputs.portable(extraction), []
        if wanted := _wanted(needs.values(), inputs, options, layer, live=preset.live):
            extracted = _extract(wanted, inputs, options, layer, out / "activations")
            extraction["folder"] = EXTRACTED
        values = {c: inputs.portable(values[c]) | {"extraction": extraction} for c in chapters}
        about: dict[str, Any] = {"own": False, "cells": extracted, "files": inputs.digests()}
        with folder.working_in(root / "notebooks"):
            for result in (c for c in needs if c.name == RESULT and _is_own(given)):
                about |= report.announce(result, values[result], extracted)
            if about.get("single"):
                left_out |= {c: _why_not(needs[c]) for c in needs if not needs[c].statements}
            changes = {c: c.changes(values[c]) for c in chapters}
            # The chapters on the larger recordings are the longest, and should not end alone.
            order = sorted(needs, key=lambda c: not needs[c].larger)
            running = {c: changes[c] for c in order if c not in left_out}
            _execute_all(running, own_inputs, device.type, root)
        for chapter, reason in left_out.items():
            _store(out, chapter, title_only(chapter, reason), key="")
        published = as_published and not any(changes.values())
        _annotate(out, chapters, None if published else about, notes, inputs)
        return render(out / "notebooks", out, helps, published=published)


def _check(parameters: Values, chapters: list[Chapter]) -> tuple[Preset, Values, dict[str, Any]]:
    """Sort the parameters into the preset, the chapters' own and the extraction options."""
    declared = {name: one for c in chapters for name, one in c.parameters.items()}
    options = declared_options()
    whole = {"preset": Declared("str", "full"), "activations": Declared("list[str]", [])}
    given = typed(_listed(parameters), whole | options | declared)
    extraction = typed(_listed(given.pop("extraction", {})), options)
    extraction |= {name: given.pop(name) for name in options if name in given}
    check_choice("preset", name := given.pop("preset", "full"), tuple(PRESETS))
    Protocol(**{name: given[name] for name in given.keys() & Protocol.__annotations__})
    check_choice("normalise", given.get("normalise", "side"), ("side", "answer"))
    check_count("repeats", given.get("repeats", 1))
    for positive in ("eps", "strength"):
        check_positive(positive, given.get(positive, 1))
    if files := given.pop("activations", None):
        named = [name for name in _SUBJECTS if name in given]
        if settled := named + [name for name in extraction if name not in PLACEMENT]:
            raise ProbebookError(
                f"With --activations nothing is extracted, so leave out {flag(settled[0])}."
            )
        given |= {"model": FROM_FILES, "data": files[0], "datasets": files}
    for one, many in (("model", "models"), ("data", "datasets")):
        if _is_own(given) and many in given:
            given.setdefault(one, given[many][0])
    return PRESETS[name], given, extraction


def _is_own(given: Values) -> bool:
    """Whether the book is about the user's own model or data."""
    return bool(given.keys() & {"model", "data"})


def _values(chapters: list[Chapter], preset: Preset, given: Values) -> dict[Chapter, Values]:
    """Each chapter's parameters. Only the result can take files that make no grid of cells."""
    rest = given
    if given.get("model") == FROM_FILES:
        files = given.get("datasets") or [given.get("data", "")]
        grid = report.check_files(files, given.get("layer", -1), given.get("normalise", "side"))
        rest = {**given, "datasets": grid}
    return {c: preset.values_for(c.name, given if c.name == RESULT else rest) for c in chapters}


def _check_folders(needs: Iterable[Needs]) -> None:
    for name in {name for need in needs for name in need.folders if name}:
        if not any(Path(name).glob("*.safetensors")):
            raise ProbebookError(f"{name} is not a folder that holds .safetensors files.")


def _listed(values: Values) -> Values:
    """One template may stand for a list of one."""
    one = isinstance(values.get("template"), str)
    return {**values, "template": [values["template"]]} if one else values


def _beside_the_point(needs: Needs, given: Values, preset: Preset) -> str | None:
    """Why a book about the user's own model or data has no use for this chapter."""
    if needs.larger and (preset.live or _is_own(given)):
        return "it is about the book's own recordings, and not about this model or data"
    missing = [reason for name, reason in needs.only_with.items() if name not in given]
    return missing[0] if missing and _is_own(given) else None


def _why_not(needs: Needs) -> str:
    """Why a book about single statements has no use for a chapter."""
    if not needs.subjects:
        return "it does not read these statements"
    return "it needs pairs, which --negations makes of single statements"


def _wanted(
    needs: Iterable[Needs], inputs: Inputs, options: ExtractionOptions, layer: int, *, live: bool
) -> dict[Subject, set[int | str]]:
    """The layers to extract of each model and data set."""
    wanted: dict[Subject, set[int | str]] = {}
    for need in needs:
        for subject in (subject for subject in need.subjects if subject.model != FROM_FILES):
            if live or not recording_for(*inputs.subject(subject), layer, options):
                wanted.setdefault(subject, set()).add(need.layer)
    return wanted


def _extract(
    wanted: Mapping[Subject, set[int | str]],
    inputs: Inputs,
    options: ExtractionOptions,
    layer: int,
    out: Path,
) -> list[list[tuple[str, str]]]:
    """One pass serves the chapters that want one layer and the one that wants them all.

    Returns what each file is of.
    """
    from probebook.extraction.jobs import extract_all

    jobs: dict[Subject, int | str] = {
        job: -1 if layers == {-1} else "all" for job, layers in wanted.items()
    }
    found = extract_all(jobs, options, needs_layer=layer, fewest=FEWEST_FOR_A_BOOK)
    descriptions = []
    for job, activations in zip(jobs, found, strict=True):
        for one in wanted[job]:
            kept = activations if isinstance(one, str) else activations.from_layer(one)
            kept.save(extracted_path(out, *inputs.subject(job), one))
        print(f"{job[0]}: {activations.describe()}", file=sys.stderr)
        descriptions.append([*described(Cell.of(activations, layer=layer), layer).items()])
    return descriptions


def _execute_all(
    changes: Mapping[Chapter, Values],
    own_inputs: Mapping[Chapter, list[str]],
    device: str,
    out: Path,
) -> None:
    """Execute each chapter, unless `out` holds a run of the same source, inputs and library."""
    package = Path(probebook.__file__).parent
    files = [p for kind in ("py", "csv", "safetensors") for p in sorted(package.rglob(f"*.{kind}"))]
    files += filter(Path.is_file, sorted([*out.glob("activations/*"), *out.glob("inputs/*")]))
    shared = [versions(), device, list(map(file_digest, files))]
    keys = {c: digest([shared, changes[c], own_inputs[c]]) for c in changes}
    stale = {c: changes[c] for c in changes if _stored_key(out, c) != keys[c]}
    for chapter, notebook in execute_all(stale, out / "jupyter"):
        _store(out, chapter, notebook, keys[chapter])


def _annotate(
    out: Path, chapters: list[Chapter], about: Values | None, notes: list[str], inputs: Inputs
) -> None:
    """Keep what the pages say of this build in its first notebook.

    A chapter that did not have to run again repeats its warnings.
    """
    stored = [nbformat.read(out / "notebooks" / f"{c.name}.ipynb", 4) for c in chapters]
    for notebook in stored:
        for note in notebook.metadata["probebook"].get("notes", ()):
            notify(note)
    if (metadata := stored[0].metadata["probebook"]).pop("build", None) or about:
        if about:
            metadata["build"] = {**about, "notes": list(map(inputs.without_paths, notes))}
        _store(out, chapters[0], stored[0], metadata["key"])


def _store(out: Path, chapter: Chapter, notebook: nbformat.NotebookNode, key: str) -> None:
    notebook.metadata["probebook"]["key"] = key
    path = out / "notebooks" / f"{chapter.name}.ipynb"
    write_atomically(path, f"{nbformat.writes(notebook)}\n".encode())


def _stored_key(out: Path, chapter: Chapter) -> str | None:
    try:
        stored = json.loads((out / "notebooks" / f"{chapter.name}.ipynb").read_bytes())
        return stored["metadata"]["probebook"]["key"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
