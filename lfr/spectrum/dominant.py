"""The eigenpairs of A of largest magnitude, which are its truncated SVD."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh

from lfr.core.work import NS, SERIAL, Work
from lfr.runtime.randomness import generator

Factors = tuple[np.ndarray, np.ndarray]  # w [k] and U [N, k], in float64
#: The largest ‖Au − λu‖ / |λ| that an update may leave: float32 rounding.
TOLERANCE = 1e-7
STEPS_PER_CHECK, MOST_STEPS = 12, 96


def truncate(adjacency: sp.csr_array, rank: int) -> Factors:
    """A_k = U diag(w) Uᵀ. For a symmetric A these are the eigenpairs of largest magnitude."""
    size, matrix = adjacency.shape[0], adjacency.astype(np.float64)
    if not matrix.nnz:
        return np.zeros(min(rank, size)), np.eye(size, min(rank, size))
    if 5 * rank < size:
        return eigsh(matrix, rank, v0=generator(0, "svd").standard_normal(size), tol=1e-8)
    values, vectors = np.linalg.eigh(matrix.toarray())
    largest = np.argsort(-np.abs(values), kind="stable")[:rank]
    return values[largest], vectors[:, largest]


def truncation_work(nodes: int, rank: int) -> Work:
    return (nodes * rank * (100 + 6 * rank) if 5 * rank < nodes else 0.3 * nodes**3) * NS * SERIAL


def updated(old: Factors, before: sp.csr_array, after: sp.csr_array, rank: int) -> Factors | None:
    """`truncate(after, rank)` from `old`, a longer truncation of `before`; None if that fails.

    Flips at one node change A by rank 2, however many they are. Rayleigh-Ritz on the old vectors
    and a Krylov sequence from the range of that change gives the new pairs.
    """
    change = (after - before).astype(np.float64)
    ends = np.unique(change.nonzero()[0])
    moved, directions = np.linalg.eigh(change[ends][:, ends].toarray())
    directions = directions[:, np.abs(moved) > 1e-9]
    if rank + directions.shape[1] > len(old[0]):  # by interlacing, a wanted pair could be missed
        return None
    matrix, known = after.astype(np.float64), len(old[0])
    space = torch.empty(
        known + MOST_STEPS * directions.shape[1], matrix.shape[0], dtype=torch.float64
    )
    space[:known] = torch.as_tensor(old[1].T)
    block = space.new_zeros(directions.shape[1], matrix.shape[0])
    block[:, ends] = torch.as_tensor(directions.T)
    for step in range(1, MOST_STEPS + 1):
        for _ in range(2):  # the second pass removes what rounding left of the first
            block = block - block @ space[:known].T @ space[:known]
            _, lengths, block = torch.linalg.svd(block, full_matrices=False)
            block = block[lengths > 1e-10]
        space[known : known + len(block)] = block
        known += len(block)
        block = torch.as_tensor(matrix @ block.numpy().T).T
        if step % STEPS_PER_CHECK == 0 and (found := _converged(matrix, space[:known], rank)):
            return found
    return None


def _converged(matrix: sp.csr_array, space: torch.Tensor, rank: int) -> Factors | None:
    values, small = torch.linalg.eigh(space @ torch.as_tensor(matrix @ space.numpy().T))
    largest = values.abs().argsort(descending=True, stable=True)[:rank]
    w, u = values[largest].numpy(), (space.T @ small[:, largest]).numpy()
    residuals = np.linalg.norm(matrix @ u - u * w, axis=0)
    return (w, u) if (residuals <= TOLERANCE * np.abs(w)).all() else None
