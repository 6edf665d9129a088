import numpy as np
import torch

from lfr.defenses import NoDefense
from lfr.models import GPRGNN
from lfr.models.layers import Features
from lfr.models.weighted import WeightedGraph
from lfr.runtime.resources import CPU
from tests.helpers import dense, dense_normalized, random_graph, task_of
from tests.models.test_formulas import built, perceptron

GRAPH = random_graph(0, isolated=1)


def formula(network, a):
    a_hat = dense_normalized(a)
    spread = sum(gamma * a_hat.matrix_power(k) for k, gamma in enumerate(network.gamma[0]))
    return spread @ perceptron(network, dense(GRAPH.features))


def test_it_starts_from_eleven_coefficients_of_both_signs_and_unit_norm():
    network = task_of(GRAPH, GPRGNN()).network()
    (gamma,) = network.gamma.detach()
    assert len(gamma) == 11
    assert gamma.min() < 0 < gamma.max()
    torch.testing.assert_close(gamma.abs().sum(), torch.tensor(1.0))
    assert network.first_layer()[0].shape == (1, 30, 64)


def test_its_logits_follow_the_formula_and_are_its_response_on_the_spectrum():
    (network, logits), a = built(GRAPH, GPRGNN(hidden=8)), dense(GRAPH.adjacency)
    torch.testing.assert_close(logits, formula(network, a))
    values, vectors = np.linalg.eigh(np.eye(60) - dense_normalized(a.double()).numpy())
    start = perceptron(network, dense(GRAPH.features)).detach().numpy()
    filtered = vectors * network.frequency_response(values) @ vectors.T @ start
    np.testing.assert_allclose(logits.detach(), filtered, atol=1e-5)


def test_its_first_and_second_derivatives_in_the_edges_follow_the_formula():
    torch.manual_seed(0)
    network, _ = built(GRAPH, GPRGNN(hidden=8, steps=4))
    ends = torch.tensor(GRAPH.edges.T).long()
    shares = torch.rand(GRAPH.num_edges, requires_grad=True)
    weighted = WeightedGraph.of(torch.cat([ends, ends.flip(0)], 1), shares.repeat(2), 60)
    relaxed = NoDefense().relaxation(task_of(GRAPH), None)(weighted)
    half, found = torch.zeros(60, 60).index_put(tuple(ends), shares), []
    for logits in (
        network(Features(GRAPH.features, 1, CPU), relaxed),
        formula(network, half + half.T),
    ):
        loss, inputs = logits.square().sum(), [shares, *network.parameters()]
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        in_weights = torch.autograd.grad(loss, inputs[1:], create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in in_weights), shares)
        found.append((first, second))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)
