"""APPNP (Gasteiger et al., 2019)."""

from abc import ABC
from typing import cast

from torch import Tensor, nn

from lfr.core.settings import Count, Fraction
from lfr.core.work import EpochRates
from lfr.models.base import Backbone, Network, layer_stack
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation


class Perceptron(nn.Module):
    """An MLP that can drop features too. Then nothing comes before its first dropout."""

    def __init__(self, features: int, classes: int, settings: Backbone, init: Initializer) -> None:
        super().__init__()
        sizes = [features, *[settings.hidden] * (settings.layers - 1), classes]
        self._layers = layer_stack(sizes, init, "fan_in")
        self.layers = nn.ModuleList(self._layers)

    def projected(self, x: Tensor, drop: Drop) -> Tensor:
        """X W of the first layer. `x` is what `as_stem` made."""
        return cast("Features", x).dropped(drop, self._layers[0].weight)

    def rest(self, h: Tensor, drop: Drop) -> Tensor:
        h = h + self._layers[0].bias
        for layer in self._layers[1:]:
            h = layer(drop(h.relu()))
        return h

    def hidden(self, h: Tensor) -> Tensor | None:
        """The last hidden layer, from the `projected` features. None if there is none."""
        h = (h + self._layers[0].bias).relu()
        for layer in self._layers[1:-1]:
            h = layer(h).relu()
        return h if self._layers[1:] else None

    def forward(self, x: Tensor, drop: Drop) -> Tensor:
        return self.rest(self.projected(x, drop), drop)


def as_stem(x: Features) -> Tensor:
    """Nothing but `head` reads a stem, so the sparse features can pass for one."""
    return cast("Tensor", x)


class DecoupledNetwork(Network, ABC):
    """An MLP and a propagation, one after the other. Its hidden layers are the MLP's."""

    mlp: Perceptron

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return as_stem(x)

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        return self.mlp.hidden(self.mlp.projected(as_stem(x), no_dropout))


class APPNPNetwork(DecoupledNetwork):
    def __init__(self, features: int, classes: int, settings: "APPNP", init: Initializer) -> None:
        super().__init__()
        self.mlp, self._settings = Perceptron(features, classes, settings, init), settings

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        h = start = self.mlp(h, drop)
        for hop in range(self._settings.steps):
            h = propagate(h, hop, h).lerp(start, self._settings.teleport)
        return h


class APPNP(Backbone):
    """`steps` of Z ← (1 − teleport) Â Z + teleport · MLP(X)."""

    hidden: Count = 64
    steps: Count = 10
    teleport: Fraction = 0.1  # the share of the MLP's output that each step adds

    stackable = False
    epoch_rates = EpochRates(layer=0.27, feature=14, node=10, edge=0.2, hop=0.6)

    @property
    def hops(self) -> int:
        return self.steps

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return APPNPNetwork(features, classes, self, init)
