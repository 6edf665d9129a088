"""A graph whose edges are partly there, so that an attacker can follow gradients into them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.core.graph import Graph, PairTest, row_indices
from lfr.models.layers import Features
from lfr.models.propagation import (
    Adjacency,
    Propagation,
    SparseAdjacency,
    WeightedEdges,
    inverse_sqrt,
)
from lfr.models.relaxed_features import RelaxedFeatures, straight_through
from lfr.models.reweighting import reweighting
from lfr.numerics.sparse import SparseMatrix

#: How far from a filter's threshold a pair still has a gradient, in the cosines' spread.
SOFTNESS = 0.5


class _Products(torch.autograd.Function):
    """`sampled(matrix, h, h)` on a symmetric pattern, whose gradient needs only one product."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, h: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(h)
        return matrix.pattern.sample(h, h).clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor]:
        both_ways = grads[0] + grads[0][ctx.matrix.pattern.transpose[1]]
        return None, ctx.matrix.with_values(both_ways) @ ctx.saved_tensors[0]


@dataclass(frozen=True)
class WeightedGraph:
    entries: sp.csr_array  # a symmetric pattern that includes the diagonal
    matrix: SparseMatrix  # the weights on that pattern; 0 on the diagonal
    features: RelaxedFeatures | None = None  # if an attacker follows gradients into them too
    #: Where many graphs share most entries: `by_entry`, from what the others have shown.
    remembered: Callable[[Hashable, PairTest], np.ndarray] | None = None

    @classmethod
    def of(cls, edge_index: Tensor, edge_weight: Tensor, size: int) -> "WeightedGraph":
        """From PyG's form, with both directions of each pair. Repeated pairs add up."""
        matrix = SparseMatrix.of_edges(edge_index, edge_weight, size)
        return cls(matrix.pattern.entries, matrix.with_values(matrix.values, symmetric=True))

    @classmethod
    def whole(cls, graph: Graph, device: torch.device) -> "WeightedGraph":
        edges = graph.edge_index().to(device)
        return cls.of(edges, torch.ones(edges.shape[1], device=device), graph.num_nodes)

    def __add__(self, other: "WeightedGraph") -> "WeightedGraph":
        both = self.matrix, other.matrix
        edges = torch.cat([torch.stack([m.pattern.rows, m.pattern.columns]) for m in both], 1)
        return self.of(edges, torch.cat([m.values for m in both]), self.entries.shape[0])

    def by_entry(self, name: Hashable, function: PairTest) -> np.ndarray:
        """A function of two arrays of nodes, at each entry. `name` tells it from others."""
        if self.remembered:
            return self.remembered(name, function)
        return function(row_indices(self.entries), self.entries.indices)

    def as_matrix(self) -> sp.csr_array:
        matrix = self.entries.copy()
        matrix.data[:] = self.matrix.values.detach().cpu().numpy()
        matrix.eliminate_zeros()
        return matrix

    def products(self, h: Tensor) -> Tensor:
        """h_i · h_j at each entry, with a gradient."""
        return _Products.apply(self.matrix, h)

    def cosines(self) -> Tensor:
        """Of the ends' relaxed `features`, at each entry. It is marked as `reweighting`."""
        assert self.features
        x = self.features.dense
        # An empty row would have a gradient without bound.
        lengths = x.norm(dim=1, keepdim=True)
        return reweighting(
            self.products(x / lengths.clamp(min=1e-12 + lengths.mean().item() / 100))
        )

    def normalized(self, self_loops: float = 1.0) -> SparseMatrix:
        """N(M + sI)."""
        pattern = self.matrix.pattern
        values = self.matrix.values + self_loops * (pattern.rows == pattern.columns)
        scale = inverse_sqrt(pattern.row_sums(values))
        values = values * scale[pattern.rows] * scale[pattern.columns]
        return self.matrix.with_values(values, symmetric=True)

    def scaled(self, factors: Tensor | float) -> "WeightedGraph":
        values = self.matrix.values * factors
        return replace(self, matrix=self.matrix.with_values(values, symmetric=True))

    def where(self, test: PairTest | None) -> "WeightedGraph":
        if test is None:
            return self
        passes = torch.as_tensor(self.by_entry(test, test))
        passes = passes.to(self.matrix.values)
        return self.scaled(self._by_likeness(passes) if self.features else passes)

    def _by_likeness(self, passes: Tensor) -> Tensor:
        """A filter's answers, with the gradient of the soft threshold on the cosine that fits them.

        A filter that does not go by likeness fits none, and gets no gradient.
        """
        cosines, pattern = self.cosines(), self.matrix.pattern
        between = pattern.rows != pattern.columns
        known, passed = cosines.detach()[between], passes[between]
        if len(known) < 2 or passed.all():
            return passes
        cut = known.kthvalue(int((1 - passed).sum())).values
        likeness = torch.corrcoef(torch.stack([(known > cut).float(), passed]))[0, 1]
        soft = ((cosines - cut) / (SOFTNESS * known.std() + 1e-6)).sigmoid()
        return straight_through(passes, likeness.nan_to_num(1).clamp(min=0) * soft)

    def adjacency(self) -> SparseAdjacency:
        return SparseAdjacency(self.matrix, 1)


class AdjacencyPropagation(Propagation):
    """N(M + sI) h for any M that can multiply; plain M h if not `normalized`."""

    def __init__(
        self, matrix: Adjacency, ones: Tensor, self_loops: float, *, normalized: bool = True
    ) -> None:
        """`ones` is [1, N, 1], on the device."""
        super().__init__()
        self._matrix, self._normalized = matrix, normalized
        self.self_loops = self_loops if normalized else 0.0
        self.scale = inverse_sqrt(matrix @ ones + self_loops) if normalized else ones

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        h = h * self.scale
        return (self._matrix @ h).add_(h, alpha=self.self_loops) * self.scale

    def adjacency(self) -> Adjacency:
        return self._matrix.without_diagonal()

    def graph(self) -> WeightedGraph | None:
        if not (self._normalized and isinstance(self._matrix, SparseAdjacency)):
            return None
        return WeightedGraph(self._matrix.matrix.pattern.entries, self._matrix.matrix)

    def weighted_edges(self) -> WeightedEdges | None:
        if not (self._normalized and isinstance(self._matrix, SparseAdjacency)):
            return None
        return self._matrix.weighted_edges()
