"""Run slow functions in parallel, and keep their results by their inputs and their code."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import filelock
import joblib
import torch

from probebook.disk import cache_folder, digest, making
from probebook.hardware import choose_device
from probebook.parallel import SCHEDULER, run_tasks
from probebook.store.fingerprint import fingerprint
from probebook.store.tensorfile import Tensors, read_cached, write_cached

Function = Callable[..., Tensors]


def cached_map(function: Function, calls: Sequence[Sequence[Any]]) -> list[Tensors]:
    """`function(*call)` for each call. Each result is stored as it arrives, so a run resumes.

    A key covers the arguments, the kind of device, and all the code and globals that `function`
    reaches, in the library or in a chapter. It does not cover files that the function reads.
    """
    if not calls:
        return []
    keys, folder = _keys(function, calls), cache_folder("results")
    device = choose_device(None, mps=False).type
    paths = [folder / f"{key}-{device}.safetensors" for key in keys]
    if torch.get_num_threads() == 1 and not os.environ.get(SCHEDULER):
        return _sharing(function, calls, paths)
    # Chapters that run side by side want the same results. One computes them, on every core.
    with _alone(folder / f"{digest(function.__name__)[:16]}.lock"):
        results = [read_cached(path) for path in paths]
        missing = {k: (keys[k], calls[k]) for k, result in enumerate(results) if not result}
        for index, result in _compute(function, missing, device):
            write_cached(paths[index], result)
            results[index] = result
    return results


def _keys(function: Function, calls: Sequence[Sequence[Any]]) -> list[str]:
    """An argument that many calls share is read once."""
    values = {id(value): value for call in calls for value in (function, *call)}
    read = {number: fingerprint(value) for number, value in values.items()}
    return [digest([read[id(value)] for value in (function, *call)]) for call in calls]


def _sharing(
    function: Function, calls: Sequence[Sequence[Any]], paths: Sequence[Path]
) -> list[Tensors]:
    """A process with one core starts no workers. It first takes the calls that no other has."""
    results = [read_cached(path) for path in paths]
    for patience in (0, -1):
        for k in (k for k, result in enumerate(results) if not result):
            with suppress(filelock.Timeout), _alone(paths[k].with_suffix(".lock"), patience):
                if not (result := read_cached(paths[k])):
                    write_cached(paths[k], result := function(*calls[k]))
                results[k] = result
    return results


@contextmanager
def _alone(lock: Path, patience: float = -1) -> Iterator[None]:
    """Wait that many seconds for the lock, or for ever. A refusal removes a file that it made."""
    is_new = not lock.exists()
    with making(lock.parent):
        try:
            with filelock.FileLock(lock, patience):
                yield
        except filelock.Timeout:
            raise
        except BaseException:
            if is_new:
                with suppress(OSError):
                    lock.unlink()
            raise


def _compute(
    function: Function, missing: Mapping[int, tuple[str, Sequence[Any]]], device: str
) -> Iterator[tuple[int, Tensors]]:
    """On workers if there are any, and here whatever they could not vouch for."""
    workers = min(joblib.cpu_count(), len(missing)) if device == "cpu" else 1
    left = dict(missing)
    if missing and (workers > 1 or os.environ.get(SCHEDULER)):
        tasks = ((k, (_packed(function, call), key)) for k, (key, call) in missing.items())
        for index, result in run_tasks(_if_same_code, tasks, workers):
            if result is not None:
                del left[index]
                yield index, result
    for index, (_, call) in left.items():
        yield index, function(*call)


def _packed(function: Function, call: Sequence[Any]) -> bytes:
    try:
        return cloudpickle.dumps((function, call))
    except (pickle.PicklingError, TypeError):
        return b""


def _if_same_code(packed: bytes, key: str) -> Tensors | None:
    """A worker imports from disk, where the code may have changed since the caller loaded it."""
    try:
        function, call = pickle.loads(packed)
    except (EOFError, ImportError, AttributeError):
        return None
    return function(*call) if _keys(function, [call]) == [key] else None
