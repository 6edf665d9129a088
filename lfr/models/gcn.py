"""VanillaGCN (Kipf and Welling, 2017)."""

from torch import Tensor, nn

from lfr.models.base import Backbone, Network, convolve, layer_stack
from lfr.models.layers import Drop, Features, Initializer
from lfr.models.propagation import Propagation


class GCNNetwork(Network):
    def __init__(self, sizes: list[int], init: Initializer) -> None:
        super().__init__()
        self._convs = layer_stack(sizes, init)
        self.convs = nn.ModuleList(self._convs)

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        h = convolve(self._convs[0], x, propagate, 0)
        return h.relu_() if len(self._convs) > 1 else h

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        for hop, conv in enumerate(self._convs[1:], 1):
            h = convolve(conv, drop(h.relu() if hop > 1 else h), propagate, hop)
        return h


class GCN(Backbone):
    """H′ = Â H W + b, with ReLU and dropout between layers."""

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return GCNNetwork([features, *[self.hidden] * (self.layers - 1), classes], init)
