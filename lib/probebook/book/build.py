"""`probebook build`: check the parameters, extract what is not recorded, execute, render."""

import hashlib
import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import nbformat

import probebook
from probebook.book import folder
from probebook.book.chapters import Chapter, all_chapters, typed
from probebook.book.execute import execute_all, versions
from probebook.book.presets import PRESETS
from probebook.book.render import render
from probebook.options import ExtractionOptions
from probebook.probes.protocol import Protocol
from probebook.results.cells import extracted_path, recording_for
from probebook.storage import digest, write_atomically

Values = Mapping[str, Any]


def build_book(out: Path, preset_name: str, parameters: Values, flags: Values) -> Path:
    """Build under `out`, and return the landing page. `flags` are extraction options."""
    chapters, preset = all_chapters(), PRESETS[preset_name]
    given = typed(parameters, chapters)
    extraction = {**given.pop("extraction", {}), **flags}
    options = ExtractionOptions.of(extraction)
    Protocol(**{name: given[name] for name in given.keys() & Protocol.__annotations__})
    values = {chapter: preset.values_for(chapter.name, given) for chapter in chapters}
    layer = given.get("layer", -1)
    needed = dict.fromkeys(job for c in chapters for job in _inputs(c.resolve(values[c])))
    jobs = [job for job in needed if preset.live or not recording_for(*job, layer, options)]
    cache = os.environ.get("PROBEBOOK_CACHE") or str((out / "cache").resolve())
    with folder.claim(out), mock.patch.dict(os.environ, PROBEBOOK_CACHE=cache):
        shutil.rmtree(out / "activations", ignore_errors=True)
        if jobs:
            _extract(jobs, options, -1 if layer == -1 else "all", out / "activations")
            extraction["folder"] = str(out / "activations")
        changes = {c: c.changes(values[c] | {"extraction": extraction}) for c in chapters}
        _execute_all(changes, out)
        return render(out / "notebooks", out, published=not any(changes.values()))


def _inputs(values: Values) -> Iterable[tuple[str, str]]:
    """The (model, data) that a chapter will load."""
    if "models" in values:
        return itertools.product(values["models"], values["datasets"])
    return [(values["model"], values["data"])] if "model" in values else []


def _extract(
    jobs: list[tuple[str, str]], options: ExtractionOptions, layer: int | str, out: Path
) -> None:
    from probebook.extraction.jobs import extract_all

    for job, activations in zip(jobs, extract_all(jobs, options, layer=layer), strict=True):
        activations.save(extracted_path(out, *job))
        print(f"{job[0]}: {activations.describe()}", file=sys.stderr)


def _execute_all(changes: Mapping[Chapter, Values], out: Path) -> None:
    """Execute each chapter, unless `out` holds a run of the same source, inputs and library."""
    package = Path(probebook.__file__).parent
    files = [p for kind in ("py", "csv", "safetensors") for p in sorted(package.rglob(f"*.{kind}"))]
    shared = [versions(), _file_digests([*files, *sorted(out.glob("activations/*"))])]
    keys = {c: digest([shared, _file_digests([c.source]), changes[c]]) for c in changes}
    stamps = {c: out / "notebooks" / f"{c.name}.key" for c in changes}
    stale = [
        chapter
        for chapter, stamp in stamps.items()
        if not (stamp.with_suffix(".ipynb").exists() and stamp.exists())
        or stamp.read_text() != keys[chapter]
    ]
    for chapter, notebook in execute_all({c: changes[c] for c in stale}, out / "jupyter"):
        stamps[chapter].unlink(missing_ok=True)
        content = f"{nbformat.writes(notebook)}\n".encode()
        write_atomically(stamps[chapter].with_suffix(".ipynb"), content)
        write_atomically(stamps[chapter], keys[chapter].encode())


def _file_digests(paths: Iterable[Path]) -> list[str]:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests
