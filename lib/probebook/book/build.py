"""`probebook build`: check the parameters, extract what is not recorded, execute, render."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nbformat

import probebook
from probebook.book import folder
from probebook.book.chapters import Chapter, all_chapters, title_of
from probebook.book.execute import execute_all, title_only, versions
from probebook.book.needs import Needs
from probebook.book.presets import PRESETS, Preset
from probebook.book.render import render
from probebook.data.sanity import FEWEST_FOR_A_BOOK
from probebook.disk import digest, file_digest, write_atomically
from probebook.errors import ProbebookError, notify
from probebook.evaluation.loading import PLACEMENT, extracted_path, recording_for
from probebook.hardware import choose_device
from probebook.options import ExtractionOptions, declared_options, environment
from probebook.parallel import DEVICE
from probebook.probes.inputs import check_choice, check_count, check_positive
from probebook.probes.protocol import Protocol
from probebook.recorded import Subject
from probebook.typed import Declared, typed

Values = Mapping[str, Any]


def build_book(out: Path, parameters: Values, helps: Mapping[str, str]) -> Path:
    """Build under `out`, and return the landing page.

    `parameters` may name the chapters' parameters, the extraction options, and the "preset".
    """
    chapters = all_chapters()
    preset, given, extraction = _check(parameters, chapters)
    options, layer = ExtractionOptions.of(extraction), given.get("layer", -1)
    values = {chapter: preset.values_for(chapter.name, given) for chapter in chapters}
    needs = {chapter: chapter.needs(values[chapter]) for chapter in chapters}
    left_out = {c: why for c in chapters if (why := _beside_the_point(needs[c], given, preset))}
    lacking = {c: why for c in chapters if c not in left_out and (why := needs[c].lacking)}
    for chapter, why in lacking.items():
        notify(f"“{title_of(chapter.read())}” is left out, because {why}.")
    as_published = not left_out
    left_out |= lacking
    needs = {chapter: needs[chapter] for chapter in chapters if chapter not in left_out}
    _check_folders(needs.values())
    own_inputs = {chapter: needs[chapter].own_inputs() for chapter in needs}
    wanted: dict[Subject, set[int | str]] = {}
    for need in needs.values():
        for subject in need.subjects:
            if preset.live or not recording_for(*subject, layer, options):
                wanted.setdefault(subject, set()).add(need.layer)
    cache = os.environ.get("PROBEBOOK_CACHE") or str((out / "cache").resolve())
    # Where the work is done is no parameter of a chapter's. Kernels read it from the environment.
    settings = {"PROBEBOOK_CACHE": cache} | ({DEVICE: options.device} if options.device else {})
    for name in PLACEMENT:
        extraction.pop(name, None)
    with environment(**settings), folder.claim(out), folder.replacing(out / "activations"):
        device = choose_device(None, mps=False)
        if wanted:
            _extract(wanted, options, layer, out / "activations")
            extraction["folder"] = str(out / "activations")
        changes = {c: c.changes(values[c] | {"extraction": extraction}) for c in chapters}
        _execute_all({c: changes[c] for c in needs}, own_inputs, device.type, out)
        for chapter, reason in left_out.items():
            _store(out, chapter, title_only(chapter, reason), key="")
        published = as_published and not any(changes.values())
        return render(out / "notebooks", out, helps, published=published)


def _check(parameters: Values, chapters: list[Chapter]) -> tuple[Preset, Values, dict[str, Any]]:
    """Sort the parameters into the preset, the chapters' own and the extraction options."""
    declared = {name: one for c in chapters for name, one in c.parameters.items()}
    options = declared_options()
    given = typed(_listed(parameters), {"preset": Declared("str", "full")} | options | declared)
    extraction = typed(_listed(given.pop("extraction", {})), options)
    extraction |= {name: given.pop(name) for name in options if name in given}
    check_choice("preset", name := given.pop("preset", "full"), tuple(PRESETS))
    Protocol(**{name: given[name] for name in given.keys() & Protocol.__annotations__})
    check_choice("normalise", given.get("normalise", "side"), ("side", "answer"))
    check_count("repeats", given.get("repeats", 1))
    for positive in ("eps", "strength"):
        check_positive(positive, given.get(positive, 1))
    return PRESETS[name], given, extraction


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
    if needs.larger and (preset.live or given.keys() & {"model", "data"}):
        return "it is about the book's own recordings, and not about this model or data"
    missing = [reason for name, reason in needs.only_with.items() if name not in given]
    return missing[0] if missing and given.keys() & {"model", "data"} else None


def _extract(
    wanted: Mapping[Subject, set[int | str]], options: ExtractionOptions, layer: int, out: Path
) -> None:
    """One pass serves the chapters that want one layer and the one that wants them all."""
    from probebook.extraction.jobs import extract_all

    jobs: dict[Subject, int | str] = {
        job: -1 if layers == {-1} else "all" for job, layers in wanted.items()
    }
    found = extract_all(jobs, options, needs_layer=layer, fewest=FEWEST_FOR_A_BOOK)
    for job, activations in zip(jobs, found, strict=True):
        for one in wanted[job]:
            kept = activations if isinstance(one, str) else activations.from_layer(one)
            kept.save(extracted_path(out, *job, one))
        print(f"{job[0]}: {activations.describe()}", file=sys.stderr)


def _execute_all(
    changes: Mapping[Chapter, Values],
    own_inputs: Mapping[Chapter, list[str]],
    device: str,
    out: Path,
) -> None:
    """Execute each chapter, unless `out` holds a run of the same source, inputs and library."""
    package = Path(probebook.__file__).parent
    files = [p for kind in ("py", "csv", "safetensors") for p in sorted(package.rglob(f"*.{kind}"))]
    files += sorted(out.glob("activations/*"))
    shared = [versions(), device, list(map(file_digest, files))]
    keys = {c: digest([shared, file_digest(c.source), changes[c], own_inputs[c]]) for c in changes}
    stale = {c: changes[c] for c in changes if _stored_key(out, c) != keys[c]}
    for chapter, notebook in execute_all(stale, out / "jupyter"):
        _store(out, chapter, notebook, keys[chapter])


def _store(out: Path, chapter: Chapter, notebook: nbformat.NotebookNode, key: str) -> None:
    path = out / "notebooks" / f"{chapter.name}.ipynb"
    path.with_suffix(".key").unlink(missing_ok=True)
    write_atomically(path, f"{nbformat.writes(notebook)}\n".encode())
    write_atomically(path.with_suffix(".key"), key.encode())


def _stored_key(out: Path, chapter: Chapter) -> str | None:
    stamp = out / "notebooks" / f"{chapter.name}.key"
    return stamp.read_text() if stamp.exists() and stamp.with_suffix(".ipynb").exists() else None
