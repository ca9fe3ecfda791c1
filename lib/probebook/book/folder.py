"""The output folder, whose subfolders a build replaces."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from probebook.errors import ProbebookError

MARKER = ".probebook.json"


def check_ours(out: Path) -> None:
    if out.exists() and not (out / MARKER).is_file() and (not out.is_dir() or any(out.iterdir())):
        raise ProbebookError(
            f"{out} is not empty and was not made by probebook. Choose another --out."
        )


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Mark a new or empty folder as ours, and keep other builds out of it meanwhile."""
    check_ours(out)
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).write_text(json.dumps({"format_version": 1}) + "\n")
    try:
        lock = filelock.FileLock(out / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise ProbebookError(f"Another build is writing to {out}. Choose another --out.") from None
    with lock:
        yield
