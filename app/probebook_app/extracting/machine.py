"""Name the hardware that a result was computed on, for its provenance."""

import platform
from pathlib import Path

import torch


def describe_device(device: torch.device) -> str:
    """Name the device and its hardware, as in "cpu (AMD EPYC)"."""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"{device.type} ({_processor_name()})"


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
