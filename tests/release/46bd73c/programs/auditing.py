# ruff: noqa: E402
from torch_geometric.datasets import FakeDataset
from torch_geometric.nn import GraphSAGE

from lfr import api
from lfr.attacks import Mettack
from lfr.defenses import LFR, Jaccard

data = FakeDataset(avg_num_nodes=100, num_classes=3)[0]  # put your own Data here
poisoned = api.attack(data, Mettack(rate=0.02))
model = GraphSAGE(data.num_features, 32, num_layers=2, out_channels=3)
result = api.co_train(model, poisoned, LFR(d=20), epochs=50)
print(result.test_accuracy, api.defend(poisoned, Jaccard(threshold=0.01)).test_accuracy)

import torch
from torch_geometric.nn import GCN
from torch_geometric.transforms import GCNNorm

model = GCN(data.num_features, 16, num_layers=2, out_channels=3, normalize=False)
data.test_mask = torch.arange(data.num_nodes) >= 50
audit = api.evaluate(model, data, [0.05], prepare=GCNNorm(), effort=0.1)

from torch_geometric.utils import k_hop_subgraph

model = api.defend(poisoned, Jaccard(threshold=0.01)).model
x, edge_index = poisoned.x, poisoned.edge_index
logits = model.score([7, 8], x, edge_index)  # it cuts out the subgraph

nodes, edges, places, _ = k_hop_subgraph([7, 8], model.hops, edge_index, relabel_nodes=True)
logits = model.score_subgraph(places, x[nodes], edges, hops=model.hops)  # you fetched it
