"""Find the activations of a model on a data set, and make cells of them."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probebook import recorded
from probebook.activations import Activations
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.pairs import UNLABELLED, Pair
from probebook.data.sampling import TRAIN_SHARE
from probebook.errors import ProbebookError, first_line
from probebook.options import ExtractionOptions
from probebook.probes.inputs import as_labels, as_pairs
from probebook.results.cells import Cell
from probebook.storage import digest


def load_cells(
    models: Sequence[str], datasets: Sequence[str], layer: int, extraction: Mapping[str, Any]
) -> list[Cell]:
    """A cell for every part of every model on every data set, the encoder first."""
    cells = []
    for model in models:
        files = [load_activations(model, data, layer, extraction) for data in datasets]
        for part in ("encoder", "decoder"):
            cells += [Cell.of(file, part, layer) for file in files if part in file.states]
    return cells


def load_cell(model: str, data: str, layer: int, extraction: Mapping[str, Any]) -> Cell:
    """The cell of the model's last part: the decoder, where it has one."""
    return Cell.of(load_activations(model, data, layer, extraction), layer=layer)


def load_activations(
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

    return next(extract_all({(model, data): -1 if layer == -1 else "all"}, options))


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
    recording = recorded.find(model, data)
    as_recorded = options == ExtractionOptions(data_dir=options.data_dir)
    return recording if recording and as_recorded and recording.layer in (layer, "all") else None


def extracted_path(folder: str | Path, model: str, data: str, layer: int | str) -> Path:
    return Path(folder, f"{digest([model, data, layer])[:16]}.safetensors")


def read_cell(path: Path, part: str | None, layer: int) -> Cell:
    """A file of ours, or an `.npz` with `X`, `y` and, optionally, a boolean `train`."""
    if path.suffix.lower() != ".npz":
        return Cell.of(Activations.load(path), part, layer)
    if part is not None or layer != -1:
        raise ProbebookError("An .npz file holds one layer: leave out --part and --layer.")
    if path.is_file() and not zipfile.is_zipfile(path):
        raise ProbebookError(f"{path} is damaged or was not written by numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as file:
            names = list(file)
            arrays = {name: file[name] for name in ("X", "y", "train") if name in file}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ProbebookError(f"Cannot read {path} as plain arrays: {first_line(error)}") from None
    if "X" not in arrays:
        raise ProbebookError(f"{path} must hold the arrays X and y, but holds {names}.")
    X = as_pairs(arrays["X"])
    y = as_labels(arrays.get("y", np.full(len(X), UNLABELLED)), len(X), (UNLABELLED, 0, 1))
    if (y == UNLABELLED).any() and (y == 1).any() and not (y == 0).any():
        raise ProbebookError("y holds −1 and 1, but −1 means unlabelled. Use 0 for false.")
    train = arrays.get("train", np.arange(len(X)) < round(TRAIN_SHARE * len(X)))
    if train.dtype != bool or train.shape != y.shape:
        raise ProbebookError(f"train must be a boolean array of the shape {y.shape}.")
    return Cell(path.stem, "", path.name, X, y, train)


def _options(extraction: Mapping[str, Any]) -> ExtractionOptions:
    return ExtractionOptions.of({k: v for k, v in extraction.items() if k != "folder"})
