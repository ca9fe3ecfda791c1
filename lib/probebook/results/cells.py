"""A cell is one model's states on one data set, split into training and test pairs."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from probebook import recorded
from probebook.activations import Activations
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.pairs import UNLABELLED, Pair
from probebook.data.sampling import TRAIN_SHARE
from probebook.errors import ProbebookError, first_line
from probebook.options import ExtractionOptions
from probebook.probes.estimators import PairProbe, SupervisedProbe
from probebook.probes.inputs import Floats, Labels, as_labels, as_pairs
from probebook.probes.normalisation import Normalisation
from probebook.storage import digest

AnyProbe = TypeVar("AnyProbe", bound=PairProbe)


@dataclass(frozen=True, repr=False)
class Cell:
    """`X` is `(n, templates, 2, d)`. In `y`, −1 marks an unlabelled pair."""

    model: str
    part: str
    data: str
    X: NDArray[Any]
    y: Labels
    train: NDArray[np.bool_]
    activations: Activations | None = field(default=None)

    def __post_init__(self) -> None:
        if self.train.sum() < 2 or self.train.all():
            raise ProbebookError(
                f"{len(self.y)} pairs are too few to split into training and test."
            )
        if self.labelled and not all(
            (self.y[side] >= 0).any() for side in (self.train, ~self.train)
        ):
            raise ProbebookError("The training and the test pairs both need some of the labels.")

    def __repr__(self) -> str:
        return f"<{self.title}: {self.train.sum()} training and {self.test.sum()} test pairs>"

    @classmethod
    def of(cls, activations: Activations, part: str | None = None, layer: int = -1) -> "Cell":
        part, about = part or activations.default_part, activations.provenance
        X, y = activations.select(part, layer), activations.labels.astype(np.int64)
        return cls(about["model"], part, about["data"], X, y, activations.train, activations)

    @property
    def model_title(self) -> str:
        """The model's short name, and the part where there are two."""
        name = self.model.rpartition("/")[2]
        both = self.activations and self.activations.provenance["kind"] == "encoder-decoder"
        return f"{name} {self.part}" if both else name

    @property
    def data_title(self) -> str:
        return BENCHMARKS[self.data].title if self.data in BENCHMARKS else self.data

    @property
    def title(self) -> str:
        return f"{self.model_title} on {self.data_title}"

    @property
    def labelled(self) -> bool:
        return bool((self.y >= 0).any())

    @property
    def test(self) -> NDArray[np.bool_]:
        """The pairs to score: where some have labels, only those."""
        return ~self.train & ((self.y >= 0) | (not self.labelled))

    @property
    def X_train(self) -> Floats:
        return self.X[self.train].astype(np.float64)

    @property
    def X_test(self) -> Floats:
        return self.X[self.test].astype(np.float64)

    @property
    def y_train(self) -> Labels:
        return self.y[self.train]

    @property
    def y_test(self) -> Labels:
        return self.y[self.test]

    @property
    def known(self) -> NDArray[np.bool_]:
        """The training pairs that have labels."""
        return self.train & (self.y >= 0)

    @cached_property
    def normalisation(self) -> Normalisation:
        return Normalisation.of(self.X_train)

    @cached_property
    def by_template(self) -> Floats:
        """Every pair's normalised φ⁺ − φ⁻, `(n, templates, d)`."""
        return self.normalisation.displacements(self.X)

    @cached_property
    def displacements(self) -> Floats:
        """`by_template`, averaged over the templates."""
        return self.by_template.mean(1)

    def model_answers(self, *, calibrated: bool) -> Labels:
        """The half that the model finds the likelier, or −1 where it was not asked.

        Calibrated, the threshold is the training pairs' median, which removes a model's bias for
        one answer word and reads no label.
        """
        scores = self.activations.zero_shot if self.activations else None
        if scores is None or np.isnan(scores[self.train]).all():
            return np.full(len(self.y), UNLABELLED)
        lead = np.diff(scores).mean((1, 2))
        threshold = np.nanmedian(lead[self.train]) if calibrated else 0
        return np.where(np.isnan(lead), UNLABELLED, lead > threshold)

    def label_draws(self, repeats: int, seed: int) -> list[tuple[int, int, NDArray[np.intp]]]:
        """(count, repeat, indices) for 2, 4, … 128 random training pairs with labels."""
        known, counts = np.flatnonzero(self.known), [2**k for k in range(1, 8)]
        return [
            (count, repeat, np.random.RandomState([seed, count, repeat]).permutation(known)[:count])
            for count in counts
            if count <= len(known)
            for repeat in range(repeats)
        ]

    def fit(self, probe: AnyProbe) -> AnyProbe:
        """Fit on the training pairs. A label-free probe takes its sign from those with labels."""
        if isinstance(probe, SupervisedProbe):
            return probe.fit(self.X[self.known], self.y[self.known])
        probe.fit(self.X_train)
        return probe.orient(self.X[self.known], self.y[self.known]) if self.labelled else probe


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
