"""GRAND (Feng et al., 2020): random propagation, and a loss that makes its samples agree."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from lfr.core.settings import Count, NonNegative, Positive
from lfr.core.work import EpochRates
from lfr.models.appnp import Perceptron, as_stem
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation

#: With nodes dropped at this rate, the authors scale the features by what remains.
KEPT = 0.5


class GRANDNetwork(Network):
    def __init__(self, features: int, classes: int, settings: "GRAND", init: Initializer) -> None:
        super().__init__()
        self.mlp, self._settings = Perceptron(features, classes, settings, init), settings
        self._samples: dict[int, Tensor] = {}  # by operator: [S, N, C]

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        self._scale = KEPT / x.row_totals.clamp(min=1e-12)
        return as_stem(x)

    def _mixed(self, h: Tensor, propagate: Propagation) -> Tensor:
        total = h
        for hop in range(self._settings.steps):
            h = propagate(h, hop, h)
            total = total + h
        return total / (self._settings.steps + 1)

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        projected = self.mlp.projected(self.stem(x, propagate), no_dropout)
        return self.mlp.hidden(self._mixed(projected * self._scale, propagate))

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        """The first layer's weights go before the propagation, which is linear."""
        settings = self._settings
        count = 1 if drop is no_dropout else settings.samples
        on_input = drop if settings.input_dropout else no_dropout
        parts = [self.mlp.projected(h, on_input) * drop(self._scale) for _ in range(count)]
        mixed = self._mixed(torch.cat(parts, 2), propagate).chunk(count, 2)
        samples = torch.cat([self.mlp.rest(part, drop) for part in mixed])
        if drop is not no_dropout:
            self._samples[id(propagate)] = samples
        return samples[:1]

    def further_loss(
        self, propagate: Propagation, loss: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        if (samples := self._samples.pop(id(propagate), None)) is None:
            return None
        probabilities = samples.softmax(2)
        sharpened = (probabilities.detach().mean(0).log() / self._settings.temperature).softmax(1)
        disagreement = (probabilities - sharpened).square().sum(2).mean()
        # The loop has counted the first sample in full.
        losses = torch.stack([loss(sample) for sample in samples.split(1)])
        return losses.mean() - losses[0] + self._settings.consistency * disagreement


class GRAND(Backbone):
    """An MLP on the mean of Â^k X for k = 0 to `steps`, with rows of X that sum to 1.

    `dropout` is the rate for whole nodes, for hidden units and, with `input_dropout`, for features.
    """

    hidden: Count = 32
    lr: Positive = 0.05
    weight_decay: NonNegative = 1e-4
    epochs: Count = 300
    steps: Count = 8  # K
    samples: Count = 4  # S
    consistency: NonNegative = 1.0  # λ
    temperature: Positive = 0.5  # sharpens the mean that the samples must agree with
    input_dropout: bool = True

    stackable = False
    activations_held = 55
    epoch_rates = EpochRates(layer=0.85, feature=25, node=55, edge=3.8, hop=4.4)

    @property
    def hops(self) -> int:
        return self.steps

    def without_node_classes(self) -> Self:
        return self.model_copy(update={"consistency": 0.0})

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return GRANDNetwork(features, classes, self, init)
