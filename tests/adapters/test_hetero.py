"""A model on a `HeteroData` is audited as it is."""

import functools

import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from lfr import api
from lfr.attacks import DICE, GRBCD, PGD
from lfr.core.errors import InputError
from lfr.defenses import NoDefense
from tests.adapters.graphs import QUICK, accuracy, edge_set, fit

pytestmark = pytest.mark.filterwarnings("ignore")
PAYS, VIEWS = ("user", "pays", "merchant"), ("user", "views", "merchant")
KNOWS, FOLLOWS = ("user", "knows", "user"), ("user", "follows", "user")


def shop(*, rich=False):
    """`rich` adds a second relation between the same types, an undirected and a one-way one."""
    torch.manual_seed(0)
    data, kind, place = HeteroData(), torch.arange(200) % 2, torch.arange(200)
    data["merchant"].x = torch.randn(60, 5) + (torch.arange(60) % 2)[:, None]
    data["user"].update({"x": torch.randn(200, 8) + 0.2 * kind[:, None], "y": kind})
    data["user"].update({"train_mask": place < 80, "test_mask": place >= 100})

    def edges(count, size):
        user = torch.randint(200, (count,))
        side = torch.where(torch.rand(count) < 0.85, kind[user], 1 - kind[user])
        ends = torch.stack([user, 2 * torch.randint(size // 2, (count,)) + side])
        return ends[:, ends[0] != ends[1]].unique(dim=1)

    data[PAYS].edge_index = edges(800, 60)
    if rich:
        data[VIEWS].edge_index, data[KNOWS].edge_index = edges(300, 60), edges(200, 200)
    data = ToUndirected()(data)
    if rich:
        data[FOLLOWS].edge_index = edges(200, 200)
    return data


def call(model, data):
    return model(data.x_dict, data.edge_index_dict)["user"]


class Layered(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.embed, self.layer = pyg.HeteroDictLinear(-1, 8, ["user", "merchant"]), layer
        self.out = nn.Linear(8, 2)

    def forward(self, x_dict, edge_index_dict):
        return {"user": self.out(self.layer(self.embed(x_dict), edge_index_dict)["user"].relu())}


MODELS = {
    "sage": lambda types: pyg.to_hetero(pyg.GraphSAGE((-1, -1), 16, 2, 2), types),
    "gat": lambda types: Layered(
        pyg.HeteroConv({t: pyg.GATConv((8, 8), 8, add_self_loops=t == KNOWS) for t in types[1]})
    ),
    "hgt": lambda types: Layered(pyg.HGTConv(8, 8, types, heads=2)),
    "han": lambda types: Layered(pyg.HANConv(8, 8, types)),
}


@functools.cache
def trained(name, rich=False):
    data = shop(rich=rich)
    return fit(MODELS[name](data.metadata()), data, call, epochs=30, labelled=data["user"]), data


def by_hand(data, flips):
    data = data.clone()
    for (source, name, target), pairs in flips.items():
        toggled = [((source, name, target), pairs.T)]
        if name != "follows":
            reverse = name if source == target else f"rev_{name}"
            toggled.append(((target, reverse, source), pairs.T.flip(0)))
        for edge_type, ends in toggled:
            edges = edge_set(data[edge_type].edge_index) ^ edge_set(ends)
            data[edge_type].edge_index = torch.tensor([*edges]).T
    return data


def greedy(model, data, budget):
    """The weakest user that is still right gets the best of a few new merchants, in turn."""
    user, pairs = data["user"], []
    extremes = data["merchant"].x.mean(1).argsort()

    def margins(pairs):
        flips = {PAYS: torch.tensor(pairs).view(-1, 2)}
        return call(model, by_hand(data, flips)).diff()[:, 0] * (2 * user.y - 1)

    for _ in range(budget):
        now = margins(pairs)
        node = int(now.where(user.test_mask & (now > 0), torch.inf).argmin())
        others = (extremes if user.y[node] else extremes.flip(0))[:6].tolist()
        tries = [[node, other] for other in others if [node, other] not in pairs]
        pairs.append(min(tries, key=lambda pair: margins([*pairs, pair])[node]))
    return accuracy(call(model, by_hand(data, {PAYS: torch.tensor(pairs)})), user)


@pytest.mark.slow
@torch.no_grad()
def test_the_suite_beats_a_greedy_attack():
    with torch.enable_grad():
        model, data = trained("sage")
    audit = api.evaluate(model, data, [0.04], effort=0.3, progress=False)
    budget = int(0.04 * data[PAYS].num_edges)
    assert len(audit.flips[0.04][PAYS]) <= budget == audit.table.budget[0]
    assert audit.worst[0.04] == accuracy(
        call(model, by_hand(data, audit.flips[0.04])), data["user"]
    )
    by_greedy = greedy(model, data, budget)
    assert audit.worst[0.04] < by_greedy < audit.clean
    assert audit.by_class.nodes.sum() == 100
    assert data["user"].test_mask[audit.fragile.node.to_numpy()].all()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_flip_is_of_one_edge_type_and_its_reverse(name):
    model, data = trained(name, rich=True)
    audit = api.evaluate(model, data, [0.05], **QUICK)
    assert not audit.notes  # so the gradient was exact
    assert audit.flips[0.05].keys() == {PAYS, VIEWS, KNOWS, FOLLOWS}
    expected, attacked = by_hand(data, audit.flips[0.05]), audit.attacked(0.05)
    for edge_type in data.edge_types:
        assert edge_set(attacked[edge_type].edge_index) == edge_set(expected[edge_type].edge_index)
    assert audit.clean == accuracy(call(model, data), data["user"])
    assert audit.worst[0.05] == accuracy(call(model, expected), data["user"])
    random, pgd = audit.table.accuracy
    assert pgd < random - 0.15


def test_edge_attributes_follow_and_a_call_may_be_declared():
    data = shop()
    amounts = torch.rand(data[PAYS].num_edges) + 0.1
    for edge_type in data.edge_types:
        data[edge_type].amount = amounts
    layer = pyg.HeteroConv({t: pyg.GraphConv((8, 8), 8) for t in data.edge_types})

    def forward(model, d):
        h = model.layer(model.embed(d.x_dict), d.edge_index_dict, edge_weight_dict=d.amount_dict)
        return model.out(h["user"].relu())

    model = fit(Layered(layer), data, forward, epochs=20, labelled=data["user"])
    options = {"forward": forward, "targets": range(100, 150), "attacks": [GRBCD(block_size=3000)]}
    audit = api.evaluate(model, data, [0.02], progress=False, **options)
    assert audit.new_edge[0.02][PAYS] == {"amount": amounts.max()}
    right = forward(model, audit.attacked(0.02)).argmax(1) == data["user"].y
    assert audit.worst[0.02] == right[100:150].double().mean() < audit.clean - 0.2


def test_a_lazy_layer_that_was_never_used_does_no_harm():
    data = shop()
    model = fit(MODELS["sage"](data.metadata()), data, call, epochs=1, labelled=data["user"])
    model.spare = pyg.Linear(-1, 2)
    assert api.evaluate(model, data, [0], **QUICK).clean == accuracy(
        call(model, data), data["user"]
    )


def test_what_a_typed_graph_cannot_have_is_refused():
    model, data = trained("sage")
    unlabelled, with_degrees = data.clone(), data.clone()
    del unlabelled["user"].y
    with_degrees["user"].x[:, 0] = data[PAYS].edge_index[0].bincount(minlength=200)
    for attempt, message in [
        (lambda: api.evaluate(model, unlabelled), "0 node types have `y`"),
        (lambda: api.evaluate(model, with_degrees), "prepare="),
        (lambda: api.evaluate(model, data, threat="features"), "only edges are flipped"),
        (lambda: api.evaluate(model, data, attacks=[DICE()]), "only edges are flipped"),
        (lambda: api.defend(data, NoDefense(), model), "to_homogeneous"),
        (lambda: api.attack(data, PGD(), model=model), "api.evaluate"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
