"""A small graph with real-valued features, and one trained GCN in the forms that people use."""

import functools

import torch
from torch import nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_undirected

from lfr import api
from lfr.attacks import GRBCD, PGD

SIZE = 150


def toy_data(classes=3):
    rng, y = torch.Generator().manual_seed(0), torch.arange(SIZE) % classes
    chance = torch.where(y[:, None] == y, 0.03 * classes, 0.006)
    edges = (torch.rand(SIZE, SIZE, generator=rng) < chance).triu(1).nonzero().T
    x = torch.randn(SIZE, 12, generator=rng) + 0.7 * functional.one_hot(y, 12)
    part = torch.randperm(SIZE, generator=rng) % 5
    masks = {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part > 1}
    return Data(x, to_undirected(edges, num_nodes=SIZE), y=y, **masks)


class TwoLayers(nn.Module):
    def __init__(self, out=3, **options):
        super().__init__()
        self.a, self.b = GCNConv(12, 16, **options), GCNConv(16, out, **options)

    def forward(self, x, edge_index, edge_weight=None):
        return self.b(self.a(x, edge_index, edge_weight).relu(), edge_index, edge_weight)

    def by_matrix(self, x, adj):
        """The same network, from a dense adjacency."""
        adj = adj + torch.eye(len(x))
        scale = adj.sum(1).rsqrt()
        adj = scale[:, None] * adj * scale
        return adj @ self.b.lin((adj @ self.a.lin(x) + self.a.bias).relu()) + self.b.bias


def fit(model, data, call=None, epochs=60, loss=functional.cross_entropy):
    adam = torch.optim.Adam(model.parameters(), 0.02, weight_decay=5e-4)
    for _ in range(epochs):
        adam.zero_grad()
        outputs = call(model, data) if call else model(data.x, data.edge_index)
        loss(outputs[data.train_mask], data.y[data.train_mask]).backward()
        adam.step()
    return model.eval()


@functools.cache
def _weights():
    torch.manual_seed(0)
    return fit(TwoLayers(), toy_data()).state_dict()


def trained(kind=TwoLayers, **options):
    """The same weights every time, in any subclass."""
    model = kind(**options)
    model.load_state_dict(_weights())
    return model.eval()


def accuracy(logits, data):
    return (logits.argmax(1) == data.y)[data.test_mask].double().mean().item()


def dense(data):
    weights = torch.ones(data.num_edges) if data.edge_weight is None else data.edge_weight
    return torch.zeros(len(data.x), len(data.x)).index_put(tuple(data.edge_index), weights)


def flipped(data, pairs, weight=None):
    """By hand, with none of the code under test. A new edge has `weight`, or the median one."""
    matrix, other = dense(data), data.clone()
    typical = matrix[matrix > 0].median() if weight is None else weight
    for u, v in pairs.tolist():
        matrix[u, v] = matrix[v, u] = 0 if matrix[u, v] else typical
    other.edge_index = matrix.nonzero().T
    if data.edge_weight is not None:
        other.edge_weight = matrix[matrix > 0]
    return other


def audit(model, data, **options):
    attacks = [PGD(epochs=15, block_size=3000), GRBCD(epochs=4, block_size=3000)]
    return api.evaluate(model, data, [0.1], **{"attacks": attacks, "progress": False} | options)


def as_audited(data, audit):
    """By hand, with the one attribute that the audit gave to new edges as their weight."""
    weight = next(iter(audit.new_edge[0.1].values()), None)
    return flipped(data, audit.flips[0.1], weight)
