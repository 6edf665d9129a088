"""RGCN (Zhu et al., 2019): each hidden unit is a Gaussian, and an uncertain one counts less."""

from collections.abc import Callable
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from lfr.core.settings import Count, NonNegative
from lfr.core.work import EpochRates
from lfr.models.aggregating import AggregatingBackbone, AggregatingNetwork
from lfr.models.appnp import as_stem
from lfr.models.base import DropoutRate, Network
from lfr.models.layers import Drop, Features, Initializer, Linear, no_dropout, transform
from lfr.models.propagation import Adjacency, Propagation, inverse_sqrt
from lfr.models.weighted import WeightedGraph

TINY = 1e-8  # added to a variance before its root or logarithm


class GaussianLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, init: Initializer) -> None:
        super().__init__()
        self.of_mean = Linear(inputs, outputs, init, bias=False).weight
        self.of_variance = Linear(inputs, outputs, init, bias=False).weight


def _degree_scale(adjacency: Adjacency, ones: Tensor) -> Tensor:
    """d^-½ [1, N, 1], with self-loops."""
    return inverse_sqrt(adjacency @ ones + 1)


class RobustGCNNetwork(AggregatingNetwork):
    def __init__(
        self, features: int, classes: int, settings: "RobustGCN", init: Initializer
    ) -> None:
        super().__init__()
        sizes = [features, *[settings.hidden] * (settings.layers - 1), classes]
        self._layers = [GaussianLayer(inputs, outputs, init) for inputs, outputs in pairwise(sizes)]
        self.layers, self._settings = nn.ModuleList(self._layers), settings
        self._rng = np.random.default_rng(init.rng.integers(2**31))  # the same on every device
        self._divergences: dict[int, Tensor] = {}  # by operator

    def prepare(self, graph: WeightedGraph) -> Tensor:
        ones = graph.matrix.values.new_ones(1, graph.entries.shape[0], 1)
        return _degree_scale(graph.adjacency(), ones)

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return as_stem(x)

    def _propagated(
        self, mean: Tensor, variance: Tensor, propagate: Propagation, hop: int
    ) -> tuple[Tensor, Tensor]:
        """One call of the operator serves both, as D⁻¹(A + I)D⁻¹ = D^-½ Â D^-½."""
        if (scale := self.prepared(propagate)) is None:
            scale = _degree_scale(propagate.adjacency(), torch.ones_like(mean[..., :1]))
        attention = (-self._settings.gamma * variance).exp()
        both = torch.cat([mean * attention, variance * attention.square() * scale], 2)
        mean, variance = propagate(both, hop, both).chunk(2, 2)
        return mean, (variance * scale).relu()  # a band of frequencies can make it negative

    def _up_to(
        self, depth: int, h: Tensor, propagate: Propagation, drop: Drop
    ) -> tuple[Tensor, Tensor]:
        """The means and the variances after so many layers."""
        first, training = self._layers[0], drop is not no_dropout
        weights = torch.cat([first.of_mean, first.of_variance], 2)
        mean, variance = cast("Features", h).dropped(drop, weights).chunk(2, 2)
        mean, variance = elu(mean), variance.relu()
        if training:
            divergence = mean.square() + variance - (variance + TINY).log()
            self._divergences[id(propagate)] = divergence.mean(2).sum() / 2
        mean, variance = self._propagated(mean, variance, propagate, 0)
        for hop, layer in enumerate(self._layers[1:depth], 1):
            mean = elu(transform(drop(mean), layer.of_mean))
            variance = transform(drop(variance), layer.of_variance).relu()
            mean, variance = self._propagated(mean, variance, propagate, hop)
        return mean, variance

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        if len(self._layers) == 1:
            return None
        return self._up_to(-1, as_stem(x), propagate, no_dropout)[0]

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        mean, variance = self._up_to(len(self._layers), h, propagate, drop)
        if drop is no_dropout:
            return mean
        noise = torch.as_tensor(self._rng.standard_normal(mean.shape, np.float32))
        return mean + noise.to(mean, non_blocking=True) * (variance + TINY).sqrt()

    def further_loss(
        self, propagate: Propagation, loss: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        if (divergence := self._divergences.pop(id(propagate), None)) is None:
            return None
        size = sum(weight.square().sum() for weight in self.first_layer())
        return self._settings.kl_weight * divergence + self._settings.l2_weight * size


class RobustGCN(AggregatingBackbone):
    """μ′ = Â (μ ∘ a) and σ′ = D⁻¹(A + I)D⁻¹ (σ ∘ a²), with the attention a = exp(−γσ).

    Before that, a layer takes μ ← ELU(μW) and σ ← ReLU(σV). Training draws the logits from
    the last Gaussian, and a prediction is its mean.
    """

    hidden: Count = 32
    dropout: DropoutRate = 0.6
    weight_decay: NonNegative = 0.0  # `l2_weight` takes its place
    gamma: NonNegative = 1.0
    kl_weight: NonNegative = 5e-4  # on the first layer's divergence from N(0, I), over all nodes
    l2_weight: NonNegative = 5e-4  # on the first layer's squared weights

    activations_held = 30
    epoch_rates = EpochRates(layer=0.9, feature=16, node=30, edge=0.6, hop=2)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return RobustGCNNetwork(features, classes, self, init)
