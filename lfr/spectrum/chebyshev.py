"""The lowest eigenpairs of a large Laplacian, by Chebyshev-filtered subspace iteration.

A block method finds every copy of a repeated eigenvalue, which single-vector Lanczos does not.
"""

import math

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.numerics.eigh import eigh
from lfr.numerics.sparse import SparseMatrix, multiply
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.runtime.resources import full_precision
from lfr.spectrum.basis import TOLERANCE, Basis

#: Tighter than promised, which leaves room for later updates of the basis.
TARGET_RESIDUAL = TOLERANCE / 4
MAX_ROUNDS = 40
CPU_PANEL = 32  # columns filtered at a time, so that they stay in the cache


def _mapped(operator: sp.csr_array, cut: float, device: torch.device) -> Tensor:
    """The operator with its eigenvalues in [cut, 2] moved to [−1, 1]."""
    shift = (2 + cut) / 2 * sp.eye_array(operator.shape[0], format="csr")
    return SparseMatrix((operator - shift) / ((2 - cut) / 2), device).csr


def _quantile(operator: sp.csr_array, count: int, probes: Tensor) -> float:
    """Roughly the `count`-th eigenvalue, from a Chebyshev expansion of the spectral density."""
    mapped, order = _mapped(operator, 0.0, probes.device), np.arange(1, 120)
    previous, current, moments = probes, multiply(mapped, probes), []
    for _ in order:
        moments.append((probes * current).sum() / probes.shape[1])
        previous, current = current, 2 * multiply(mapped, current) - previous
    smoothed = torch.stack(moments).cpu().numpy() * np.sinc(order / len(order))
    angles = np.linspace(np.pi, 0, 1000)
    waves = 2 * np.sin(np.outer(angles, order)) / order
    below = ((np.pi - angles) * operator.shape[0] - waves @ smoothed) / np.pi
    return float(1 + np.cos(angles[np.argmax(below >= count)]))


def _filter(mapped: Tensor, block: Tensor, degree: int) -> None:
    """Replace `block` by T_degree(mapped) block, with unit columns."""
    for panel in block.split(CPU_PANEL if block.is_cpu else block.shape[1], 1):
        previous = panel.clone(memory_format=torch.contiguous_format)
        current = multiply(mapped, previous)
        for _ in range(degree - 1):
            torch.addmm(previous, mapped, current, beta=-1, alpha=2, out=previous)
            previous, current = current, previous
        panel.copy_(current / current.square().sum(0).sqrt())


@full_precision()
def lowest_by_filtering(operator: sp.csr_array, count: int, device: torch.device) -> Basis | None:
    """None if the iteration stalls."""
    size = operator.shape[0]
    width = min(size, count + count // 5 + 16)  # the extra columns open a gap to converge across
    rng = generator(0, "spectrum")
    block = torch.as_tensor(rng.standard_normal((size, width), np.float32), device=device)
    matrix = SparseMatrix(operator, device).csr
    cut = _quantile(operator, width, block[:, :16].sign())
    for done in bar(range(MAX_ROUNDS), "spectrum"):
        cut = min(max(cut, 0.01), 1.9)
        # Eigenvalue 0 grows fastest; past e^12 over the rest, float32 would lose them. Once the
        # columns are nearly eigenvectors, little of it is left in them to grow.
        growth = math.acosh((2 + cut) / (2 - cut))
        _filter(_mapped(operator, cut, device), block, max(2, int((18 if done else 12) / growth)))
        orthonormal = torch.linalg.qr(block).Q.contiguous()
        values, rotation = eigh(orthonormal.T @ multiply(matrix, orthonormal))
        block = orthonormal @ rotation
        basis = Basis(values, block).take(slice(count))
        if basis.residual(operator) < TARGET_RESIDUAL:
            return basis
        cut = max(float(values[-1]), float(values[count - 1]) + 0.02)
    return None
