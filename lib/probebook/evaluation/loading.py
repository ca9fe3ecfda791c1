"""Find the activations of a model on a data set, and make cells of them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probebook import recorded
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.pairs import Pair
from probebook.data.source import BANANA
from probebook.disk import digest
from probebook.errors import NotApplicable, ProbebookError
from probebook.evaluation import npz
from probebook.evaluation.arrays import read_cell
from probebook.evaluation.cells import Cell, told_apart
from probebook.options import ExtractionOptions
from probebook.store.activations import Activations
from probebook.store.tensorfile import ACTIVATIONS

# The options that say where and how a model is loaded, and leave its states as they are.
PLACEMENT = ("device", "max_memory", "trust_remote_code")
_PARTS = ("encoder", "decoder")
# In place of a model's name, this says that the data is a file of activations.
FROM_FILES = ""
# Where a build keeps the user's files, and what it extracts, as seen from its executed chapters.
INPUTS, EXTRACTED = "../inputs", "../activations"


def load_cells(
    models: Sequence[str],
    datasets: Sequence[str],
    layer: int,
    extraction: Mapping[str, Any],
    *,
    last: bool = False,
) -> list[Cell]:
    """A cell for every part of every model on every data set, the encoder first.

    With `last`, only for a model's last part.
    """
    if FROM_FILES in models:
        return _file_cells(datasets, layer, last=last)
    cells, names = [], []
    for model in dict.fromkeys(models):
        files = {data: find_activations(model, data, layer, extraction) for data in datasets}
        for part, (data, file) in itertools.product(_PARTS, files.items()):
            if part in _parts(file, last=last):
                cells.append(Cell.of(file, part, layer))
                names.append((_shown(model), _shown(data)))
    return told_apart(cells, names)


def _file_cells(files: Sequence[str], layer: int, *, last: bool) -> list[Cell]:
    """Arrays of one width count as one model's. Where cells would share a title, the files tell."""
    found = []
    for file in dict.fromkeys(files):
        if npz.is_npz(path := _at_hand(file)):
            if layer != -1:
                raise ProbebookError(f"{file} holds one layer, so leave out -p layer.")
            cell = read_cell(path, None, layer)
            found.append((replace(cell, model=f"{cell.X.shape[-1]}-dimensional states"), file))
        else:
            stored = Activations.load(path)
            found += [(Cell.of(stored, part, layer), file) for part in _parts(stored, last=last)]
    found.sort(key=lambda one: not last and one[0].part != "encoder")
    places = [(cell.model, cell.part, cell.data) for cell, _ in found]
    repeated = {data for k, (*_, data) in enumerate(places) if places[k] in places[:k]}
    names = [(c.model, _shown(file) if c.data in repeated else c.data) for c, file in found]
    return told_apart([cell for cell, _ in found], names)


def _parts(activations: Activations, *, last: bool) -> list[str]:
    return [activations.default_part] if last else [p for p in _PARTS if p in activations.states]


def _shown(name: str) -> str:
    return name.removeprefix(f"{INPUTS}/")


def _at_hand(name: str) -> Path:
    if name.startswith((INPUTS, EXTRACTED)) and not Path(name).exists():
        raise ProbebookError(
            f"There is no {name} here. This chapter is from a book on other data than ours: run "
            "it in the folder notebooks/ of that build."
        )
    return Path(name)


def find_activations(
    model: str, data: str, layer: int | str, extraction: Mapping[str, Any]
) -> Activations:
    """What a build has extracted into `extraction["folder"]`, else a recording, else a new run.

    A file of the last layer alone also answers for the layer "all".
    """
    if model == FROM_FILES:
        if npz.is_npz(path := _at_hand(data)):
            raise NotApplicable("an .npz file holds one layer")
        return Activations.load(path)
    for kept in (layer, "all") if "folder" in extraction else ():
        if (path := extracted_path(extraction["folder"], model, data, kept)).exists():
            return Activations.load(path)
    options = _options(extraction)
    if recording := recording_for(model, data, -1 if isinstance(layer, str) else layer, options):
        return Activations.load(recording.path)
    for name in (model, data.removesuffix(BANANA)):
        _at_hand(name)
    from probebook.extraction.jobs import extract_all

    return next(extract_all({recorded.Subject(model, data): -1 if layer == -1 else "all"}, options))


def load_texts(cell: Cell, data: str, extraction: Mapping[str, Any]) -> list[Pair] | None:
    """The cell's pairs as text. Files hold none, so a recorded benchmark's are not at hand."""
    options = _options(extraction)
    if cell.activations is None or (data in BENCHMARKS and options.data_dir is None):
        return None
    return None if _holds_activations(Path(data)) else cell.activations.pairs(data, options)


def _holds_activations(path: Path) -> bool:
    try:
        return path.is_file() and bool(ACTIVATIONS.header(path))
    except ProbebookError:
        return False


def recording_for(
    model: str, data: str, layer: int, options: ExtractionOptions
) -> recorded.Recording | None:
    """The recording that answers a request, if there is one."""
    if not (recording := recorded.find(model, data)):
        return None
    idle = {name: getattr(options, name) for name in ("data_dir", *PLACEMENT)}
    as_recorded = options == ExtractionOptions(**idle, sample_seed=recording.seed)
    return recording if as_recorded and recording.layer in (layer, "all") else None


def extracted_path(folder: str | Path, model: str, data: str, layer: int | str) -> Path:
    return Path(folder, f"{digest([model, data, layer])[:16]}.safetensors")


def _options(extraction: Mapping[str, Any]) -> ExtractionOptions:
    return ExtractionOptions.of({k: v for k, v in extraction.items() if k != "folder"})
