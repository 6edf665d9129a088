"""NoisyGNN (Ennadir et al., 2024) on a GCN: noise in the first hidden layer, in training."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from lfr.core.settings import NonNegative
from lfr.core.work import EpochRates
from lfr.models.base import Backbone, Network
from lfr.models.gcn import GCNNetwork
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation
from lfr.models.row_subsets import RowSubsetPropagation


class NoisyGCNNetwork(GCNNetwork):
    stem_hops = 1

    def __init__(self, sizes: list[int], beta: float, init: Initializer) -> None:
        super().__init__(sizes, init)
        self._beta = beta
        self.noise_rng = np.random.default_rng(init.rng.integers(2**31))

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return self.layer(x, propagate, 0)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        if drop is not no_dropout:
            # One draw for the whole graph, so that a node's noise is the same in any row subset.
            nodes = h.shape[1]
            if isinstance(propagate, RowSubsetPropagation):
                nodes = propagate.levels[0].total
            drawn = self.noise_rng.standard_normal((1, nodes, h.shape[2]), np.float32)
            noise = torch.as_tensor(drawn).to(h, non_blocking=True)
            h = h.add(propagate.narrowed(noise, h), alpha=self._beta)
        return super().head(h.relu(), propagate, drop)


class NoisyGCN(Backbone):
    """A GCN that adds β·N(0, I) before its first ReLU, in training. A prediction has no noise."""

    layers: Annotated[int, Field(ge=2)] = 2
    beta: NonNegative = 0.1

    epoch_rates = EpochRates(layer=0.55, feature=0, node=14, edge=0.3)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        sizes = [features, *[self.hidden] * (self.layers - 1), classes]
        return NoisyGCNNetwork(sizes, self.beta, init)
