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
from lfr.spectrum.density import PROBES, Density, mapped

#: Tighter than promised, which leaves room for later updates of the basis.
TARGET_RESIDUAL = TOLERANCE / 4
MAX_ROUNDS = 40
CPU_PANEL = 32  # columns filtered at a time, so that they stay in the cache


def _filter(matrix: Tensor, block: Tensor, degree: int) -> None:
    """Replace `block` by T_degree(matrix) block, with unit columns."""
    for panel in block.split(CPU_PANEL if block.is_cpu else block.shape[1], 1):
        previous = panel.clone(memory_format=torch.contiguous_format)
        current = multiply(matrix, previous)
        for _ in range(degree - 1):
            torch.addmm(previous, matrix, current, beta=-1, alpha=2, out=previous)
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
    cut = Density(operator, block[:, :PROBES].sign()).eigenvalue(width)
    for done in bar(range(MAX_ROUNDS), "spectrum"):
        cut = min(max(cut, 0.01), 1.9)
        # Eigenvalue 0 grows fastest; past e^12 over the rest, float32 would lose them. Once the
        # columns are nearly eigenvectors, little of it is left in them to grow.
        growth = math.acosh((2 + cut) / (2 - cut))
        _filter(mapped(operator, cut, device), block, max(2, int((18 if done else 12) / growth)))
        orthonormal = torch.linalg.qr(block).Q.contiguous()
        values, rotation = eigh(orthonormal.T @ multiply(matrix, orthonormal))
        block = orthonormal @ rotation
        basis = Basis(values, block).take(slice(count))
        if basis.residual(operator) < TARGET_RESIDUAL:
            return basis
        cut = max(float(values[-1]), float(values[count - 1]) + 0.02)
    return None
