"""How alike two nodes' features are. An all-zero row is alike to nothing."""

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import row_indices

PAIRS_AT_ONCE = 50_000
#: From this ratio of two rows' lengths on, searching the longer beats going through it.
LOPSIDED = 16


def _dots(x: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    parts = [
        (x[u[start : start + PAIRS_AT_ONCE]] * x[v[start : start + PAIRS_AT_ONCE]]).sum(axis=1)
        for start in range(0, len(u), PAIRS_AT_ONCE)
    ]
    return np.concatenate([np.zeros(0), *parts])


def is_binary(features: sp.csr_array) -> bool:
    return bool((features.data == 1).all())


def _found_in(x: sp.csr_array, short: np.ndarray, long: np.ndarray) -> np.ndarray:
    """How many of each short row's columns its long row has, at no cost in that row's length."""
    keys = row_indices(x) * x.shape[1] + x.indices
    counts = np.zeros(len(short))
    for start in range(0, len(short), PAIRS_AT_ONCE):
        part = slice(start, start + PAIRS_AT_ONCE)
        rows = x[short[part]]
        pair = row_indices(rows)
        wanted = long[part][pair].astype(np.int64) * x.shape[1] + rows.indices
        found = keys[np.searchsorted(keys, wanted).clip(max=len(keys) - 1)] == wanted
        counts[part] = np.bincount(pair, found, rows.shape[0])
    return counts


def overlap(matrix: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """In how many columns both rows are non-zero. A pair costs as much as its shorter row."""
    x = matrix.astype(bool, copy=True)
    x.eliminate_zeros()
    x.sort_indices()
    sizes = np.diff(x.indptr)
    short, long = np.where(sizes[u] <= sizes[v], (u, v), (v, u))
    lopsided = sizes[long] > LOPSIDED * (sizes[short] + 1)
    counts = np.zeros(len(short))
    counts[~lopsided] = _dots(x, short[~lopsided], long[~lopsided])
    if lopsided.any():
        counts[lopsided] = _found_in(x, short[lopsided], long[lopsided])
    return counts


def jaccard(features: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """|x_u ∩ x_v| / |x_u ∪ x_v| over the non-zero features."""
    sizes = np.diff(features.indptr)
    shared = overlap(features, u, v)
    return shared / np.maximum(sizes[u] + sizes[v] - shared, 1)


def cosine(features: sp.csr_array, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    x = features.astype(np.float64)
    lengths = np.sqrt(x.power(2).sum(axis=1))
    return _dots(x, u, v) / np.maximum(lengths[u] * lengths[v], 1e-30)
