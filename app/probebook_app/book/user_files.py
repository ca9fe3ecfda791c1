"""A build's own copy of the user's files, so that its chapters run again from their folder.

The chapters get names such as ../inputs/mine.csv, so no page shows a path of the builder's.
"""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from probebook.disk import file_digest, writing
from probebook.errors import ProbebookError
from probebook.recorded import Subject
from probebook_app.data import reviews
from probebook_app.data.benchmarks import BENCHMARKS
from probebook_app.data.source import BANANA
from probebook_app.loading import INPUTS

# The parameters and options that may name a file or a folder.
_DATA_PARAMETERS = ("data", "datasets", "distracted", "negations")
_PATH_PARAMETERS = (*_DATA_PARAMETERS, "model", "models", "embeddings", "methods", "data_dir")
# The subfolders of the output that every build replaces.
_REPLACED_FOLDERS = ("inputs", "activations")
# An absolute path in a sentence, on Unix or Windows, without the punctuation that follows it.
_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:\\|/)[^\s'\"]*[^\s'\".,:;)]")


class UserFiles:
    """The local files and folders that some sets of parameters name."""

    def __init__(self, values: Iterable[Mapping[str, Any]], out: Path) -> None:
        self._folder = out.resolve() / "inputs"
        self._parameter_of = _local_paths(values)
        replaced = [out.resolve() / name for name in _REPLACED_FOLDERS]
        for path in self._parameter_of:
            if any(Path(path).resolve().is_relative_to(folder) for folder in replaced):
                raise ProbebookError(f"A build replaces the folder of {path}. Copy it elsewhere.")
        self._names = _short_names(self._parameter_of)

    def copy_and_link(self) -> None:
        """Copy the data files into the build's folder, and link to the rest.

        The rest are folders, and methods, which may import the files beside them.
        """
        for path, parameter in self._parameter_of.items():
            source = Path(path).resolve()
            target = self._folder / self._names[path]
            if target.exists():
                continue
            with writing(self._folder):
                self._folder.mkdir(exist_ok=True)
                if source.is_file() and parameter != "methods":
                    shutil.copyfile(source, target)
                    continue
            try:
                target.symlink_to(source, source.is_dir())
            except OSError:  # Windows asks for a privilege.
                self._names[path] = source.as_posix()

    def portable(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the same parameters, with their paths as the executed chapters see them."""
        return {name: self._portable_value(name, value) for name, value in values.items()}

    def _portable_value(self, parameter: str, value: Any) -> Any:
        if not _possible_paths(parameter, value):
            return value
        if not isinstance(value, str):
            return [self._portable_value(parameter, item) for item in value]
        path, suffix = _split_suffix(parameter, value)
        if not _is_local(parameter, path) or path not in self._names:
            return value
        return Path(INPUTS, self._names[path]).as_posix() + suffix

    def subject(self, subject: Subject) -> Subject:
        """Return a model and a data set under the names that the executed chapters use."""
        return Subject(**self.portable(subject._asdict()))

    def digests(self) -> dict[str, str]:
        """Return each file's SHA-256, by its short name."""
        files = [path for path in self._names if Path(path).is_file()]
        return {Path(self._names[path]).name: file_digest(Path(path)) for path in files}

    def without_paths(self, note: str) -> str:
        """Shorten each path in a warning to its file's name, so that a page may show it."""
        with_folders = [path for path in self._names if Path(path).parent != Path()]
        # The longest go first, because one path may contain another.
        for path in sorted(with_folders, key=len, reverse=True):
            note = note.replace(path, Path(self._names[path]).name)
        note = note.replace(f"{INPUTS}/", "")
        return _ABSOLUTE_PATH.sub(_name_if_it_exists, note)


def _name_if_it_exists(match: re.Match[str]) -> str:
    return Path(match[0]).name if os.path.lexists(match[0]) else match[0]


def _local_paths(values: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Return each local path in these sets of parameters, with the parameter that names it."""
    found = {}
    for parameters in values:
        for parameter, value in parameters.items():
            for text in _possible_paths(parameter, value):
                path, _ = _split_suffix(parameter, text)
                if _is_local(parameter, path):
                    found[path] = parameter
    return found


def _possible_paths(parameter: str, value: Any) -> list[str]:
    """Return the texts in a parameter's value that may name a file or a folder."""
    if parameter not in _PATH_PARAMETERS or not value:
        return []
    return [value] if isinstance(value, str) else list(value)


def _split_suffix(parameter: str, text: str) -> tuple[str, str]:
    """Split a path from what may follow it: a method's ":NAME", or a data set's "+banana"."""
    if parameter == "methods":
        file, colon, name = text.rpartition(":")
        return str(Path(file).expanduser()), colon + name
    if parameter in _DATA_PARAMETERS and text.endswith(BANANA):
        return text.removesuffix(BANANA), BANANA
    return text, ""


def _is_local(parameter: str, path: str) -> bool:
    """Say whether this names something on disk, and not a benchmark or a model on the hub."""
    # Unlike pathlib, os.path does not take "" for the current folder or raise on a very long name.
    if parameter in _DATA_PARAMETERS:
        return path not in (*BENCHMARKS, reviews.NAME) and os.path.isfile(path)  # noqa: PTH113
    if parameter == "methods":
        return os.path.isfile(path)  # noqa: PTH113
    return os.path.isdir(path)  # noqa: PTH112


def _short_names(paths: Iterable[str]) -> dict[str, str]:
    """Name each path by its last part, and as many before it as tell it from the others."""
    absolute = {path: Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100 (keeps links)
    names: dict[Path, str] = {}
    for place in dict.fromkeys(absolute.values()):
        others = [other for other in absolute.values() if other != place]
        depth = 1
        while any(other.parts[-depth:] == place.parts[-depth:] for other in others):
            depth += 1
        name = "-".join(place.parts[1:][-depth:])
        # Some file systems ignore case.
        taken = {other.casefold() for other in names.values()}
        while name.casefold() in taken:
            name = f"other-{name}"
        names[place] = name
    return {path: names[place] for path, place in absolute.items()}
