from torch import nn
from torch_geometric.nn import Sequential, TAGConv

from lfr.models import PyGBackbone


class TAGCN(PyGBackbone):
    """Two of PyG's TAGConv layers, each of which looks `reach` hops away."""

    reach: int = 2

    def model(self, features: int, classes: int) -> nn.Module:
        call = "x, edge_index, edge_weight -> x"
        layers = [
            (TAGConv(features, self.hidden, self.reach), call),
            nn.ReLU(),
            nn.Dropout(self.dropout),
            (TAGConv(self.hidden, classes, self.reach), call),
        ]
        return Sequential("x, edge_index, edge_weight", layers)
