"""Pro-GNN's shrinkage by products, against a float64 SVD."""

import pytest
import torch

from lfr.core.errors import Diverged
from lfr.defenses import ProGNN
from lfr.defenses.prognn import ProGNNRun
from lfr.numerics import shrinkage
from lfr.numerics.shrinkage import ERROR, by_products, norm_bound
from tests.helpers import TINY, random_graph, run, task_of

TAU = 0.015


def by_svd(matrix):
    left, values, right = torch.linalg.svd(matrix.double())
    return (left * (values - TAU).clamp(min=0) @ right).float()


def adjacency(degree, nodes=150):
    return torch.as_tensor(random_graph(0, nodes=nodes, degree=degree).adjacency.toarray())


@pytest.mark.parametrize("norm", [0.01, 0.2175, 0.22, 5, 15.2, 22.5, 120, 1000])
def test_every_singular_value_is_within_the_stated_error(norm, monkeypatch):
    monkeypatch.setitem(shrinkage.BAND_ROWS, "cpu", 70)
    near_zero = torch.linspace(-1, 1, 100) * min(norm, 3 * TAU)
    values = torch.cat([near_zero, torch.linspace(-norm, norm, 100)])
    vectors = torch.linalg.qr(torch.randn(200, 200, generator=torch.manual_seed(0)))[0]
    rotated = vectors * values @ vectors.T
    for given in (values.diag(), (rotated + rotated.T) / 2):  # the first meets its norm's bound
        ours = given.clone()
        by_products(ours, TAU)
        assert torch.equal(ours, ours.T)
        rounding = 2e-7 * norm
        assert torch.linalg.matrix_norm(ours - by_svd(given), 2) < ERROR * TAU + rounding


@pytest.mark.parametrize("degree", [1, 30])
def test_half_precision_takes_off_nearly_the_same(degree):
    given = adjacency(degree)
    ours, exact = given.clone(), by_svd(given)
    by_products(ours, TAU, torch.float16)
    assert (ours - exact).norm() < 0.05 * (given - exact).norm()


def test_the_bound_is_above_the_norm_and_near_it_for_a_graph():
    star = torch.zeros(60, 60)
    star[0, 1:50] = star[1:50, 0] = 1  # bipartite, beside isolated nodes
    for matrix in (star, adjacency(2), adjacency(30)):
        assert 0.9999 < norm_bound(matrix) / torch.linalg.matrix_norm(matrix, 2) < 1.5
    for seed in range(20):
        signed = torch.randn(9, 9, generator=torch.manual_seed(seed))
        assert norm_bound(signed + signed.T) > torch.linalg.matrix_norm(signed + signed.T, 2)


def test_it_never_diverges_in_silence(monkeypatch):
    with pytest.raises(Diverged):
        by_products(torch.full((3, 3), torch.nan), TAU)
    given = adjacency(30)
    kept = given.clone()
    monkeypatch.setattr(shrinkage, "norm_bound", lambda matrix: 5.0)
    with pytest.raises(Diverged, match="shrinkage=eigh"):
        by_products(given, TAU)
    assert torch.equal(given, kept)


def test_the_learned_graph_stays_within_a_percent(graph):
    runs = [ProGNNRun(ProGNN(shrinkage=way), task_of(graph)) for way in ("eigh", "products")]
    for training in runs:
        for epoch in range(60):
            training.epoch(epoch)
    exact, ours = (training.structure.matrix for training in runs)
    assert 0 < (ours - exact).norm() < 0.01 * exact.norm()


def test_its_rows_are_marked(tmp_path):
    command = [*TINY, "defense=prognn", "defense.epochs=2", "defense.shrinkage=eigh,products"]
    marks = run(tmp_path / "out", *command).results.set_index("defense.shrinkage").approximations
    assert marks.notna().to_dict() == {"eigh": False, "products": True}
