"""The machine: which device to use, and whether a job fits on it."""

import os
import re
from pathlib import Path

import psutil
import torch

from lfr.core.errors import InputError, Skipped

CPU = torch.device("cpu")
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"


def select_device(name: str = "auto", worker: int = 0) -> torch.device:
    """`auto` and `cuda` hand the visible GPUs to the workers in turn."""
    if not re.match(DEVICE_PATTERN, name):
        raise InputError(f"device={name} is unknown. Use auto, cpu, cuda or cuda:N.")
    if name == "cpu":
        return CPU
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not gpus:
        if name == "auto":
            return CPU
        raise InputError(f"device={name}, but torch sees no CUDA GPU. Use device=cpu or auto.")
    index = int(name.partition(":")[2] or worker % gpus)
    if index >= gpus:
        raise InputError(f"device={name}, but the last GPU here is cuda:{gpus - 1}. Use that one.")
    return torch.device("cuda", index)


def memory_of(device: torch.device) -> int:
    """Bytes that a job may use: the least of the machine's, the container's and SLURM's."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    limits = [psutil.virtual_memory().total, int(os.getenv("SLURM_MEM_PER_NODE", "0")) * 2**20]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and container.read_text().strip().isdigit():
        limits.append(int(container.read_text()))
    return min(limit for limit in limits if limit)


def require_memory(needed: float, device: torch.device, what: str) -> None:
    available = memory_of(device)
    if needed > available:
        raise Skipped(
            f"{what} needs about {needed / 2**30:.1f} GB; {device} has {available / 2**30:.1f} GB"
        )
