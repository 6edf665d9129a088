"""Graphs with a rare class, and a class-weighted GCN that shares no code with `lfr`."""

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

#: The distance between the classes' mean features, in standard deviations.
STRENGTHS = {"weak": 0.8, "medium": 1.6, "strong": 3.0}


def rare_graph(seed, share, strength, width, nodes=1500):
    """A fifth of each class trains and a fifth validates. More strength also joins more alike."""
    rng = np.random.default_rng(seed)
    rare = round(share * nodes)
    y = (np.arange(nodes) < rare).astype(int)
    x = rng.normal(size=(nodes, width)) + y[:, None] * strength / width**0.5
    u, anyone = rng.integers(nodes, size=(2, 2 * nodes))
    alike = np.where(y[u], rng.integers(rare, size=len(u)), rng.integers(rare, nodes, len(u)))
    v = np.where(rng.random(len(u)) < strength / 5, alike, anyone)
    edges = coalesce(to_undirected(remove_self_loops(torch.tensor(np.stack([u, v])))[0]))
    part = torch.arange(nodes) % 5
    masks = {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part > 1}
    return Data(torch.tensor(x).float(), edges, y=torch.tensor(y), **masks)


def weighted_gcn(data, hidden, epochs):
    """Its balanced accuracy on the test nodes, at its best epoch on the validation nodes."""
    torch.manual_seed(0)
    model = GCN(data.num_features, hidden, 2, 2, dropout=0.5, cached=True)
    adam = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    labels = data.y[data.train_mask]
    best, result = -1, None
    for _ in range(epochs):
        adam.zero_grad()
        logits = model.train()(data.x, data.edge_index)[data.train_mask]
        cross_entropy(logits, labels, weight=1 / labels.bincount()).backward()
        adam.step()
        with torch.no_grad():
            predicted = model.eval()(data.x, data.edge_index).argmax(1)
        right = predicted == data.y
        score = sum(right[data.val_mask & (data.y == c)].float().mean() for c in (0, 1))
        if score > best:
            best, result = score, predicted
    return balanced_accuracy_score(data.y[data.test_mask], result[data.test_mask])
