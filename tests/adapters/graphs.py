"""Graphs with planted classes, and plain training on them."""

import torch
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from lfr.attacks import PGD

QUICK = {"attacks": [PGD(epochs=12, block_size=3000)], "progress": False}


def blocks(n, classes=4, features=16, degree=6, signal=1.0, seed=0):
    """Its nodes are in random order: 30 % train and 20 % validate."""
    g = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % classes
    u, v = torch.randint(n, (2, n * degree // 2), generator=g)
    v = torch.where(torch.rand(len(u), generator=g) < 0.8, v // classes * classes + y[u], v) % n
    x = torch.randn(classes, features, generator=g)[y] * 2 * signal / features**0.5
    edges = to_undirected(torch.stack([u, v])[:, u != v], num_nodes=n)
    data = Data(x + torch.randn(n, features, generator=g), edges, y=y)
    data, place = data.subgraph(torch.randperm(n, generator=g)), torch.arange(n) / n
    data.train_mask, data.test_mask = place < 0.3, place >= 0.5
    data.val_mask = ~data.train_mask & ~data.test_mask
    return data


def plain(model, data):
    return model(data.x, data.edge_index)


def fit(model, data, call=plain, epochs=60, labelled=None):
    """`labelled` holds y and the masks, if `data` does not."""
    labelled = data if labelled is None else labelled
    call(model, data)
    adam, train = torch.optim.Adam(model.parameters(), 0.02, weight_decay=5e-4), labelled.train_mask
    model.train()
    for _ in range(epochs):
        adam.zero_grad()
        functional.cross_entropy(call(model, data)[train], labelled.y[train]).backward()
        adam.step()
    return model.eval()


def accuracy(logits, labelled):
    return (logits.argmax(1) == labelled.y)[labelled.test_mask].double().mean().item()


def edge_set(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def flipped(data, pairs):
    """By hand, for an undirected graph without edge attributes."""
    both = edge_set(pairs.T) | edge_set(pairs.T.flip(0))
    edges = torch.tensor(sorted(edge_set(data.edge_index) ^ both))
    return data.clone().update({"edge_index": edges.T.contiguous()})
