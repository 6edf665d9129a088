"""A gradient is followed only where it is checked. Every result is the real pipeline's."""

import pytest
import torch
from torch import nn
from torch_geometric.nn import GINConv, GPSConv, GraphSAGE
from torch_geometric.transforms import AddRandomWalkPE, GCNNorm, TwoHop

from lfr import api
from lfr.adapters.victim import HELD, INEXACT
from tests.adapters.graphs import QUICK, accuracy, blocks, fit, flipped, plain
from tests.robustness.toy import TwoLayers, toy_data, trained


class Encoded(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Linear(20, 16), nn.Linear(16, 4)
        local = [nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)) for _ in range(2)]
        self.layers = nn.ModuleList(
            GPSConv(16, GINConv(one), heads=2, dropout=0.3) for one in local
        )

    def forward(self, x, edge_index, pe, batch=None):
        x = self.embed(torch.cat([x, pe], 1))
        for layer in self.layers:
            x = layer(x, edge_index, batch)
        return self.out(x)


@pytest.mark.slow
def test_encodings_are_held_for_the_gradient_and_fresh_for_the_score():
    torch.manual_seed(0)
    data, encode = blocks(300, signal=0.8, seed=2), AddRandomWalkPE(4, attr_name="pe")
    call = lambda model, graph: model(graph.x, graph.edge_index, graph.pe)  # noqa: E731
    model = fit(Encoded(), encode(data), call, epochs=25)
    audit = api.evaluate(model, data, [0.05], prepare=encode, **QUICK)
    assert audit.notes == [HELD]
    fresh = encode(flipped(data, audit.flips[0.05]))
    assert audit.worst[0.05] == accuracy(call(model, fresh), data)
    frozen = api.evaluate(model, encode(data), [0.05], prepare=lambda data: data, **QUICK)
    by_frozen = accuracy(call(model, encode(flipped(data, frozen.flips[0.05]))), data)
    assert audit.worst[0.05] <= by_frozen < audit.clean - 0.1


@pytest.mark.filterwarnings("ignore")
def test_edges_that_prepare_adds_are_held():
    torch.manual_seed(0)
    data = toy_data()
    model = fit(TwoLayers(), TwoHop()(data), epochs=30)
    audit = api.evaluate(model, data, [0.1], prepare=TwoHop(), **QUICK)
    assert HELD in audit.notes
    assert audit.worst[0.1] == accuracy(
        plain(model, TwoHop()(flipped(data, audit.flips[0.1]))), data
    )
    random, pgd = audit.table.accuracy
    assert pgd < random - 0.05


def test_an_exact_gradient_passes_through_prepare_and_an_inexact_one_is_noted():
    data = toy_data()
    assert not api.evaluate(trained(normalize=False), data, [0.1], prepare=GCNNorm(), **QUICK).notes
    torch.manual_seed(0)
    largest = fit(GraphSAGE(12, 16, 2, 3, aggr="max"), data, epochs=20)
    assert INEXACT in api.evaluate(largest, data, [0.1], **QUICK).notes
