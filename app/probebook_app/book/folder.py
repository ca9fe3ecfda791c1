"""Claim the output folder, and replace its subfolders so that a failure loses nothing."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from probebook.disk import creating_folder, file_lock, writing
from probebook.errors import ProbebookError, notify

MARKER = ".probebook.json"  # Says that probebook made the folder.
_LOCK = ".lock"


def check_ours(out: Path) -> None:
    """Refuse a folder that holds anything, unless probebook made it."""
    if not out.exists() or (out / MARKER).is_file():
        return
    # A build that stopped before it wrote the marker has left only its lock.
    if not out.is_dir() or any(path.name != _LOCK for path in out.iterdir()):
        raise ProbebookError(
            f"{out} is not empty and was not made by probebook. Choose another --out."
        )


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Mark a new or empty folder as ours, and keep other builds out of it meanwhile.

    A failure before anything was finished leaves no trace.
    """
    check_ours(out)
    with creating_folder(out):
        before = set(out.iterdir())
        lock = ExitStack()
        try:
            is_locked = lock.enter_context(file_lock(out / _LOCK, timeout=0))
        except filelock.Timeout:
            raise ProbebookError(
                f"Another build is writing to {out}. Choose another --out."
            ) from None
        if not is_locked:
            notify(f"{out} is on a file system without locks, so run one build in it at a time.")
        try:
            with lock:
                if out / MARKER not in before:
                    with writing(out):
                        (out / MARKER).write_text(json.dumps({"format_version": 1}) + "\n")
                yield
        except BaseException:
            _remove_unfinished(out, before)
            raise


@contextmanager
def replacing(path: Path) -> Iterator[None]:
    """Move a folder aside while its replacement is made. After a failure, put it back."""
    aside = path.with_name(f"{path.name}.previous")
    shutil.rmtree(aside, ignore_errors=True)
    if path.exists():
        path.rename(aside)
    try:
        yield
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        if aside.exists():
            aside.rename(path)
        raise
    shutil.rmtree(aside, ignore_errors=True)


def _remove_unfinished(out: Path, before: set[Path]) -> None:
    """Remove new folders that hold no file, and then the marker and lock if nothing else is new."""
    for path in set(out.iterdir()) - before:
        if path.is_dir() and not any(inner.is_file() for inner in path.rglob("*")):
            shutil.rmtree(path, ignore_errors=True)
    new_paths = set(out.iterdir()) - before
    if new_paths <= {out / MARKER, out / _LOCK}:
        for path in new_paths:
            path.unlink()
