"""Graph-U-Net (Gao and Ji, 2019).

A pooled level keeps all N rows and zeroes those it dropped. Its adjacency is then two products with
the level above, so (A + I)² is never formed and any operator's weights can be pooled.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from lfr.core.graph import Graph
from lfr.core.settings import Count
from lfr.core.work import ARITHMETIC, NS, EpochRates, ModelWork, Size
from lfr.models.base import Backbone, Network, activation, convolve, layer_stack
from lfr.models.layers import Drop, Features, Initializer, Linear
from lfr.models.propagation import Adjacency, DenseAdjacency, Propagation, inverse_sqrt
from lfr.models.row_subsets import RowSubsetPropagation
from lfr.numerics.dense import matmul
from lfr.numerics.rows import Rows

SELF_LOOPS = 2.0


class PooledLevel(Adjacency):
    """(M + I)² without its diagonal, on the nodes where `kept` [B, N, 1] is 1."""

    def __init__(self, finer: Adjacency, kept: Tensor) -> None:
        self._finer, self.kept = finer, kept
        self._round_trips = finer.round_trips()
        self.scale = inverse_sqrt(self @ kept + SELF_LOOPS) * kept

    def _product(self, h: Tensor) -> Tensor:
        """Right on the kept rows, for `h` that is zero on the others."""
        # (M + I)² − I − diag(M²) = M (M + 2I) − diag(M²)
        return (self._finer @ (self._finer @ h).add(h, alpha=2)).addcmul(
            self._round_trips, h, value=-1
        )

    def __matmul__(self, h: Tensor) -> Tensor:
        return self._product(h * self.kept) * self.kept

    def round_trips(self) -> Tensor:
        replicas, size, _ = self.kept.shape
        identity = torch.eye(size, device=self.kept.device).expand(replicas, -1, -1)
        return DenseAdjacency(self @ identity).round_trips()

    def convolve(self, layer: Linear, h: Tensor) -> Tensor:
        h = matmul(h, layer.weight) * self.scale
        return layer.bias.addcmul(self._product(h).add(h, alpha=SELF_LOOPS), self.scale).relu_()


class UNetwork(Network):
    stem_hops = 1
    whole_stem = True

    def __init__(
        self, settings: "GraphUNet", features: int, classes: int, init: Initializer
    ) -> None:
        super().__init__()
        hidden, depth = settings.hidden, settings.depth
        self._down = layer_stack([features, *[hidden] * (depth + 1)], init)
        self._up = layer_stack([*[hidden] * depth, classes], init)
        self.down, self.up = nn.ModuleList(self._down), nn.ModuleList(self._up)
        limit = 1 / math.sqrt(hidden)
        self.pools = nn.ParameterList(init.uniform(-limit, limit, hidden, 1) for _ in range(depth))
        self._ratio = settings.pool_ratio

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return activation(self._down[0], x, propagate, 0)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        h = drop(h)
        if not isinstance(propagate, RowSubsetPropagation):
            h = self._pooled(h, propagate)
        elif len(self.pools) == len(h) == 1 and h.is_cpu:
            h = self._pooled_compactly(h, propagate)
        else:
            h = propagate.narrowed(self._pooled(h, propagate), propagate.levels[1])
        return convolve(self._up[-1], drop(h), propagate, 1)

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor:
        return self._pooled(self.stem(x, propagate), propagate)

    @contextmanager
    def without_ties(self) -> Iterator[None]:
        """Nodes with like surroundings score alike, so every node is kept."""
        ratio, self._ratio = self._ratio, 1.0
        try:
            yield
        finally:
            self._ratio = ratio

    def _best(self, score: Tensor, poolings: int) -> Tensor:
        """[B, N, 1]: 1 for the nodes that so many poolings leave of each graph."""
        if (batch := self.batch) is None:
            count = score.shape[1]
            for _ in range(poolings):
                count = math.ceil(self._ratio * count)
            return torch.zeros_like(score).scatter_(1, score.topk(count, 1, sorted=False)[1], 1.0)
        first = torch.searchsorted(batch, batch)
        counts = (torch.searchsorted(batch, batch, right=True) - first).double()
        for _ in range(poolings):
            counts = (self._ratio * counts).ceil()
        order = score.argsort(dim=1, descending=True, stable=True)
        order = order.gather(1, batch[order].argsort(dim=1, stable=True))
        stays = torch.arange(len(batch), device=score.device) - first < counts
        return torch.zeros_like(score).scatter_(1, order, stays[:, None].expand_as(score).to(score))

    def _pooled_compactly(self, h: Tensor, window: RowSubsetPropagation) -> Tensor:
        """One pooling, on the kept rows alone. Their number reaches the host, so not for a GPU."""
        size, read, finer = h.shape[1], window.levels[1], window.adjacency()
        direction = self.pools[0] / self.pools[0].norm(dim=1, keepdim=True)
        with torch.no_grad():
            mask = self._best(matmul(h, direction).tanh(), 1)
        is_kept, level = mask.numpy().ravel() > 0, PooledLevel(finer, mask)
        kept = Rows(np.flatnonzero(is_kept), size, h.device)
        wanted = Rows(read.nodes[is_kept[read.nodes]], size, h.device)
        skip = window.narrowed(h, read)
        if not len(wanted):
            return skip
        h = kept.take(h)
        h = h * (matmul(h, direction).tanh() * kept.take(level.scale))
        loops = wanted.take(SELF_LOOPS - finer.round_trips())
        h = finer.two_steps(h, wanted, kept).addcmul_(loops, wanted.within(kept).take(h))
        h = matmul(h * wanted.take(level.scale), self._down[1].weight)
        return skip + wanted.within(read).spread(window.activated(h, self._down[1].bias))

    def _pooled(self, h: Tensor, propagate: Propagation) -> Tensor:
        """Down through the poolings and up again, with the skip connection."""
        adjacency, kept = propagate.adjacency(), torch.ones_like(h[..., :1])
        path: list[tuple[Tensor, PooledLevel]] = []  # each level with the skip that passes over it
        for direction, conv in zip(self.pools, self._down[1:], strict=True):
            score = matmul(h, direction / direction.norm(dim=1, keepdim=True)).tanh()
            kept = self._best(score.detach().masked_fill(kept == 0, -torch.inf), len(path) + 1)
            adjacency = level = PooledLevel(adjacency, kept)
            path.append((h, level))
            h = level.convolve(conv, h * score)
        for conv in self._up[:-1]:
            skip, level = path.pop()
            h = path[-1][1].convolve(conv, skip.addcmul(h, level.kept))
        skip, level = path.pop()
        return skip.addcmul(h, level.kept)


class GraphUNet(Backbone):
    """`depth` top-k poolings down and as many unpoolings up. The two full-size layers propagate."""

    depth: Count = 1
    #: The share of the nodes that a pooling keeps.
    pool_ratio: Annotated[float, Field(gt=0, le=1)] = 0.5

    self_loops: ClassVar[float] = SELF_LOOPS
    activations_held = 15
    epoch_rates = EpochRates(layer=2.2, feature=0, node=13, edge=1.5)

    @property
    def hops(self) -> int:
        return 2

    def effective(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"layers"})

    def memory_needed(self, graph: Graph) -> float:
        """Each level after the first finds its round trips with about five N x N matrices."""
        return super().memory_needed(graph) + (self.depth - 1) * 5 * 4 * graph.num_nodes**2

    def estimate_time(self, size: Size) -> ModelWork:
        dense = 14 * (2**self.depth - 2) * NS * size.nodes**2 * ARITHMETIC  # the deeper levels
        return super().estimate_time(size).plus(epoch=dense, gradient=dense)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return UNetwork(self, features, classes, init)

    @property
    def receptive_field(self) -> None:
        return None  # pooling ranks all nodes
