"""Propagation operators: what a backbone calls in place of owning a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.core.graph import Graph, adjacency_of, normalize
from lfr.models.layers import Features, transform
from lfr.numerics.rows import Rows, submatrix
from lfr.numerics.sparse import SparseMatrix, block_diagonal, host_product

#: A multiplication in a sparse product takes about as long as this many in a dense one.
SPARSE_COST = 6
#: PyG's `edge_index` [2, E] and `edge_weight` [E], with both directions and no self-loops.
WeightedEdges = tuple[Tensor, Tensor]


def inverse_sqrt(degree: Tensor) -> Tensor:
    """degree^-½, and 0 with a finite gradient where the degree is not positive."""
    positive = degree > 0
    return torch.where(positive, degree, 1.0).rsqrt() * positive


class Adjacency(ABC):
    """Edge weights M [B, N, N] with an empty diagonal, known through products. Pooling uses it."""

    @abstractmethod
    def __matmul__(self, h: Tensor) -> Tensor:
        """[B, N, H] → [B, N, H]."""

    @abstractmethod
    def round_trips(self) -> Tensor:
        """The diagonal of M², as [B, N, 1]."""

    def without_diagonal(self) -> "Adjacency":
        """For the few that have one after all."""
        return self

    def two_steps(self, h: Tensor, outputs: Rows, inputs: Rows) -> Tensor:
        """M (M + 2I) h on `outputs`, for one replica whose h is zero but on `inputs`.

        The inputs include the outputs.
        """
        h = inputs.spread(h)
        return outputs.take(self @ (self @ h).add(h, alpha=2))


class SparseAdjacency(Adjacency):
    def __init__(self, matrix: SparseMatrix, replicas: int) -> None:
        self.matrix = matrix
        self._replicas = replicas

    def __matmul__(self, h: Tensor) -> Tensor:
        return self.matrix @ h

    def round_trips(self) -> Tensor:
        return self._round_trips

    def weighted_edges(self) -> WeightedEdges:
        pattern = self.matrix.pattern
        edges = pattern.rows != pattern.columns
        return torch.stack([pattern.rows, pattern.columns])[:, edges], self.matrix.values[edges]

    @cached_property
    def _round_trips(self) -> Tensor:
        pattern, values = self.matrix.pattern, self.matrix.values
        return pattern.row_sums(values * values[pattern.transpose[1]]).view(self._replicas, -1, 1)

    @cached_property
    def _factors(self) -> tuple[sp.csr_array, sp.csr_array]:
        """M, and (M + 2I)ᵀ."""
        matrix = self.matrix.on_host()
        return matrix, (matrix.T + 2 * sp.eye_array(matrix.shape[0], dtype="f4")).tocsr()

    def two_steps(self, h: Tensor, outputs: Rows, inputs: Rows) -> Tensor:
        if self.matrix.values.requires_grad:
            return super().two_steps(h, outputs, inputs)
        second, first = self._factors[0][outputs.nodes], self._factors[1][inputs.nodes].T
        return host_product(second, host_product(first, h))


class DenseAdjacency(Adjacency):
    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix - torch.diag_embed(matrix.diagonal(dim1=1, dim2=2))

    def __matmul__(self, h: Tensor) -> Tensor:
        return self._matrix @ h

    def round_trips(self) -> Tensor:
        return (self._matrix * self._matrix.mT).sum(2, keepdim=True)


@dataclass(frozen=True)
class RowSubsetOperator:
    """A linear operator from some input rows to some output rows."""

    mix: Callable[[Tensor, int, Tensor | Features], Tensor]  # as `Propagation.forward`
    cost: float  # for one column of h, in multiplications of a dense product


class Propagation(nn.Module, ABC):
    """Mixes each node's vector with others'. Its parameters, if any, train with the backbone."""

    #: Whether `reads` and `between` are defined, so that training can leave out rows.
    divisible: ClassVar[bool] = False
    #: Whether it is meant to take the place of any model's own aggregation, as no graph is.
    replaces_aggregation: ClassVar[bool] = False
    #: An operator with `weighted_edges` sets it.
    num_nodes: int

    def __init_subclass__(cls) -> None:
        if {"forward", "transformed"} & vars(cls).keys() and "between" not in vars(cls):
            cls.divisible = False  # an inherited `between` would be that of another operator
        if "forward" in vars(cls) and "weighted_edges" not in vars(cls):
            cls.weighted_edges = Propagation.weighted_edges  # type: ignore[method-assign]

    @abstractmethod
    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        """[B, N, H] → [B, N, H], as a tensor that the caller may change in place.

        `hop` counts the propagations of one pass from 0. `layer_input` is what the layer received
        before its weights, for operators that attend to it.
        """

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """This operator on h W. Some operators have a cheaper order for the products."""
        return self(transform(h, weight), hop, h)

    def reads(self, outputs: Rows) -> Rows:
        """The input rows on which these depend, themselves included."""
        return Rows.all(outputs.total, outputs.device)

    def between(self, outputs: Rows, inputs: Rows) -> RowSubsetOperator:
        """`inputs` include all that `outputs` read."""
        raise NotImplementedError

    def activated(self, h: Tensor, bias: Tensor) -> Tensor:
        """ReLU(h + bias), in place."""
        return h.add_(bias).relu_()

    def narrowed(self, h: Tensor, like: Tensor) -> Tensor:
        """An earlier layer's output, on the rows that a later one has."""
        return h

    @abstractmethod
    def adjacency(self) -> Adjacency:
        """The weights before normalisation."""

    def finished(self, logits: Tensor) -> Tensor:
        """A last step on the network's logits [B, N, C]. It needs `divisible` to be false."""
        return logits

    def weighted_edges(self) -> WeightedEdges | None:
        """The graph to hand to a model that aggregates by itself, if this operator is just one."""
        return None

    def first_layer(self) -> list[nn.Parameter]:
        """The parameters that belong to the backbone's first layer."""
        return []

    def kept_edges(self) -> Sequence[np.ndarray] | None:
        """Per replica, a mask of the `graph.edges` that survive, if this operator removes any."""
        return None


