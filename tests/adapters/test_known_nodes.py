"""A node gets a frozen prediction, or a vote, only if it surely is that node."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import AddSelfLoops, TwoHop

from lfr import api
from lfr.attacks import PGD
from lfr.core.errors import InputError
from lfr.defenses import LFRCertified, LFRScreen, Smoothed
from lfr.models import GCN
from tests.adapters.graphs import accuracy, blocks, flipped
from tests.robustness.toy import TwoLayers, toy_data

SMALL = GCN(hidden=8, epochs=15)
WORLD = blocks(600, seed=1)
SCREEN = LFRScreen(min_score=0.1, neighbour_weight=0)


def history():
    """Nodes 0 to 199 are trusted."""
    data, place = WORLD.subgraph(torch.arange(300)), torch.arange(300)
    data.train_mask, data.test_mask = place < 100, place >= 250
    data.val_mask = (place >= 200) & (place < 250)
    return data


@pytest.fixture(scope="module")
def model():
    return api.defend(history(), LFRCertified(weight=1.0), SMALL).model


def test_strangers_in_trusted_places_stop_the_call_or_are_new(model):
    nodes = torch.cat([torch.arange(150), torch.arange(300, 600)])
    later, other = WORLD.subgraph(nodes), WORLD.subgraph(torch.arange(300, 600))
    replaced = history()
    replaced.x[150:160] = WORLD.x[400:410]
    for graph in (
        later,
        other,
        replaced,
        later.clone().update({"n_id": torch.arange(450)}),
        other.clone().update({"n_id": torch.arange(300)}),
    ):
        for call in (model, model.survives, lambda graph: model.score([155], graph)):
            with pytest.raises(InputError, match="n_id"):
                call(graph)
    later.n_id = nodes
    assert model.trusts(later).tolist() == (nodes < 200).tolist()
    assert model.survives(later).isinf().tolist() == (nodes < 200).tolist()


def test_a_stranger_does_not_get_a_training_nodes_label():
    data = history()
    model = api.defend(data, SCREEN, SMALL).model
    later = WORLD.subgraph(
        torch.cat([torch.arange(90), torch.arange(400, 410), torch.arange(100, 300)])
    )
    old_indices = model.recognise(later).old_indices
    assert (old_indices[90:100] == -1).all()
    assert old_indices[:90].tolist() == [*range(90)]


@pytest.mark.parametrize("defense", [LFRCertified(weight=1.0), SCREEN], ids=repr)
def test_equal_feature_rows_stop_nothing(defense):
    data = history()
    busy = data.edge_index[0].bincount(minlength=300)[:100].topk(4).indices
    data.x[busy[1]] = data.x[busy[0]]
    data.x[280] = data.x[busy[2]]
    result = api.defend(data, defense, SMALL)
    order = torch.randperm(300, generator=torch.Generator().manual_seed(0))
    shuffled = data.subgraph(order)
    torch.testing.assert_close(result.model(shuffled), result.logits[order])
    # With another neighbour, nothing tells a node from its double. It is then a new node.
    place = order.argsort()[busy[0]]
    changed = flipped(shuffled, torch.tensor([[place, order.argsort()[290]]]))
    old_indices = torch.tensor(result.model.recognise(changed).old_indices)
    assert old_indices[place] == -1
    assert ((old_indices == order) | (old_indices == -1)).all()
    if defense.certificate():
        radii = result.model.survives(shuffled)
        differs = result.model(changed).argmax(1) != result.logits[order].argmax(1)
        assert radii[place] == 0
        assert (radii[differs] < 1).all()
        shuffled.n_id = order
        assert torch.equal(result.model.survives(shuffled), result.model.survives(data)[order])


@pytest.mark.slow
def test_a_shuffled_cora_keeps_its_trusted_nodes(real):
    graph = real("cora")
    x = torch.tensor(graph.features.toarray())
    assert len(x.unique(dim=0)) < len(x)
    data = Data(x, graph.edge_index(), y=torch.tensor(graph.labels))
    result = api.defend(data, LFRCertified(weight=1.0), SMALL)
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    same = (result.model(data.subgraph(order)) == result.logits[order]).all(1)
    # Some nodes differ neither in their features nor in their neighbours', and count as new.
    _, group, sizes = x.unique(dim=0, return_inverse=True, return_counts=True)
    has_double = (sizes[group] > 1).numpy()
    is_affected = has_double | (graph.adjacency @ has_double > 0)
    assert same[~is_affected[order]].all()
    assert same.double().mean() > 0.99


def test_there_is_no_certificate_where_the_pipeline_changes_the_edges(model):
    data = history()
    options = {"rates": [0.02], "attacks": [PGD(epochs=5, block_size=500)], "progress": False}
    plain = api.evaluate(model, data, **options)
    assert api.evaluate(model, data, prepare=AddSelfLoops(), **options).certified == plain.certified
    assert plain.certified
    audit = api.evaluate(model, data, prepare=TwoHop(), **options)
    assert not audit.certified
    assert any("changes the edges" in note for note in audit.notes)
    assert audit.worst[0.02] == accuracy(model(TwoHop()(flipped(data, audit.flips[0.02]))), data)
    assert (audit.table.reason == "").all()
    by_forward = api.evaluate(model, data, forward=lambda model, d: model(TwoHop()(d)), **options)
    assert not by_forward.certified


def test_smoothing_certifies_no_module_that_reads_edge_attributes():
    data = toy_data()
    data.edge_weight = 1.0 + data.edge_index.sum(0) % 3
    model = api.defend(data, Smoothed(votes=2, samples=2), TwoLayers(), epochs=1).model
    with pytest.raises(InputError, match="edge_weight"):
        model.survives(data)


def test_a_model_that_poisoning_trains_knows_the_nodes_in_their_new_order():
    def train(data):
        return api.defend(data, SCREEN, SMALL).model

    shuffled = history().subgraph(torch.randperm(300, generator=torch.Generator().manual_seed(0)))
    audit = api.evaluate(train(history()), shuffled, [0], train=train, attacks=[], progress=False)
    assert audit.clean == accuracy(train(shuffled)(shuffled), shuffled)
