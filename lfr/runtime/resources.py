"""The machine: which device to use, and whether a job fits on it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from lfr.core.errors import InputError, TooLarge

CPU = torch.device("cpu")
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"
#: The host builds a GPU's dense matrices and takes its results back, so it needs up to this share
#: of the GPU's bytes as well.
HOST_SHARE = 0.5
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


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


def require_usable(device: torch.device) -> None:
    """Torch also lists a GPU that it was built without kernels for, or whose driver is too old."""
    try:
        float(torch.ones(2, device=device).sum())
    except RuntimeError as error:
        raise InputError(
            f"torch {torch.__version__} sees {device} but cannot use it "
            f"({str(error).strip().splitlines()[0]}). If the GPU is free, install a torch that was "
            "built for it and its driver (https://pytorch.org/get-started; a V100 needs a CUDA "
            "12.6 build). Or ask for another GPU, or use device=cpu."
        ) from error


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control group and of each group above it, in version 2 or 1."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        below = Path(group.lstrip("/"))
        for folder in (below, *below.parents):
            with suppress(OSError, ValueError):  # no such file here, or "max"
                yield int((CGROUPS / controllers / folder / name).read_text())


def gpu_memory(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).total_memory)


def memory_of(device: torch.device) -> int:
    """Bytes that a job may use: the least of the machine's, its control group's and SLURM's.

    On a GPU they are the GPU's, as far as the host's can feed it.
    """
    if device.type == "cuda":
        return min(gpu_memory(device), int(memory_of(CPU) / HOST_SHARE))
    cpus = int(os.getenv("SLURM_CPUS_ON_NODE") or os.getenv("SLURM_CPUS_PER_TASK") or 1)
    granted = (
        int(os.getenv("SLURM_MEM_PER_NODE") or 0),
        int(os.getenv("SLURM_MEM_PER_CPU") or 0) * cpus,
    )
    limits = [psutil.virtual_memory().total, *(mb * 2**20 for mb in granted), *_cgroup_limits()]
    return min(limit for limit in limits if limit)


def free_memory(device: torch.device, workers: int = 1) -> int:
    """Bytes of a GPU that are free now, and at most its share for one of a machine's `workers`."""
    share = gpu_memory(device) // -(-workers // torch.cuda.device_count())
    with suppress(RuntimeError):  # a driver that does not say
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        share = min(share, torch.cuda.mem_get_info(device)[0] + cached)
    return share


@contextmanager
def full_precision() -> Iterator[None]:
    """TF32 off: its ten bits would break a search's bounds and keep a residual from converging."""
    try:
        before = torch.get_float32_matmul_precision()
    except RuntimeError:  # TF32 was asked for through torch's newer, per-backend switch
        before = "high"
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def require_memory(needed: float, device: torch.device, what: str, advice: str = "") -> None:
    if device.type == "cuda" and needed <= gpu_memory(device):
        needed, device, what = HOST_SHARE * needed, CPU, f"{what}, beside the GPU's memory,"
    available = gpu_memory(device) if device.type == "cuda" else memory_of(device)
    if needed > available:
        raise TooLarge(
            f"{what} needs about {needed / 2**30:.1f} GB; {device} has {available / 2**30:.1f} GB"
            + (f". {advice}" if advice else "")
        )
