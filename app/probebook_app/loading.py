"""Find the activations that a chapter asks for, and make cells of them.

They come from the user's files, from what a build has extracted, from the recordings that ship
with the book or, failing those, from running the model.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probebook import recorded
from probebook.disk import digest
from probebook.errors import NotApplicable, ProbebookError
from probebook.evaluation.arrays import is_npz, read_cell
from probebook.evaluation.cells import Cell, check_layer
from probebook.recorded import truth
from probebook.store.activations import Activations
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


def load_for_chapter(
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
    from probebook_app.extracting.jobs import extract_all  # Only this path needs transformers.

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
    return stored_pairs(cell.activations, data, options)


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
        layer: By default the layer that the book reads, or else the last.
        options: The options of `probebook extract`, such as `pairs=200`. They rule out a recording
            that was made with others.
    """
    if layer is not None:
        check_layer(layer)
    data_names = [] if datasets is None else _as_names("datasets", datasets)
    if models in (FROM_FILES, [FROM_FILES]):  # As a build names files of states.
        return load_for_chapter([FROM_FILES], data_names, -1 if layer is None else layer, {})
    files = [name for name in data_names if holds_states(Path(name))]
    if files:
        if models is not None or options or files != data_names:
            raise ProbebookError(
                f"{files[0]} holds activations, so it takes no model, rows or options. Load such "
                "files in a call of their own, and add the lists."
            )
        return load_for_chapter([FROM_FILES], files, -1 if layer is None else layer, {})

    by_title = {title: name for name, title in recorded.TITLES.items()}
    data_names = [name if Path(name).exists() else by_title.get(name, name) for name in data_names]
    model_names = recorded.GRID_MODELS if models is None else _as_names("models", models)
    cells, names = [], []
    for model, part in dict.fromkeys(map(_model_and_part, model_names)):
        for data in dict.fromkeys(data_names or _usual_datasets(model)):
            found = _load_subject(model, data, layer, options)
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
    cells = with_distinct_titles(cells, names)
    return [cells[k] for k in order]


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


def _load_subject(model: str, data: str, layer: int | None, options: dict[str, Any]) -> list[Cell]:
    """Load a cell for each part of one model on one data set."""
    recordings = [one for one in recorded.LARGER if (one.model, one.data) == (model, data)]
    # One in the chat format holds only part of the sample, and is loaded by its path.
    paths = [recording.path for recording in recordings if not recording.chat]
    if model == truth.MODEL and data in truth.TOPICS:
        paths = [recorded.larger_folder() / truth.file_name(data)]
        layer = truth.READ_AT if layer is None else layer
    layer = -1 if layer is None else layer
    if options or not paths:
        return load_for_chapter([model], [data], layer, options)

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


def with_distinct_titles(cells: Sequence[Cell], names: Sequence[tuple[str, str]]) -> list[Cell]:
    """Rename the cells whose models, or whose data sets, differ but have the same title.

    `names` holds each cell's (model, data) as the user wrote them, which then serve as titles.
    """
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
