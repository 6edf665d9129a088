import copy
import json

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.stats import mannwhitneyu
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from lfr import api
from lfr.attacks import PGD, RandomFlips
from lfr.core.errors import InputError, Skipped
from lfr.data import Files
from lfr.defenses import (
    LFR,
    SVD,
    Defense,
    GNNGuard,
    Jaccard,
    LFRRobust,
    LFRScreen,
    NoDefense,
    ProGNN,
)
from lfr.models import GCN
from lfr.models.propagation import PrunedPropagation
from tests.data.test_npz_and_splits import Payload
from tests.helpers import dense
from tests.robustness.models import (
    MODELS,
    NeedsWeights,
    Two,
    accuracy,
    by_hand,
    call,
    small_data,
    trained,
    untidy,
)
from tests.robustness.test_assessment import PrunesInFit

SCREEN = LFRScreen(min_score=0.25, neighbour_weight=0.25)
DEFENSES = [NoDefense(), LFR(d=20), Jaccard(threshold=0.05), SVD(rank=10), SCREEN, PrunesInFit()]
DEFENSES += [GNNGuard(cut=0.1), GNNGuard(variant="paper"), ProGNN(epochs=3)]


@pytest.fixture
def data():
    return small_data()


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("defense", DEFENSES, ids=repr)
def test_the_model_scores_what_is_reported_and_survives_saving(data, defense, own, tmp_path):
    data = data if own else untidy(data)
    data.y = data.y * 10 + 1
    result = api.defend(data, defense, Two() if own else GCN(hidden=8), epochs=15)
    assert own or "one-way edges made undirected" in result.notes[0]
    result.model.save(tmp_path / "model.pt")
    loaded = api.load(tmp_path / "model.pt", Two() if own else None)
    for model in (result.model, loaded, copy.deepcopy(result.model)):
        assert torch.equal(model(data.x, data.edge_index), result.logits)
    right = torch.tensor(loaded.classes)[result.logits.argmax(1)] == data.y
    assert right[data.test_mask].double().mean() == result.test_accuracy
    assert result.edge_scores.shape == (data.num_edges,)
    other = api.attack(data, RandomFlips())
    if isinstance(defense, ProGNN):
        with pytest.raises(InputError, match="only on the graph"):
            loaded(other.x, other.edge_index)
    else:
        assert not torch.equal(loaded(other.x, other.edge_index), result.logits)


def test_scores_and_the_cleaned_graph_follow_the_callers_edges(data):
    data = untidy(data)
    result = api.defend(data, Jaccard(threshold=0.05), epochs=2)
    first, second = data.x[data.edge_index] > 0
    similarity = (first & second).sum(1) / (first | second).sum(1)
    loops = data.edge_index[0] == data.edge_index[1]
    torch.testing.assert_close(result.edge_scores[~loops], similarity[~loops])
    assert torch.equal(result.data.edge_index, data.edge_index[:, similarity >= 0.05])
    assert torch.equal(result.data.edge_weight, data.edge_weight[similarity >= 0.05])


def test_a_defended_model_is_audited_through_its_defense(data):
    model = api.defend(data, Jaccard(threshold=0.05), epochs=30).model
    audit = api.evaluate(model, data, [0.1], attacks=[PGD(epochs=15, block_size=1500)])
    assert audit.worst[0.1] == accuracy(model, by_hand(data, audit.flips[0.1])) < audit.clean - 0.1
    first, second = data.x[audit.flips[0.1].T] > 0
    assert ((first & second).sum(1) / (first | second).sum(1) >= 0.05).all()


