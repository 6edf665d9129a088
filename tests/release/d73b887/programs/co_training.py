"""From docs/api.md, with fewer steps."""

from torch_geometric.datasets import FakeDataset
from torch_geometric.nn import GraphSAGE

from lfr import api
from lfr.attacks import Mettack
from lfr.defenses import LFR, Jaccard

data = FakeDataset(avg_num_nodes=60, num_classes=3)[0]  # put your own Data here
poisoned = api.attack(data, Mettack(rate=0.02, steps=2))
model = GraphSAGE(data.num_features, 32, num_layers=2, out_channels=3)
result = api.co_train(model, poisoned, LFR(d=20), epochs=5)
print(result.test_accuracy, api.defend(poisoned, Jaccard(threshold=0.01), epochs=5).test_accuracy)
