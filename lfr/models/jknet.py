"""JK-Net (Xu et al., 2018)."""

import torch
from torch import Tensor, nn

from lfr.core.work import EpochRates
from lfr.models.base import Backbone, Network, activation, layer_stack
from lfr.models.layers import Drop, Features, Initializer, Linear, no_dropout
from lfr.models.propagation import Propagation
from lfr.numerics.dense import matmul


class JKNetwork(Network):
    stem_hops = 1

    def __init__(self, sizes: list[int], classes: int, init: Initializer) -> None:
        super().__init__()
        self._convs = layer_stack(sizes, init)
        self.convs = nn.ModuleList(self._convs)
        self.out = Linear(sum(sizes[1:]), classes, init, "fan_in")

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return activation(self._convs[0], x, propagate, 0)

    def _outputs(self, h: Tensor, propagate: Propagation, drop: Drop) -> list[Tensor]:
        outputs = [drop(h)]
        for hop, conv in enumerate(self._convs[1:], 1):
            outputs.append(drop(activation(conv, outputs[-1], propagate, hop)))
        return [propagate.narrowed(output, outputs[-1]) for output in outputs]

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor:
        return torch.cat(self._outputs(self.stem(x, propagate), propagate, no_dropout), 2)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        outputs = self._outputs(h, propagate, drop)
        # The head on each part in turn, which spares copying them side by side.
        parts = map(matmul, outputs, self.out.weight.chunk(len(outputs), 1))
        return sum(parts, self.out.bias)


class JKNet(Backbone):
    """GCN layers whose outputs are concatenated and fed to a linear head."""

    epoch_rates = EpochRates(layer=0.85, feature=0, node=6, edge=1)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return JKNetwork([features, *[self.hidden] * self.layers], classes, init)
