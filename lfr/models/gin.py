"""GIN (Xu et al., 2019), with ε = 0."""

from itertools import pairwise

from torch import Tensor, nn

from lfr.core.settings import Count
from lfr.core.work import EpochRates
from lfr.models.aggregating import AggregatingBackbone, AggregatingNetwork
from lfr.models.base import LayeredNetwork, Network, layer_stack
from lfr.models.layers import Features, Initializer, transform
from lfr.models.propagation import Propagation
from lfr.models.weighted import WeightedGraph
from lfr.numerics.sparse import SparseMatrix


class GINNetwork(LayeredNetwork, AggregatingNetwork):
    def __init__(self, sizes: list[int], hidden: int, init: Initializer) -> None:
        super().__init__()
        self._mlps = [
            layer_stack([inputs, hidden, outputs], init, "fan_in")
            for inputs, outputs in pairwise(sizes)
        ]
        self.mlps = nn.ModuleList(map(nn.ModuleList, self._mlps))
        self.depth = len(self._mlps)

    def prepare(self, graph: WeightedGraph) -> SparseMatrix:
        return graph.matrix

    def layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        first, second = self._mlps[hop]
        adjacency = self.prepared(propagate)
        messages = transform(h, first.weight)  # before the sum, which is linear
        total = messages + adjacency @ messages if adjacency else propagate(messages, hop, h)
        return second((total + first.bias).relu())


class GIN(AggregatingBackbone):
    """h_i′ = MLP(h_i + Σ_j h_j), with ReLU and dropout between layers. Each MLP has two layers."""

    hidden: Count = 64

    activations_held = 20
    epoch_rates = EpochRates(layer=0.9, feature=2, node=20, edge=1)

    @property
    def receptive_field(self) -> int:
        return self.hops  # it reads no neighbour's degree

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        sizes = [features, *[self.hidden] * (self.layers - 1), classes]
        return GINNetwork(sizes, self.hidden, init)
