"""A deployed model scores nodes from the subgraph around them, or says that it cannot."""

import numpy as np
import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import degree, k_hop_subgraph, to_undirected

from lfr import api
from lfr.core.errors import InputError, Skipped
from lfr.defenses import SVD, Defense, GNNGuard, Jaccard, NoDefense
from lfr.defenses.tuning import candidates
from lfr.models import GCN
from lfr.numerics.similarity import cosine
from tests.helpers import every
from tests.release.test_saved_models import FORMAT_1
from tests.robustness.models import MODELS, Two, small_data

ASKED = every("defense", epochs=3, d=30, rank=20, votes=10, steps=1) | {
    "paper": GNNGuard(variant="paper")
}
DEFENSES = {
    name: candidates(d)[len(candidates(d)) // 3]
    for name, d in ASKED.items()
    if not d.traits.inputs.needs_new_nodes
}
BACKBONES = every("backbone", hidden=16, epochs=15, lr=0.03)
#: By the formulas: a hop for each propagation, and one more where it is normalised by degrees.
HOPS = {"mlp": 0, "gat": 2, "sage": 2, "gcn": 3, "sgc": 3, "jknet": 3, "gcnii": 3, "tagcn": 5}
HOPS |= {"appnp": 11, "graph_unet": None, "soft_median": None}
KEEP_THE_HOPS = ("none", "jaccard", "lfr", "lfr_noshare", "adversarial", "strg")
NEED_ALL = ("svd", "prognn", "gpr_gae", "features_only", "lfr_screen", "lfr_robust")
NEED_ALL += ("gate", "entropy", "triangles")  # these plug-ins state no hops


def new_graph():
    """Deep, with a tree that branches, a lone edge and a lone node. Neighbours are often alike."""
    rng, ring = np.random.default_rng(1), np.arange(300)
    steps = [np.stack([ring, ring + step])[:, rng.random(300) < 0.7] % 300 for step in (1, 2, 3)]
    tree = np.arange(1, 400)
    ends = np.hstack([*steps, 299 + np.stack([(tree - 1) * 2 // 3, tree]), [[699], [700]]])
    x = small_data(1).x[rng.integers(50, size=702) * 3 + np.arange(702) // 20 % 3]
    return Data(x, to_undirected(torch.tensor(ends)))


def fetched(graph, nodes, hops):
    """By PyG, and in another order."""
    kept = k_hop_subgraph(nodes, hops, graph.edge_index, num_nodes=graph.num_nodes)[0].flip(0)
    return [kept.tolist().index(node) for node in nodes], graph.subgraph(kept), kept


def check(model, graph):
    expected = model(graph)
    tolerance = {"atol": 2e-5 * float(expected.abs().max()), "rtol": 0}
    for nodes in ([299], [150, 20, 600], [700], [701]) if model.hops is not None else ([299],):
        torch.testing.assert_close(model.score(nodes, graph), expected[nodes], **tolerance)
        places, part, _ = fetched(graph, nodes, model.hops or 0)
        if model.hops is None:
            with pytest.raises(InputError, match="whole graph"):
                model.score_subgraph(places, part, hops=100)
        else:
            assert part.num_nodes < graph.num_nodes
            logits = model.score_subgraph(places, part, hops=model.hops)
            torch.testing.assert_close(logits, expected[nodes], **tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "defense"),
    sorted(
        {("gcn", name) for name in DEFENSES}
        | {(name, defense) for name in BACKBONES for defense in ("none", "jaccard", "gnnguard")}
    ),
)
def test_a_subgraph_gives_the_whole_graphs_logits(backbone, defense, tmp_path):
    try:
        result = api.defend(small_data(), DEFENSES[defense], BACKBONES[backbone])
    except Skipped:
        assert defense == "gnnguard"  # no graph for a backbone's own aggregation
        return
    result.model.save(tmp_path / "model.pt")
    model = api.load(tmp_path / "model.pt")
    assert model.hops == result.model.hops
    if defense in NEED_ALL:
        assert model.hops is None
    elif defense in KEEP_THE_HOPS and backbone in HOPS:
        assert model.hops == HOPS[backbone]
    elif defense in ("gnnguard", "paper") and backbone == "gcn":
        assert model.hops == 7
    if model.hops is None:
        assert torch.equal(model.score([9, 4], small_data()), result.logits[[9, 4]])
        with pytest.raises(InputError, match="whole graph"):
            model.score_subgraph(0, small_data(), hops=100)
    else:
        check(model, new_graph())


class Centred(Two):
    def forward(self, x, edge_index):
        return super().forward(x - x.mean(0), edge_index)


class Normed(Two):
    def forward(self, x, edge_index):
        return self.second(pyg.PairNorm()(self.hidden(x, edge_index)), edge_index)


class ReadsMore(Two):
    def forward(self, x, edge_index, age, cost):
        return self.second(self.hidden(x * age[:, None], edge_index, cost), edge_index, cost)


class BelowMedian(Defense):
    def edge_filter(self, task):
        graph = task.graphs[0]
        median = np.median(cosine(graph.features, *graph.edges.T)) if graph.num_edges else 0
        return lambda u, v: cosine(graph.features, u, v) >= median


class NoHubs(Defense):
    def edge_filter(self, task):
        degrees = task.graphs[0].degrees
        return lambda u, v: (degrees[u] + degrees[v]) % 3 > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "defense", "hops"),
    [
        (MODELS["cached"], Jaccard(threshold=0.02), 3),
        (MODELS["probabilities"], NoDefense(), 3),
        (MODELS["gin"], NoDefense(), 2),
        (MODELS["gat"], Jaccard(threshold=0.02), 2),
        (Two, DEFENSES["gate"], 3),
        (Two, NoHubs(), 4),
        (Centred, NoDefense(), None),
        (Normed, NoDefense(), None),
        (Two, BelowMedian(), None),
        (Two, SVD(rank=10), None),
    ],
)
def test_the_stated_hops_of_modules_and_plug_ins_are_checked(make, defense, hops, tmp_path):
    torch.manual_seed(0)
    too_few = 12 if hops is None else hops - 1
    with pytest.raises(InputError, match=f"hops={too_few} is too few"):
        api.defend(small_data(), defense, make(), hops=too_few, epochs=5)
    api.defend(small_data(), defense, make(), hops=hops, epochs=5).model.save(tmp_path / "model.pt")
    model = api.load(tmp_path / "model.pt", make())
    assert model.hops == hops
    check(model, new_graph())


def test_a_module_that_states_no_hops_needs_the_whole_graph():
    assert api.defend(small_data(), NoDefense(), Two(), epochs=1).model.hops is None
    with pytest.raises(InputError, match="whole number"):
        api.defend(small_data(), NoDefense(), Two(), hops=-1)


def test_a_shallow_training_graph_hides_no_hop():
    data, nodes = small_data(), torch.arange(1, 150)
    data.edge_index = to_undirected(torch.stack([nodes * 0, nodes]))
    assert api.defend(data, NoDefense(), GCN(layers=4, hidden=16), epochs=10).model.hops == 5
    with pytest.raises(InputError, match="too few"):
        api.defend(data, NoDefense(), Two(), hops=2, epochs=2)


def test_attributes_follow_their_nodes_and_edges():
    def with_more(data):
        data.age, data.cost = torch.rand(data.num_nodes) + 1, data.edge_index.sum(0) % 5 + 1.0
        return data

    torch.manual_seed(0)
    data = with_more(small_data())
    model = api.defend(data, NoDefense(), ReadsMore(), prepare=lambda d: d, hops=3, epochs=5).model
    assert model.hops == 3
    check(model, with_more(new_graph()))
    ring = torch.stack([torch.arange(9), torch.arange(1, 10) % 9])  # as many edges as nodes
    ring = with_more(Data(data.x[:9], ring))
    torch.testing.assert_close(model.score([4], ring), model(ring)[[4]])


def test_jaccard_keeps_its_measure_where_a_subgraph_is_binary():
    data, graph = small_data(), new_graph()
    data.x[0] *= 2
    model = api.defend(data, Jaccard(threshold=0.15), GCN(hidden=8), epochs=15).model
    as_binary = model(graph)
    graph.x[500] *= 2
    assert not torch.allclose(model(graph)[150], as_binary[150], atol=1e-3)
    check(model, graph)


def test_a_subgraph_that_is_too_small_is_refused():
    model, graph = api.defend(small_data(), NoDefense(), epochs=2).model, new_graph()
    degrees = degree(graph.edge_index[0], graph.num_nodes)
    places, part, kept = fetched(graph, [150], 3)
    logits = model.score_subgraph(places, part.x, part.edge_index, hops=3, degrees=degrees[kept])
    torch.testing.assert_close(logits, model(graph)[[150]])
    places, part, kept = fetched(graph, [150], 2)
    with pytest.raises(InputError, match=r"3 hops.*model\.hops"):
        model.score_subgraph(places, part, hops=2)
    with pytest.raises(InputError, match="neighbours in this subgraph"):
        model.score_subgraph(places, part, hops=3, degrees=degrees[kept])
    for nodes in ([702], [-1], [], [0.5]):
        with pytest.raises(InputError, match="indices below 702"):
            model.score(nodes, graph)


def test_a_loaders_batch_is_refused_by_a_model_that_needs_all():
    data = small_data()
    model = api.defend(data, SVD(rank=10), epochs=2).model
    data.n_id, data.e_id = torch.arange(150), torch.arange(data.num_edges)
    assert len(model(data)) == 150
    with pytest.raises(InputError, match="whole graph"):
        model(data.subgraph(torch.arange(100)))


def test_a_file_without_hops_scores_on_the_whole_graph():
    model, data = api.load(FORMAT_1 / "none.pt"), small_data()
    assert torch.equal(model.score(data.test_mask, data), model(data)[data.test_mask])
    with pytest.raises(InputError, match="hops="):
        model.score_subgraph(0, data, hops=5)
