"""Choose the device, share out its threads, and name it."""

import operator
import platform
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from probebook.errors import ProbebookError, first_line

Result = TypeVar("Result")


def choose_device(name: str | None, *, mps: bool = True) -> torch.device:
    """The device called `name`; by default CUDA, else MPS where it is wanted, else the CPU."""
    if name is None:
        has_mps = mps and torch.backends.mps.is_available()
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ProbebookError(f"Cannot use the device {name!r}: {first_line(error)}") from None


def has_one_dnn() -> bool:
    """Whether torch has oneDNN's matrix product. Its default, MKL, is slow on AMD processors."""
    return platform.machine().lower() in ("x86_64", "amd64") and all(
        hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight")
    )


def side_by_side(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Give each of torch's threads whole tasks. Our operations are too small to divide well."""
    threads = torch.get_num_threads()
    if threads == 1 or len(tasks) == 1:
        return [task() for task in tasks]
    try:
        with threadpool_limits(1, "blas"), ThreadPool(threads, torch.set_num_threads, [1]) as pool:
            return pool.map(operator.call, tasks, chunksize=1)
    finally:
        torch.set_num_threads(threads)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{device.type} ({next(names, platform.machine())})"
