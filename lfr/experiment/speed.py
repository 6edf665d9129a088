"""How fast a machine is at each kind of work, beside the reference machine of `core/work.py`."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lfr.core.work import Work, eigh_work
from lfr.numerics.eigh import eigh
from lfr.runtime.resources import CPU, full_precision

#: The reference machine's seconds for a small operation, and for a row of a layer.
OPERATION, ROW = 7.5e-6, 4.3e-7
#: A layer grows until it takes this long, so that a fast device shows what it can do.
LONG_ENOUGH = 0.0002


@dataclass(frozen=True)
class Machine:
    """Where a sweep's cells will run."""

    name: str  # rows with this name correct its estimates
    slowness: tuple[float, ...]  # its seconds for one of the reference's, by kind of work
    memory: float  # the bytes that one cell may use
    device: str = "cpu"  # or cuda
    description: str = "one worker"

    def seconds(self, work: Work | Sequence[float]) -> float:
        """Weigh each kind of work. A list may leave out the last kinds."""
        return float(sum(part * factor for part, factor in zip(work, self.slowness, strict=False)))


def _shortest(compute: Callable[[], Tensor], repeats: int) -> float:
    """Other programs can only add to a time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        float(compute().sum())  # which waits for the device
        times.append(time.perf_counter() - started)
    return min(times)


def _noise(device: torch.device, *shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device)


def _serial() -> float:
    start = _noise(CPU, 8, 8).requires_grad_()

    def chain() -> Tensor:
        end = functools.reduce(lambda h, _: h.tanh(), range(100), start)
        return torch.autograd.grad(end.sum(), start)[0]

    return _shortest(chain, 10) / (100 * OPERATION)


def _arithmetic(device: torch.device, copies: int = 1) -> float:
    h, weight = _noise(device, 1000, 128).repeat(copies, 1), _noise(device, 128, 128)
    out = torch.empty_like(h)  # Fresh memory would add the kernel's page faults, which vary.
    seconds = _shortest(lambda: torch.mm(h, weight, out=out).relu_().mul_(h).add_(h), 50)
    return _arithmetic(device, 4 * copies) if seconds < LONG_ENOUGH else seconds / (len(h) * ROW)


def _decomposition(device: torch.device) -> float:
    size = 1000 if device == CPU else 2000  # a GPU needs more to get going
    matrix = _noise(device, size, size)
    matrix, clock = matrix + matrix.T, time.perf_counter
    if device == CPU:  # It is too long to fit between two turns of other programs.
        clock = time.thread_time
    eigh(matrix[:100, :100])  # loads the library
    started = clock()
    float(eigh(matrix)[0].sum())
    return (clock() - started) / float(eigh_work(size).sum())


@functools.cache
@full_precision()
def slowness(device: torch.device, threads: int) -> tuple[float, ...]:
    """Probe the device, in the order of `KINDS`. It takes well under a second on a CPU."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        arithmetic, decomposing = _arithmetic(device), _decomposition(device)
        return _serial(), arithmetic, decomposing, decomposing, arithmetic, _arithmetic(CPU)
    finally:
        torch.set_num_threads(before)
