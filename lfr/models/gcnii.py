"""GCNII (Chen et al., 2020)."""

import math

import torch
from torch import Tensor, nn

from lfr.core.settings import Fraction, Positive
from lfr.core.work import EpochRates
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, Linear, no_dropout
from lfr.models.propagation import Propagation
from lfr.numerics.dense import matmul


class GCNIINetwork(Network):
    stem_hops = 0

    def __init__(self, settings: "GCNII", features: int, classes: int, init: Initializer) -> None:
        super().__init__()
        hidden = settings.hidden
        self.embed = Linear(features, hidden, init, "fan_in")
        self._convs = [Linear(hidden, hidden, init, bias=False) for _ in range(settings.layers)]
        self.convs = nn.ModuleList(self._convs)
        self.out = Linear(hidden, classes, init, "fan_in")
        self._alpha, self._theta = settings.alpha, settings.theta

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return propagate.activated(x @ self.embed.weight, self.embed.bias)

    def _hidden(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        initial, identity = h, torch.eye(h.shape[2], device=h.device)
        for hop, conv in enumerate(self._convs):
            beta = math.log(1 + self._theta / (hop + 1))
            h = drop(h)
            h = propagate(h, hop, h)
            initial = propagate.narrowed(initial, h)
            h = h.lerp(initial, self._alpha)
            h = matmul(h, identity.lerp(conv.weight, beta)).relu_()
        return h

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        return self.out(drop(self._hidden(h, propagate, drop)))

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor:
        return self._hidden(self.stem(x, propagate), propagate, no_dropout)


class GCNII(Backbone):
    """H′ = ReLU[((1 − α) Â H + α H₀)((1 − β_l) I + β_l W)] with β_l = ln(1 + θ/l)."""

    alpha: Fraction = 0.1  # the share of the first layer that each layer adds
    theta: Positive = 0.5  # β_l = ln(1 + theta / l)

    epoch_rates = EpochRates(layer=1.3, feature=0.6, node=10, edge=0.65)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return GCNIINetwork(self, features, classes, init)
