"""Choose the device to compute on, and share out the processor's threads."""

import functools
import os
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from probebook.errors import ProbebookError, first_line, notify
from probebook.settings import DEVICE, SCHEDULER

Item = TypeVar("Item")
Result = TypeVar("Result")


def choose_device(name: str | None, *, mps: bool = True) -> torch.device:
    """Return the device called `name`, else the one in `$PROBEBOOK_DEVICE`, else the best there is.

    The best is CUDA, then MPS, then the CPU. With `mps=False` the CPU takes the place of MPS,
    unless `name` asks for it. A device that was asked for and does not work is an error.
    """
    if name is not None:
        return _working_device(name)

    requested = os.environ.get(DEVICE) or "auto"
    if requested == "auto":
        if torch.cuda.is_available() and _cuda_computes():
            return torch.device("cuda")
        if mps and torch.backends.mps.is_available():
            return torch.device("mps")
        return torch.device("cpu")

    try:
        device = _working_device(requested)
    except ProbebookError:
        if os.environ.get(SCHEDULER):  # With a Dask cluster, only its workers need the device.
            return torch.device("cpu")
        raise
    if device.type == "mps" and not mps:
        return torch.device("cpu")
    return device


def map_on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call `function` on each item, with as many calls at once as torch has threads.

    Each call computes on one thread. That is faster than letting torch divide each operation among
    its threads, because a probe's operations are small.
    """
    threads = torch.get_num_threads()
    if threads == 1 or len(items) == 1:
        return [function(item) for item in items]
    try:
        with (
            threadpool_limits(1, "blas"),
            ThreadPool(threads, initializer=torch.set_num_threads, initargs=[1]) as pool,
        ):
            return pool.map(function, items, chunksize=1)
    finally:
        torch.set_num_threads(threads)


def _working_device(name: str) -> torch.device:
    try:
        return _compute_on(name)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ProbebookError(f"Cannot use the device {name!r}: {first_line(error)}") from None


@functools.cache
def _cuda_computes() -> bool:
    """Try CUDA once, and tell the user if it fails."""
    try:
        _compute_on("cuda")
    except (RuntimeError, AssertionError) as error:
        notify(f"CUDA is there but fails, so it is not used: {first_line(error)}")
        return False
    return True


def _compute_on(name: str) -> torch.device:
    """Run one operation on a device, and return that device.

    Allocating is not enough: a GPU that is too old for this torch fails only when it computes.
    """
    value = torch.empty(1, device=name).fill_(1)
    value.item()
    return value.device
