import pytest
import torch
from torch_geometric import nn as pyg

from lfr.models import GAT, GCN, MLP, SGC, PyGBackbone
from lfr.models.layers import Features
from lfr.runtime.resources import CPU
from tests.helpers import dense, every, random_graph, task_of

GRAPH = random_graph(0)
X = Features(GRAPH.features, 1, CPU)
BACKBONES = every("backbone", hidden=16, layers=3, beta=0.0, samples=1)
WITH_DROPOUT = [n for n, b in BACKBONES.items() if not isinstance(b, SGC | PyGBackbone)]


@pytest.mark.parametrize("name", WITH_DROPOUT)
@torch.no_grad()
def test_it_is_what_the_last_dropout_of_hidden_units_acts_on(name):
    task, dropped = task_of(GRAPH, BACKBONES[name]), []
    network = task.network()
    network(X, task.propagation(), lambda h: dropped.append(h.clone()) or h)
    hidden = [h for h in dropped if h.shape == (1, 60, 16)]
    expected = hidden[-2 if name == "robust_gcn" else -1]  # its variances come after its means
    if name == "jknet":
        expected = torch.cat(hidden, 2)
    torch.testing.assert_close(network.last_hidden(X, task.propagation()), expected)


class TwoSages(PyGBackbone):
    def model(self, features, classes):
        return pyg.GraphSAGE(features, self.hidden, self.layers, classes, dropout=0.5)


def test_a_pyg_model_shows_what_enters_its_last_layer():
    task = task_of(GRAPH, TwoSages(hidden=8))
    network = task.network()
    expected = network.model.convs[0](dense(GRAPH.features), GRAPH.edge_index()).relu()
    torch.testing.assert_close(network.last_hidden(X, task.propagation())[0], expected)


@pytest.mark.parametrize("backbone", [GCN, GAT, MLP, SGC, TwoSages])
def test_a_single_layer_has_none(backbone):
    task = task_of(GRAPH, backbone(layers=1))
    assert task.network().last_hidden(X, task.propagation()) is None
