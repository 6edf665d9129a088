import numpy as np
import pytest
import scipy.linalg

from lfr.core.graph import Flips, adjacency_of
from lfr.spectrum import theory
from tests.helpers import random_graph, star_flips


@pytest.mark.parametrize("seed", range(5))
def test_shifts_are_the_derivative_of_the_exact_eigenvalues(seed):
    graph = random_graph(seed, degree=8)
    flips = Flips.of([graph.edges[seed], *star_flips(graph, 59, 3, seed).pairs])
    before, step = graph.adjacency.toarray().astype(float), 1e-6
    after = before + step * (graph.flip(flips).adjacency.toarray() - before)
    exact = [scipy.linalg.eigvalsh(a, np.diag(a.sum(1)))[::-1] for a in (before, after)]
    pairs = theory.Eigenpairs.of(graph)
    np.testing.assert_allclose(pairs.values, exact[0], atol=1e-12)
    shifts = theory.first_order_shifts(pairs, graph, flips)
    np.testing.assert_allclose(shifts, (exact[1] - exact[0]) / step, atol=1e-6)


def test_shifts_track_a_whole_flip():
    graph = random_graph(0, degree=20)
    flips = star_flips(graph, 0, 1)
    exact = theory.eigenvalues(graph.flip(flips)) - theory.eigenvalues(graph)
    shifts = theory.first_order_shifts(theory.Eigenpairs.of(graph), graph, flips)
    assert np.corrcoef(shifts, exact)[0, 1] > 0.7


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_inside_the_intervals_the_low_frequency_moves_less(seed, count):
    graph = random_graph(seed, degree=8)
    strangers = np.setdiff1d(range(1, 60), graph.neighbours(0))
    partners = (graph.neighbours(0) if seed % 2 else strangers)[:count]
    flips, pairs = Flips.of([(0, partner) for partner in partners]), theory.Eigenpairs.of(graph)
    assert adjacency_of(flips.pairs, 60).nnz == 2 * count
    low, high = (
        pairs.take((pairs.values > 0) & (pairs.values < 0.999)),
        pairs.take(pairs.values < 0),
    )
    moves_low, moves_high = (abs(theory.first_order_shifts(p, graph, flips)) for p in (low, high))
    less, inside = moves_low[:, None] < moves_high, theory.in_robust_interval(low, high, flips)
    assert inside.any()
    assert not less.all()
    assert less[inside].all()
    first = theory.meets_theorem_1(low, high, flips)
    assert inside[first].all()
    if count == 1:  # under the paper's assumption the interval is exact
        assumed = high.terms(0, partners[0])[1] >= 0
        assert (inside == less)[:, assumed].all()
        assert first.any()


def test_absolute_against_relative_change():
    before, after = np.array([0.9, 0.01, 0]), np.array([0.8, 0.02, 0.1])
    np.testing.assert_allclose(theory.absolute_change(before, after), [0.1, 0.01, 0.1])
    np.testing.assert_allclose(theory.relative_change(before, after), [1 / 9, 1, np.nan])
