"""SGC (Wu et al., 2019)."""

from typing import Any

from torch import Tensor

from lfr.core.work import EpochRates
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, Linear
from lfr.models.propagation import Propagation


class SGCNetwork(Network):
    stem_hops: int = 0

    def __init__(self, features: int, classes: int, hops: int, init: Initializer) -> None:
        super().__init__()
        self.linear = Linear(features, classes, init, "fan_in")
        self.stem_hops = hops

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        h = x @ self.linear.weight
        for hop in range(self.stem_hops):
            h = propagate(h, hop, x)
        return h + self.linear.bias

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        return h


class SGC(Backbone):
    """Â^layers X W + b. It has no hidden layer and no dropout."""

    epoch_rates = EpochRates(layer=0.4, feature=2, node=0, edge=0, hop=1)

    def effective(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"hidden", "dropout"})

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return SGCNetwork(features, classes, self.layers, init)
