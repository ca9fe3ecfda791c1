"""What a chapter reads, so that the build can prepare it."""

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
from probebook.recorded import Subject
from probebook_app import loading
from probebook_app.probing.methods import load_methods


@dataclass(frozen=True)
class Needs:
    """The inputs of a chapter: every one of its models on every one of its data sets.

    Attributes:
        models: Hub names or local folders. With the model "", each data set is the name of an
            activation file.
        datasets: The data sets' names or files.
        layer: One layer, or "all".
        extraction: The options of `probebook extract`.
        normalise: "side"; "answer", to centre by answer word first; or "auto", where those vary.
        method_files: The user's methods, each as FILE.py:NAME.
        example: One more (model, data).
        folders: Folders of the user's whose safetensors files the chapter reads.
        larger: Files of the larger recordings, by name. Without one, the chapter is left out.
        statements: Whether the chapter can read single statements. If not, it needs pairs.
        concludes: Whether it draws conclusions from the probes. If so, a user's book leaves it out
            unless a probe beats chance on the states that it reads.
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
    concludes: bool = True
    only_with: Mapping[str, str] = field(default_factory=dict)

    @property
    def subjects(self) -> list[Subject]:
        """Each (model, data) that the chapter reads, once."""
        pairs = list(itertools.product(self.models, self.datasets))
        if self.example:
            pairs.append(self.example)
        return [Subject(model, data) for model, data in dict.fromkeys(pairs)]

    @cached_property
    def methods(self) -> dict[str, Any]:
        """The user's methods, by name."""
        linked = all(entry.startswith(loading.INPUTS) for entry in self.method_files)
        if not self.method_files or not linked:
            return load_methods(self.method_files)
        # In a built book the files are links. They run in the folder that the first link points
        # to, so that they find the files that they open.
        files, entries = [], []
        for entry in self.method_files:
            link, _, name = entry.rpartition(":")
            files.append(Path(link).resolve())
            entries.append(f"{files[-1]}:{name}")
        with contextlib.chdir(files[0].parent if files[0].exists() else "."):
            return load_methods(entries)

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
        """Return the larger recordings' paths. If one is missing, the chapter is left out."""
        if self.lacking:
            raise NotApplicable(self.lacking)
        return [recorded.larger_folder() / name for name in self.larger]

    def file_digests(self) -> list[str]:
        """Return digests of the files outside the package, whose contents no parameter reflects."""
        files: list[Path] = []
        for folder in self.folders:
            if folder:
                files += Path(folder).glob("*.safetensors")
        return [file_digest(file) for file in sorted(files) + self.larger_paths()]


def image_needs(embeddings: str, at_hand: Sequence[Path] = ()) -> Needs:
    """Return the needs of a chapter that reads only image embeddings.

    `at_hand` are larger recordings that it reads, but could do without.
    """
    reason = "it is about vision models, and not about this model or data"
    folders = dict.fromkeys([embeddings, *(str(path.parent) for path in at_hand)])
    return Needs(folders=list(folders), only_with={"embeddings": reason})
