"""Load cells: from the names of models and data sets, or from files of states.

Start at `load_cells`. Names go to `_cells_from_names`, which takes what a build has extracted, a
recording that ships with the book or, failing those, runs the model. Files go to `read_files`.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probebook import recorded
from probebook.disk import digest
from probebook.errors import ProbebookError
from probebook.evaluation.arrays import is_npz, read_cell
from probebook.evaluation.cells import Cell
from probebook.recorded import truth
from probebook.store.activations import Activations, check_layer
from probebook.store.tensorfile import ACTIVATIONS
from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.pairs import Pair
from probebook_app.data.source import BANANA
from probebook_app.data.stored import stored_pairs
from probebook_app.options import ExtractionOptions

# The options that say where and how a model is loaded, and leave its states as they are.
LOADING_OPTIONS = ("device", "max_memory", "trust_remote_code")
_PARTS = ("encoder", "decoder")
# In place of a model's name, this says that the data is a file of activations.
FROM_FILES = ""
# Where a build keeps the user's files, and what it extracts, as seen from its executed chapters.
INPUTS, EXTRACTED = "../inputs", "../activations"

Names = str | Path | Iterable[str | Path]


def load_cells(
    models: Names | None = None,
    datasets: Names | None = None,
    *,
    layer: int | None = None,
    **options: Any,
) -> list[Cell]:
    """Load a cell for each model on each data set: by default the book's twenty.

    An encoder-decoder gives two cells for each data set. What is not recorded is extracted.

    Args:
        models: Hub names or local folders. A recorded model needs no owner: "gpt-neo-125m".
            "flan-t5-base encoder" gives only that part.
        datasets: Benchmarks, hub data sets or files of rows. By default those that the model was
            recorded on, or else the book's five. Without `models`, they may be activation files
            or `.npz` files.
        layer: By default the layer that the book reads, or else the last. A negative one counts
            from the model's last. In a file of your own, −1 is the last that it holds.
        options: The options of `probebook extract`, such as `pairs=200`. They rule out a recording
            that was made with others.
    """
    if layer is not None:
        check_layer(layer)
    if _is_array(models) or _is_array(datasets):
        raise ProbebookError(
            "load_cells takes names and paths. For an array of states, call pb.compare(X, y), or "
            'numpy.savez("mine.npz", X=X, y=y) and then pb.load_cells(datasets="mine.npz").'
        )
    data_names = [] if datasets is None else _as_names("datasets", datasets)
    files = [name for name in data_names if holds_states(Path(name))]
    # That is how a build names files of states.
    named_as_files = isinstance(models, str | list) and models in (FROM_FILES, [FROM_FILES])
    if (
        files
        and not named_as_files
        and (models is not None or set(options) - set(LOADING_OPTIONS) or files != data_names)
    ):
        raise ProbebookError(
            f"{files[0]} holds activations, so it takes no model, rows or options. Load such "
            "files in a call of their own, and add the lists."
        )
    if files or named_as_files:
        return _cells_from_files(data_names, -1 if layer is None else layer)

    by_title = {title: name for name, title in recorded.TITLES.items()}
    data_names = [name if Path(name).exists() else by_title.get(name, name) for name in data_names]
    model_names = recorded.GRID_MODELS if models is None else _as_names("models", models)
    wanted = [
        (model, part, data)
        for model, part in dict.fromkeys(map(_model_and_part, model_names))
        for data in dict.fromkeys(data_names or _usual_datasets(model))
    ]
    return _cells_from_names(wanted, layer, options)


def load_with_all_layers(
    models: Sequence[str], datasets: Sequence[str], layer: int, extraction: Mapping[str, Any]
) -> list[Cell]:
    """Load a cell at `layer` for each model and data set. Its `activations` hold every layer.

    Of an encoder-decoder, the cell is the decoder's.
    """
    if FROM_FILES in models:
        return _cells_from_files(datasets, layer, last_part=True)
    subjects = list(dict.fromkeys(itertools.product(models, datasets)))
    cells = []
    for model, data in subjects:
        activations = _find_activations(model, data, "all", extraction)
        if layer != -1 and len(activations.layers[activations.default_part]) == 1:
            # That was a recording of the last layer alone.
            activations = _find_activations(model, data, layer, extraction)
        cells.append(Cell.from_activations(activations, layer=layer))
    return _with_distinct_titles(cells, subjects)


# From names


def _is_array(given: Any) -> bool:
    """Tell whether this is states in place of names: an array or a tensor, or a list of those."""
    parts = given if isinstance(given, list | tuple) else [given]
    return any(getattr(part, "ndim", 0) > 1 for part in parts)


def _as_names(argument: str, given: Names) -> list[str]:
    """Turn one name or path, or several, into a list."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names or not all(isinstance(name, str | Path) and name for name in names):
        raise ProbebookError(f"{argument} must be one or more names or paths, not {given!r:.80}.")
    return [str(name) for name in names]


def _model_and_part(name: str) -> tuple[str, str | None]:
    """Split a name such as a cell's `model`, which may end in a part: "flan-t5-base encoder"."""
    model, _, part = name.rpartition(" ")
    if model and part in ("encoder", "decoder") and not Path(name).exists():
        return _with_owner(model), part
    return _with_owner(name), None