def test_attention_is_kept_under_a_graph_and_refused_under_an_operator(data):
    torch.manual_seed(0)
    gat = MODELS["gat"]()
    before = copy.deepcopy(gat.state_dict())
    result = api.defend(data, Jaccard(threshold=0.05), gat, epochs=10, weight_decay=0)
    torch.testing.assert_close(gat.state_dict(), before)
    assert not torch.equal(result.model.network.convs[0].att_src, gat.convs[0].att_src)
    torch.testing.assert_close(result.model.network(data.x, result.data.edge_index), result.logits)
    for defense in (SVD(), GNNGuard(), SCREEN, ProGNN(epochs=2)):
        with pytest.raises(Skipped, match=r"GAT (has its own aggregation|ignores edge_weight)"):
            api.defend(data, defense, gat, epochs=2)
    tuned = api.defend(data, LFRScreen(), gat, epochs=2)
    assert tuned.defense.neighbour_weight == 0
    assert ["4 of 8" in note for note in tuned.notes] == [True]


def test_a_saved_file_runs_no_code_and_imports_nothing(data, tmp_path):
    state = api.defend(data, NoDefense(), Two(), epochs=1).model.state_dict()
    path, recipe = tmp_path / "model.pt", state["_extra_state"]
    for change, model, message in [
        ({"classes": Payload(tmp_path / "ran")}, Two(), "did not write it"),
        ({"defense": {"class": "this.Zen", "settings": {}}}, Two(), "Import that class"),
        ({"format": 99}, Two(), "Upgrade"),
        ({"defense": {"class": "lfr.defenses.later.Later", "settings": {}}}, Two(), "Upgrade"),
        ({"defense": recipe["defense"] | {"settings": {"later": 1}}}, Two(), "Upgrade"),
        ({"defense": recipe["defense"] | {"version": 99}}, Two(), "Upgrade"),
        ({}, None, "Pass one"),
        ({}, Two(classes=5), "does not fit"),
    ]:
        torch.save(state | {"_extra_state": recipe | change}, path)
        with pytest.raises(InputError, match=message):
            api.load(path, model)
    assert not (tmp_path / "ran").exists()


def test_new_nodes_may_follow_the_old_ones(data):
    model = api.defend(data, SCREEN, epochs=5).model
    assert model(torch.cat([data.x, data.x[:3]]), data.edge_index).shape == (153, 3)
    with pytest.raises(InputError, match="Give the 150 nodes"):
        model(data.x[20:], data.edge_index[:, :0])


class ByLabels(Defense):
    """It uses the labels to predict, and does not say so."""

    def propagation(self, task):
        ends = task.graphs[0].labels[task.graphs[0].edges]
        kept = (ends[:, 0] == ends[:, 1]) | (ends.min(1) < 0)
        return PrunedPropagation(task.graphs, [kept], task.device)


@pytest.mark.parametrize("defense", [SCREEN, LFRRobust(), ByLabels()], ids=repr)
def test_training_nodes_are_found_in_any_order(data, defense):
    data.x[5] = data.x[100]  # these two differ only in their neighbours
    result = api.defend(data, defense, GCN(hidden=8), epochs=15)
    order = torch.randperm(150, generator=torch.Generator().manual_seed(0))
    other = data.subgraph(order)
    assert torch.equal(other.x, data.x[order])
    torch.testing.assert_close(result.model(other.x, other.edge_index), result.logits[order])
    audit = api.evaluate(result.model, other, [0.1], attacks=[PGD(epochs=8, block_size=500)])
    assert (audit.table.reason == "").all() or isinstance(defense, ByLabels)
    changed = data.x * 1.01  # in their old order, nodes may change
    assert accuracy(result.model, Data(**data.to_dict() | {"x": changed})) > 0.6
    with pytest.raises(InputError, match="cannot find"):
        result.model(changed[order], other.edge_index)


def test_a_model_without_features_refuses_nodes_in_another_order(data):
    del data.x
    data.num_nodes = 150
    result = api.defend(data, NoDefense(), epochs=5)
    assert torch.equal(result.model(None, data.edge_index), result.logits)
    order = torch.randperm(150, generator=torch.Generator().manual_seed(0))
    with pytest.raises(InputError, match="its index"):
        result.model(None, order[data.edge_index])


