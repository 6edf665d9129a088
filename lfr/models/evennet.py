"""EvenNet (Lei et al., 2022): a learned filter of even powers, which ignores odd hops."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from lfr.core.settings import Count, Fraction
from lfr.core.work import EpochRates
from lfr.models.appnp import DecoupledNetwork, Perceptron
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Initializer
from lfr.models.propagation import Propagation


class EvenNetwork(DecoupledNetwork):
    def __init__(self, features: int, classes: int, settings: "EvenNet", init: Initializer) -> None:
        super().__init__()
        self.mlp = Perceptron(features, classes, settings, init)
        exponents = 2 * torch.arange(settings.order + 1)
        self.gamma = nn.Parameter(settings.alpha * (1 - settings.alpha) ** exponents[None])

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        powers = [drop(self.mlp(h, drop))]
        for hop in range(2 * (self.gamma.shape[1] - 1)):
            powers.append(propagate(powers[-1], hop, powers[-1]))
        return (self.gamma @ torch.cat(powers[::2]).flatten(1)).view_as(powers[0])

    def first_layer(self) -> list[nn.Parameter]:
        return list(self.mlp.layers[0].parameters())


class EvenNet(Backbone):
    """Σ_k γ_k P^2k MLP(X), for k = 0 to `order`, where P = N(A) has no self-loops.

    γ_k is learned, from α(1 − α)^2k. `dropout` acts on the features, the hidden units and MLP(X).
    """

    hidden: Count = 64
    order: Count = 5
    alpha: Fraction = 0.1

    self_loops: ClassVar[float] = 0.0  # a loop would make a walk of even length out of an odd one
    stackable = False
    epoch_rates = EpochRates(layer=0.27, feature=14, node=10, edge=0.2, hop=0.6)

    @property
    def hops(self) -> int:
        return 2 * self.order

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return EvenNetwork(features, classes, self, init)
