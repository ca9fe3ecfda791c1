"""What a chapter reads. The build prepares it, and the chapter loads it from the same object."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from probebook import recorded
from probebook.disk import file_digest
from probebook.errors import NotApplicable
from probebook.evaluation import loading
from probebook.evaluation.cells import Cell
from probebook.probes.custom import load_methods
from probebook.recorded import Subject
from probebook.store.activations import Activations
from probebook.store.fingerprint import fingerprint


@dataclass(frozen=True)
class Needs:
    """Every model on every data set, at one layer or at "all".

    With the model "", each data set is the name of an activation file.

    Attributes:
        method_files: The user's methods, each as FILE.py:NAME.
        example: One more (model, data), which `cell` gives.
        folders: Folders of the user's whose safetensors files the chapter reads.
        larger: Files of the larger recordings, by name. Without one, the chapter is left out.
        statements: Whether the chapter can read single statements. If not, it needs pairs.
        reruns: The other chapters whose code it runs.
        only_with: A book about the user's own model or data leaves the chapter out unless they set
            these parameters. Each has its reason, which completes "It is left out because".
    """

    models: Sequence[str] = ()
    datasets: Sequence[str] = ()
    layer: int | str = -1
    extraction: Mapping[str, Any] = field(default_factory=dict)
    normalise: str = "side"
    method_files: Sequence[str] = ()
    example: tuple[str, str] | None = None
    folders: Sequence[str] = ()
    larger: Sequence[str] = ()
    statements: bool = False
    reruns: Sequence[str] = ()
    only_with: Mapping[str, str] = field(default_factory=dict)

    @property
    def subjects(self) -> list[Subject]:
        grid = [*itertools.product(self.models, self.datasets), *filter(None, [self.example])]
        return list(dict.fromkeys(itertools.starmap(Subject, grid)))

    @property
    def _one(self) -> Subject:
        (subject,) = [Subject(*self.example)] if self.example else self.subjects
        return subject

    @cached_property
    def methods(self) -> dict[str, Any]:
        """In a built book the files are links, and the files that they open lie at the far end."""
        linked = [entry.rpartition(":") for entry in self.method_files]
        if not linked or not all(file.startswith(loading.INPUTS) for file, _, _ in linked):
            return load_methods(self.method_files)
        files = [Path(file).resolve() for file, _, _ in linked]
        with contextlib.chdir(files[0].parent if files[0].exists() else "."):
            return load_methods([f"{f}:{e[2]}" for f, e in zip(files, linked, strict=True)])

    def activations(self) -> Activations:
        """Those of the example, or of the one model on the one data set."""
        return loading.find_activations(*self._one, self.layer, self.extraction)

    def cell(self) -> Cell:
        """Their last part: the decoder, where the model has one."""
        model, data = self._one
        cells = loading.load_cells([model], [data], int(self.layer), self.extraction, last=True)
        return cells[0].normalised_by(self.normalise)

    def cells(self, *datasets: str, last: bool = False) -> list[Cell]:
        """A cell for every part of every model, or its `last`, on these data sets or on all."""
        chosen = datasets or self.datasets
        cells = loading.load_cells(self.models, chosen, int(self.layer), self.extraction, last=last)
        return [cell.normalised_by(self.normalise) for cell in cells]

    @property
    def lacking(self) -> str | None:
        """Why the chapter cannot run, if one of the larger recordings is not at hand."""
        lost = [name for name in self.larger if not (recorded.larger_folder() / name).exists()]
        if not lost:
            return None
        return (
            f"it reads {lost[0]}, one of the larger recordings, which are not in the package. "
            "Clone the repository, and give build --recordings its folder recordings/"
        )

    def larger_paths(self) -> list[Path]:
        if reason := self.lacking:
            raise NotApplicable(reason)
        return [recorded.larger_folder() / name for name in self.larger]

    def own_inputs(self) -> list[str]:
        """Digests of the methods and files outside the package, which no parameter reflects."""
        files = (f for folder in self.folders if folder for f in Path(folder).glob("*.safetensors"))
        return [fingerprint(self.methods), *map(file_digest, sorted(files) + self.larger_paths())]


def about_images(embeddings: str) -> Needs:
    reason = "it is about vision models, and not about this model or data"
    return Needs(folders=[embeddings], only_with={"embeddings": reason})
