"""Edges keep their direction and their type, and the attacker chooses a new one's attributes."""

import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import DirGNNConv, GraphConv, RGCNConv, SAGEConv

from lfr import api
from lfr.attacks import RandomFlips
from lfr.core.errors import InputError
from lfr.defenses import (
    LFR,
    SVD,
    FeaturesOnly,
    GNNGuard,
    Jaccard,
    LFRCertified,
    LFRScreen,
    NoDefense,
    Smoothed,
)
from tests.adapters.graphs import QUICK, accuracy, blocks, edge_set, fit, plain
from tests.robustness.toy import TwoLayers, toy_data


class Directed(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.out = DirGNNConv(SAGEConv(5, 16, aggr="sum")), nn.Linear(16, 2)

    def forward(self, x, edge_index):
        return self.out(self.a(x, edge_index).relu())


def payments():
    """Class 1 sends and class 0 receives. Nothing else tells them apart."""
    torch.manual_seed(0)
    y, place, ends = torch.randint(2, (400,)), torch.arange(400), torch.randint(400, (2, 1200))
    turned = (y[ends[0]] < y[ends[1]]) & (torch.rand(1200) < 0.95)
    edges = torch.where(turned, ends.flip(0), ends)[:, ends[0] != ends[1]].unique(dim=1)
    x = torch.cat([0.3 * torch.randn(400, 4), torch.ones(400, 1)], 1)
    masks = {"train_mask": place < 160, "val_mask": (place >= 160) & (place < 240)}
    return Data(x, edges, y=y, test_mask=place >= 240, **masks)


@pytest.mark.slow
@pytest.mark.parametrize(
    "defense",
    [NoDefense(), Jaccard(threshold=0.5), LFRScreen(min_score=-1, neighbour_weight=0), LFR(d=20)],
    ids=lambda defense: type(defense).__name__,
)
def test_one_way_edges_stay_one_way(defense, tmp_path):
    data = payments()
    result = api.defend(data, defense, Directed(), hops=None, epochs=60)
    assert result.test_accuracy > 0.75
    assert edge_set(result.data.edge_index) <= edge_set(data.edge_index)
    torch.testing.assert_close(result.logits, plain(result.model.network, result.data))
    result.model.save(tmp_path / "model.pt")
    assert torch.equal(plain(api.load(tmp_path / "model.pt", Directed()), data), result.logits)


@pytest.mark.slow
def test_a_directed_defended_model_is_scored_in_part_and_audited():
    data = payments()
    result = api.defend(data, Jaccard(threshold=0.5), Directed(), hops=1, epochs=40)
    torch.testing.assert_close(result.model.score([3, 9], data), result.logits[[3, 9]])
    audit = api.evaluate(result.model, data, [0.05], **QUICK)
    assert audit.worst[0.05] == accuracy(result.model(audit.attacked(0.05)), data)
    assert audit.worst[0.05] < audit.clean - 0.1


@pytest.mark.parametrize(
    "defense",
    [SVD(), GNNGuard(), FeaturesOnly(), LFRCertified(), Smoothed(), LFR(predict="low")],
    ids=lambda defense: type(defense).__name__,
)
def test_a_defense_with_no_meaning_on_one_way_edges_stops(defense):
    with pytest.raises(InputError, match=r"one-way edges.*ToUndirected"):
        api.defend(payments(), defense, Directed())


class Shop(TwoLayers):
    """It looks up each edge's item, so an edge between two users is an IndexError."""

    def forward(self, x, edge_index, node_type):
        prices = torch.linspace(1, 2, 150)[: int(node_type.sum())]
        item = (node_type.cumsum(0) - 1).where(node_type == 1, 1000)[edge_index].amin(0)
        return super().forward(x, edge_index, prices[item])


@pytest.mark.parametrize("defense", [NoDefense(), Jaccard(threshold=0.01)], ids=repr)
def test_a_model_of_typed_nodes_meets_only_edges_of_real_kinds(defense):
    data = toy_data()
    data.node_type = (torch.arange(150) >= 100).long()
    data.edge_index = data.edge_index[:, data.node_type[data.edge_index].sum(0) == 1]
    result = api.defend(data, defense, Shop(), epochs=3)
    expected = result.model.network(data.x, result.data.edge_index, data.node_type)
    torch.testing.assert_close(result.logits, expected)
    audit = api.evaluate(result.model.network, data, [0.1], **QUICK)
    assert (audit.table.reason == "").all()


class Recent(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = GraphConv(8, 16), GraphConv(16, 2)

    def forward(self, x, edge_index, age):
        weight = (-age / 60).exp()
        return self.b(self.a(x, edge_index, weight).relu(), edge_index, weight)


def timed_call(model, data):
    return model(data.x, data.edge_index, data.age)


@pytest.fixture(scope="module")
def timed():
    torch.manual_seed(0)
    data = blocks(300, classes=2, features=8, degree=20, signal=0.4, seed=3)
    pairs = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    data.edge_index = torch.cat([pairs, pairs.flip(0)], 1)
    data.age = (365 * torch.rand(pairs.shape[1])).repeat(2)
    return fit(Recent(), data, timed_call), data


def dated(data, pairs, age):
    """By hand."""
    both = edge_set(pairs.T) | edge_set(pairs.T.flip(0))
    ages = dict(zip(map(tuple, data.edge_index.T.tolist()), data.age.tolist(), strict=True))
    ages = {edge: ages.get(edge, float(age)) for edge in ages.keys() ^ both}
    return Data(data.x, torch.tensor([*ages]).T, age=torch.tensor([*ages.values()]))


@pytest.mark.slow
def test_the_attacker_dates_new_edges_as_the_newest_real_one(timed):
    model, data = timed
    audit = api.evaluate(model, data, [0.02], **QUICK)
    assert audit.new_edge[0.02] == {"age": data.age.min()}
    assert audit.table.new_edge.tolist()[1] == "lowest age"
    by_hand = dated(data, audit.flips[0.02], data.age.min())
    assert audit.worst[0.02] == accuracy(timed_call(model, by_hand), data)
    assert audit.worst[0.02] == accuracy(timed_call(model, audit.attacked(0.02)), data)
    old = api.evaluate(model, data, [0.02], new_edge={"age": 200}, **QUICK)
    assert old.worst[0.02] == accuracy(timed_call(model, dated(data, old.flips[0.02], 200)), data)
    assert audit.worst[0.02] < old.worst[0.02] - 0.05


def test_new_edge_is_checked_and_also_serves_one_attack(timed):
    model, data = timed
    assert api.attack(data, RandomFlips(), new_edge={"age": -1}).age[-10:].tolist() == [-1] * 10
    for wrong, message in (({"time": 0}, r"\['age'\]"), ({"age": [1, 2]}, "one edge's row")):
        with pytest.raises(InputError, match=message):
            api.evaluate(model, data, [0.02], new_edge=wrong, **QUICK)


def test_each_category_of_an_edge_is_tried():
    torch.manual_seed(0)
    data, model = toy_data(), RGCNConv(12, 3, 3, aggr="sum")
    data.edge_type = (data.edge_index.sum(0) % 10 - 7).clamp(min=0)
    model = fit(model, data, lambda m, d: m(d.x, d.edge_index, d.edge_type), epochs=20)
    with torch.no_grad():
        model.weight[1] = 5 * model.weight[0]
    audit = api.evaluate(model, data, [0.1], **QUICK)
    assert audit.new_edge[0.1] == {"edge_type": 1}