class SparsePropagation(Propagation):
    """N(A + sI) h for one weighted, symmetric A per replica; plain A h if not `normalized`."""

    divisible = True

    def __init__(
        self,
        adjacencies: Sequence[sp.csr_array],
        device: torch.device,
        self_loops: float = 1.0,
        *,
        normalized: bool = True,
    ) -> None:
        super().__init__()
        self._replicas = len(adjacencies)
        self._raw = block_diagonal(list(adjacencies))
        self.num_nodes = self._raw.shape[0]
        self._weights = normalize(self._raw, self_loops) if normalized else self._raw
        self._matrix = SparseMatrix(self._weights, device, symmetric=True)
        self._normalized = normalized
        self._plain = normalized and bool(np.isin(self._raw.data, (0, 1)).all())

    def weighted_edges(self) -> WeightedEdges | None:
        return self._edges if self._normalized else None

    @cached_property
    def _edges(self) -> WeightedEdges:
        ends, device = self._raw.nonzero(), self._matrix.pattern.device
        weights = self._raw.data[self._raw.data != 0]
        return (
            torch.as_tensor(np.stack(ends), dtype=torch.int64, device=device),
            torch.as_tensor(weights, dtype=torch.float32, device=device),
        )

    @property
    def weighs_edges(self) -> bool:
        return not self._plain

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        return self._matrix @ h

    def reads(self, outputs: Rows) -> Rows:
        return outputs.with_neighbours(self._weights)

    def between(self, outputs: Rows, inputs: Rows) -> RowSubsetOperator:
        entries = submatrix(self._weights, outputs, inputs)
        matrix = SparseMatrix(entries, outputs.device)
        return RowSubsetOperator(
            lambda h, *_: matrix @ h, SPARSE_COST * entries.nnz / self._replicas
        )

    @cached_property
    def _adjacency(self) -> Adjacency:
        matrix = SparseMatrix(self._raw, self._matrix.pattern.device, symmetric=True)
        return SparseAdjacency(matrix, self._replicas)

    def adjacency(self) -> Adjacency:
        return self._adjacency


class PrunedPropagation(SparsePropagation):
    """The usual operator on the edges in `kept`, one mask over `graph.edges` per replica.

    `added` holds further weighted edges, one matrix per replica.
    """

    def __init__(
        self,
        graphs: Sequence[Graph],
        kept: Sequence[np.ndarray],
        device: torch.device,
        self_loops: float = 1.0,
        added: Sequence[sp.csr_array] = (),
    ) -> None:
        pruned = [adjacency_of(g.edges[m], g.num_nodes) for g, m in zip(graphs, kept, strict=True)]
        if added:
            pruned = [matrix + more for matrix, more in zip(pruned, added, strict=True)]
        super().__init__(pruned, device, self_loops)
        self._kept = kept

    def kept_edges(self) -> Sequence[np.ndarray]:
        return self._kept
