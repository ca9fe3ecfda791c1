"""Arrays on disk, as safetensors. Every file has a JSON header with a version and a checksum."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from probebook.disk import atomic_file, cache_folder, check_writable, digest
from probebook.errors import ProbebookError, first_line

Tensors = dict[str, NDArray[Any]]

# A tensor of which only a part is kept is read in blocks of about this many numbers.
_BLOCK = 2**21


@dataclass(frozen=True)
class Format:
    """One kind of file, which it reads and writes.

    Attributes:
        noun: What messages call such a file.
        key: The metadata entry that holds the header. It tells the kinds of file apart.
        version: The format version that is written. It and all earlier ones are read.
    """

    noun: str
    key: str
    version: int

    def write(self, path: Path, header: Mapping[str, Any], tensors: Tensors) -> None:
        """Write the file whole or not at all, and add the version and checksum to its header."""
        # safetensors writes an array's memory as it lies, which would scramble a transposed one.
        tensors = {name: np.asarray(values, order="C") for name, values in tensors.items()}
        # JSON turns every key into text. The checksum must be of the header as it will be read.
        header = json.loads(json.dumps({"format_version": self.version, **header}))
        checksum = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
        for name, values in sorted(tensors.items()):
            checksum.update(_signature(name, values.dtype, values.shape))
            checksum.update(values.data)
        header["checksum"] = checksum.hexdigest()
        metadata = {self.key: json.dumps(header, sort_keys=True)}
        with atomic_file(path) as partial:
            try:
                safetensors.numpy.save_file(tensors, partial, metadata)
            except safetensors.SafetensorError as error:  # This is how it reports a full disk.
                raise OSError(first_line(error)) from error

    def read(
        self, path: Path, layers: Mapping[str, list[int]] | None = None
    ) -> tuple[dict[str, Any], Tensors]:
        """Return the header and the tensors, and refuse a file whose checksum does not match.

        Of a tensor that `layers` names, only those indices of its last axis but one are kept, and
        the whole is never in memory.
        """
        header = self.header(path)
        expected = header.pop("checksum", None)
        # The keys stay in the file's order: some releases sorted integer keys as numbers.
        checksum = hashlib.sha256(json.dumps(header).encode())
        tensors = {}
        with safetensors.safe_open(path, "numpy") as file:
            for name in sorted(file.keys()):
                shape = tuple(file.get_slice(name).get_shape())
                indices = (layers or {}).get(name)
                blocks = [file.get_tensor(name)] if indices is None else _blocks(path, name, shape)
                kept: list[NDArray[Any]] = []
                for block in blocks:
                    if not kept:
                        checksum.update(_signature(name, block.dtype, shape))
                    checksum.update(block.data)
                    kept.append(block if indices is None else block.take(indices, -2))
                tensors[name] = kept[0] if len(kept) == 1 else np.concatenate(kept)
        if checksum.hexdigest() != expected:
            raise ProbebookError(f"{path} is damaged: its checksum does not match its contents.")
        del header["format_version"]
        return header, tensors

    def header(self, path: Path) -> dict[str, Any]:
        """Return the header alone, without verifying the checksum."""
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
        if version not in range(1, self.version + 1):
            raise ProbebookError(
                f"{path} has format version {version}, and this probebook reads version "
                f"{self.version}. Upgrade probebook."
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


ACTIVATIONS = Format("an activation file", "probebook", 4)
EMBEDDINGS = Format("a file of image embeddings", "probebook.embeddings", 1)
PROBE = Format("a saved probe", "probebook.probe", 5)
KNOWING = Format("a recording of cities and replies", "probebook.knowing", 1)
_CACHED = Format("an entry of the cache", "probebook.cached", 1)


def cached(folder: str, key: Any, compute: Callable[[], Tensors]) -> Tensors:
    """Return the cache's entry for `key`, which JSON must hold. Compute and store a missing one."""
    path = cache_folder(folder) / f"{digest(key)}.safetensors"
    entry = read_cached(path)
    if not entry:
        entry = compute()
        write_cached(path, entry)
    return entry


def read_cached(path: Path) -> Tensors:
    """Return an entry of the cache. A missing or damaged one is empty, and so is computed again."""
    try:
        return _CACHED.read(path)[1]
    except (ProbebookError, safetensors.SafetensorError, FileNotFoundError):
        return {}


def write_cached(path: Path, tensors: Tensors) -> None:
    """Store an entry of the cache."""
    _CACHED.write(path, {}, tensors)


def _signature(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Return what a checksum covers of an array beside its values."""
    return f"{name} {dtype} {shape}".encode()


def _blocks(path: Path, name: str, shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """Yield a tensor's rows in blocks. The file is opened for each, which frees its pages."""
    step = max(_BLOCK // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        with safetensors.safe_open(path, "numpy") as file:
            yield file.get_slice(name)[start : min(start + step, shape[0])]
