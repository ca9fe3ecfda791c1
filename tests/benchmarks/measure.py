"""Time and memory. The memory figures need Linux."""

import contextlib
import ctypes
import re
import subprocess
import time
from pathlib import Path

import psutil


def report(what, ours, other, unit="s"):
    print(
        f"{what}: {ours:.4g} {unit} and {other:.4g} {unit}, a ratio of {other / ours:.3g}",
        flush=True,
    )


def seconds(*functions, repeats=3):
    """Each function's best time. They take turns, so that a busy spell hits them all."""
    times = [[] for _ in functions]
    for _ in range(repeats):
        for function, taken in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def megabytes(function):
    """How far the call raises the resident memory. Time nothing after this: it slows malloc."""
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(-3, 2**16)  # M_MMAP_THRESHOLD, so that freed arrays go back to the system.
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    function()
    return (_status("VmHWM") - before) * 1024 / 1e6


def command(*arguments, **options):
    """A command's seconds, and its processes' peak gigabytes, with shared pages counted once."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(1)
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
    assert process.returncode == 0, arguments
    return time.perf_counter() - start, peak / 1e9


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
