"""Models and graphs as people write them."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from tests.helpers import dense, random_graph

FEATURES = 60


def small_data(seed=0):
    graph, nodes = random_graph(seed, nodes=150, features=FEATURES, density=0.06), torch.arange(150)
    masks = {"train_mask": nodes < 30, "val_mask": (nodes >= 30) & (nodes < 60)}
    y = torch.tensor(graph.labels)
    return Data(dense(graph.features), graph.edge_index(), y=y, test_mask=nodes >= 60, **masks)


def untidy(data):
    """Directed and weighted, with self-loops and a repeated edge."""
    data, edges = data.clone(), data.edge_index
    loops = torch.arange(0, 150, 2).expand(2, -1)
    data.edge_index = torch.cat([edges[:, edges[0] > edges[1]], loops, edges[:, -1:]], 1)
    data.edge_weight = torch.linspace(0.1, 5, data.num_edges)
    return data


class Two(nn.Module):
    def __init__(self, layer=pyg.GCNConv, classes=3, **options):
        super().__init__()
        self.first, self.second = layer(FEATURES, 16, **options), layer(16, classes, **options)

    def hidden(self, x, *edges):
        return functional.dropout(self.first(x, *edges).relu(), 0.3, self.training)

    def forward(self, x, edge_index):
        return self.second(self.hidden(x, edge_index), edge_index)


class TakesData(Two):
    def forward(self, data):
        return super().forward(data.x, data.edge_index).log_softmax(1)


class NeedsWeights(Two):
    def forward(self, x, edge_index, edge_weight):
        return self.second(self.hidden(x, edge_index, edge_weight), edge_index, edge_weight)


class GivesTuple(Two):
    def forward(self, x, edge_index):
        h = self.hidden(x, edge_index)
        return h, self.second(h, edge_index)


class GivesProbabilities(Two):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).softmax(1)


class WeightsInMessage(pyg.MessagePassing):
    def __init__(self, inputs, outputs):
        super().__init__(aggr="mean")
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, h=x)

    def message(self, h_j):
        return self.linear(h_j)


class Dense(nn.Module):
    """No PyG layer at all."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(FEATURES, 3)

    def forward(self, x, edge_index):
        matrix = torch.eye(len(x)).index_put(tuple(edge_index), torch.tensor(1.0))
        return matrix @ self.linear(x) / matrix.sum(1, keepdim=True)


class Opaque(Dense):
    """Its matrix is made where torch cannot see."""

    def forward(self, x, edge_index):
        matrix = np.eye(len(x), dtype="f4")
        matrix[tuple(edge_index.numpy())] = 1
        return torch.tensor(matrix / matrix.sum(1, keepdims=True)) @ self.linear(x)


MODELS = {
    "cached": lambda: Two(cached=True),
    "data": TakesData,
    "weights": NeedsWeights,
    "tuple": GivesTuple,
    "probabilities": GivesProbabilities,
    "float64": lambda: Two().double(),
    "gat": lambda: pyg.GAT(FEATURES, 16, 2, 3, heads=2),
    "sage": lambda: pyg.GraphSAGE(FEATURES, 16, 2, 3),
    "gin": lambda: pyg.GIN(FEATURES, 16, 2, 3),
    "transformer": lambda: Two(pyg.TransformerConv),
    "message": lambda: Two(WeightsInMessage),
}


def call(model, data):
    """As the model's author would."""
    for layer in model.modules():
        if hasattr(layer, "_cached_edge_index"):
            layer._cached_edge_index = None
    x = data.x.to(next(model.parameters()).dtype)
    if isinstance(model, TakesData):
        return model(data)
    if isinstance(model, NeedsWeights):
        ones = torch.ones(data.num_edges)
        return model(x, data.edge_index, ones if data.edge_weight is None else data.edge_weight)
    outputs = model(x, data.edge_index)
    if isinstance(model, GivesProbabilities):
        return outputs.log()
    return outputs[1] if isinstance(model, GivesTuple) else outputs


def trained(build, data, epochs=40):
    torch.manual_seed(0)
    model = build()
    optimizer = torch.optim.Adam(model.parameters(), 0.02, weight_decay=5e-4)
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = call(model, data)
        functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    return model.eval()


def accuracy(model, data, nodes=None):
    right = call(model, data).argmax(1) == data.y
    return right[data.test_mask if nodes is None else nodes].double().mean().item()


def by_hand(data, flips, edge_weight=None):
    """With sets, and none of the code under test."""
    pairs = {frozenset(pair) for pair in flips.tolist()}
    edges = [tuple(edge) for edge in data.edge_index.T.tolist()]
    kept = [i for i, edge in enumerate(edges) if frozenset(edge) not in pairs]
    added = [tuple(pair) for pair in pairs - set(map(frozenset, edges))]
    added += [edge[::-1] for edge in added]
    flipped = data.clone()
    flipped.edge_index = torch.tensor([edges[i] for i in kept] + added).T
    if data.edge_weight is not None:
        typical = data.edge_weight[data.edge_index[0] != data.edge_index[1]].median()
        new = typical if edge_weight is None else edge_weight
        flipped.edge_weight = torch.cat([data.edge_weight[kept], new.repeat(len(added))])
    return flipped
