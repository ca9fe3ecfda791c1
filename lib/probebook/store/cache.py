"""Run a slow function in parallel, and keep its results on disk.

A result's key covers the function's name, its arguments, the kind of device, the source of the
library and the versions of the packages that it computes with. For a function marked `cacheable`,
it also covers the source of that function's own package. It covers no other source, so chapters
share their trained probes, and an edit of the application keeps them. For the same reason, code
from a chapter or from a user is never cached: the key could not tell that it had been edited.

The results are not kept by `joblib.Memory`, which has no checksum and would return a damaged array.
"""

import io
import os
import pickle
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any, Literal

import filelock
import joblib
import numpy as np
import torch
from tqdm import tqdm

from probebook.disk import cache_folder, creating_folder, digest, file_lock, source_digest
from probebook.hardware import choose_device, map_on_threads
from probebook.parallel import run_tasks, stop_workers
from probebook.settings import SCHEDULER
from probebook.store.tensorfile import Tensors, read_cached, write_cached

Function = Callable[..., Tensors]
Arguments = Sequence[Any]
Place = Literal["workers", "threads", "caller"]

_DEPENDENCIES = ("numpy", "scipy", "scikit-learn", "torch")
# The packages whose functions and classes may appear in a call that is cached.
_COVERED_BY_KEY = ("probebook", "numpy", "builtins", "copyreg", "functools")
# Each lock is an open file, and a process may be allowed as few as 256.
_MOST_LOCKS = 128


def _package_digest(package: str) -> str:
    """Return a digest of a package's source on disk and of the dependencies' versions."""
    folder = Path(sys.modules[package].__path__[0])
    return digest([source_digest(folder), [version(name) for name in _DEPENDENCIES]])


# The digest of each package whose results are cached, as it was when this process imported it.
_IMPORTED = {"probebook": _package_digest("probebook")}


def cacheable(function: Function) -> Function:
    """Let `cached_map` keep the results of a function from a package other than the library.

    That package's source is read now, during its import, so that a later edit is noticed.
    """
    package = _package_of(function)
    if package not in _IMPORTED:
        _IMPORTED[package] = _package_digest(package)
    return function


def cached_map(
    function: Function, calls: Sequence[Arguments], progress: str = "", *, run_on: Place = "workers"
) -> list[Tensors]:
    """Return `function(*call)` for each call, computing in parallel what is not in the cache.

    Each result is stored as it arrives, so an interrupted run resumes. Nothing is read or stored
    if the function or an argument holds code that the key does not cover, or if the code was
    edited after this process imported it. Nor is a result that holds anything but arrays. The
    function must not read files.

    With a title in `progress`, a wait of over a second shows a bar. `run_on` says whether calls go
    to worker processes, to threads, or one by one to the caller's thread. A Dask cluster, if one is
    named, takes them all.
    """
    place = _available(run_on)
    paths = _entry_paths(function, calls)
    never_cached = [index for index, path in enumerate(paths) if path is None]
    call_for = {path: call for path, call in zip(paths, calls, strict=True) if path is not None}
    total = len(never_cached) + len(call_for)
    computed = {}
    with tqdm(desc=progress, total=total, disable=not progress, delay=1, leave=False) as bar:
        if never_cached and place == "workers":
            stop_workers()  # They may hold an older version of the user's modules.
        for k, result in _compute(function, [calls[index] for index in never_cached], place):
            computed[never_cached[k]] = result
            bar.update()
        stored = _read_or_compute(function, call_for, place, bar)
    return [computed[index] if path is None else stored[path] for index, path in enumerate(paths)]


