"""GCN-SVD (Entezari et al., 2020)."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lfr.core.graph import Graph
from lfr.core.settings import Auto, Count
from lfr.core.work import ARITHMETIC, NS, ModelWork, Size
from lfr.defenses.base import Defense, Relaxation, relaxed
from lfr.defenses.traits import Inputs, Training, Traits
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation, RowSubsetOperator, inverse_sqrt
from lfr.numerics.dense import DenseMatrix, matmul
from lfr.numerics.rows import Rows
from lfr.spectrum.dominant import Factors, truncate, truncation_work, updated
from lfr.spectrum.source import Spectra, Spectrum
from lfr.training import Fit, Task

#: An edge counts as kept if its weight in a reconstructed adjacency is at least this.
KEPT_WEIGHT = 0.5
#: Row sums below this are rounding noise around zero.
EMPTY_ROW = 1e-6
#: Below either of these, solving afresh is as quick as reading or updating.
SMALL_GRAPH, LOW_RANK = 1000, 40
EDGES_AT_ONCE = 4096


def stored_rank(graph: Graph, rank: int, *, near: bool) -> int:
    """That of the truncation which is kept, or 0. `near`: others will be updated from it."""
    longer = rank + rank // 2 + 10
    if graph.num_nodes < max(SMALL_GRAPH, 5 * longer) or rank < LOW_RANK:
        return 0
    return longer if near else rank


def _factors(graph: Graph, rank: int, spectra: Spectra) -> Factors:
    """On a large graph they are stored, or updated from those of the graph before the attack."""
    near = spectra.near
    if not (stored := stored_rank(graph, rank, near=near is not None)):
        return truncate(graph.adjacency, rank)
    if not near:
        return spectra.dominant(graph, stored)
    found = updated(spectra.dominant(near, stored), near.adjacency, graph.adjacency, rank)
    return found or truncate(graph.adjacency, rank)


def _at_edges(factors: Factors, edges: np.ndarray) -> np.ndarray:
    values, vectors = factors
    parts = np.array_split(edges, len(edges) // EDGES_AT_ONCE + 1)
    return np.concatenate([(vectors[part[:, 0]] * vectors[part[:, 1]]) @ values for part in parts])


def _normalized(factors: Factors, self_loops: float) -> tuple[Tensor, ...]:
    """w [k, 1], D^-½U [N, k], the self-loops' weights [N, 1] and U. D has the degrees."""
    values, vectors = torch.as_tensor(factors[0])[:, None], torch.as_tensor(factors[1])
    degree = vectors @ (values * vectors.sum(0)[:, None]) + self_loops
    scale = inverse_sqrt(degree * (degree > EMPTY_ROW))
    return values, vectors * scale, self_loops * scale.square(), vectors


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

    def two_steps(self, h: Tensor, outputs: Rows, inputs: Rows) -> Tensor:
        """With D the diagonal, as UW[(W + 2)a − b] − D(UWa + (2 − D)h): a = Uᵀh and b = UᵀDh."""
        vectors, w, diagonal = self._vectors.values, self._values, self._diagonal
        given, wanted, own = inputs.take(vectors), outputs.take(vectors), outputs.take(diagonal)
        both = torch.cat([given, given * inputs.take(diagonal)], 2)
        a, b = matmul(both.mT, h).chunk(2, 1)
        coefficients = torch.cat([w * ((w + 2) * a - b), -w * a], 1)
        mixed = matmul(torch.cat([wanted, wanted * own], 2), coefficients)
        return mixed.addcmul_(own * (own - 2), outputs.within(inputs).take(h))


