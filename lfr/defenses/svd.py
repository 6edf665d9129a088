"""GCN-SVD (Entezari et al., 2020)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh
from torch import Tensor

from lfr.core.graph import Graph
from lfr.core.settings import Auto, Count
from lfr.defenses.base import Defense, Relaxation, relaxed
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation, inverse_sqrt
from lfr.numerics.dense import DenseMatrix
from lfr.runtime.randomness import generator
from lfr.training import Fit, Task

#: An edge counts as kept if its weight in a reconstructed adjacency is at least this.
KEPT_WEIGHT = 0.5
#: Row sums below this are rounding noise around zero.
EMPTY_ROW = 1e-6


def truncate(adjacency: sp.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """A_k = U diag(w) Uᵀ. For a symmetric A these are the eigenpairs of largest magnitude."""
    size, matrix = adjacency.shape[0], adjacency.astype(np.float64)
    if not matrix.nnz:
        return np.zeros(min(rank, size)), np.eye(size, min(rank, size))
    if 5 * rank < size:
        return eigsh(matrix, rank, v0=generator(0, "svd").standard_normal(size), tol=1e-8)
    values, vectors = np.linalg.eigh(matrix.toarray())
    largest = np.argsort(-np.abs(values), kind="stable")[:rank]
    return values[largest], vectors[:, largest]


def _in_factors(vectors: DenseMatrix, values: Tensor, h: Tensor) -> Tensor:
    return vectors @ (values * vectors.transposed_times(h))


class LowRankAdjacency(Adjacency):
    """U diag(w) Uᵀ without its diagonal, for U [B, N, k] and w [B, k, 1]."""

    def __init__(self, vectors: Tensor, values: Tensor) -> None:
        self._vectors, self._values = DenseMatrix(vectors), values
        self._diagonal = vectors.square() @ values
        self._round_trips = vectors.square() @ values.square() - self._diagonal.square()

    def __matmul__(self, h: Tensor) -> Tensor:
        return _in_factors(self._vectors, self._values, h).addcmul_(self._diagonal, h, value=-1)

    def round_trips(self) -> Tensor:
        return self._round_trips


class LowRankPropagation(Propagation):
    """N(A_k + sI) h, in factors. A node whose row sum is not positive is cut off."""

    def __init__(
        self, graphs: Sequence[Graph], rank: int, device: torch.device, self_loops: float = 1.0
    ) -> None:
        super().__init__()
        self._graphs = graphs
        self._factors = [truncate(graph.adjacency, rank) for graph in graphs]
        values, vectors = (torch.as_tensor(np.stack(x)) for x in zip(*self._factors, strict=True))
        values = values[..., None]
        degree = vectors @ (values * vectors.sum(1)[..., None]) + self_loops
        scale = inverse_sqrt(degree * (degree > EMPTY_ROW))
        self._values, scaled, self._loops, unscaled = (
            part.to(device, torch.float32).contiguous()
            for part in (values, vectors * scale, self_loops * scale.square(), vectors)
        )
        self._scaled = DenseMatrix(scaled)
        self._adjacency = LowRankAdjacency(unscaled, self._values)

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        return _in_factors(self._scaled, self._values, h).addcmul_(self._loops, h)

    def adjacency(self) -> Adjacency:
        return self._adjacency

    def kept_edges(self) -> Sequence[np.ndarray]:
        return [
            (vectors[graph.edges[:, 0]] * vectors[graph.edges[:, 1]]) @ values >= KEPT_WEIGHT
            for graph, (values, vectors) in zip(self._graphs, self._factors, strict=True)
        ]


class _FirstOrderTruncation(Adjacency):
    """PM + MP − PMP with P = UUᵀ of the clean graph: A_k there, and to first order nearby."""

    def __init__(self, vectors: Tensor, matrix: Adjacency) -> None:
        image = matrix @ vectors
        half = image - vectors @ (vectors.mT @ image) / 2
        self._left, self._right = torch.cat([vectors, half], 2), torch.cat([half, vectors], 2)

    def __matmul__(self, h: Tensor) -> Tensor:
        return self._left @ (self._right.mT @ h)

    def round_trips(self) -> Tensor:
        return (self._left @ (self._right.mT @ self._left) * self._right).sum(2, keepdim=True)


class SVD(Defense):
    """Propagate with the rank-`rank` approximation of A, negative entries and diagonal included."""

    rank: Count | Auto = "auto"

    grid: ClassVar[dict[str, Any]] = {"rank": (10, 15, 50, 100, 200)}
    stackable = True

    def propagation(self, task: Task) -> Propagation:
        loops = task.backbone.self_loops
        return LowRankPropagation(task.graphs, int(self.rank), task.device, loops)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        vectors = truncate(task.graphs[0].adjacency, int(self.rank))[1]
        basis = torch.as_tensor(vectors[None].copy(), dtype=torch.float32, device=task.device)
        return lambda graph: relaxed(task, _FirstOrderTruncation(basis, graph.adjacency()))
