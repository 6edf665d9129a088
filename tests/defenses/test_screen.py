import numpy as np
import torch

from lfr.core.graph import Flips
from lfr.defenses import LFRScreen, NoDefense, embedding
from lfr.defenses.tuning import candidates
from tests.helpers import dense, dense_normalized, random_graph, task_of


def test_its_first_candidate_is_the_plain_backbone(graph):
    task = task_of(graph)
    assert torch.equal(candidates(LFRScreen())[0].fit(task).logits, NoDefense().fit(task).logits)


def test_it_removes_edges_between_classes_and_keeps_the_others():
    graph = random_graph(0, nodes=300, features=90)
    poisoned = graph.flip(Flips.of([(node, node + 100) for node in range(100)]))
    operator = LFRScreen(min_score=0.1, neighbour_weight=0).propagation(task_of(poisoned))
    kept, across = operator.kept_edges()[0], np.diff(graph.labels[poisoned.edges])[:, 0] != 0
    assert kept[~across].mean() > 0.9
    assert kept[across].mean() < 0.15


def test_neighbours_in_blocks_equal_brute_force(monkeypatch):
    monkeypatch.setattr("lfr.numerics.neighbours.SIMILARITIES_AT_ONCE", 500)
    points = embedding.centred(torch.randn(70, 5, generator=torch.Generator().manual_seed(0)))
    nearest = torch.cdist(points, points).argsort(1)[:, 1:4]
    expected = torch.zeros(70, 70).scatter_(1, nearest, 1.0)
    found = dense(embedding.nearest_neighbours(points, 3).as_matrix())
    assert torch.equal(found, expected.maximum(expected.T))


def test_the_low_pass_is_personalised_pagerank(graph, monkeypatch):
    monkeypatch.setattr(embedding, "STEPS", 200)
    h = embedding.centred(embedding.embed(graph.features).rows)
    exact = torch.linalg.solve(torch.eye(60) - 0.85 * dense_normalized(dense(graph.adjacency)), h)
    found = embedding.low_pass(embedding.WeightedGraph.whole(graph, h.device), h)
    torch.testing.assert_close(found, embedding.centred(exact), atol=1e-4, rtol=0)