class LowRankPropagation(Propagation):
    """N(A_k + sI) h, in factors. A node whose row sum is not positive is cut off."""

    divisible = True

    def __init__(
        self,
        graphs: Sequence[Graph],
        rank: int,
        device: torch.device,
        self_loops: float = 1.0,
        spectra: Spectra | None = None,
    ) -> None:
        super().__init__()
        self._edge_weights = []
        replicas = []
        for graph in graphs:  # one at a time, as a stack's float64 factors would fill the host
            factors = _factors(graph, rank, spectra or Spectra())
            self._edge_weights.append(_at_edges(factors, graph.edges))
            parts = _normalized(factors, self_loops)
            replicas.append([part.float().contiguous().to(device) for part in parts])
        self._values, scaled, self._loops, unscaled = map(torch.stack, zip(*replicas, strict=True))
        self._scaled = DenseMatrix(scaled)
        self._projected: DenseMatrix | None = None
        self._adjacency = LowRankAdjacency(unscaled, self._values)

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        return _in_factors(self._scaled, self._values, h).addcmul_(self._loops, h)

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """With (UᵀX) W, when X has fewer columns than rows."""
        if not isinstance(h, Features) or weight.shape[1] > self._loops.shape[1]:
            return super().transformed(h, weight, hop)
        if self._projected is None:
            self._projected = DenseMatrix(self._values * h.projected(self._scaled.values))
        return (self._scaled @ (self._projected @ weight)).addcmul_(self._loops, h @ weight)

    def between(self, outputs: Rows, inputs: Rows) -> RowSubsetOperator:
        onto, loops = self._scaled.at(outputs), outputs.take(self._loops)

        def mix(h: Tensor, *_: Any) -> Tensor:
            coefficients = self._values * self._scaled.transposed_times(h)
            return (onto @ coefficients).addcmul_(loops, outputs.take(h))

        return RowSubsetOperator(mix, self._values.shape[1] * (len(inputs) + len(outputs)))

    def adjacency(self) -> Adjacency:
        return self._adjacency

    def edge_weights(self) -> Sequence[np.ndarray]:
        """Per replica, A_k at `graph.edges`."""
        return self._edge_weights

    def kept_edges(self) -> Sequence[np.ndarray]:
        return [weights >= KEPT_WEIGHT for weights in self.edge_weights()]


class _FirstOrderTruncation(Adjacency):
    """PM + MP − PMP with P = UUᵀ of the clean graph: A_k there, and to first order nearby."""

    def __init__(self, vectors: Tensor, matrix: Adjacency) -> None:
        image = matrix @ vectors
        half = image - vectors @ (vectors.mT @ image) / 2
        self._left, self._right = torch.cat([vectors, half], 2), torch.cat([half, vectors], 2)
        self._removed: Tensor | None = None

    def without_diagonal(self) -> Adjacency:
        other = copy.copy(self)
        other._removed = (self._left * self._right).sum(2, keepdim=True)
        return other

    def __matmul__(self, h: Tensor) -> Tensor:
        product = self._left @ (self._right.mT @ h)
        return product if self._removed is None else product - self._removed * h

    def round_trips(self) -> Tensor:
        trips = (self._left @ (self._right.mT @ self._left) * self._right).sum(2, keepdim=True)
        return trips if self._removed is None else trips - self._removed.square()


class SVD(Defense):
    """Propagate with the rank-`rank` approximation of A, negative entries and diagonal included."""

    rank: Count | Auto = "auto"

    grid: ClassVar[dict[str, Any]] = {"rank": (10, 15, 50, 100, 200)}
    traits = Traits(inputs=Inputs(ignores_features=True), training=Training(stackable=True))
    problems = ("node", "link")  # one truncation would span a whole collection

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        plain, rank = backbone.estimate_time(size), min(int(self.rank), size.nodes)
        units = size.nodes * rank * (backbone.propagated_width(size.outputs) + 8)
        factors = 0.3 * plain.epoch + 0.1 * NS * units * ARITHMETIC
        solve = truncation_work(size.nodes, min(rank, 50))  # longer ones are read or updated
        return plain.plus(epoch=factors, gradient=factors, operator=solve)

    def stored_spectrum(self, graph: Graph, targeted: bool) -> Spectrum | None:
        rank = stored_rank(graph, int(self.rank), near=targeted)
        return Spectrum("dominant", rank) if rank else None

    def memory(self, graph: Graph, targeted: bool) -> float:
        size, rank = graph.num_nodes, int(self.rank)
        return 48 * size * (rank + 10) if 5 * rank < size else 32 * size**2

    def propagation(self, task: Task) -> Propagation:
        loops = task.backbone.self_loops
        return LowRankPropagation(task.graphs, int(self.rank), task.device, loops, task.spectra)

    def edge_scores(self, task: Task, fit: Fit) -> np.ndarray:
        operator = LowRankPropagation(
            task.graphs, int(self.rank), task.device, spectra=task.spectra
        )
        return operator.edge_weights()[0]

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        vectors = truncate(task.graphs[0].adjacency, int(self.rank))[1]
        basis = torch.as_tensor(vectors[None].copy(), dtype=torch.float32, device=task.device)
        return lambda graph: relaxed(task, _FirstOrderTruncation(basis, graph.adjacency()))
