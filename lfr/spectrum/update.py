"""The lowest eigenpairs after a few flips, from those before.

L′ − L is zero outside the rows and columns of the flips' end nodes, so it has a low rank r. Split a
new eigenvector into its part in the old lowest K eigenvectors and the rest. The rest is
(L − μ)⁻¹ applied to a vector in the range of L′ − L, which a short block Krylov sequence from that
range captures, since L − μ is well conditioned there. Rayleigh-Ritz on both gives the new pairs.
"""

import math

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.numerics.dense import DenseMatrix, matmul
from lfr.numerics.eigh import eigh
from lfr.numerics.sparse import SparseMatrix, multiply
from lfr.runtime.resources import full_precision
from lfr.spectrum.basis import TOLERANCE, Basis, laplacian

#: How far past the wanted eigenvalues the old vectors reach, where enough are known.
WANTED_GAP = 0.08


def _new_directions(block: Tensor, near: DenseMatrix, far: Tensor) -> Tensor:
    """An orthonormal basis of what `block` adds to the orthonormal `near` and `far`."""
    for _ in range(2):  # the second pass removes what rounding left of the first
        block = block - (near @ near.transposed_times(block[None].contiguous()))[0]
        block = block - matmul(far[None], matmul(far.T[None], block[None]))[0]
        directions, lengths, _ = torch.linalg.svd(block, full_matrices=False)
        block = directions[:, lengths > 1e-5]
    return block


@full_precision()
def updated_eigenpairs(
    old: Basis, before: sp.csr_array, after: sp.csr_array, count: int
) -> Basis | None:
    """The `count` lowest pairs of `after`, given `old`, some more of the lowest of `before`.

    None when solving afresh is cheaper, or when the result misses the tolerance.
    """
    ends = np.unique((before != after).nonzero()[0])
    if not len(ends):
        return old.take(slice(count))
    size, rank, device = before.shape[0], 2 * len(ends), old.vectors.device
    if count + rank >= len(old.values):
        return None
    highest = float(old.values[count + rank - 1])  # by interlacing, no wanted value exceeds it
    reach = min(int((old.values < highest + WANTED_GAP).sum()), len(old.values) - 1)
    edge = float(old.values[reach])
    steps = math.ceil(4.5 * math.sqrt(max(2 - edge, 1e-2) / max(edge - highest, 1e-6)))
    if reach + len(ends) * steps > min(0.8 * size, 2 * reach + 1000):
        return None

    near, operator = old.take(slice(reach)), laplacian(after)
    change = (operator - laplacian(before))[ends]  # [ends, N]
    units = sp.eye_array(size, format="csr")[ends]
    block = torch.as_tensor(sp.vstack([units, change]).T.toarray()).to(near.vectors).contiguous()
    matrix, far = SparseMatrix(operator, device).csr, block[:, :0]
    # Vᵀ (L′ − L) V, from the changed rows, the changed columns, and less their crossing.
    at_ends, moved = (block.T @ near.vectors).chunk(2)
    crossing = torch.as_tensor(change[:, ends].toarray()).to(at_ends)
    half = at_ends.T @ (moved - crossing @ at_ends / 2)
    near_near = near.values.diag() + half + half.T
    # The changed rows are multiples of L′'s own but at the ends, so the sequence reaches them.
    block, known = block[:, : len(ends)], DenseMatrix(near.vectors[None])
    for _ in range(2):
        for _ in range(steps + 1):
            if not block.shape[1]:
                break
            block = _new_directions(block, known, far)
            far = torch.cat([far, block], 1)
            block = multiply(matrix, block) if block.shape[1] else block
        image = multiply(matrix, far) if far.shape[1] else far
        coupling = known.transposed_times(image[None])[0]
        projected = torch.cat(
            [torch.cat([near_near, coupling], 1), torch.cat([coupling.T, far.T @ image], 1)]
        )
        small = Basis(*eigh(projected)).take(slice(count))
        vectors = (known @ small.vectors[None, :reach])[0].addmm_(far, small.vectors[reach:])
        basis = Basis(small.values, vectors)
        if basis.residual(operator) < TOLERANCE:
            return basis
    return None
