"""The floor: a model that ignores edges."""

from torch import Tensor, nn

from lfr.core.work import EpochRates
from lfr.models.base import Backbone, Network, layer_stack
from lfr.models.layers import Drop, Features, Initializer
from lfr.models.propagation import Propagation


class MLPNetwork(Network):
    stem_hops = 0

    def __init__(self, sizes: list[int], init: Initializer) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer_stack(sizes, init, "fan_in"))

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return self.layers[0](x)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        for layer in list(self.layers)[1:]:
            h = layer(drop(h.relu()))
        return h

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        h = None
        for layer in list(self.layers)[:-1]:
            h = layer(x if h is None else h).relu()
        return h


class MLP(Backbone):
    """H′ = H W + b, with ReLU and dropout between layers."""

    epoch_rates = EpochRates(layer=0.5, feature=0, node=0.5, edge=0)

    @property
    def hops(self) -> int:
        return 0

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return MLPNetwork([features, *[self.hidden] * (self.layers - 1), classes], init)
