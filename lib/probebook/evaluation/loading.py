"""Find the activations of a model on a data set, and make cells of them."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probebook import recorded
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.pairs import Pair
from probebook.disk import digest
from probebook.evaluation.cells import Cell, told_apart
from probebook.options import ExtractionOptions
from probebook.store.activations import Activations

# The options that say where and how a model is loaded, and leave its states as they are.
PLACEMENT = ("device", "max_memory", "trust_remote_code")


def load_cells(
    models: Sequence[str], datasets: Sequence[str], layer: int, extraction: Mapping[str, Any]
) -> list[Cell]:
    """A cell for every part of every model on every data set, the encoder first."""
    cells, names = [], []
    for model in dict.fromkeys(models):
        files = {data: find_activations(model, data, layer, extraction) for data in datasets}
        for part, (data, file) in itertools.product(("encoder", "decoder"), files.items()):
            if part in file.states:
                cells.append(Cell.of(file, part, layer))
                names.append((model, data))
    return told_apart(cells, names)


def find_activations(
    model: str, data: str, layer: int | str, extraction: Mapping[str, Any]
) -> Activations:
    """What a build has extracted into `extraction["folder"]`, else a recording, else a new run.

    A recording of the last layer alone also answers for the layer "all".
    """
    if (
        "folder" in extraction
        and (path := extracted_path(extraction["folder"], model, data, layer)).exists()
    ):
        return Activations.load(path)
    options = _options(extraction)
    if recording := recording_for(model, data, -1 if isinstance(layer, str) else layer, options):
        return Activations.load(recording.path)
    from probebook.extraction.jobs import extract_all

    return next(extract_all({recorded.Subject(model, data): -1 if layer == -1 else "all"}, options))


def load_texts(cell: Cell, data: str, extraction: Mapping[str, Any]) -> list[Pair] | None:
    """The cell's pairs as text. Files hold none, so a recorded benchmark's are not at hand."""
    options = _options(extraction)
    if cell.activations is None or (data in BENCHMARKS and options.data_dir is None):
        return None
    return cell.activations.pairs(data, options)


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
