"""The cache folder, cache keys, and writes that are either whole or absent."""

import hashlib
import json
import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs

from probebook.errors import ProbebookError

_PARTIAL = "[0-9a-f]" * 32 + ".partial"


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


def check_writable(path: Path) -> None:
    """Refuse a file that could not be written, before the work that would fill it."""
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    if not folder.is_dir():
        raise ProbebookError(f"Cannot write to {path}: {folder} is not a folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ProbebookError(f"Cannot write to {path}: {folder} is read-only.")


@contextmanager
def making(folder: Path) -> Iterator[None]:
    """Make a folder. After a failure, remove those that were made and are still empty."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for path in new:
            with suppress(OSError):
                path.rmdir()
        raise


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write so that a reader, or a run that follows a kill, never sees half a file.

    What a killed writer left in the same folder is removed.
    """
    with making(path.parent), writing(path):
        for left in path.parent.glob(_PARTIAL):
            _remove_if_abandoned(left)
        with _partial_file(path.parent) as (partial, file):
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            partial.replace(path)


@contextmanager
def _partial_file(folder: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """A new file, locked for as long as its writer lives."""
    while True:
        partial = folder / f"{uuid.uuid4().hex}.partial"
        try:
            with partial.open("wb") as file:
                with suppress(OSError):  # Where there are no locks, nothing is removed either.
                    _lock(file, wait=True)
                if partial.exists():  # Another writer may have removed it before it was locked.
                    yield partial, file
                    return
        finally:
            partial.unlink(missing_ok=True)


def _remove_if_abandoned(partial: Path) -> None:
    with suppress(OSError):
        if sys.platform == "win32":  # An open file cannot be removed there.
            if time.time() - partial.stat().st_mtime > 60:
                partial.unlink()
            return
        with partial.open("r+b") as file:
            _lock(file, wait=False)
            partial.unlink()


def _lock(file: IO[bytes], *, wait: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def source_digest(folder: Path) -> str:
    """SHA-256 of the Python files under a folder. In a cache key, it makes an edit recompute."""
    files = sorted(folder.rglob("*.py"))
    return digest({file.relative_to(folder).as_posix(): file_digest(file) for file in files})
