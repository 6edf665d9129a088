from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist

from lfr.attacks import PGD, RandomFlips
from lfr.core.graph import Flips
from lfr.defenses import GARNET
from lfr.models import GAT, GCN, RobustGCN
from lfr.numerics import nearest
from lfr.robustness import assess
from lfr.robustness.victim import on_whole_edges
from lfr.runtime.resources import CPU
from lfr.training.counting import kept_edges
from tests.helpers import dense, dense_normalized, every, random_graph, split_of, task_of, victim_on

GRAPH = random_graph(0, nodes=120)


def formula(graph, rank, count, threshold, with_features):
    a = dense_normalized(dense(graph.adjacency, torch.float64), 0).numpy()
    u, s, vt = np.linalg.svd(a)
    left, right = (side[:, :rank] * s[:rank] ** 0.5 for side in (u, vt.T))
    if with_features:
        left, right = (np.hstack([side, a @ a @ graph.features / 2]) for side in (left, right))
    near = np.zeros(a.shape, bool)
    np.put_along_axis(near, cdist(left, left).argsort(1)[:, 1 : count + 1], True, 1)
    weights = left @ right.T
    return weights * (near | near.T) * (weights > threshold)


def rebuilt(defense, graph):
    operator = defense.propagation(task_of(graph))
    return (operator.adjacency() @ torch.eye(graph.num_nodes)[None])[0].numpy(), operator


@pytest.mark.parametrize(("with_features", "threshold"), [(False, 0.01), (True, 0.3)])
@pytest.mark.parametrize("rank", [12, 40])
def test_its_graph_follows_the_formula(rank, with_features, threshold):
    settings = {"threshold": threshold, "with_features": with_features}
    ours, operator = rebuilt(GARNET(dimensions=rank, neighbours=9, **settings), GRAPH)
    expected = formula(GRAPH, rank, 9, **settings)
    assert (
        0
        < np.count_nonzero(expected)
        < np.count_nonzero(formula(GRAPH, rank, 9, -9, with_features))
    )
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert (
        kept_edges(operator, [GRAPH])[0].tolist() == (expected[tuple(GRAPH.edges.T)] > 0).tolist()
    )


def test_small_components_keep_their_edges_and_use_up_no_rank():
    triangles = [np.ones((3, 3)) - np.eye(3)] * 20
    adjacency = sp.block_diag([GRAPH.adjacency, *map(sp.csr_array, triangles)], "csr", np.float32)
    graph = replace(random_graph(0, nodes=180), adjacency=adjacency)
    defense = GARNET(dimensions=12, neighbours=9, with_features=False)
    expected = sp.block_diag([formula(GRAPH, 12, 9, 3e-4, False), adjacency[120:, 120:] / 2])
    np.testing.assert_allclose(rebuilt(defense, graph)[0], expected.toarray(), atol=1e-5)


def test_the_index_finds_the_nearest_rows_and_never_a_rows_own(monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2000, 16), np.float32) * rng.random((2000, 1), np.float32)
    expected = cdist(rows, rows).argsort(1)[:, 1:11]
    exact = nearest.nearest(torch.tensor(rows), 10).numpy()
    assert (np.sort(exact) == np.sort(expected)).mean() > 0.999
    monkeypatch.setattr(nearest, "is_exact", lambda size: False)
    found = nearest.nearest(torch.tensor(rows), 10).numpy()
    assert (found[:, :, None] == expected[:, None]).any(2).mean() > 0.98
    assert (found != np.arange(2000)[:, None]).all()


@pytest.mark.parametrize("backbone", [GCN, GAT, RobustGCN])
@pytest.mark.parametrize("with_features", [False, True])
def test_its_relaxation_is_the_real_model_on_any_whole_graph(backbone, with_features):
    defense = GARNET(dimensions=12, neighbours=9, with_features=with_features)
    victim = victim_on(GRAPH, defense, task_of(GRAPH, backbone(hidden=8, epochs=5)))
    flips = Flips.scrambling(GRAPH)
    logits = on_whole_edges(victim.relaxed(), flips.apply(GRAPH), CPU)
    torch.testing.assert_close(logits, victim.predict(flips).logits)
    assert not torch.allclose(logits, victim.logits(), atol=1e-3)
    assert victim.relaxes_features


@pytest.mark.parametrize("with_features", [False, True])
def test_its_gradient_finds_far_more_harm_than_chance(with_features):
    graph = random_graph(0, nodes=200)
    defense = GARNET(dimensions=15, neighbours=9, with_features=with_features)
    victim = victim_on(graph, defense, task_of(graph, GCN(hidden=16, epochs=40)))
    attacks = PGD(mode="evasion", epochs=20, block_size=3000), RandomFlips(mode="evasion")
    adaptive, control = (assess(victim, attack).accuracy for attack in attacks)
    assert adaptive < control - 0.07


@pytest.mark.parametrize("name", ["sgc", "graph_unet", "sage", "rung", "gprgnn", "tagcn"])
def test_backbones_of_each_kind_learn_on_its_weighted_graph(name):
    backbone = every("backbone", hidden=16, epochs=30, lr=0.03)[name]
    fit = GARNET(dimensions=12, neighbours=9, with_features=True).fit(task_of(GRAPH, backbone))
    assert (fit.predictions[0] == GRAPH.labels)[split_of(GRAPH).test].mean() > 0.6
