"""From docs/tutorial.md, on a smaller graph and with fewer steps."""

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from lfr import api
from lfr.data import Demo
from lfr.defenses import LFRScreen

graph, nodes = Demo(nodes=120).load(), torch.randperm(120)
x, y = torch.tensor(graph.features.toarray()), torch.tensor(graph.labels)
data = Data(x, graph.edge_index(), y=y, train_mask=nodes < 24, val_mask=nodes >= 96)
model = GCN(data.num_features, 16, 2, 4)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(30):
    optimizer.zero_grad()
    logits = model(x, data.edge_index)
    torch.nn.functional.cross_entropy(logits[data.train_mask], y[data.train_mask]).backward()
    optimizer.step()

audit = api.evaluate(model, data, rates=[0.1], effort=0.02)
print(audit.table, audit.fragile.head(), sep="\n")

safer = api.defend(data, LFRScreen(min_score=0.1, neighbour_weight=1), epochs=5)
safer.model.save("defended.pt")
deployed = api.load("defended.pt")
