"""The cache folder, cache keys, and writes that are either whole or absent."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from probebook.errors import ProbebookError


def cache_folder(name: str) -> Path:
    """A folder under `$PROBEBOOK_CACHE`, or else under the user's cache folder."""
    return Path(os.environ.get("PROBEBOOK_CACHE") or platformdirs.user_cache_dir("probebook"), name)


def digest(value: Any) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """SHA-256 of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the place in the error, which for a full disk the system does not."""
    try:
        yield
    except OSError as error:
        raise ProbebookError(
            f"Cannot write to {path}: {error.strerror or error}. What was finished is kept, so "
            "the same command will resume."
        ) from None


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write so that a reader, or a run that follows a kill, never sees half a file."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