@pytest.mark.parametrize(
    ("defense", "held"),
    [
        *((defense, set()) for defense in DEFENSES if defense not in (SCREEN, DEFENSES[-1])),
        (SCREEN, {"labels"}),
        (LFRRobust(), {"labels"}),
        (DEFENSES[-1], {"logits"}),
    ],
    ids=repr,
)
def test_a_file_holds_labels_and_logits_only_if_its_defense_needs_them(data, defense, held):
    recipe = api.defend(data, defense, GCN(hidden=8), epochs=5).model.state_dict()["_extra_state"]
    assert recipe.keys() & {"labels", "logits"} == held
    assert "val" not in recipe.get("labels", {})


def test_a_damaged_file_and_missing_features_are_refused(data, tmp_path):
    model, path = api.defend(data, NoDefense(), epochs=1).model, tmp_path / "model.pt"
    with pytest.raises(InputError, match="Give them as x"):
        model(None, data.edge_index)
    model.save(path)
    whole = path.read_bytes()
    middle = len(whole) // 2
    for content in (whole[:middle], whole[:middle] + bytes(4) + whole[middle + 4 :], b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            api.load(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_co_training_reports_the_model_on_the_callers_graph(data, name):
    torch.manual_seed(0)
    data, model = untidy(data), MODELS[name]()
    result = api.co_train(model, data, LFR(d=20), epochs=20)
    torch.testing.assert_close(call(model, data).float(), result.logits)
    assert result.test_accuracy == accuracy(model, data) > 0.4
    assert result.val_accuracy == accuracy(model, data, data.val_mask)


@pytest.mark.parametrize("name", ["message", "transformer", "gat"])
def test_the_low_frequency_channel_alone_trains_every_message(data, name):
    torch.manual_seed(0)
    model = MODELS[name]()
    before = accuracy(model.eval(), data)
    result = api.co_train(model, data, LFR(d=20, alpha=1), epochs=30, weight_decay=0)
    assert result.test_accuracy > before + 0.2


def test_co_training_never_ends_below_where_it_began(data):
    model = trained(NeedsWeights, data)
    before = call(model, data)
    result = api.co_train(model, data, LFR(d=20), epochs=1, lr=5.0)
    assert torch.equal(call(model, data), before)
    assert "unchanged" in result.notes[0]
    with pytest.raises(InputError, match="Use defend"):
        api.co_train(model, data, Jaccard())


def test_a_gcn_of_pyg_under_gnnguard_is_weighed_by_its_layers_inputs(data):
    """Our own GCN, given the same weights, is the oracle."""
    theirs = api.defend(data, GNNGuard(cut=0.1), pyg.GCN(60, 8, 2, 3), epochs=5)
    ours = api.defend(data, GNNGuard(cut=0.1), GCN(hidden=8), epochs=1).model
    for layer, conv in zip(ours.network.convs, theirs.model.network.convs, strict=True):
        layer.load_state_dict({"weight": conv.lin.weight.T[None], "bias": conv.bias[None, None]})
    torch.testing.assert_close(ours(data.x, data.edge_index), theirs.logits, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
def test_edge_scores_find_the_planted_edges_of_published_cora(beside_mirror, tmp_path):
    clean = Files(path=beside_mirror / "npz/cora.npz", largest_component=True).load()
    edges = np.stack(sp.load_npz(beside_mirror / "poisoned/cora_meta_adj_0.25.npz").nonzero())
    split = json.loads((beside_mirror / "poisoned/cora_prognn_splits.json").read_text())
    indices = {name: torch.tensor(nodes) for name, nodes in split.items()}
    labels = torch.tensor(clean.labels)
    data = Data(dense(clean.features), torch.tensor(edges).long(), y=labels, **indices)
    result = api.defend(data, LFRScreen())
    result.model.save(tmp_path / "model.pt")
    loaded = api.load(tmp_path / "model.pt")
    assert accuracy(loaded, data, data.idx_test) == result.test_accuracy > 0.78
    true, scores = clean.has_edges(edges.T), result.edge_scores.numpy()
    wins = mannwhitneyu(scores[true], scores[~true]).statistic
    assert wins / true.sum() / (~true).sum() > 0.85
