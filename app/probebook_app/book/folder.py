"""Claim the output folder, and replace its subfolders so that no work is lost."""

import itertools
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from probebook.disk import creating_folder, file_digest, file_lock, write_atomically, writing
from probebook.errors import ProbebookError, notify

MARKER = ".probebook.json"  # Says that probebook made the folder.
_LOCK = ".lock"
_KEPT = "kept"  # Holds the user's files that could not stay in their place.
# Beside a folder: the one that it replaces, and the lists of what builds wrote in the two.
_PREVIOUS, _LIST, _NEW_LIST = "{}.previous", ".{}.json", ".{}.new.json"
_FOLDER = "folder"  # What a list has for a subfolder.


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
    """Move a folder aside while its replacement is made. After a failure, put it back.

    A hidden file beside the folder lists what the build wrote there. Only that is ever removed.
    """
    _settle(path)  # The last build may have been killed.
    if not os.path.lexists(path):
        path.mkdir()
    path.rename(_beside(path, _PREVIOUS))
    try:
        yield
        write_atomically(_beside(path, _NEW_LIST), json.dumps(_contents(path)).encode())
    finally:
        _settle(path)


def _beside(path: Path, pattern: str) -> Path:
    return path.with_name(pattern.format(path.name))


def _settle(path: Path) -> None:
    """Complete a folder's replacement if the new folder has its list, or else undo it."""
    previous, new_list = _beside(path, _PREVIOUS), _beside(path, _NEW_LIST)
    if new_list.exists():
        if previous.is_symlink():
            move_to_free_name(previous, path.parent / _KEPT / path.name)
        elif previous.exists():
            _rescue_users_files(previous, path)
            shutil.rmtree(previous)
        new_list.replace(_beside(path, _LIST))
    elif os.path.lexists(previous):
        shutil.rmtree(path, ignore_errors=True)
        previous.rename(path)
        with suppress(OSError):
            path.rmdir()  # If it is empty, it stood for no folder.


def _rescue_users_files(previous: Path, path: Path) -> None:
    """Move whatever no build wrote from the old folder to the new one.

    An edited file of a build's, or one whose name is now taken, is kept aside. So is any file that
    differs from the new one, if the old folder has no list.
    """
    old_list = _beside(path, _LIST)
    written = json.loads(old_list.read_bytes()) if old_list.exists() else {}
    new = json.loads(_beside(path, _NEW_LIST).read_bytes())
    kept = []
    for name, content in _contents(previous).items():
        if content in (written.get(name), new.get(name)):
            continue
        is_users = old_list.exists() and name not in written and name not in new
        if content == _FOLDER:
            if is_users:
                (path / name).mkdir(parents=True, exist_ok=True)
        elif is_users:
            move_to_free_name(previous / name, path / name)
        else:
            kept.append(move_to_free_name(previous / name, path.parent / _KEPT / path.name / name))
    if kept:
        notify(
            f"Files in {path} that may be your work were moved to {path.parent / _KEPT}: "
            f"{len(kept):,} in all, such as {kept[0].name}."
        )


def _contents(folder: Path) -> dict[str, str]:
    """Return each file's digest and each link's target, by its path within a folder."""
    contents = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            contents[name] = f"link to {path.readlink()}"
        elif path.is_file():
            contents[name] = file_digest(path)
        else:
            contents[name] = _FOLDER
    return contents


def move_to_free_name(source: Path, wanted: Path) -> Path:
    """Move a file to `wanted`, with a number in its name if that is taken, and return the path."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    target = next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    return source.rename(target)


def _remove_unfinished(out: Path, before: set[Path]) -> None:
    """Remove new folders that hold no file, and then the marker and lock if nothing else is new."""
    for path in set(out.iterdir()) - before:
        if path.is_dir() and not any(inner.is_file() for inner in path.rglob("*")):
            shutil.rmtree(path, ignore_errors=True)
    new_paths = set(out.iterdir()) - before
    if new_paths <= {out / MARKER, out / _LOCK}:
        for path in new_paths:
            path.unlink()
