"""The dense inverse of a sparse positive definite matrix, from its sparse factors LDLᵀ."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from lfr.numerics.simd import LANES, compiled, load, splat, store

#: So many columns are solved for at once.
PANEL = 2 * LANES


@compiled
def _solve(
    lower: tuple[np.ndarray, np.ndarray, np.ndarray], diagonal: np.ndarray, x: np.ndarray
) -> None:
    """x [N, PANEL] ← (LDLᵀ)⁻¹ x, for L by columns and without its unit diagonal."""
    starts, rows, values = lower
    for i in range(len(x)):
        a, b = load(x, 2 * i), load(x, 2 * i + 1)
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            at, value = 2 * rows[entry], splat(values[entry])
            store(x, at, load(x, at) - value * a)
            store(x, at + 1, load(x, at + 1) - value * b)
    for i in range(len(x) - 1, -1, -1):
        scale = splat(1 / diagonal[i])
        a, b = load(x, 2 * i) * scale, load(x, 2 * i + 1) * scale
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            at, value = 2 * rows[entry], splat(values[entry])
            a, b = a - value * load(x, at), b - value * load(x, at + 1)
        store(x, 2 * i, a)
        store(x, 2 * i + 1, b)


def inverse_of(matrix: sp.sparray) -> np.ndarray:
    """[N, N] in float32. It takes N steps for each entry of L, where a dense inverse takes N³."""
    symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    factors = splu(sp.csc_array(matrix, dtype=np.float64), "MMD_AT_PLUS_A", **symmetric)
    lower, places = sp.tril(factors.L, -1, "csc").astype(np.float32), factors.perm_c
    parts, diagonal = (lower.indptr, lower.indices, lower.data), factors.U.diagonal()
    inverse = np.empty(factors.shape, np.float32)
    for start in range(0, len(places), PANEL):
        x, ones = np.zeros((len(places), PANEL), np.float32), places[start : start + PANEL]
        x[ones, np.arange(len(ones))] = 1
        _solve(parts, diagonal, x)
        inverse[:, start : start + PANEL] = x.take(places, 0)[:, : len(ones)]
    return inverse
