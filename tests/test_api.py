import copy

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from lfr import api
from lfr.attacks import Mettack, Nettack
from lfr.core.errors import InputError
from lfr.defenses import LFR, SVD, NoDefense
from lfr.models import PyGBackbone
from lfr.models.layers import Features
from tests.helpers import TINY, dense, random_graph, run, task_of


@pytest.fixture
def data():
    graph = random_graph(0, nodes=150, features=60)
    return Data(dense(graph.features), graph.edge_index(), y=torch.tensor(graph.labels) * 10)


class CachedAPPNP(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.spread = torch.nn.Linear(60, 3), pyg.APPNP(3, 0.1, cached=True)

    def forward(self, x, edge_index):
        return self.spread(self.linear(x), edge_index)


MODELS = {
    "GCNConv": lambda: pyg.GCN(60, 16, 2, 3, dropout=0.5, norm="batch_norm"),
    "SAGEConv": lambda: pyg.GraphSAGE(-1, 16, 2, 3),
    "APPNP": CachedAPPNP,
}


@pytest.mark.parametrize("name", MODELS)
def test_co_training_an_unmodified_model(data, name):
    torch.manual_seed(0)
    model = MODELS[name]()
    model(data.x, data.edge_index[:, :10])  # leaves another graph in any cache
    plain = api.co_train(copy.deepcopy(model), data, LFR(d=20, alpha=0), epochs=40)
    result = api.co_train(model, data, LFR(d=20), epochs=40)
    assert result.test_accuracy > 0.7
    assert not torch.allclose(result.logits, plain.logits)
    torch.testing.assert_close(model(data.x, data.edge_index), result.logits, atol=1e-4, rtol=1e-4)
    assert set(result.predictions.tolist()) == {0, 10, 20}
    assert not any("propagate" in vars(module) for module in model.modules())


class Convolutional(PyGBackbone):
    def model(self, features, classes):
        return pyg.GCN(features, self.hidden, self.layers, classes)


def test_an_operator_takes_the_place_of_a_layers_own_propagation(graph):
    task = task_of(graph, Convolutional())
    network, x = task.network(), Features(graph.features, 1, task.device)
    native, full_rank = (network(x, d.propagation(task)) for d in (NoDefense(), SVD(rank=60)))
    torch.testing.assert_close(full_rank, native, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(network(x, SVD(rank=3).propagation(task)), native, atol=1e-2)


@pytest.mark.slow
def test_a_pyg_backbone_joins_a_sweep_with_every_defense(tmp_path):
    defenses = "defense=none,jaccard,svd,gnnguard,prognn,lfr,lfr_noshare,lfr_screen"
    outcome = run(tmp_path / "out", *TINY, f"backbone._target_={__name__}.Convolutional", defenses,
                  "backbone.epochs=2")  # fmt: skip
    assert outcome.results.status.tolist() == ["ok"] * 8


def test_attack_leaves_the_data_alone_and_masks_are_kept(data):
    edges = data.edge_index.clone()
    poisoned = api.attack(data, Mettack(steps=5, rate=0.02))
    assert torch.equal(data.edge_index, edges)
    before, after = ({*map(tuple, d.edge_index.T.tolist())} for d in (data, poisoned))
    assert {pair for pair in before ^ after if pair[0] < pair[1]} == {
        *map(tuple, poisoned.flips.tolist())
    }
    assert 7 in api.attack(data, Nettack(), target=7).flips
    with pytest.raises(InputError, match="target="):
        api.attack(data, Nettack())
    data.train_mask, data.val_mask = torch.arange(150) < 30, torch.arange(150) >= 120
    result = api.defend(data, NoDefense())
    assert result.test_accuracy == pytest.approx(
        (result.predictions == data.y)[30:120].float().mean()
    )
