"""Run a slow function in parallel, and keep the results of the library's own functions on disk.

A result's key covers the function's name, its arguments, the kind of device, the source of the
whole library and the versions of the packages that it computes with. It does not cover a chapter's
source, so chapters share their trained probes. For the same reason, code from a chapter or from a
user is never cached: the key could not tell that it had been edited.

The results are not kept by `joblib.Memory`, which has no checksum and would return a damaged array.
"""

import io
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import filelock
import joblib
import torch
from tqdm import tqdm

from probebook.disk import cache_folder, creating_folder, digest, file_lock, source_digest
from probebook.hardware import choose_device
from probebook.parallel import run_tasks, stop_workers
from probebook.settings import SCHEDULER
from probebook.store.tensorfile import Tensors, read_cached, write_cached

Function = Callable[..., Tensors]
Arguments = Sequence[Any]

_LIBRARY = Path(__file__).parents[1]
_DEPENDENCIES = ("numpy", "scipy", "scikit-learn", "torch")
# The packages whose functions and classes may appear in a call that is cached.
_COVERED_BY_KEY = ("probebook", "numpy", "builtins", "copyreg", "functools")
# Each lock is an open file, and a process may be allowed as few as 256.
_MOST_LOCKS = 128


def _library_digest() -> str:
    """Return a digest of the library's source on disk and of its dependencies' versions."""
    return digest([source_digest(_LIBRARY), [version(name) for name in _DEPENDENCIES]])


_IMPORTED_LIBRARY = _library_digest()


def cached_map(function: Function, calls: Sequence[Arguments], progress: str = "") -> list[Tensors]:
    """Return `function(*call)` for each call, computing in parallel what is not in the cache.

    Each result is stored as it arrives, so an interrupted run resumes. Nothing is read or stored
    if the function or an argument holds code from outside the library, or if the library was
    edited after this process imported it. The function must not read files.

    With a title in `progress`, a wait of over a second shows a bar.
    """
    paths = _entry_paths(function, calls)
    never_cached = [index for index, path in enumerate(paths) if path is None]
    call_for = {path: call for path, call in zip(paths, calls, strict=True) if path is not None}
    total = len(never_cached) + len(call_for)
    computed = {}
    with tqdm(desc=progress, total=total, disable=not progress, delay=1, leave=False) as bar:
        if never_cached and _uses_workers():
            stop_workers()  # They may hold an older version of the user's modules.
        for k, result in _compute(function, [calls[index] for index in never_cached]):
            computed[never_cached[k]] = result
            bar.update()
        stored = _read_or_compute(function, call_for, bar)
    return [computed[index] if path is None else stored[path] for index, path in enumerate(paths)]


def stored_results(function: Function, calls: Sequence[Arguments]) -> list[Tensors]:
    """Return what the cache already holds for each call, which may be nothing."""
    return [{} if path is None else read_cached(path) for path in _entry_paths(function, calls)]


def _read_or_compute(
    function: Function, call_for: dict[Path, Arguments], bar: tqdm
) -> dict[Path, Tensors]:
    """Read each entry, and compute and store those that are missing."""
    results = {path: read_cached(path) for path in call_for}
    missing = [path for path, result in results.items() if not result]
    bar.update(len(results) - len(missing))

    # A process that computes one call at a time leaves the others to the chapters beside it.
    most = _MOST_LOCKS if _uses_workers() else 1
    while missing:
        with creating_folder(missing[0].parent), _lock_some(missing, most) as locked:
            # Another process may have stored some of these since we looked.
            results |= {path: read_cached(path) for path in locked}
            to_compute = [path for path in locked if not results[path]]
            bar.update(len(locked) - len(to_compute))
            for index, result in _compute(function, [call_for[path] for path in to_compute]):
                write_cached(to_compute[index], result)
                results[to_compute[index]] = result
                bar.update()
        missing = [path for path in missing if path not in locked]
    return results


# Which calls may be cached


def _entry_paths(function: Function, calls: Sequence[Arguments]) -> list[Path | None]:
    """Return the file of each call's result, or None for a call that may not be cached."""
    is_edited = _library_digest() != _IMPORTED_LIBRARY
    device = choose_device(None, mps=False).type
    paths: list[Path | None] = []
    for call in calls:
        if is_edited or _holds_outside_code(function, call):
            paths.append(None)
        else:
            key = joblib.hash([_IMPORTED_LIBRARY, device, function, *call])
            paths.append(cache_folder("results") / f"{key}.safetensors")
    return paths


class _LibraryOnlyPickler(pickle.Pickler):
    """A pickler that refuses any function or class that the cache's key does not cover."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type):
            package = str(value.__module__).partition(".")[0]
            if package not in _COVERED_BY_KEY:
                raise pickle.PicklingError(f"{value} is not part of the library.")
        return NotImplemented


def _holds_outside_code(function: Function, call: Arguments) -> bool:
    """Say whether the function, or anything inside an argument, comes from a chapter or a user."""
    try:
        _LibraryOnlyPickler(io.BytesIO()).dump((function, call))
    except (pickle.PicklingError, AttributeError, TypeError):  # A lambda, say, has no name.
        return True
    return False


# Keeping two processes from computing the same result


@contextmanager
def _lock_some(paths: Sequence[Path], most: int) -> Iterator[list[Path]]:
    """Lock up to `most` of the entries that no other process is computing, and give their paths.

    If every one is taken, wait for the first.
    """
    with ExitStack() as locks:
        locked: list[Path] = []
        for path in paths:
            if len(locked) == most:
                break
            with suppress(filelock.Timeout):
                locks.enter_context(_lock(path, timeout=0))
                locked.append(path)
        if not locked:
            locks.enter_context(_lock(paths[0], timeout=-1))
            locked.append(paths[0])
        yield locked


@contextmanager
def _lock(entry: Path, timeout: float) -> Iterator[None]:
    """Hold an entry's lock, and remove its file afterwards. A timeout of -1 waits for ever."""
    lock_file = entry.with_suffix(".lock")
    with ExitStack() as stack:
        stack.enter_context(file_lock(lock_file, timeout))
        try:
            yield
        finally:
            stack.close()  # Windows cannot remove a file that is still open.
            with suppress(OSError):
                lock_file.unlink()


# Computing


def _uses_workers() -> bool:
    """Say whether calls go to a cluster or to worker processes, and do not run in this one.

    A build gives a kernel one thread when each core has a chapter. Workers would only add memory.
    """
    if os.environ.get(SCHEDULER):
        return True
    on_cpu = choose_device(None, mps=False).type == "cpu"
    return on_cpu and torch.get_num_threads() > 1 and joblib.cpu_count() > 1


def _compute(function: Function, calls: Sequence[Arguments]) -> Iterator[tuple[int, Tensors]]:
    """Yield each call's index and result, in the order in which they finish."""
    if not calls or not _uses_workers():
        for index, call in enumerate(calls):
            yield index, function(*call)
        return
    tasks = [(index, (_IMPORTED_LIBRARY, function, call)) for index, call in enumerate(calls)]
    processes = min(joblib.cpu_count(), len(calls))
    for index, result in run_tasks(_call_on_worker, tasks, processes):
        if result is None:
            yield index, function(*calls[index])
        else:
            yield index, result


def _call_on_worker(callers_library: str, function: Function, call: Arguments) -> Tensors | None:
    """Make the call, or return None if this worker has imported another version of the library."""
    if callers_library != _IMPORTED_LIBRARY:
        return None
    return function(*call)
