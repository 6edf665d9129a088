"""A link predictor is audited as it is, by ROC-AUC."""

import pytest
import torch
from scipy.stats import mannwhitneyu
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from lfr import api
from lfr.core.errors import InputError
from tests.adapters import test_hetero as typed
from tests.adapters.graphs import QUICK, blocks, edge_set, flipped

pytestmark = pytest.mark.filterwarnings("ignore")


class Links(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = pyg.GraphSAGE(16, 16, 2)

    def forward(self, x, edge_index, edge_label_index):
        return self.encode(x, edge_index)[edge_label_index].prod(0).sum(1)


def call(model, data):
    return model(data.x, data.edge_index, data.edge_label_index)


def auc(scores, labels):
    true, false = (scores[labels == label].detach().numpy() for label in (1, 0))
    return mannwhitneyu(true, false).statistic / len(true) / len(false)


def fit(model, forward, train, labels):
    adam = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(20):
        adam.zero_grad()
        functional.binary_cross_entropy_with_logits(forward(model, train), labels).backward()
        adam.step()
    return model.eval()


@pytest.fixture(scope="module")
def links():
    torch.manual_seed(0)
    data = blocks(200, degree=8, signal=1.5)
    train, _, test = RandomLinkSplit(0.0, 0.2, is_undirected=True)(data)
    assert len(test.edge_label) > test.num_nodes
    return fit(Links(), call, train, train.edge_label), test


@torch.no_grad()
def greedy(model, data, budget):
    """Each step makes the best of 30 flips at the scored links' ends, by the real model."""
    scored = edge_set(data.edge_label_index) | edge_set(data.edge_label_index.flip(0))
    ends = data.edge_label_index.flatten()
    for _ in range(budget):
        pairs = torch.stack([ends[torch.randint(len(ends), (30,))], torch.randint(200, (30,))], 1)
        pairs[:10] = data.edge_index.T[torch.randint(data.num_edges, (10,))]
        allowed = [p for p in pairs if p[0] != p[1] and tuple(p.tolist()) not in scored]
        tries = [flipped(data, pair[None]) for pair in allowed]
        data = min(tries, key=lambda one: auc(call(model, one), one.edge_label))
    return auc(call(model, data), data.edge_label)


@pytest.mark.slow
def test_the_suite_beats_a_greedy_attack_and_joins_no_scored_pair(links):
    model, data = links
    audit = api.evaluate(model, data, [0.03], effort=0.3, progress=False)
    flips, budget = audit.flips[0.03], int(0.03 * data.num_edges / 2)
    assert (audit.metric, len(flips)) == ("roc_auc", budget)
    assert audit.clean == pytest.approx(auc(call(model, data), data.edge_label))
    for attacked in (flipped(data, flips), audit.attacked(0.03)):
        assert audit.worst[0.03] == pytest.approx(auc(call(model, attacked), data.edge_label))
    assert not edge_set(flips.T) & edge_set(data.edge_label_index.sort(0).values)
    by_greedy = greedy(model, data, budget)
    assert audit.worst[0.03] < by_greedy < audit.clean
    assert {"source", "target"} < {*audit.fragile.columns}


def test_an_encoder_needs_its_decoder_declared(links):
    model, data = links
    with pytest.raises(InputError, match="forward="):
        api.evaluate(model.encode, data)

    def forward(encoder, d):
        return encoder(d.x, d.edge_index)[d.edge_label_index].prod(0).sum(1).sigmoid()

    audit = api.evaluate(model.encode, data, [0], forward=forward, output="probs", **QUICK)
    assert audit.clean == pytest.approx(auc(call(model, data), data.edge_label), abs=1e-3)


def test_a_recommender_without_features(links):
    _, given = links
    data = Data(
        num_nodes=200, **{k: given[k] for k in ("edge_index", "edge_label_index", "edge_label")}
    )
    model = pyg.LightGCN(200, 8, 2)
    audit = api.evaluate(model, data, [0.05], **QUICK)
    scores = model(flipped(data, audit.flips[0.05]).edge_index, data.edge_label_index)
    assert audit.worst[0.05] == pytest.approx(auc(scores, data.edge_label))
    assert audit.worst[0.05] < audit.clean - 0.05


def test_links_of_one_edge_type():
    class Recommender(nn.Module):
        def __init__(self, types):
            super().__init__()
            self.encode = pyg.to_hetero(pyg.GraphSAGE((-1, -1), 16, 2), types)

        def forward(self, x_dict, edge_index_dict, edge_label_index):
            h = self.encode(x_dict, edge_index_dict)
            return (h["user"][edge_label_index[0]] * h["merchant"][edge_label_index[1]]).sum(1)

    def forward(model, d):
        return model(d.x_dict, d.edge_index_dict, d[typed.PAYS].edge_label_index)

    reverse = ("merchant", "rev_pays", "user")
    split = RandomLinkSplit(0.0, 0.2, edge_types=typed.PAYS, rev_edge_types=reverse)
    train, _, data = split(typed.shop())
    model = Recommender(data.metadata())
    forward(model, data)
    fit(model, forward, train, train[typed.PAYS].edge_label)
    audit, scored = api.evaluate(model, data, [0.05], **QUICK), data[typed.PAYS]
    scores = forward(model, typed.by_hand(data, audit.flips[0.05]))
    assert audit.worst[0.05] == pytest.approx(auc(scores, scored.edge_label))
    assert audit.worst[0.05] < audit.clean - 0.05
    assert not edge_set(audit.flips[0.05][typed.PAYS].T) & edge_set(scored.edge_label_index)


def test_what_links_cannot_have_is_refused(links):
    model, data = links
    count = len(data.edge_label)
    for change, options, message in [
        ({"edge_label": torch.ones(count)}, {}, "negative samples"),
        ({"edge_label": torch.arange(count) % 5}, {}, "Ratings"),
        ({"edge_label_index": data.edge_label_index + 100}, {}, "two nodes for each"),
        ({}, {"metric": "accuracy"}, "roc_auc"),
        ({}, {"targets": [1]}, "links are scored"),
        ({}, {"forward": lambda m, d: call(m, d) + d.edge_label}, "reads the labels"),
    ]:
        with pytest.raises(InputError, match=message):
            api.evaluate(model, data.clone().update(change), **options)
