"""The output folder, whose subfolders a build replaces."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import filelock

from probebook.disk import making, writing
from probebook.errors import ProbebookError

MARKER, _LOCK = ".probebook.json", ".lock"


def check_ours(out: Path) -> None:
    if out.exists() and not (out / MARKER).is_file() and (not out.is_dir() or any(out.iterdir())):
        raise ProbebookError(
            f"{out} is not empty and was not made by probebook. Choose another --out."
        )


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Mark a new or empty folder as ours, and keep other builds out of it meanwhile.

    A failure before anything was finished leaves no trace.
    """
    check_ours(out)
    with making(out):
        before = set(out.iterdir())
        try:
            lock = filelock.FileLock(out / _LOCK).acquire(timeout=0)
        except filelock.Timeout:
            raise ProbebookError(
                f"Another build is writing to {out}. Choose another --out."
            ) from None
        try:
            with lock:
                if out / MARKER not in before:
                    with writing(out):
                        (out / MARKER).write_text(json.dumps({"format_version": 1}) + "\n")
                yield
        except BaseException:
            _withdraw(out, before)
            raise


@contextmanager
def replacing(path: Path) -> Iterator[None]:
    """Clear the place for a new folder. After a failure, the old one is back."""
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


@contextmanager
def working_in(path: Path) -> Iterator[None]:
    """Kernels start here meanwhile, as a user's will."""
    with writing(path):
        path.mkdir(exist_ok=True)
    with importing_nothing_here(), chdir(path):
        yield


@contextmanager
def importing_nothing_here() -> Iterator[None]:
    """Take the current folder off `sys.path`, unless the package is in it."""
    before, package = list(sys.path), Path(__file__).resolve().parents[2]
    sys.path[:] = [e for e in before if Path(e).resolve() != Path.cwd() or Path.cwd() == package]
    try:
        yield
    finally:
        sys.path[:] = before


def _withdraw(out: Path, before: set[Path]) -> None:
    for path in set(out.iterdir()) - before:
        if path.is_dir() and not any(inner.is_file() for inner in path.rglob("*")):
            shutil.rmtree(path, ignore_errors=True)
    if (new := set(out.iterdir()) - before) <= {out / MARKER, out / _LOCK}:
        for path in new:
            path.unlink()
