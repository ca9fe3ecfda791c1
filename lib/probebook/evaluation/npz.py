"""Read the plain arrays of an `.npz` file, or say what is wrong with it."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probebook.errors import ProbebookError, first_line

_LIKE_LABELS = re.compile(r"ys?|y_.*|.*(label|target|truth).*|class(es)?|gold", re.IGNORECASE)


def is_npz(path: Path) -> bool:
    """By its contents. The name decides only for a file that is neither that nor safetensors."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(10)
    if start.startswith(b"\x93NUMPY"):
        raise ProbebookError(f"{path} is a single array. Write numpy.savez(file, X=X, y=y).")
    is_safetensors = start[4:] == b'\0\0\0\0{"'
    return not is_safetensors and (start.startswith(b"PK") or path.suffix.lower() == ".npz")


def read(path: Path, wanted: Collection[str]) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """The `wanted` arrays that are there, X among them, and the names of the others."""
    names = _names(path)
    if "X" not in names:
        raise ProbebookError(f"{path} must hold an array X, but holds {names}.")
    others = [name for name in names if name not in wanted]
    if "y" not in names and (likely := list(filter(_LIKE_LABELS.fullmatch, others))):
        raise ProbebookError(f"{path} holds {likely[0]!r} but no y. Call the labels y.")
    try:
        with path.open("rb") as content, np.load(content, allow_pickle=False) as file:
            return {name: file[name] for name in wanted if name in names}, others
    except Exception as error:
        raise ProbebookError(f"Cannot read {path} as plain arrays: {first_line(error)}") from None


def _names(path: Path) -> list[str]:
    """NumPy would not check the checksum of an array that it does not read to the end."""
    try:
        with zipfile.ZipFile(path) as archive:
            members, damaged = archive.namelist(), archive.testzip()
            # A damaged length in the directory turns the entries after it into a comment.
            hidden = any(b"PK\1\2" in entry.comment + entry.extra for entry in archive.infolist())
    except Exception as error:  # Each kind of compression has exceptions of its own.
        raise ProbebookError(
            f"{path} is damaged or was not written by numpy.savez ({first_line(error)})."
        ) from None
    if hidden or damaged is not None:
        raise ProbebookError(f"{path} is damaged. Write or copy it again.")
    if members and not any(member.endswith(".npy") for member in members):
        raise ProbebookError(f"{path} is an archive that was not written by numpy.savez.")
    return [member.removesuffix(".npy") for member in members]
