import numpy as np
import pytest
import scipy.sparse as sp

from lfr.core.graph import adjacency_of, normalize
from lfr.spectrum.dominant import truncate
from tests.helpers import random_graph


def assert_truncation(matrix, rank):
    """Values, orthonormality and residuals, as tied vectors are not unique."""
    values, vectors = truncate(matrix, rank)
    expected = np.sort(np.abs(np.linalg.eigvalsh(matrix.toarray().astype(float))))[-rank:]
    np.testing.assert_allclose(np.sort(np.abs(values)), expected, atol=1e-7)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(rank), atol=1e-7)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-6)


def sparse_graph(seed, nodes):
    pairs = np.sort(np.random.default_rng(seed).integers(nodes, size=(2 * nodes, 2)))
    return adjacency_of(np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0), nodes)


@pytest.mark.parametrize("rank", [1, 10, 40, 90, 150])
@pytest.mark.parametrize("seed", range(3))
def test_a_truncation_has_the_eigenpairs_of_largest_magnitude(seed, rank):
    assert_truncation(sparse_graph(seed, 500), rank)
    assert_truncation(random_graph(seed, nodes=300).adjacency, rank)


@pytest.mark.parametrize("rank", [15, 50, 150])
@pytest.mark.parametrize("components", [2, 5, 12])
def test_every_component_has_its_eigenvalue_of_one(components, rank):
    parts = [sparse_graph(seed, 800 // components) for seed in range(components)]
    assert_truncation(normalize(sp.block_diag(parts, "csr")), rank)


@pytest.mark.parametrize("weight", [30, 3000])
def test_one_huge_eigenvalue_does_not_drown_the_others(weight):
    heavy = sp.csr_array(weight * (1 - np.eye(3)))
    assert_truncation(sp.block_diag([sparse_graph(0, 500), heavy], "csr"), 90)


@pytest.mark.parametrize("rank", [10, 50])
def test_equal_components_each_keep_their_eigenvalue(rank):
    cliques = [sp.csr_array(1 - np.eye(7))] * 30
    assert_truncation(sp.block_diag([sparse_graph(0, 400), *cliques], "csr"), rank)


@pytest.mark.parametrize("rank", [2, 3, 20])
@pytest.mark.parametrize("leaves", [1, 4, 8])
def test_a_rank_that_reaches_that_of_the_matrix_gives_the_matrix(leaves, rank):
    star = adjacency_of(np.array([(0, leaf + 1) for leaf in range(leaves)]), 300)
    values, vectors = truncate(star, rank)
    np.testing.assert_allclose(vectors * values @ vectors.T, star.toarray(), atol=1e-9)
