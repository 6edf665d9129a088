import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, elu
from torch_geometric import nn as pyg

from lfr.core.errors import Skipped
from lfr.defenses import LFR, SVD, FeaturesOnly, Jaccard, LFRRobust, LFRScreen, NoDefense
from lfr.models import APPNP, GAT, GCN, GRAND, MLP, RUNG, SAGE, SoftMedian, soft_median
from lfr.models.layers import Features
from lfr.models.weighted import WeightedGraph
from lfr.numerics import fused
from lfr.runtime.resources import CPU
from tests.helpers import dense, dense_normalized, random_graph, star_flips, task_of
from tests.robustness.test_assessment import victim_of

BASELINES = [GAT, SAGE, APPNP, RUNG, GRAND, SoftMedian]


@pytest.fixture
def graph():
    return random_graph(0, isolated=1)


def built(graph, backbone):
    task = task_of(graph, backbone)
    network = task.network()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network, network(Features(graph.features, 1, CPU), task.propagation())[0]


def perceptron(network, x):
    first, second = network.mlp.layers
    return ((x @ first.weight + first.bias).relu() @ second.weight + second.bias)[0]


def test_gat_equals_pygs(graph):
    (network, logits), h = built(graph, GAT(hidden=8, heads=2)), dense(graph.features)
    for hop, layer in enumerate(network.layers):
        conv = pyg.GATConv(h.shape[1], layer.sender.shape[2], layer.sender.shape[1])
        state = {"att_src": layer.sender, "att_dst": layer.receiver, "bias": layer.bias[0, 0]}
        conv.load_state_dict(state | {"lin.weight": layer.weight[0].T})
        h = conv(elu(h) if hop else h, graph.edge_index())
    torch.testing.assert_close(logits, h)


def test_sage_equals_pygs(graph):
    (network, logits), theirs = built(graph, SAGE(hidden=8)), pyg.GraphSAGE(30, 8, 2, 3)
    for layer, conv in zip(network.layers, theirs.convs, strict=True):
        state = {"lin_l.weight": layer.of_neighbours[0].T, "lin_l.bias": layer.bias[0, 0]}
        conv.load_state_dict(state | {"lin_r.weight": layer.weight[0].T})
    torch.testing.assert_close(logits, theirs(dense(graph.features), graph.edge_index()))


def test_appnp_equals_pygs(graph):
    network, logits = built(graph, APPNP(hidden=8))
    start = perceptron(network, dense(graph.features))
    torch.testing.assert_close(logits, pyg.APPNP(10, 0.1)(start, graph.edge_index()))


@pytest.mark.parametrize(("under_root", "power"), [("distance", 1), ("square", 2)])
def test_rung_follows_its_formula(graph, under_root, power):
    network, logits = built(graph, RUNG(hidden=8, gamma=0.2, under_root=under_root))
    f = start = perceptron(network, dense(graph.features))
    a = dense(graph.adjacency)
    degree = a.sum(1, keepdim=True) + 1
    for _ in range(10):
        ends = f / degree.sqrt()
        y = ((ends[:, None] - ends).norm(dim=2) ** power + 0.01).sqrt()
        w = (1 / (2 * y) - 1 / 0.4).clamp(min=0).fill_diagonal_(0)
        f = (w * dense_normalized(a) @ f + start / 9) / (
            (w * a).sum(1, keepdim=True) / degree + 1 / 9
        )
    torch.testing.assert_close(logits, f, atol=1e-4, rtol=1e-3)


def test_grand_follows_its_formula(graph):
    network, logits = built(graph, GRAND(hidden=8, steps=3, samples=2, input_dropout=False))
    x, a_hat = dense(graph.features), dense_normalized(dense(graph.adjacency))
    x, spread = x / x.sum(1, keepdim=True), sum(a_hat.matrix_power(k) for k in range(4)) / 4
    torch.testing.assert_close(logits, perceptron(network, spread @ x / 2))

    masks = torch.rand(2, 60, 1) < 0.5
    remaining, labels = list(masks), torch.tensor(graph.labels)

    def drop(h):
        return 2 * h * remaining.pop(0) if h.shape[2] == 1 else h

    def loss(logits):
        return cross_entropy(logits[0, :10], labels[:10])

    propagate = task_of(graph).propagation()
    first = network(Features(graph.features, 1, CPU), propagate, drop)
    samples = torch.stack([perceptron(network, spread @ (x * mask)) for mask in masks])
    sharp = samples.softmax(2).mean(0).square()
    distance = (samples.softmax(2) - sharp / sharp.sum(1, keepdim=True)).square().sum(2).mean()
    expected = (loss(samples[:1]) + loss(samples[1:])) / 2 + distance
    torch.testing.assert_close(loss(first) + network.further_loss(propagate, loss), expected)


