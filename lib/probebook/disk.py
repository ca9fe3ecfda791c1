"""The cache folder, digests for cache keys, locks, and writes that are either whole or absent."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from probebook.errors import ProbebookError
from probebook.settings import CACHE

# What a file system answers if it has no locks, as some NFS and Lustre mounts do.
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)


def cache_folder(name: str) -> Path:
    """Return a folder under `$PROBEBOOK_CACHE`, or else under the user's cache folder."""
    root = os.environ.get(CACHE) or platformdirs.user_cache_dir("probebook")
    return Path(root, name)


def digest(value: Any) -> str:
    """Return the SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(folder: Path) -> str:
    """Return the SHA-256 of the Python files under a folder.

    In a cache key, it makes any edit of those files compute the result again.
    """
    files = sorted(folder.rglob("*.py"))
    return digest({file.relative_to(folder).as_posix(): file_digest(file) for file in files})


def check_writable(path: Path) -> None:
    """Refuse a file that could not be written, before the work that would fill it."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise ProbebookError(f"Cannot write to {path}: it is a pipe or a device. Name a file.")
    target = Path(os.path.realpath(path))
    folder = next((folder for folder in target.parents if folder.exists()), target)
    if not folder.is_dir():
        raise ProbebookError(f"Cannot write to {path}: {folder} is not a folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ProbebookError(f"Cannot write to {path}: {folder} is read-only.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError into an error that names `path`. The system's for a full disk does not."""
    try:
        yield
    except OSError as error:
        raise ProbebookError(
            f"Cannot write to {path}: {error.strerror or error}. What was finished is kept, so "
            "the same command will resume."
        ) from None


@contextmanager
def creating_folder(folder: Path) -> Iterator[None]:
    """Create a folder and its parents. After a failure, remove the new ones that are empty."""
    target = Path(os.path.realpath(folder))
    new_folders = [path for path in (target, *target.parents) if not path.exists()]
    try:
        with writing(folder):
            target.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for path in new_folders:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def file_lock(path: Path, timeout: float) -> Iterator[bool]:
    """Hold a lock on a file, and give True. On a file system without locks, give False.

    If another process holds it for `timeout` seconds, raise `filelock.Timeout`. −1 waits for ever.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, timeout=timeout))
            is_locked = True
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            is_locked = False
        yield is_locked


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to, and rename it to `path` once it is complete.

    A reader, or a run that follows a kill, therefore never sees half a file. A link's target is
    written, and a file that is replaced keeps its permissions.
    """
    check_writable(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f"{uuid.uuid4().hex}.partial")
    with creating_folder(target.parent), writing(path):
        try:
            partial.touch()
            permissions = (target if target.exists() else partial).stat().st_mode
            partial.chmod(0o600)
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.chmod(permissions)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    with atomic_file(path) as partial:
        partial.write_bytes(content)
