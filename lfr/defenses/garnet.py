"""GARNET (Deng et al., 2022): a new graph, of the nodes that are near in a spectral embedding."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lfr.core.graph import Graph, normalize
from lfr.core.settings import Auto, Count, NonNegative
from lfr.core.work import HOST, NS, ModelWork, Size
from lfr.defenses.base import Defense, Relaxation, relaxed
from lfr.defenses.traits import Inputs, Traits
from lfr.defenses.weighting import weighted_graph
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.propagation import Propagation
from lfr.models.relaxed_features import straight_through
from lfr.models.weighted import WeightedGraph
from lfr.numerics.dense import matmul
from lfr.numerics.nearest import nearest
from lfr.numerics.neighbours import APPROXIMATE_FROM
from lfr.numerics.sparse import Pattern, SparseMatrix, sampled
from lfr.runtime.resources import CPU
from lfr.spectrum.dominant import truncate, truncation_work
from lfr.training import Fit, Task

#: In the relaxation, N(W) moves by this share of N(A)'s move. Attacks on Cora are weaker at 0 or 3.
PULL = 0.5


class Embedding:
    """U√S from the truncated SVD of N(A), and N(A)²X / 2. It is on the CPU, for equal ties.

    Every component has a singular value of 1, so many small ones would use up the rank. One of at
    most `rank` nodes is its own truncation. It is left out of the SVD, and keeps its part of N(A).
    """

    def __init__(self, adjacency: sp.csr_array, features: sp.csr_array, rank: int) -> None:
        self._x, self._matrix = Features(features, 1, CPU), normalize(adjacency)
        component = connected_components(adjacency > 0.5, directed=False)[1]
        large = np.bincount(component)[component] > rank
        values, vectors = truncate(self._matrix[large][:, large], rank)
        self.vectors = torch.zeros(len(large), len(values))  # U
        self.vectors[large] = torch.as_tensor(vectors).float()
        self._spectral = self.vectors * torch.as_tensor(values).abs().sqrt().float()
        self._signs = torch.as_tensor(np.sign(values)).float()  # V = U diag(signs)
        self._small = sp.diags_array((~large).astype(float))

    def _smoothed(self, h: Tensor) -> Tensor:
        matrix = SparseMatrix(self._matrix, CPU)
        return matrix @ (matrix @ h) / 2

    @cached_property
    def _features(self) -> Tensor:
        return self._smoothed(self._x.dense)

    def _pairs(self, count: int, *, with_features: bool) -> sp.csr_array:
        """Each pair once, if one is among the other's nearest. A zero row is near to nothing."""
        rows = torch.cat([self._spectral, self._features], 1) if with_features else self._spectral
        nodes = rows.any(1).nonzero()[:, 0]
        spectral = self._spectral[None, nodes]

        def products(part: Tensor) -> Tensor:
            """X is sparse, and the smoothed features are not."""
            found = matmul(spectral[:, part], spectral.mT)[0]
            if with_features:
                found += self._smoothed((self._x @ self._features[nodes[part]].T[None])[0])[nodes].T
            return found

        if len(nodes) < 2:
            return sp.csr_array(self._matrix.shape)
        others = nodes[nearest(rows[nodes], count, products)]
        ends = nodes[:, None].expand_as(others).flatten().numpy(), others.flatten().numpy()
        near = sp.csr_array((np.ones(others.numel(), np.float32), ends), self._matrix.shape)
        return sp.triu(near + near.T, 1, format="csr")

    def graph(self, count: int, threshold: float, *, with_features: bool) -> sp.csr_array:
        """Those pairs, weighed by the product of U√S and V√S, each with the features appended."""
        pairs = self._pairs(count, with_features=with_features)
        pattern = Pattern(pairs, CPU)
        weights = pattern.sample(self._spectral, self._spectral * self._signs)
        if with_features:
            weights = weights + pattern.sample(self._features, self._features)
        pairs.data = (weights * (weights > threshold)).numpy()
        kept = self._small @ self._matrix @ self._small
        return sp.csr_array(pairs + pairs.T + kept, dtype=np.float32).sorted_indices()


