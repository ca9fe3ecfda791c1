"""Run slow functions in parallel, and keep their results by their inputs and their code."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import joblib
import numpy as np
import torch

from probebook import probes
from probebook.disk import cache_folder, digest
from probebook.parallel import run_tasks
from probebook.store.tensorfile import Tensors, read_cached, write_cached


def cached_map(function: Callable[..., Tensors], calls: Sequence[Sequence[Any]]) -> list[Tensors]:
    """`function(*call)` for each call. Each result is stored as it arrives, so a run resumes.

    A key covers the function's own module and all of `probes/`. So `function` must compute with
    nothing else of ours.
    """
    code, folder = _code_digest(function), cache_folder("results")
    paths = [folder / f"{digest([code, list(map(_content, call))])}.safetensors" for call in calls]
    folder.mkdir(parents=True, exist_ok=True)
    # Chapters that run side by side want the same results. One computes them, on every core.
    with filelock.FileLock(folder / f"{function.__name__}.lock"):
        results = [read_cached(path) for path in paths]
        missing = [index for index, result in enumerate(results) if not result]
        workers = 1 if torch.cuda.is_available() else min(joblib.cpu_count(), len(missing) or 1)
        for index, result in run_tasks(function, [(k, calls[k]) for k in missing], workers):
            write_cached(paths[index], result)
            results[index] = result
    return results


def _code_digest(function: Callable[..., Tensors]) -> list[Any]:
    files = [Path(inspect.getfile(function)), *sorted(Path(probes.__file__).parent.rglob("*.py"))]
    libraries = [version(name) for name in ("torch", "numpy", "scipy", "scikit-learn")]
    return [function.__name__, libraries, [file.read_text("utf-8") for file in files]]


def _content(argument: Any) -> Any:
    """Arguments are arrays, or values such as frozen dataclasses whose repr says everything."""
    if not isinstance(argument, np.ndarray):
        return repr(argument)
    return [str(argument.dtype), argument.shape, hashlib.sha256(argument.tobytes()).hexdigest()]
