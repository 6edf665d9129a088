"""The weighted median of many overlapping sets, with one sort for all of them."""

import numpy as np
import scipy.sparse as sp

from lfr.numerics.jit import kernel


@kernel()
def _sweep(
    order: np.ndarray,
    starts: np.ndarray,
    readers: np.ndarray,
    weights: np.ndarray,
    halves: np.ndarray,
) -> np.ndarray:
    """Visit the values from below; a set's median is where half of its weight has been seen."""
    found = np.zeros((len(order), len(halves)), np.int64)
    for column in range(len(order)):
        left = halves.copy()
        for node in order[column]:
            for entry in range(starts[node], starts[node + 1]):
                reader = readers[entry]
                left[reader] -= weights[entry]
                if left[reader] <= 0:
                    found[column, reader], left[reader] = node, np.inf
    return found


def median_rows(transposed: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """[N, H]: for each row of S and column of `values` [N, H], the row that holds the median."""
    halves = transposed.sum(axis=0, dtype=np.float64) / 2
    order = np.argsort(values.T, axis=1)
    return _sweep(order, transposed.indptr, transposed.indices, transposed.data, halves).T
