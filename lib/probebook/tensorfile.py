"""Safetensors with a versioned, checksummed header: the container of every file that users keep."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from probebook.errors import ProbebookError, first_line
from probebook.storage import write_atomically

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Format:
    """`key` is the metadata entry that holds the header, and tells the kinds of file apart."""

    noun: str
    key: str
    version: int

    def write(self, path: Path, header: Mapping[str, Any], tensors: Tensors) -> None:
        tensors = {name: np.ascontiguousarray(values) for name, values in tensors.items()}
        header = {"format_version": self.version, **header}
        header["checksum"] = _checksum(header, tensors)
        # One entry, because safetensors writes several in an order that changes from run to run.
        metadata = {self.key: json.dumps(header, sort_keys=True)}
        write_atomically(path, safetensors.numpy.save(tensors, metadata))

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
        if version != self.version:
            raise ProbebookError(
                f"{path} has format version {version}, and this probebook reads version "
                f"{self.version}. Upgrade probebook."
            )
        return header

    def check_destination(self, path: Path) -> None:
        """Refuse to replace anything but a file of this kind, or an empty one."""
        try:
            if path.is_dir() or (path.exists() and path.stat().st_size):
                self.header(path)
        except ProbebookError:
            raise ProbebookError(f"{path} exists and is not {self.noun}. Choose another.") from None


ACTIVATIONS = Format("an activation file", "probebook", 1)
EMBEDDINGS = Format("a file of image embeddings", "probebook.embeddings", 1)
PROBE = Format("a saved probe", "probebook.probe", 1)


def _checksum(header: Mapping[str, Any], tensors: Tensors) -> str:
    total = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, values in sorted(tensors.items()):
        total.update(f"{name} {values.dtype} {values.shape}".encode() + values.tobytes())
    return total.hexdigest()
