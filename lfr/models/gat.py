"""GAT (Veličković et al., 2018)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from lfr.core.settings import Count, Positive
from lfr.core.work import EpochRates
from lfr.models.aggregating import AggregatingBackbone, AggregatingNetwork
from lfr.models.base import DropoutRate, Network
from lfr.models.layers import Drop, Features, Initializer, Linear, no_dropout, transform
from lfr.models.propagation import Propagation
from lfr.models.weighted import WeightedGraph
from lfr.numerics.sparse import SparseMatrix

SLOPE = 0.2


class Attention(Linear):
    def __init__(self, inputs: int, width: int, heads: int, init: Initializer) -> None:
        super().__init__(inputs, heads * width, init)
        limit = (6 / (heads + width)) ** 0.5
        self.sender, self.receiver = (init.uniform(-limit, limit, heads, width) for _ in range(2))

    def attend(self, h: Tensor, matrix: SparseMatrix, drop: Drop) -> Tensor:
        """a_ij ∝ M_ij exp(LeakyReLU(sender · h_j + receiver · h_i)), for each head."""
        pattern, heads = matrix.pattern, h[0].unflatten(1, self.sender.shape[1:])
        sent, received = ((heads * vector).sum(2) for vector in (self.sender, self.receiver))
        scores = sent.index_select(0, pattern.columns) + received.index_select(0, pattern.rows)
        scores, present = leaky_relu(scores, SLOPE), matrix.values[:, None]
        counted, rows = scores.detach().where(present > 0, -torch.inf), pattern.rows[:, None]
        top = torch.zeros_like(sent).scatter_reduce(
            0, rows.expand_as(scores), counted, "amax", include_self=False
        )
        # The cap touches absent entries only, whose exponential could overflow.
        weights = (scores - top.index_select(0, pattern.rows)).clamp(max=20).exp() * present
        totals = torch.zeros_like(sent).index_add(0, pattern.rows, weights)
        shares = drop((weights / totals.index_select(0, pattern.rows))[None])[0].T.contiguous()
        mixed = [
            matrix.with_values(a) @ rows for a, rows in zip(shares, heads.unbind(1), strict=True)
        ]
        return torch.cat(mixed, 1)[None]


class GATNetwork(AggregatingNetwork):
    def __init__(self, features: int, classes: int, settings: "GAT", init: Initializer) -> None:
        super().__init__()
        heads, width = settings.heads, max(1, settings.hidden // settings.heads)
        inputs = [features, *[heads * width] * (settings.layers - 1)]
        self._layers = [Attention(size, width, heads, init) for size in inputs[:-1]]
        self._layers.append(Attention(inputs[-1], classes, 1, init))
        self.layers = nn.ModuleList(self._layers)

    def prepare(self, graph: WeightedGraph) -> SparseMatrix:
        pattern = graph.matrix.pattern
        return graph.matrix.with_values(graph.matrix.values + (pattern.rows == pattern.columns))

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return x @ self._layers[0].weight

    def _up_to(self, depth: int, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        matrix = self.prepared(propagate)
        for hop, layer in enumerate(self._layers[:depth]):
            h = transform(drop(elu(h)), layer.weight) if hop else h
            h = (layer.attend(h, matrix, drop) if matrix else propagate(h, hop, h)) + layer.bias
        return h

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        return self._up_to(len(self._layers), h, propagate, drop)

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        if len(self._layers) == 1:
            return None
        return elu(self._up_to(-1, self.stem(x, propagate), propagate, no_dropout))


class GAT(AggregatingBackbone):
    """`hidden` units in all, over `heads` heads; one head at the end. Attention is dropped too."""

    hidden: Count = 64
    dropout: DropoutRate = 0.6
    lr: Positive = 0.005
    heads: Count = 8

    activations_held = 18
    epoch_rates = EpochRates(layer=3.8, feature=19, node=24, edge=5, hop=88)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return GATNetwork(features, classes, self, init)

    @property
    def receptive_field(self) -> int:
        return self.hops  # it reads no neighbour's degree
