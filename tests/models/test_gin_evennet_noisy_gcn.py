import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GINConv

from lfr.defenses import NoDefense, ProGNN
from lfr.models import GCN, GIN, EvenNet, NoisyGCN
from lfr.models.layers import Features
from lfr.models.weighted import WeightedGraph
from lfr.runtime.resources import CPU
from lfr.store import Store
from tests.helpers import dense, dense_normalized, random_graph, star_flips, task_of

GRAPH = random_graph(0, isolated=1)
X = dense(GRAPH.features)


def built(backbone):
    torch.manual_seed(0)
    network = task_of(GRAPH, backbone).network()
    for parameter in network.parameters():  # zero biases would hide mistakes
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def logits_of(network, propagation, *drop):
    return network(Features(GRAPH.features, 1, CPU), propagation, *drop)[0]


def two_layers(layers, h):
    first, second = layers
    return ((h @ first.weight + first.bias).relu() @ second.weight + second.bias)[0]


def gin(network, a):
    first, second = network.mlps
    h = two_layers(first, X + a @ X).relu()
    return two_layers(second, h + a @ h)


def evennet(network, a):
    p = dense_normalized(a, self_loops=0)
    spread = sum(gamma * p.matrix_power(2 * k) for k, gamma in enumerate(network.gamma[0]))
    return spread @ two_layers(network.mlp.layers, X)


def noisy_gcn(network, a, noise=0):
    first, second = network.convs
    a_hat = dense_normalized(a)
    h = (a_hat @ X @ first.weight + first.bias + noise).relu()
    return (a_hat @ h @ second.weight + second.bias)[0]


@pytest.mark.parametrize(
    ("backbone", "formula"), [(GIN, gin), (EvenNet, evennet), (NoisyGCN, noisy_gcn)]
)
def test_logits_and_edge_gradients_follow_the_formula(backbone, formula):
    task = task_of(GRAPH, backbone(hidden=8))
    network = built(task.backbone)
    expected = formula(network, dense(GRAPH.adjacency))
    torch.testing.assert_close(logits_of(network, task.propagation()), expected)

    ends = torch.tensor(GRAPH.edges.T).long()
    weights = torch.rand(GRAPH.num_edges, requires_grad=True)
    weighted = WeightedGraph.of(torch.cat([ends, ends.flip(0)], 1), weights.repeat(2), 60)
    half = torch.zeros(60, 60).index_put(tuple(ends), weights)
    ours = logits_of(network, NoDefense().relaxation(task, None)(weighted))
    both = ours, formula(network, half + half.T)
    gradients = [torch.autograd.grad(logits.square().sum(), weights) for logits in both]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("layers", [1, 3])
def test_gin_equals_pygs(layers):
    network = built(GIN(hidden=8, layers=layers))
    h = X
    for hop, mlp in enumerate(network.mlps):
        linears = [nn.Linear(*layer.weight[0].shape) for layer in mlp]
        conv = GINConv(nn.Sequential(linears[0], nn.ReLU(), linears[1]))
        for linear, layer in zip(linears, mlp, strict=True):
            linear.load_state_dict({"weight": layer.weight[0].T, "bias": layer.bias[0, 0]})
        h = conv(h.relu() if hop else h, GRAPH.edge_index())
    torch.testing.assert_close(logits_of(network, task_of(GRAPH).propagation()), h)


def test_evennet_starts_from_the_even_terms_of_pagerank():
    (gamma,) = task_of(GRAPH, EvenNet(alpha=0.2)).network().gamma.tolist()
    assert gamma == pytest.approx([0.2 * 0.8 ** (2 * k) for k in range(6)])


def test_noisy_gcn_adds_its_noise_before_the_first_relu_in_training():
    network = built(NoisyGCN(hidden=8, beta=0.3))
    noise = torch.tensor(copy.deepcopy(network.noise_rng).standard_normal((60, 8), np.float32))
    ours = logits_of(network, task_of(GRAPH).propagation(), lambda h: h)
    torch.testing.assert_close(ours, noisy_gcn(network, dense(GRAPH.adjacency), 0.3 * noise))


def test_noisy_gcn_without_noise_trains_as_a_gcn():
    plain, silent, noisy = (
        NoDefense().fit(task_of(GRAPH, kind(hidden=8, epochs=10, **settings))).logits
        for kind, settings in [(GCN, {}), (NoisyGCN, {"beta": 0}), (NoisyGCN, {})]
    )
    torch.testing.assert_close(silent, plain)
    assert not torch.allclose(noisy, plain, atol=1e-3)


def test_noisy_gcn_learns_the_same_on_row_subsets_and_in_a_stack():
    graph = random_graph(0, nodes=300, degree=1)
    graphs = [graph, graph.flip(star_flips(graph, 0, 5))]
    backbone = NoisyGCN(hidden=8, epochs=10, beta=0.5)
    alone = [NoDefense().fit(task_of(one, backbone, all_rows=True)).logits for one in graphs]
    stacked = NoDefense().fit(task_of(graphs, backbone)).logits
    torch.testing.assert_close(stacked, torch.cat(alone), atol=1e-4, rtol=1e-3)


def test_a_resumed_training_draws_the_same_noise(tmp_path):
    task = task_of(GRAPH, NoisyGCN(hidden=8))
    saving = replace(task, checkpoint=Store(tmp_path).checkpoint("cell", 0))
    ProGNN(epochs=3).fit(saving)
    assert torch.equal(ProGNN(epochs=8).fit(saving).logits, ProGNN(epochs=8).fit(task).logits)
