"""List a user's folders of pictures, for the chapter `pictures`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from probebook.errors import ProbebookError, notify
from probebook.extraction.image_files import open_image
from probebook.probes.inputs import Labels

# Pillow reads the last two only with a plug-in. They are here so that an error names such files.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".jp2", ".pbm", ".pgm", ".ppm", ".heic", ".heif"),
)
# What Windows, macOS's archives and Synology's drives leave in a folder, besides hidden files.
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Pictures:
    """Labelled examples and unlabelled queries. Each picture is a path or an array.

    Attributes:
        classes: The names of the labels 0 and 1.
        examples: The labelled pictures.
        labels: Their labels.
        queries: The pictures to ask about.
        names: What to call each query: its path inside its folder.
    """

    classes: Sequence[str]
    examples: Sequence[Any]
    labels: Labels
    queries: Sequence[Any]
    names: Sequence[str]


def read_folders(examples: str, queries: str) -> Pictures:
    """List the pictures in the two folders of `examples` and in `queries`, and try to open each."""
    parent, query_folder = _folder(examples, "examples"), _folder(queries, "queries")
    entries = _visible(parent)
    folders = [entry for entry in entries if entry.is_dir()]
    if len(folders) != 2:
        found = f"{len(folders)}: {_some(_name(f, parent) for f in folders)}" if folders else "none"
        raise ProbebookError(
            f"examples must hold two folders, one for each class, and {parent} has {found}."
        )
    for_neither = [entry for entry in entries if not entry.is_dir()]
    if for_neither:
        notify(f"These files are in neither class, and are not read: {_some(for_neither)}.")
    without, with_concept, asked = (_pictures_in(folder) for folder in (*folders, query_folder))
    _check_pictures(without + with_concept + asked)
    return Pictures(
        classes=[_name(folder, parent) for folder in folders],
        examples=without + with_concept,
        labels=np.repeat([0, 1], [len(without), len(with_concept)]),
        queries=asked,
        names=[_name(path, query_folder) for path in asked],
    )


def _folder(given: str, parameter: str) -> Path:
    if given in ("", None):
        raise ProbebookError(f"Give the parameter {parameter} too: a folder of pictures.")
    folder = Path(str(given)).expanduser()  # papermill reads the name 2024 as a number.
    if not folder.is_dir():
        raise ProbebookError(f"{parameter} must be a folder, and {folder.absolute()} is not one.")
    return folder


def _visible(folder: Path) -> list[Path]:
    """List what a folder holds, in alphabetical order, without what the system put there."""
    entries = sorted(folder.iterdir(), key=lambda path: (path.name.casefold(), path.name))
    return [p for p in entries if not p.name.startswith(".") and p.name.lower() not in _LITTER]


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files at any depth. Links are followed, unless they lead back `above`."""
    for entry in _visible(folder):
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in (*above, folder.resolve()):
            yield from _files_under(entry, (*above, folder.resolve()))


def _pictures_in(folder: Path) -> list[Path]:
    files = list(_files_under(folder))
    pictures = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if not pictures:
        raise ProbebookError(f"{folder} holds no picture, such as a .jpg or a .png file.")
    others = [file for file in files if file.suffix.lower() not in _SUFFIXES]
    if others:
        notify(f"These files are not named as pictures, and are not read: {_some(others)}.")
    return pictures


def _check_pictures(paths: Sequence[Path]) -> None:
    """Name the damaged pictures all at once, before a model is loaded."""
    faults = []
    for path in tqdm(paths, desc="Opening", unit=" images", delay=1):
        try:
            open_image(path)
        except ProbebookError as error:
            faults.append(str(error))
    if faults:
        heading = f"{len(faults)} of {len(paths)} pictures cannot be read. Mend or remove them."
        raise ProbebookError("\n".join([heading, *faults]))


def _name(path: Path, folder: Path) -> str:
    """Write a path inside a folder as text. A byte that is not UTF-8 is written as its code."""
    return os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")


def _some(items: Any) -> str:
    names = [repr(str(item)) for item in items]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
