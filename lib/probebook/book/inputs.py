"""A build's own copy of the user's files, so that its chapters run again from their folder.

The chapters get names such as ../inputs/mine.csv, so no page shows a path of the builder's.
"""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from probebook.data import reviews
from probebook.data.benchmarks import BENCHMARKS
from probebook.data.source import BANANA
from probebook.disk import file_digest, writing
from probebook.errors import ProbebookError
from probebook.evaluation.loading import INPUTS
from probebook.recorded import Subject

# The parameters and options that may name a file or a folder.
_DATA = ("data", "datasets", "distracted", "negations")
_OTHERS = ("model", "models", "embeddings", "methods", "data_dir")
_REPLACED = ("inputs", "activations")
_ABSOLUTE = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:\\|/)[^\s'\"]*[^\s'\".,:;)]")


class Inputs:
    """The local files and folders among these parameters."""

    def __init__(self, values: Iterable[Mapping[str, Any]], out: Path) -> None:
        self._folder = out.resolve() / "inputs"
        named = ((key, text) for one in values for key in one for text in _texts(key, one[key]))
        split = ((key, _split(key, text)[0]) for key, text in named)
        self._paths = {path: key for key, path in split if _is_local(key, path)}
        for path in self._paths:
            if any(Path(path).resolve().is_relative_to(out.resolve() / n) for n in _REPLACED):
                raise ProbebookError(f"A build replaces the folder of {path}. Copy it elsewhere.")
        self._names = _short_names(self._paths)

    def bring(self) -> None:
        """Data is copied. Folders, and code that may import what lies beside it, are linked."""
        for path, key in self._paths.items():
            source, target = Path(path).resolve(), self._folder / self._names[path]
            if target.exists():
                continue
            with writing(self._folder):
                self._folder.mkdir(exist_ok=True)
                if source.is_file() and key != "methods":
                    shutil.copyfile(source, target)
                    continue
            try:
                target.symlink_to(source, source.is_dir())
            except OSError:  # Windows asks for a privilege.
                self._names[path] = source.as_posix()

    def portable(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The same parameters, as seen from the folder of the executed chapters."""

        def moved(key: str, value: Any) -> Any:
            if not _texts(key, value):
                return value
            if not isinstance(value, str):
                return [moved(key, one) for one in value]
            path, rest = _split(key, value)
            if not _is_local(key, path) or path not in self._names:
                return value
            return f"{Path(INPUTS, self._names[path]).as_posix()}{rest}"

        return {key: moved(key, value) for key, value in values.items()}

    def subject(self, subject: Subject) -> Subject:
        return Subject(**self.portable(subject._asdict()))

    def digests(self) -> dict[str, str]:
        """Each file's SHA-256."""
        files = (path for path in self._names if Path(path).is_file())
        return {Path(self._names[path]).name: file_digest(Path(path)) for path in files}

    def without_paths(self, note: str) -> str:
        """A note for the terminal, fit for a page."""
        for path in sorted((p for p in self._names if Path(p).parent != Path()), key=len)[::-1]:
            note = note.replace(path, Path(self._names[path]).name)
        note = note.replace(f"{INPUTS}/", "")
        return _ABSOLUTE.sub(lambda m: Path(m[0]).name if os.path.lexists(m[0]) else m[0], note)


def _texts(key: str, value: Any) -> list[str]:
    if key not in _DATA + _OTHERS or not value:
        return []
    return [value] if isinstance(value, str) else list(value)


def _split(key: str, text: str) -> tuple[str, str]:
    """What may be a path, and what follows it."""
    if key == "methods":
        file, colon, name = text.rpartition(":")
        return str(Path(file).expanduser()), colon + name
    path = text.removesuffix(BANANA) if key in _DATA else text
    return path, text[len(path) :]


def _is_local(key: str, path: str) -> bool:
    if key in _DATA:
        return path not in (*BENCHMARKS, reviews.NAME) and os.path.isfile(path)  # noqa: PTH113
    return (os.path.isfile if key == "methods" else os.path.isdir)(path)


def _short_names(paths: Iterable[str]) -> dict[str, str]:
    """A path's last part, with as many before it as it takes to tell it from the others."""
    whole = {path: Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100 (keeps links)
    names: dict[Path, str] = {}
    for place in dict.fromkeys(whole.values()):
        others = [other for other in whole.values() if other != place]
        depth = 1
        while any(other.parts[-depth:] == place.parts[-depth:] for other in others):
            depth += 1
        name = "-".join(place.parts[1:][-depth:])
        while name.casefold() in map(str.casefold, names.values()):
            name = f"other-{name}"
        names[place] = name
    return {path: names[place] for path, place in whole.items()}
