import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from lfr.defenses import NoDefense
from lfr.models import RobustGCN
from lfr.models.layers import Features
from lfr.models.weighted import WeightedGraph
from lfr.runtime.resources import CPU
from tests.helpers import dense, random_graph, task_of

GRAPH = random_graph(0, isolated=1)
SETTINGS = {"gamma": 0.7, "dropout": 0.0}


def deeprobusts(network, adjacency, noise):
    r_gcn = pytest.importorskip("deeprobust.graph.defense.r_gcn")
    model = r_gcn.RGCN(60, 30, 8, 3, beta1=0.01, beta2=0.002, **SETTINGS)
    for theirs, ours in zip((model.gc1, model.gc2), network.layers, strict=True):
        theirs.load_state_dict({"weight_miu": ours.of_mean[0], "weight_sigma": ours.of_variance[0]})
    model.features, model.gaussian = dense(GRAPH.features), SimpleNamespace(sample=lambda: noise)
    model.adj_norm1, model.adj_norm2 = (model._normalize_adj(adjacency, p) for p in (-0.5, -1))
    return model


@pytest.fixture
def task():
    return task_of(GRAPH, RobustGCN(hidden=8, kl_weight=0.01, l2_weight=0.002, **SETTINGS))


def test_a_training_step_equals_deeprobusts(task):
    network, propagate = task.network(), task.propagation()
    noise = torch.tensor(copy.deepcopy(network._rng).standard_normal((60, 3), np.float32))
    theirs, labels = deeprobusts(network, dense(GRAPH.adjacency), noise), torch.tensor(GRAPH.labels)
    logits = network(Features(GRAPH.features, 1, CPU), propagate, lambda h: h)[0]
    torch.testing.assert_close(logits.log_softmax(1), theirs())
    ours = cross_entropy(logits, labels) + network.further_loss(propagate, None)
    expected = theirs._loss(theirs(), labels)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        [gradient[0] for gradient in torch.autograd.grad(ours, [*network.parameters()])],
        torch.autograd.grad(expected, [*theirs.parameters()]),
    )


def test_a_prediction_and_its_edge_gradient_are_deeprobusts_without_noise(task):
    torch.manual_seed(0)
    network, ends = task.network(), torch.tensor(GRAPH.edges.T).long()
    shares = torch.rand(GRAPH.num_edges, requires_grad=True)
    weighted = WeightedGraph.of(torch.cat([ends, ends.flip(0)], 1), shares.repeat(2), 60)
    relaxed = NoDefense().relaxation(task, None)(weighted)
    half = torch.zeros(60, 60).index_put(tuple(ends), shares)
    ours = network(Features(GRAPH.features, 1, CPU), relaxed)[0].log_softmax(1)
    theirs = deeprobusts(network, half + half.T, torch.zeros(60, 3))()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(p[:, 0].sum(), shares) for p in (ours, theirs))
    )
