import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from lfr import api
from lfr.data import Demo
from lfr.defenses import LFRScreen

graph, nodes = Demo().load(), torch.randperm(600)
x, y = torch.tensor(graph.features.toarray()), torch.tensor(graph.labels)
data = Data(x, graph.edge_index(), y=y, train_mask=nodes < 60, val_mask=nodes >= 540)
model = GCN(data.num_features, 16, 2, 4)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(100):
    optimizer.zero_grad()
    logits = model(x, data.edge_index)
    torch.nn.functional.cross_entropy(logits[data.train_mask], y[data.train_mask]).backward()
    optimizer.step()

audit = api.evaluate(model, data, rates=[0.1])
print(audit.table, audit.fragile.head(), sep="\n")

safer = api.defend(data, LFRScreen())
safer.model.save("defended.pt")
deployed = api.load("defended.pt")