def _with_owner(model: str) -> str:
    """Complete a recorded model's short name, unless a folder has that name."""
    known = {name.partition("/")[2]: name for name in (*recorded.REVISIONS, truth.MODEL)}
    return model if Path(model).exists() else known.get(model, model)


def _usual_datasets(model: str) -> list[str]:
    """Return the data sets that a model was recorded on, or else the book's five."""
    if model == truth.MODEL:
        return list(truth.TOPICS)
    recordings = (*recorded.RECORDINGS, *recorded.LARGER)
    datasets = [recording.data for recording in recordings if recording.model == model]
    if model in recorded.GRID_MODELS or not datasets:
        return recorded.GRID_DATASETS
    return datasets


def _cells_from_names(
    wanted: Sequence[tuple[str, str | None, str]], layer: int | None, extraction: Mapping[str, Any]
) -> list[Cell]:
    """Load the cells of each (model, part, data). The part None stands for all the model's parts.

    `extraction` holds the extraction options and, in a build, the "folder" of its activations.
    """
    cells, names = [], []
    for model, part, data in wanted:
        found = _load_subject(model, data, layer, extraction)
        chosen = [cell for cell in found if part in (None, cell.part)]
        if not chosen:
            raise ProbebookError(f"There are no states of a {part} of {model} on {data}.")
        cells += chosen
        names += [(model, data)] * len(chosen)
    # As in the book's tables, each model's encoder comes before its decoder.
    models_in_order = [model for model, _ in names]
    order = sorted(
        range(len(cells)),
        key=lambda k: (models_in_order.index(names[k][0]), cells[k].part != "encoder"),
    )
    cells = _with_distinct_titles(cells, names)
    return [cells[k] for k in order]


def _load_subject(
    model: str, data: str, layer: int | None, extraction: Mapping[str, Any]
) -> list[Cell]:
    """Load a cell for each part of one model on one data set."""
    recordings = [one for one in recorded.LARGER if (one.model, one.data) == (model, data)]
    # One in the chat format holds only part of the sample, and is loaded by its path.
    paths = [recording.path for recording in recordings if not recording.chat]
    if model == truth.MODEL and data in truth.TOPICS:
        paths = [recorded.larger_folder() / truth.file_name(data)]
        layer = truth.READ_AT if layer is None else layer
    inner = [recording.layer for recording in recordings if recording.layer != -1]
    misses_last = layer == -1 and inner
    layer = -1 if layer is None else layer
    if set(extraction) - set(LOADING_OPTIONS) or not paths:
        return _cell_for_each_part(_find_activations(model, data, layer, extraction), layer)

    if misses_last:
        raise ProbebookError(
            f"There is no layer -1 in the recording of {model} on {data}, only layer {inner[0]}. "
            "Ask for that, or get the last from `probebook extract`."
        )
    for path in paths:
        if not path.exists():
            raise ProbebookError(
                f"{path.name} is one of the larger recordings, which are not in the package. Clone "
                f"the repository, and set ${recorded.LARGER_FOLDER} to its folder recordings/."
            )
    # Where there are several files, each holds the same rows in another template.
    files = [Activations.load(path) for path in paths]
    cells = []
    for part in files[0].states:
        X = np.concatenate([file.select(part, layer) for file in files], axis=1)
        cells.append(replace(Cell.from_activations(files[0], part, layer), X=X, data=data))
    return cells


def _cell_for_each_part(activations: Activations, layer: int) -> list[Cell]:
    """Make a cell of each part that the file holds, the encoder first."""
    parts = [part for part in _PARTS if part in activations.states]
    return [Cell.from_activations(activations, part, layer) for part in parts]


def _find_activations(
    model: str, data: str, layer: int | str, extraction: Mapping[str, Any]
) -> Activations:
    """Load what a build has extracted, else a recording, else run the model.

    A recording of the last layer alone also serves for the layer "all".
    """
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
    from probebook_app.extracting.jobs import extract_all  # Only this path needs transformers.

    layers: int | str = -1 if layer == -1 else "all"
    return next(extract_all({recorded.Subject(model, data): layers}, options))


def find_recording(model: str, data: str) -> recorded.Recording | None:
    """Find the recording of a model on a data set. A larger one counts only if its file exists."""
    at_hand = (*recorded.RECORDINGS, *(r for r in recorded.CONFIRMATION if r.path.exists()))
    return next((r for r in at_hand if (r.model, r.data) == (model, data)), None)


def recording_for(
    model: str, data: str, layer: int, options: ExtractionOptions
) -> recorded.Recording | None:
    """Return the recording of this model, data and layer, if it was made with these options."""
    recording = find_recording(model, data)
    if not recording or recording.layer not in (layer, "all"):
        return None
    without_effect = {name: getattr(options, name) for name in ("data_dir", *LOADING_OPTIONS)}
    if options.chat_template == recording.chat:
        without_effect["chat_template"] = recording.chat
    as_recorded = ExtractionOptions(**without_effect, sample_seed=recording.seed)
    return recording if options == as_recorded else None


