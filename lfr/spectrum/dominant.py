"""The eigenpairs of A of largest magnitude, which are its truncated SVD."""

from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import LinearOperator, eigsh

from lfr.core.work import NS, SERIAL, Work
from lfr.runtime.randomness import generator

Factors = tuple[np.ndarray, np.ndarray]  # w [k] and U [N, k], in float64
#: The largest ‖Au − λu‖ / |λ| that a solver may leave: float32 rounding.
TOLERANCE = 1e-7
STEPS_PER_CHECK, MOST_STEPS = 12, 96
HIGHEST_POWER = 11


def _largest(values: np.ndarray, vectors: np.ndarray, rank: int) -> Factors:
    order = np.argsort(-np.abs(values), kind="stable")[:rank]
    return values[order], vectors[:, order]


def _lanczos(
    matrix: sp.csr_array,
    count: int,
    power: int,
    known: np.ndarray,
    rng: np.random.Generator,
    tolerance: float = 1e-8,
) -> Factors:
    """The dominant pairs that are orthogonal to the eigenvectors `known` [N, ·].

    An odd power of A has the same vectors, with values further apart. So it takes fewer steps.
    """

    def outside(h: np.ndarray) -> np.ndarray:
        return h - known @ (known.T @ h) if known.size else h

    def times(vector: np.ndarray) -> np.ndarray:
        vector = outside(vector)
        for _ in range(power):
            vector = matrix @ vector
        return outside(vector)

    operator = LinearOperator(matrix.shape, times, dtype=matrix.dtype)
    start, width = rng.standard_normal(len(known)), count + max(count // 2, 20)
    vectors = outside(eigsh(operator, count, v0=start, ncv=width, tol=tolerance)[1])
    return (vectors * (matrix @ vectors)).sum(0), vectors


def _with_all_copies(matrix: sp.csr_array, rank: int, power: int) -> Factors:
    """Lanczos may find only one copy of a repeated eigenvalue, so it starts again to look."""
    solve = partial(_lanczos, matrix, power=power, rng=generator(0, "svd"))
    values, vectors = solve(rank, known=np.zeros((matrix.shape[0], 0)))
    for _ in range(rank):
        least = np.abs(values).min() + TOLERANCE * np.abs(values).max()
        squares_left = np.square(matrix.data).sum() - np.square(values).sum()  # Σλ² = ‖A‖²
        if squares_left <= least**2 or abs(solve(1, known=vectors, tolerance=0.01)[0][0]) <= least:
            break
        more_values, more_vectors = solve(rank, known=vectors)
        values, vectors = _largest(
            np.append(values, more_values), np.hstack([vectors, more_vectors]), rank
        )
    return values, vectors


def _are_eigenpairs(matrix: sp.csr_array, factors: Factors) -> bool:
    values, vectors = factors
    residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)
    return bool((residuals <= TOLERANCE * np.abs(values)).all())


def truncate(adjacency: sp.csr_array, rank: int) -> Factors:
    """A_k = U diag(w) Uᵀ. For a symmetric A these are the eigenpairs of largest magnitude."""
    size, matrix = adjacency.shape[0], adjacency.astype(np.float64)
    if not matrix.nnz:
        return np.zeros(min(rank, size)), np.eye(size, min(rank, size))
    if 5 * rank < size:
        # An odd power, at which a step's products cost about as much as its orthogonalisation.
        power = min(HIGHEST_POWER, size * rank // (2 * matrix.nnz)) | 1
        found = _with_all_copies(matrix, rank, power)
        # Where the eigenvalues differ widely, their powers round the small ones away.
        return found if _are_eigenpairs(matrix, found) else _with_all_copies(matrix, rank, 1)
    return _largest(*np.linalg.eigh(matrix.toarray()), rank)


def truncation_work(nodes: int, rank: int) -> Work:
    return (nodes * rank * (150 + 2 * rank) if 5 * rank < nodes else 0.3 * nodes**3) * NS * SERIAL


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
    found = values[largest].numpy(), (space.T @ small[:, largest]).numpy()
    return found if _are_eigenpairs(matrix, found) else None
