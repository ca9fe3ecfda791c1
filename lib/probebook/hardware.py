"""Choose the device, share out its threads, and name it."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import platform
import sys
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from probebook.errors import ProbebookError, first_line, notify
from probebook.parallel import DEVICE, SCHEDULER

Result = TypeVar("Result")


def choose_device(name: str | None, *, mps: bool = True) -> torch.device:
    """The device called `name`, else the one in `$PROBEBOOK_DEVICE`, else CUDA, MPS or the CPU.

    Without `mps`, the CPU stands in for an MPS that `name` does not ask for.
    """
    if name is not None:
        return _tried(name)
    if (wish := os.environ.get(DEVICE) or "auto") == "auto":
        if torch.cuda.is_available() and _cuda_computes():
            return torch.device("cuda")
        return torch.device("mps" if mps and torch.backends.mps.is_available() else "cpu")
    try:
        device = _tried(wish)
    except ProbebookError:
        if not os.environ.get(SCHEDULER):
            raise
        return torch.device("cpu")  # Only the cluster's workers need to have it.
    return device if mps or device.type != "mps" else torch.device("cpu")


def accelerator(name: str | None) -> torch.device | None:
    """`choose_device` for work in float64, or None for the CPU, if possible without torch."""
    wish = name or os.environ.get(DEVICE) or "auto"
    if wish == "cpu" or (name is None and wish == "auto" and not _may_have_cuda()):
        return None
    device = choose_device(name, mps=False)
    return None if device.type == "cpu" else device


def check_device(name: str | None) -> None:
    """Refuse a device that was asked for and does not work, also where it would not be used."""
    if name != "cpu" and (name or os.environ.get(DEVICE) not in (None, "", "auto", "cpu")):
        choose_device(name)


def _may_have_cuda() -> bool:
    """Whether torch can be asked at no cost, or there is a driver of NVIDIA's or AMD's."""
    if "torch" in sys.modules or Path("/dev/kfd").exists():
        return True
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _tried(name: str) -> torch.device:
    try:
        return _compute_on(name)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ProbebookError(f"Cannot use the device {name!r}: {first_line(error)}") from None


@functools.cache
def _cuda_computes() -> bool:
    try:
        _compute_on("cuda")
    except (RuntimeError, AssertionError) as error:
        notify(f"CUDA is there but fails, so it is not used: {first_line(error)}")
        return False
    return True


def _compute_on(name: str) -> torch.device:
    """A card that is too old for this torch lends its memory, and fails at the first kernel."""
    value = torch.empty(1, device=name).fill_(1)
    value.item()
    return value.device


def has_one_dnn() -> bool:
    """Whether oneDNN's matrix product works. torch's default, MKL, is slow on AMD processors."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    x = torch.arange(6, dtype=torch.float32, device="cpu").reshape(2, 3)
    try:
        biased = torch.ops.mkldnn._linear_pointwise(x, x, x[0, :2], "none", [], "")
        return torch.equal(biased - x[0, :2], x @ x.T) and one_dnn_product(x, 2)(x).equal(x @ x.T)
    except Exception:  # The operators are private, and may change in any way.
        return False


def one_dnn_product(matrix: torch.Tensor, batch: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """x ↦ x @ matrix.T, for x of `batch` rows."""
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), batch)
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: linear(x, packed, None, "none", [], "")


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