def extracted_path(folder: str | Path, model: str, data: str, layer: int | str) -> Path:
    """Return where, in its folder, a build keeps these activations."""
    return Path(folder, f"{digest([model, data, layer])[:16]}.safetensors")


def _extraction_options(extraction: Mapping[str, Any]) -> ExtractionOptions:
    options = {name: value for name, value in extraction.items() if name != "folder"}
    return ExtractionOptions.of(options)


# From files


def read_files(
    paths: Sequence[Path], part: str | None, layer: int, *, alone: bool = False
) -> list[Cell]:
    """Read a cell from each file. With several, an error says which file it is about.

    An `.npz` holds one layer, so beside activation files, `part` and `layer` are for those only.
    With `alone`, their other layers are not kept.
    """
    has_layers = not all(map(is_npz, paths))
    cells = []
    for path in paths:
        try:
            if has_layers and is_npz(path):
                cells.append(read_cell(path, None, -1))
            elif alone or is_npz(path):
                cells.append(read_cell(path, part, layer))
            else:
                cells.append(Cell.from_activations(Activations.load(path), part, layer))
        except ProbebookError as error:
            if len(paths) == 1 or str(path) in str(error).split():
                raise
            raise ProbebookError(f"{path}: {error}") from None
    return cells


def _cells_from_files(files: Sequence[str], layer: int, *, last_part: bool = False) -> list[Cell]:
    """Read a cell for each part of each file, and name them. Arrays of one width are one model's.

    With `last_part`, an encoder-decoder gives only its decoder.
    """
    files = list(dict.fromkeys(files))
    for file in files:
        _check_build_file_exists(file)
        if layer != -1 and is_npz(Path(file)):
            raise ProbebookError(f"{file} holds one layer, so leave out -p layer.")

    cells_and_files = []
    for file, cell in zip(files, read_files(list(map(Path, files)), None, layer), strict=True):
        if cell.activations is None:
            parts = [replace(cell, model=f"{cell.X.shape[-1]}-dimensional states")]
        elif last_part:
            parts = [cell]
        else:
            parts = _cell_for_each_part(cell.activations, layer)
        cells_and_files += [(part, file) for part in parts]
    if not last_part:
        cells_and_files.sort(key=lambda cell_and_file: cell_and_file[0].part != "encoder")

    # Where one model has two data sets of the same name, the files' names take its place.
    cells = [cell for cell, _ in cells_and_files]
    counts = Counter((cell.model, cell.part, cell.data) for cell in cells)
    ambiguous = {data for (_, _, data), count in counts.items() if count > 1}
    names = [
        (cell.model_name, file if cell.data in ambiguous else cell.data)
        for cell, file in cells_and_files
    ]
    return _with_distinct_titles(cells, names)


def holds_states(path: Path) -> bool:
    """Say whether a file holds activations and not rows, by its content or else by its name."""
    return path.suffix in (".safetensors", ".npz") or is_npz(path) or _holds_activations(path)


def _holds_activations(path: Path) -> bool:
    try:
        return path.is_file() and bool(ACTIVATIONS.header(path))
    except ProbebookError:
        return False


def _check_build_file_exists(name: str) -> None:
    """Explain a missing file that a build would have put beside its chapters."""
    if name.startswith((INPUTS, EXTRACTED)) and not Path(name).exists():
        raise ProbebookError(
            f"There is no {name} here. This chapter is from a book on other data than ours: run "
            "it in the folder notebooks/ of that build."
        )


# Titles and texts


def _with_distinct_titles(cells: Sequence[Cell], names: Sequence[tuple[str, str]]) -> list[Cell]:
    """Rename the cells whose models, or whose data sets, differ but have the same title.

    `names` holds each cell's (model, data) as the user wrote them, which then serve as titles.
    """
    # A build has copied the user's files into a folder, which titles leave out.
    folder = f"{INPUTS}/"
    names = [(model.removeprefix(folder), data.removeprefix(folder)) for model, data in names]
    models_by_title, datasets_by_title = defaultdict(set), defaultdict(set)
    for cell, (model, data) in zip(cells, names, strict=True):
        models_by_title[cell.model_title].add(model)
        datasets_by_title[cell.data_title].add(data)

    renamed = []
    for cell, (model, data) in zip(cells, names, strict=True):
        changes: dict[str, Any] = {}
        if len(models_by_title[cell.model_title]) > 1:
            changes.update(model=model, full_name=True)
        if len(datasets_by_title[cell.data_title]) > 1:
            changes.update(data=data)
        renamed.append(replace(cell, **changes))
    return renamed


def load_texts(cell: Cell, data: str, extraction: Mapping[str, Any]) -> list[Pair] | None:
    """Return the cell's pairs as text, or None if the text is not on this machine.

    Activation files hold no text, so a recorded benchmark has none without `data_dir`.
    """
    options = _extraction_options(extraction)
    if cell.activations is None or (data in BENCHMARKS and options.data_dir is None):
        return None
    if _holds_activations(Path(data)):
        return None
    return stored_pairs(cell.activations, data, options)