def dense_soft_median(network, graph, a):
    pagerank = torch.linalg.inv(torch.eye(60) - 0.85 * dense_normalized(a))
    s = pagerank * (pagerank >= pagerank.topk(9)[0][:, -1:])
    s, h = s / s.sum(1, keepdim=True), dense(graph.features)
    for hop, layer in enumerate(network.layers):
        h = (h.relu() if hop else h) @ layer.weight[0]
        values, order = h.sort(0)
        median = values.gather(0, (s[:, order].cumsum(1) < 0.5).sum(1))
        distance = (median[:, None] - h).square().sum(2).clamp(min=1e-6).sqrt()
        weights = (-distance / (0.5 * h.shape[1] ** 0.5)).softmax(1) * s
        h = weights / weights.sum(1, keepdim=True) @ h + layer.bias[0]
    return h


@pytest.mark.parametrize("compiled", [False, True])
def test_soft_median_and_its_edge_gradient_follow_the_formula(compiled, monkeypatch):
    monkeypatch.setattr(fused, "pays", lambda *_: compiled)
    monkeypatch.setattr(soft_median, "SPARSE_UP_TO", 60)
    torch.manual_seed(0)
    graph = random_graph(0)
    network, logits = built(graph, SoftMedian(hidden=8, neighbours=9))
    expected = dense_soft_median(network, graph, dense(graph.adjacency))
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)
    shares, ends = (
        torch.ones(graph.num_edges, requires_grad=True),
        torch.tensor(graph.edges.T).long(),
    )
    weighted = WeightedGraph.of(torch.cat([ends, ends.flip(0)], 1), shares.repeat(2), 60)
    relaxed = NoDefense().relaxation(task_of(graph), None)(weighted)
    half = torch.zeros(60, 60).index_put(tuple(ends), shares)
    both = (
        network(Features(graph.features, 1, CPU), relaxed),
        dense_soft_median(network, graph, half + half.T),
    )
    gradients = (torch.autograd.grad(each.square().sum(), shares) for each in both)
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-2)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", BASELINES)
def test_a_baseline_learns_under_each_defense_that_gives_it_a_graph(graph, backbone):
    settings = backbone(hidden=16, epochs=25, lr=0.05)
    screen = LFRScreen(min_score=0.1, neighbour_weight=0.25)
    for defense in (
        NoDefense(),
        Jaccard(threshold=0.02),
        LFR(d=20),
        screen,
        LFRRobust(strictness=1),
    ):
        victim = victim_of(graph, defense, settings)
        assert victim.problem.score(victim.logits()) > 0.5, defense
        victim.relaxed()  # which checks itself against the real model
    if backbone not in (APPNP, GRAND):
        with pytest.raises(Skipped, match="has its own aggregation"):
            SVD(rank=10).fit(task_of(graph, settings))


@pytest.mark.parametrize("backbone", [GCN, MLP])
def test_no_edge_reaches_the_floor_or_the_weights_of_lfr_robust(graph, backbone):
    settings, flips = backbone(hidden=8, epochs=10), star_flips(graph, 0, 30)
    floor = victim_of(graph, FeaturesOnly(), settings)
    assert torch.equal(floor.refit(flips).logits, floor.predict(flips).logits)
    assert torch.equal(floor.predict(flips).logits, floor.logits())
    robust = victim_of(graph, LFRRobust(strictness=1, neighbour_weight=1), settings)
    assert torch.equal(robust.refit(flips).logits, robust.predict(flips).logits)
    assert not torch.allclose(robust.predict(flips).logits, robust.logits())


def test_lfr_robust_follows_its_formula(graph):
    task = task_of(graph)
    defense = LFRRobust(strictness=2, neighbour_weight=0.3)
    fit, a = defense.fit(task), dense(graph.adjacency)
    known, labels = fit.channel.propagation.guides, torch.eye(3)[graph.labels[task.train]]
    seen, k = known.low[task.train], dense_normalized(dense(known.neighbours().as_matrix()))
    ridge = torch.linalg.solve(
        seen.T @ seen + torch.eye(seen.shape[1]), seen.T @ (labels - labels.mean(0))
    )
    p = (FeaturesOnly().fit(task).logits[0].softmax(1) + (known.low @ ridge / 0.12).softmax(1)) / 2
    p[task.train], anchor = labels, torch.full((60, 1), 0.8)
    anchor[task.train] *= 4
    likeness = 0.4 + 1.2 * ((known.embedding @ known.embedding.T - 0.15) / 0.1).sigmoid()
    q = p
    for _ in range(10):
        unit, sent = q / q.norm(dim=1, keepdim=True), q**2 / (q**2).sum(1, keepdim=True)
        w = a * likeness * (1 + (a @ a > 0)) * (0.03 + (unit @ unit.T) ** 2)
        q = (w @ sent + 0.3 * k @ sent + anchor * p) / (w.sum(1, keepdim=True) + 0.3 + anchor)
    np.testing.assert_allclose(fit.logits[0].exp(), q + 1e-4, atol=1e-4)
