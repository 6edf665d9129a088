"""VanillaGCN (Kipf and Welling, 2017)."""

from torch import Tensor, nn

from lfr.models.base import Backbone, Network, activation, convolve, layer_stack
from lfr.models.layers import Drop, Features, Initializer
from lfr.models.propagation import Propagation


class GCNNetwork(Network):
    stem_hops = 1

    def __init__(self, sizes: list[int], init: Initializer) -> None:
        super().__init__()
        self._convs = layer_stack(sizes, init)
        self.convs = nn.ModuleList(self._convs)

    def _layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        is_last = hop == len(self._convs) - 1
        return (convolve if is_last else activation)(self._convs[hop], h, propagate, hop)

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return self._layer(x, propagate, 0)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        for hop in range(1, len(self._convs)):
            h = self._layer(drop(h), propagate, hop)
        return h


class GCN(Backbone):
    """H′ = Â H W + b, with ReLU and dropout between layers."""

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return GCNNetwork([features, *[self.hidden] * (self.layers - 1), classes], init)
