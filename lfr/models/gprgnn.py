"""GPRGNN (Chien et al., 2021): a polynomial filter whose coefficients are learned."""

import numpy as np
import torch
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lfr.core.settings import Count, NonNegative
from lfr.core.work import EpochRates
from lfr.models.appnp import DecoupledNetwork, Perceptron
from lfr.models.base import Backbone, DropoutRate, Network
from lfr.models.layers import Drop, Initializer
from lfr.models.propagation import Propagation


class GPRGNNNetwork(DecoupledNetwork):
    def __init__(self, features: int, classes: int, settings: "GPRGNN", init: Initializer) -> None:
        super().__init__()
        self.mlp = Perceptron(features, classes, settings, init)
        drawn = init.uniform(-1, 1, settings.steps + 1).detach()
        self.gamma = nn.Parameter(drawn / drawn.abs().sum(1, keepdim=True))  # [1, K + 1]

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        powers = [self.mlp(h, drop)]
        for hop in range(self.gamma.shape[1] - 1):
            powers.append(propagate(powers[-1], hop, powers[-1]))
        return (self.gamma @ torch.cat(powers).flatten(1)).view_as(powers[0])

    def first_layer(self) -> list[nn.Parameter]:
        return list(self.mlp.layers[0].parameters())

    def frequency_response(self, eigenvalues: ArrayLike) -> np.ndarray:
        """Σ_k γ_k (1 − λ)^k, for eigenvalues λ of I − Â. The MLP can undo its sign and scale."""
        return polyval(1 - np.asarray(eigenvalues), self.gamma[0].detach().cpu().double().numpy())


class GPRGNN(Backbone):
    """Σ_k γ_k Â^k MLP(X), for k = 0 to `steps`, with the settings of Gosch et al. (2023).

    γ starts as a uniform draw around 0, scaled to an L1 norm of 1.
    """

    hidden: Count = 64
    dropout: DropoutRate = 0.2
    weight_decay: NonNegative = 1e-3
    steps: Count = 10  # K

    stackable = False
    epoch_rates = EpochRates(layer=0.27, feature=14, node=10, edge=0.2, hop=0.6)

    @property
    def hops(self) -> int:
        return self.steps

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return GPRGNNNetwork(features, classes, self, init)
