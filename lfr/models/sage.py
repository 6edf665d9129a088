"""GraphSAGE (Hamilton et al., 2017), with the mean of all neighbours."""

from itertools import pairwise

from torch import Tensor, nn

from lfr.core.settings import Count
from lfr.core.work import EpochRates
from lfr.models.aggregating import AggregatingBackbone, AggregatingNetwork
from lfr.models.base import LayeredNetwork, Network
from lfr.models.layers import Features, Initializer, Linear, transform
from lfr.models.propagation import Propagation
from lfr.models.weighted import WeightedGraph
from lfr.numerics.sparse import SparseMatrix


class SAGELayer(Linear):
    def __init__(self, inputs: int, outputs: int, init: Initializer) -> None:
        super().__init__(inputs, outputs, init, "fan_in")
        self.of_neighbours = init.uniform(-(inputs**-0.5), inputs**-0.5, inputs, outputs)


class SAGENetwork(LayeredNetwork, AggregatingNetwork):
    def __init__(self, sizes: list[int], init: Initializer) -> None:
        super().__init__()
        self._layers = [SAGELayer(inputs, outputs, init) for inputs, outputs in pairwise(sizes)]
        self.layers, self.depth = nn.ModuleList(self._layers), len(self._layers)

    def prepare(self, graph: WeightedGraph) -> SparseMatrix:
        """With under one neighbour in all, the mean fades out, and does not jump to zero."""
        pattern, values = graph.matrix.pattern, graph.matrix.values
        return graph.matrix.with_values(
            values / pattern.row_sums(values).clamp(min=1)[pattern.rows]
        )

    def layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        layer, mean = self._layers[hop], self.prepared(propagate)
        messages = transform(h, layer.of_neighbours)
        return layer(h) + (mean @ messages if mean else propagate(messages, hop, h))


class SAGE(AggregatingBackbone):
    """h_i′ = h_i W + mean_j(h_j) V + b, with ReLU and dropout between layers."""

    hidden: Count = 64

    epoch_rates = EpochRates(layer=0.75, feature=5, node=12, edge=0.4)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return SAGENetwork([features, *[self.hidden] * (self.layers - 1), classes], init)

    @property
    def receptive_field(self) -> int:
        return self.hops  # it reads no neighbour's degree
