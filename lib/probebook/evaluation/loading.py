"""Find the activations that a chapter asks for, and make cells of them.

They come from the user's files, from what a build has extracted, from the recordings that ship
with the book or, failing those, from running the model.
"""

from collections import Counter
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
from probebook.evaluation.arrays import is_npz, read_cell
from probebook.evaluation.cells import Cell, with_distinct_titles
from probebook.options import ExtractionOptions
from probebook.store.activations import Activations
from probebook.store.tensorfile import ACTIVATIONS

# The options that say where and how a model is loaded, and leave its states as they are.
LOADING_OPTIONS = ("device", "max_memory", "trust_remote_code")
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
    """Return a cell for every part of every model on every data set, the encoder first.

    Args:
        models: The models' names. With `FROM_FILES` among them, the data sets are files.
        datasets: The data sets' names.
        layer: Which layer to read. −1 is the last.
        extraction: The extraction options by name and, in a build, the "folder" of its activations.
        last: Whether to read only a model's last part, and so leave out the encoder of two.
    """
    if FROM_FILES in models:
        return _cells_from_files(datasets, layer, last=last)
    cells, names = [], []
    for model in dict.fromkeys(models):
        by_data = {data: find_activations(model, data, layer, extraction) for data in datasets}
        for part in _PARTS:
            for data, activations in by_data.items():
                if part in _parts_to_read(activations, last=last):
                    cells.append(Cell.from_activations(activations, part, layer))
                    names.append((_users_name(model), _users_name(data)))
    return with_distinct_titles(cells, names)


def _cells_from_files(files: Sequence[str], layer: int, *, last: bool) -> list[Cell]:
    """Read cells from activation files and `.npz` files. Arrays of one width are one model's."""
    cells_and_files = []
    for file in dict.fromkeys(files):
        _check_build_file_exists(file)
        if is_npz(Path(file)):
            if layer != -1:
                raise ProbebookError(f"{file} holds one layer, so leave out -p layer.")
            cell = read_cell(Path(file), None, layer)
            cell = replace(cell, model=f"{cell.X.shape[-1]}-dimensional states")
            cells_and_files.append((cell, file))
        else:
            activations = Activations.load(Path(file))
            for part in _parts_to_read(activations, last=last):
                cells_and_files.append((Cell.from_activations(activations, part, layer), file))
    if not last:
        cells_and_files.sort(key=lambda cell_and_file: cell_and_file[0].part != "encoder")

    # Where one model has two data sets of the same name, the files' names take its place.
    cells = [cell for cell, _ in cells_and_files]
    counts = Counter((cell.model, cell.part, cell.data) for cell in cells)
    ambiguous = {data for (_, _, data), count in counts.items() if count > 1}
    names = [
        (cell.model_name, _users_name(file) if cell.data in ambiguous else cell.data)
        for cell, file in cells_and_files
    ]
    return with_distinct_titles(cells, names)


def _parts_to_read(activations: Activations, *, last: bool) -> list[str]:
    if last:
        return [activations.default_part]
    return [part for part in _PARTS if part in activations.states]


def _users_name(name: str) -> str:
    """Return a name without the folder into which a build has copied the file."""
    return name.removeprefix(f"{INPUTS}/")


def _check_build_file_exists(name: str) -> None:
    """Explain a missing file that a build would have put beside its chapters."""
    if name.startswith((INPUTS, EXTRACTED)) and not Path(name).exists():
        raise ProbebookError(
            f"There is no {name} here. This chapter is from a book on other data than ours: run "
            "it in the folder notebooks/ of that build."
        )


def find_activations(
    model: str, data: str, layer: int | str, extraction: Mapping[str, Any]
) -> Activations:
    """Load what a build has extracted, else a recording, else run the model.

    A recording of the last layer alone also serves for the layer "all".
    """
    if model == FROM_FILES:
        _check_build_file_exists(data)
        if is_npz(Path(data)):
            raise NotApplicable("an .npz file holds one layer")
        return Activations.load(Path(data))

    if "folder" in extraction:
        for stored_layer in (layer, "all"):
            path = extracted_path(extraction["folder"], model, data, stored_layer)
            if path.exists():
                return Activations.load(path)

    options = _extraction_options(extraction)
    recording = recording_for(model, data, -1 if isinstance(layer, str) else layer, options)
    if recording:
        return Activations.load(recording.path)

    _check_build_file_exists(model)
    _check_build_file_exists(data.removesuffix(BANANA))
    from probebook.extraction.jobs import extract_all  # Only this path needs transformers.

    layers: int | str = -1 if layer == -1 else "all"
    return next(extract_all({recorded.Subject(model, data): layers}, options))


def load_texts(cell: Cell, data: str, extraction: Mapping[str, Any]) -> list[Pair] | None:
    """Return the cell's pairs as text, or None if the text is not on this machine.

    Activation files hold no text, so a recorded benchmark has none without `data_dir`.
    """
    options = _extraction_options(extraction)
    if cell.activations is None or (data in BENCHMARKS and options.data_dir is None):
        return None
    if _holds_activations(Path(data)):
        return None
    return cell.activations.pairs(data, options)


def holds_states(path: Path) -> bool:
    """Say whether a file holds activations and not rows, by its content or else by its name."""
    return path.suffix in (".safetensors", ".npz") or is_npz(path) or _holds_activations(path)


def _holds_activations(path: Path) -> bool:
    try:
        return path.is_file() and bool(ACTIVATIONS.header(path))
    except ProbebookError:
        return False


def recording_for(
    model: str, data: str, layer: int, options: ExtractionOptions
) -> recorded.Recording | None:
    """Return the recording of this model, data and layer, if it was made with these options."""
    recording = recorded.find(model, data)
    if not recording or recording.layer not in (layer, "all"):
        return None
    without_effect = {name: getattr(options, name) for name in ("data_dir", *LOADING_OPTIONS)}
    as_recorded = ExtractionOptions(**without_effect, sample_seed=recording.seed)
    return recording if options == as_recorded else None


def extracted_path(folder: str | Path, model: str, data: str, layer: int | str) -> Path:
    """Return where, in its folder, a build keeps these activations."""
    return Path(folder, f"{digest([model, data, layer])[:16]}.safetensors")


def _extraction_options(extraction: Mapping[str, Any]) -> ExtractionOptions:
    options = {name: value for name, value in extraction.items() if name != "folder"}
    return ExtractionOptions.of(options)
