"""How fast a machine is at each kind of work, beside the reference machine of `core/work.py`."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from lfr.core.work import EIGH, EIGH_STEPS, Work, eigh_work
from lfr.numerics.shrinkage import product_work, symmetric_product
from lfr.runtime.resources import CPU, full_precision

#: The reference machine's seconds for a small operation, and for a row of a layer.
OPERATION, ROW = 7.5e-6, 4.3e-7
#: A GPU's time at a small size is mostly latency. So it is timed at two sizes, which tells that
#: from the part that grows: the rows of a layer, and those of a square matrix.
LAYERS, MATRICES = (16_000, 256_000), (2000, 6000)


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
        float(compute().flatten()[0])  # which waits for the device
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


def _layer_seconds(device: torch.device, rows: int) -> float:
    h, weight = _noise(device, rows, 128), _noise(device, 128, 128)
    out = torch.empty_like(h)  # Fresh memory would add the kernel's page faults, which vary.
    return _shortest(lambda: torch.mm(h, weight, out=out).relu_().mul_(h).add_(h), 30)


def _product_seconds(device: torch.device, rows: int) -> float:
    x = _noise(device, rows, rows).half()
    return _shortest(lambda: symmetric_product(x, x, 1, x, 0), 3)


def _eigh_seconds(device: torch.device, rows: int) -> float:
    matrix = _noise(device, rows, rows)
    matrix = matrix + matrix.T
    # On a CPU it is too long to fit between two turns of other programs.
    clock = time.thread_time if device == CPU else time.perf_counter
    torch.linalg.eigh(matrix[: rows // 3, : rows // 3])  # loads the library
    started = clock()
    float(torch.linalg.eigh(matrix)[0].sum())
    return clock() - started


def _growth(seconds: Sequence[float], works: Sequence[float]) -> float:
    """The slope between two sizes. Noise can hide it, so it keeps a tenth of the larger's ratio."""
    return max((seconds[1] - seconds[0]) / (works[1] - works[0]), 0.1 * seconds[1] / works[1])


def _of_cpu() -> tuple[float, ...]:
    arithmetic = _layer_seconds(CPU, 1000) / (1000 * ROW)
    decomposing = _eigh_seconds(CPU, 1000) / eigh_work(1000).sum()
    return _serial(), arithmetic, decomposing, decomposing, arithmetic, arithmetic


def _of_gpu(device: torch.device) -> tuple[float, ...]:
    layers = [_layer_seconds(device, rows) for rows in LAYERS]
    products = [_product_seconds(device, rows) for rows in MATRICES]
    decompositions = [_eigh_seconds(device, rows) for rows in MATRICES]
    parts = [(eigh_work(rows) @ EIGH, eigh_work(rows) @ EIGH_STEPS) for rows in MATRICES]
    return (
        _serial(),
        _growth(layers, [rows * ROW for rows in LAYERS]),
        *nnls(np.array(parts), np.array(decompositions))[0],
        _growth(products, [product_work(rows).sum() for rows in MATRICES]),
        _layer_seconds(CPU, 1000) / (1000 * ROW),
    )


@functools.cache
@full_precision()
def slowness(device: torch.device, threads: int) -> tuple[float, ...]:
    """Probe the device, in the order of `KINDS`. It takes well under a second on a CPU."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return tuple(map(float, _of_cpu() if device == CPU else _of_gpu(device)))
    finally:
        torch.set_num_threads(before)
        torch.cuda.empty_cache()  # the command outlives the probe, beside its workers
