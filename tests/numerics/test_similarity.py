import tracemalloc

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import adjacency_of
from lfr.numerics.similarity import overlap


def test_rows_of_any_lengths():
    rng = np.random.default_rng(0)
    held = rng.random((40, 400)) < rng.choice([0, 0.005, 0.05, 0.9], (40, 1))
    matrix = sp.csr_array(held.astype(float))
    matrix.data[::7] = 0
    u, v = rng.integers(40, size=(2, 900))
    present = matrix.toarray() != 0
    assert overlap(matrix, u, v).tolist() == (present[u] & present[v]).sum(1).tolist()


def test_memory_is_linear_in_a_hubs_degree():
    leaves = np.arange(1, 6001)
    star = adjacency_of(np.array([*np.column_stack([0 * leaves, leaves]), [1, 2]]), 6001)
    tracemalloc.start()
    shared = overlap(star, *star.nonzero())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shared.sum() == 6  # the one triangle's edges, both ways
    assert peak < 1000 * len(leaves)
