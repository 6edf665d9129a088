"""A graph whose edges are partly there, so that an attacker can follow gradients into them."""

from dataclasses import dataclass
from typing import Any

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
from lfr.numerics.sparse import SparseMatrix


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

    def as_matrix(self) -> sp.csr_array:
        matrix = self.entries.copy()
        matrix.data[:] = self.matrix.values.detach().cpu().numpy()
        matrix.eliminate_zeros()
        return matrix

    def products(self, h: Tensor) -> Tensor:
        """h_i · h_j at each entry, with a gradient."""
        return _Products.apply(self.matrix, h)

    def normalized(self) -> SparseMatrix:
        """N(M + I)."""
        pattern = self.matrix.pattern
        values = self.matrix.values + (pattern.rows == pattern.columns)
        scale = pattern.row_sums(values).rsqrt()
        values = values * scale[pattern.rows] * scale[pattern.columns]
        return self.matrix.with_values(values, symmetric=True)

    def scaled(self, factors: Tensor | float) -> "WeightedGraph":
        values = self.matrix.values * factors
        return WeightedGraph(self.entries, self.matrix.with_values(values, symmetric=True))

    def where(self, test: PairTest | None) -> "WeightedGraph":
        if test is None:
            return self
        passes = test(row_indices(self.entries), self.entries.indices)
        return self.scaled(torch.as_tensor(passes).to(self.matrix.values))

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
        self._self_loops = self_loops if normalized else 0.0
        self._scale = inverse_sqrt(matrix @ ones + self_loops) if normalized else ones

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        h = h * self._scale
        return (self._matrix @ h).add_(h, alpha=self._self_loops) * self._scale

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