def _with_values(graph: WeightedGraph, values: Tensor) -> WeightedGraph:
    return WeightedGraph(graph.entries, graph.matrix.with_values(values, symmetric=True))


def _truncation_at(graph: WeightedGraph, matrix: SparseMatrix, vectors: Tensor) -> Tensor:
    """PM + MP − PMP at the graph's entries, for P = UUᵀ: M's truncation, with U held."""
    image = matrix @ vectors
    half = image - vectors @ (vectors.T @ image) / 2
    return sampled(graph.matrix, torch.cat([vectors, half], 1), torch.cat([half, vectors], 1))


class GARNET(Defense):
    """Join each node to its nearest in the embedding, and weigh each edge by its ends' product."""

    dimensions: Count | Auto = "auto"  # of the spectral embedding: the rank of the SVD
    neighbours: Count = 30
    threshold: NonNegative = 3e-4  # an edge needs more weight than this
    with_features: bool | Auto = "auto"  # append N(A)²X / 2 to the embedding

    grid: ClassVar[dict[str, Any]] = {"with_features": (False, True), "dimensions": (50, 15, 150)}
    version = 2
    problems = ("node", "link")  # one truncation would span a whole collection

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(inputs=Inputs(ignores_features=not self.with_features))

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        nodes = size.nodes
        columns = 10 * nodes + (2.5 * size.graph.features.nnz if self.with_features else 0)
        search = min(nodes, APPROXIMATE_FROM) * columns * NS * HOST
        rebuilding = 2 * truncation_work(nodes, int(self.dimensions)) + search
        rebuilt = replace(size, edges=0.8 * nodes * min(self.neighbours, nodes))
        return backbone.estimate_time(rebuilt).plus(operator=rebuilding, gradient=rebuilding / 1.5)

    def memory(self, graph: Graph, targeted: bool) -> float:
        size, rank = graph.num_nodes, int(self.dimensions)
        truncation = 48 * size * (rank + 10) if 5 * rank < size else 32 * size**2
        features = 20 * size * graph.num_features if self.with_features else 0
        return truncation + features + 250 * size * min(size, self.neighbours)

    def _rebuilt(self, embedding: Embedding) -> sp.csr_array:
        with_features = bool(self.with_features)
        return embedding.graph(self.neighbours, self.threshold, with_features=with_features)

    def propagation(self, task: Task) -> Propagation:
        graph, rank = task.only_graph, int(self.dimensions)
        embedding = task.remember(
            ("garnet", rank), lambda: Embedding(graph.adjacency, graph.features, rank)
        )
        return task.propagation([self._rebuilt(embedding)])

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        """It rebuilds the graph at each call, so only its gradient is an approximation."""
        real = Features(task.only_graph.features, 1, task.device)

        def relax(graph: WeightedGraph) -> Propagation:
            features = graph.features or real
            x = real.matrix if features is real else sp.csr_array(features.dense.numpy(force=True))
            embedding = Embedding(graph.as_matrix(), x, int(self.dimensions))
            rebuilt = weighted_graph(self._rebuilt(embedding), task.device)
            matrix = graph.normalized(self_loops=0)
            weights = _truncation_at(rebuilt, matrix, embedding.vectors.to(task.device))
            if self.with_features:
                weights = weights + rebuilt.products(matrix @ (matrix @ features.dense) / 2)
            values = rebuilt.matrix.values
            own = _with_values(rebuilt, straight_through(values, weights * (values > 0)))
            # The choice of neighbours has no gradient. An edge draws its ends together, so it
            # stands for the neighbours that it would bring to the rebuilt graph W.
            scale, pattern = rebuilt.matrix.pattern.row_sums(values).sqrt(), matrix.pattern
            drawn = PULL * matrix.values * scale[pattern.rows] * scale[pattern.columns]
            brought = _with_values(graph, straight_through(torch.zeros_like(drawn), drawn))
            return relaxed(task, (own + brought).adjacency())

        return relax