def _read_or_compute(
    function: Function, call_for: dict[Path, Arguments], place: Place, bar: tqdm
) -> dict[Path, Tensors]:
    """Read each entry, and compute and store those that are missing."""
    results = {path: read_cached(path) for path in call_for}
    missing = [path for path, result in results.items() if not result]
    bar.update(len(results) - len(missing))

    # A process that computes one call at a time leaves the others to the chapters beside it.
    most = 1 if place == "caller" else _MOST_LOCKS
    while missing:
        with creating_folder(missing[0].parent), _lock_some(missing, most) as locked:
            # Another process may have stored some of these since we looked.
            results |= {path: read_cached(path) for path in locked}
            to_compute = [path for path in locked if not results[path]]
            bar.update(len(locked) - len(to_compute))
            for index, result in _compute(function, [call_for[path] for path in to_compute], place):
                if all(isinstance(value, np.ndarray | np.generic) for value in result.values()):
                    write_cached(to_compute[index], result)
                results[to_compute[index]] = result
                bar.update()
        missing = [path for path in missing if path not in locked]
    return results


# Which calls may be cached


def _package_of(code: Any) -> str:
    return str(code.__module__).partition(".")[0]


def _imported_digests(function: Function) -> dict[str, str]:
    """Return the digests of the library and, if it is cacheable, of the function's own package."""
    packages = {"probebook", _package_of(function)}
    return {package: found for package, found in _IMPORTED.items() if package in packages}


def _entry_paths(function: Function, calls: Sequence[Arguments]) -> list[Path | None]:
    """Return the file of each call's result, or None for a call that may not be cached."""
    imported = _imported_digests(function)
    if not calls or imported != {package: _package_digest(package) for package in imported}:
        return [None] * len(calls)
    device = choose_device(None, mps=False).type
    hashes: dict[int, str] = {}  # By identity, since many calls share one large array.
    paths: list[Path | None] = []
    for call in calls:
        if _holds_outside_code((function, call), {*_COVERED_BY_KEY, *imported}):
            paths.append(None)
            continue
        hashes |= {id(value): joblib.hash(value) for value in call if id(value) not in hashes}
        key = joblib.hash([digest([imported, device, [hashes[id(one)] for one in call]]), function])
        paths.append(cache_folder("results") / f"{key}.safetensors")
    return paths


def _holds_outside_code(value: Any, packages: Collection[str]) -> bool:
    """Say whether anything inside a value is a function or a class from outside these packages."""

    class Checker(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, FunctionType | type) and _package_of(part) not in packages:
                raise pickle.PicklingError(f"{part} is not covered by the key.")
            return NotImplemented

    try:
        # With a callback for their buffers, arrays are not copied.
        Checker(io.BytesIO(), protocol=5, buffer_callback=lambda _: None).dump(value)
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


def _available(wanted: Place) -> Place:
    """Return where the calls will run. A Dask cluster counts as workers.

    A build gives a kernel one thread when each core has a chapter. Workers would only add memory.
    """
    if os.environ.get(SCHEDULER):
        return "workers"
    if torch.get_num_threads() == 1:
        return "caller"
    has_cores = choose_device(None, mps=False).type == "cpu" and joblib.cpu_count() > 1
    return "caller" if wanted == "workers" and not has_cores else wanted


def _compute(
    function: Function, calls: Sequence[Arguments], place: Place
) -> Iterator[tuple[int, Tensors]]:
    """Yield each call's index and result, in the order in which they finish."""
    if not calls or place == "caller":
        for index, call in enumerate(calls):
            yield index, function(*call)
    elif place == "threads":
        yield from enumerate(map_on_threads(lambda call: function(*call), calls))
    else:
        imported = _imported_digests(function)
        tasks = [(index, (imported, function, call)) for index, call in enumerate(calls)]
        processes = min(joblib.cpu_count(), len(calls))
        for index, result in run_tasks(_call_on_worker, tasks, processes):
            yield index, function(*calls[index]) if result is None else result


def _call_on_worker(callers: dict[str, str], function: Function, call: Arguments) -> Tensors | None:
    """Make the call, or return None if this worker has imported another version of the code."""
    if callers != _imported_digests(function):
        return None
    return function(*call)
