"""Arrays on disk, as safetensors. Files that users keep have a versioned, checksummed header."""

import hashlib
import json
import mmap
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from probebook.disk import cache_folder, check_writable, write_atomically, writing
from probebook.errors import ProbebookError, first_line

Tensors = dict[str, NDArray[Any]]

_PIECE_BYTES = 2**23


@dataclass(frozen=True)
class Format:
    """`key` is the metadata entry that holds the header, and tells the kinds of file apart.

    A file gets `version` unless its header asks for a later one, up to `newest`.
    """

    noun: str
    key: str
    version: int
    newest: int = 1

    def write(self, path: Path, header: Mapping[str, Any], tensors: Tensors) -> None:
        header = {"format_version": self.version, **header}
        header["checksum"] = _checksum(header, tensors)
        write_atomically(path, _serialised({self.key: json.dumps(header, sort_keys=True)}, tensors))

    def read(self, path: Path) -> tuple[dict[str, Any], Tensors]:
        header = self.header(path)
        tensors = safetensors.numpy.load_file(path)
        if header.pop("checksum", None) != _checksum(header, tensors):
            raise ProbebookError(f"{path} is damaged: its checksum does not match its contents.")
        del header["format_version"]
        return header, tensors

    def header(self, path: Path) -> dict[str, Any]:
        """The header alone, unchecked against the tensors."""
        if not path.is_file():
            raise ProbebookError(f"There is no file {path}.")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[self.key])
            version = header["format_version"]
        except (KeyError, TypeError):
            raise ProbebookError(f"{path} is not {self.noun} of probebook's.") from None
        except (safetensors.SafetensorError, ValueError) as error:
            raise ProbebookError(
                f"{path} is damaged or is not {self.noun} ({first_line(error)})."
            ) from None
        if version not in range(1, self.newest + 1):
            raise ProbebookError(
                f"{path} has format version {version}, and this probebook reads version "
                f"{self.newest}. Upgrade probebook."
            )
        return header

    def check_destination(self, path: Path) -> None:
        """Refuse to replace anything but a file of this kind, or an empty one."""
        check_writable(path)
        try:
            if path.is_dir() or (path.exists() and path.stat().st_size):
                self.header(path)
        except ProbebookError:
            raise ProbebookError(f"{path} exists and is not {self.noun}. Choose another.") from None


ACTIVATIONS = Format("an activation file", "probebook", 1, newest=2)
EMBEDDINGS = Format("a file of image embeddings", "probebook.embeddings", 1)
PROBE = Format("a saved probe", "probebook.probe", 1, newest=3)
_CACHED = Format("an entry of the cache", "probebook.cached", 1)


class Spool:
    """An array that is filled row by row on disk, and so takes no memory."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype, self._folder = shape, dtype, cache_folder("shards")
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115

    def write(self, rows: Sequence[int], values: NDArray[Any]) -> None:
        with writing(self._folder):
            for row, value in zip(rows, values, strict=True):
                self._file.seek(row * value.nbytes)
                self._file.write(value.tobytes())
            self._file.flush()

    def mapped(self) -> NDArray[Any]:
        with self._file:
            content = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self._shape, self._dtype, content)


def read_cached(path: Path) -> Tensors:
    """An entry of the cache; nothing if it is missing or damaged, so that it is computed again."""
    try:
        return _CACHED.read(path)[1]
    except (ProbebookError, safetensors.SafetensorError, FileNotFoundError):
        return {}


def write_cached(path: Path, tensors: Tensors) -> None:
    _CACHED.write(path, {}, tensors)


def _serialised(metadata: Mapping[str, str], tensors: Tensors) -> Iterator[bytes]:
    """The safetensors layout, a piece at a time. The library's own writer holds it all at once."""
    ordered = sorted(tensors.items(), key=lambda entry: (-entry[1].itemsize, entry[0]))
    index: dict[str, Any] = {"__metadata__": metadata}
    start = 0
    for name, values in ordered:
        kind = (
            "BOOL" if values.dtype == bool else f"{values.dtype.kind.upper()}{8 * values.itemsize}"
        )
        offsets = [start, start := start + values.nbytes]
        index[name] = {"dtype": kind, "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for _, values in ordered:
        yield from _pieces(values)


def _pieces(values: NDArray[Any]) -> Iterator[bytes]:
    """An array's bytes. The pages of a `Spool` are let go as they are read."""
    source: Any = values
    while isinstance(source, np.ndarray):
        source = source.base
    rows = np.atleast_1d(values)
    step = max(_PIECE_BYTES // max(rows[:1].nbytes, rows.strides[0], 1), 1)
    for start in range(0, len(rows), step):
        yield rows[start : start + step].tobytes()
        if isinstance(source, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            source.madvise(mmap.MADV_DONTNEED)


def _checksum(header: Mapping[str, Any], tensors: Tensors) -> str:
    total = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, values in sorted(tensors.items()):
        total.update(f"{name} {values.dtype} {values.shape}".encode())
        for piece in _pieces(values):
            total.update(piece)
    return total.hexdigest()
