"""How alike two nodes' features are. An all-zero row is alike to nothing."""

import numpy as np
import scipy.sparse as sp

PAIRS_AT_ONCE = 50_000


def _dots(x: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    parts = [
        (x[u[start : start + PAIRS_AT_ONCE]] * x[v[start : start + PAIRS_AT_ONCE]]).sum(axis=1)
        for start in range(0, len(u), PAIRS_AT_ONCE)
    ]
    return np.concatenate([np.zeros(0), *parts])


def is_binary(features: sp.csr_array) -> bool:
    return bool((features.data == 1).all())


def overlap(matrix: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """In how many columns both rows are non-zero."""
    return _dots(matrix.astype(bool), u, v)


def jaccard(features: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """|x_u ∩ x_v| / |x_u ∪ x_v| over the non-zero features."""
    sizes = np.diff(features.indptr)
    shared = overlap(features, u, v)
    return shared / np.maximum(sizes[u] + sizes[v] - shared, 1)


def cosine(features: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    x = features.astype(np.float64)
    lengths = np.sqrt(x.power(2).sum(axis=1))
    return _dots(x, u, v) / np.maximum(lengths[u] * lengths[v], 1e-30)
