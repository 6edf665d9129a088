import numpy as np
import pytest
import scipy.sparse as sp
import torch

from lfr.core.graph import Flips, adjacency_of
from lfr.runtime.resources import CPU
from lfr.spectrum import solve, source
from lfr.spectrum.basis import laplacian
from lfr.spectrum.chebyshev import lowest_by_filtering
from lfr.spectrum.solve import lowest_eigenpairs
from lfr.spectrum.source import Spectra
from lfr.spectrum.twins import lowest_by_merging, twin_groups
from lfr.spectrum.update import updated_eigenpairs
from lfr.store import Store
from tests.helpers import dense, dense_normalized, random_graph, star_flips


def assert_lowest(basis, adjacency, count):
    """Values, orthonormality and residuals: never single vectors, which need not be unique."""
    size = adjacency.shape[0]
    operator = torch.eye(size) - dense_normalized(dense(adjacency, torch.float64), 0)
    u, values = basis.vectors.double(), basis.values.double()
    assert u.shape == (size, count)
    torch.testing.assert_close(values, torch.linalg.eigvalsh(operator)[:count], atol=2e-5, rtol=0)
    torch.testing.assert_close(u.T @ u, torch.eye(count).double(), atol=1e-4, rtol=0)
    assert (operator @ u - u * values).norm(dim=0).max() < 1e-4


def spider(legs):
    """Legs of two edges on one hub: its second eigenvalue repeats `legs` - 1 times."""
    pairs = [(0, leg) for leg in range(1, legs + 1)] + [(k, k + legs) for k in range(1, legs + 1)]
    return adjacency_of(np.array(pairs), 2 * legs + 1)


@pytest.mark.parametrize("count", [1, 5, 40, 100, 188])
def test_many_components_isolated_nodes_and_repeated_values(count):
    parts = [random_graph(0, isolated=5).adjacency] * 2 + [spider(8)] * 4
    order = np.random.default_rng(0).permutation(188)
    adjacency = sp.block_diag(parts, format="csr")[order][:, order]
    assert_lowest(lowest_eigenpairs(adjacency, count), adjacency, count)


@pytest.mark.parametrize(
    "adjacency", [random_graph(0, 700).adjacency, spider(300)], ids=["random", "spider"]
)
def test_filtering_finds_the_lowest(adjacency):
    assert_lowest(lowest_by_filtering(laplacian(adjacency), 50, CPU), adjacency, 50)


@pytest.mark.parametrize("count", [1, 20, 45, 75, 90])
def test_merging_twins_keeps_the_spectrum(count):
    original = np.concatenate([np.arange(60), np.random.default_rng(count).integers(12, size=30)])
    adjacency = random_graph(0).adjacency[original][:, original]
    assert len(set(twin_groups(laplacian(adjacency)))) <= 60
    assert_lowest(lowest_by_merging(laplacian(adjacency), count), adjacency, count)


def test_merging_a_graph_without_twins():
    assert_lowest(lowest_by_merging(laplacian(spider(5)), 50), spider(5), 11)


@pytest.mark.parametrize("seed", range(6))
def test_an_update_equals_a_fresh_decomposition(seed):
    graph = random_graph(seed, nodes=500, degree=1, isolated=4)
    old = lowest_eigenpairs(graph.adjacency, 500 if seed % 2 else 200)
    flips = [star_flips(graph, 499, 1), star_flips(graph, 7, 3), Flips(graph.edges[:2])][seed % 3]
    after = graph.flip(flips).adjacency
    assert_lowest(updated_eigenpairs(old, graph.adjacency, after, 100), after, 100)


def test_every_solver_survives_when_float32_does_not_converge(monkeypatch):
    """LAPACK fails so on some poisoned Citeseer graphs, but on which depends on the processor."""
    lapack = torch.linalg.eigh

    def only_float64(matrix):
        if matrix.dtype == torch.float32:
            raise torch.linalg.LinAlgError("The algorithm failed to converge")
        return lapack(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", only_float64)
    graph = random_graph(0, 700)
    before, after = graph.adjacency, graph.flip(star_flips(graph, 7, 1)).adjacency
    for basis in (
        lowest_eigenpairs(after, 50),
        lowest_by_filtering(laplacian(after), 50, CPU),
        lowest_by_merging(laplacian(after), 50),
        updated_eigenpairs(lowest_eigenpairs(before, 700), before, after, 50),
    ):
        assert basis.vectors.dtype == torch.float32
        assert_lowest(basis, after, 50)


@pytest.mark.slow
def test_updates_that_cut_through_coras_repeated_eigenvalue(real):
    graph = real("cora")
    poisoned = graph.flip(star_flips(graph, 0, 2))
    old = lowest_eigenpairs(graph.adjacency, 2708)
    assert int((old.values.abs() < 1e-5).sum()) == 78
    assert int(((old.values - 1).abs() < 1e-4).sum()) == 300
    updated = updated_eigenpairs(old, graph.adjacency, poisoned.adjacency, 1354)
    assert_lowest(updated, poisoned.adjacency, 1354)


def test_one_decomposition_serves_every_d_and_every_target(tmp_path):
    graph, store = random_graph(0, nodes=300), Store(tmp_path)
    for count in (15, 150):
        assert_lowest(Spectra(CPU, store.arrays).lowest(graph, count), graph.adjacency, count)
    for flips in (1, 100):  # the second is too large to update
        poisoned = graph.flip(star_flips(graph, 3, flips))
        basis = Spectra(CPU, store.arrays, near=graph).lowest(poisoned, 60)
        assert_lowest(basis, poisoned.adjacency, 60)
    assert len(list((store.root / "spectra").iterdir())) == 1


def test_a_large_graphs_basis_does_not_depend_on_what_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "ALWAYS_DENSE", 100)
    monkeypatch.setattr(solve, "ALWAYS_DENSE", 100)
    graph, spectra = random_graph(0, nodes=400), Spectra(CPU, Store(tmp_path).arrays)
    assert_lowest(spectra.lowest(graph, 200), graph.adjacency, 200)
    assert torch.equal(spectra.lowest(graph, 20).vectors, Spectra().lowest(graph, 20).vectors)
    assert_lowest(spectra.lowest(graph, 20), graph.adjacency, 20)
