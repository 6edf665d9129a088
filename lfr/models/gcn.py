"""VanillaGCN (Kipf and Welling, 2017)."""

from torch import Tensor, nn

from lfr.core.work import EpochRates
from lfr.models.base import Backbone, LayeredNetwork, Network, activation, convolve, layer_stack
from lfr.models.layers import Features, Initializer
from lfr.models.propagation import Propagation


class GCNNetwork(LayeredNetwork):
    stem_hops = 1

    def __init__(self, sizes: list[int], init: Initializer) -> None:
        super().__init__()
        self._convs = layer_stack(sizes, init)
        self.convs, self.depth = nn.ModuleList(self._convs), len(self._convs)

    def layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        """Â H W + b."""
        return convolve(self._convs[hop], h, propagate, hop)

    def activated_layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        """ReLU(Â H W + b)."""
        return activation(self._convs[hop], h, propagate, hop)


class GCN(Backbone):
    """H′ = Â H W + b, with ReLU and dropout between layers."""

    epoch_rates = EpochRates(layer=0.55, feature=0, node=2.5, edge=0.3)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return GCNNetwork([features, *[self.hidden] * (self.layers - 1), classes], init)
