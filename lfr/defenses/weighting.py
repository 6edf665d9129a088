"""The operator of a defense that gives each edge a weight, which may be learned."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.core.errors import InputError
from lfr.core.graph import row_indices
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation, WeightedEdges
from lfr.models.relaxed_features import straight_through
from lfr.models.reweighting import reweighting
from lfr.models.weighted import AdjacencyPropagation, WeightedGraph
from lfr.numerics import similarity
from lfr.runtime.randomness import seeded_torch
from lfr.runtime.resources import CPU
from lfr.training import Task


def weighted_graph(matrix: sp.csr_array, device: torch.device) -> WeightedGraph:
    """Convert a symmetric matrix of weights."""
    entries = matrix.tocoo()
    edges = torch.as_tensor(np.stack(entries.coords), dtype=torch.int64, device=device)
    return WeightedGraph.of(edges, torch.as_tensor(entries.data, device=device), matrix.shape[0])


class Edges:
    """P pairs of nodes to weigh, each once. Under attack they include pairs that may become edges.

    Attributes:
        u, v: [P], the ends.
        x: [N, F], the features.
        cosine, jaccard: [P], the likeness of the ends' features.
        shared_neighbours: [P], their number.
        task: With the training labels.
    """

    def __init__(
        self,
        task: Task,
        pairs: np.ndarray,
        adjacency: sp.csr_array,
        of: WeightedGraph | None = None,
    ) -> None:
        """The pairs are the upper entries `of` that graph, if it has features with a gradient."""
        self.task, self._pairs, self._adjacency, self._of = task, pairs, adjacency, of
        self.u, self.v = torch.as_tensor(pairs.T, dtype=torch.int64, device=task.device)
        self.parameters, self.modules = nn.ParameterDict(), nn.ModuleDict()

    @classmethod
    def of(cls, task: Task) -> "Edges":
        return cls(task, task.graphs[0].edges, task.graphs[0].adjacency)

    def _between(self, measure: Callable[..., np.ndarray], rows: sp.csr_array) -> Tensor:
        return torch.as_tensor(measure(rows, *self._pairs.T)).to(self.task.device, torch.float32)

    def _likeness(self, measure: Callable[..., np.ndarray], slope: float) -> Tensor:
        real = self._between(measure, self.task.graphs[0].features)
        if not (self._of and self._of.features):
            return real
        pattern = self._of.matrix.pattern
        return straight_through(real, slope * self._of.cosines()[pattern.rows < pattern.columns])

    @cached_property
    def x(self) -> Tensor:
        if self._of and self._of.features:
            return reweighting(self._of.features.dense)
        return Features(self.task.graphs[0].features, 1, self.task.device).dense

    @cached_property
    def cosine(self) -> Tensor:
        return self._likeness(similarity.cosine, 1)

    @cached_property
    def jaccard(self) -> Tensor:
        return self._likeness(similarity.jaccard, 0.5)  # about half the cosine, where that is small

    @cached_property
    def shared_neighbours(self) -> Tensor:
        return self._between(similarity.overlap, self._adjacency)

    def learned(self, name: str, initial: float | Tensor | Callable[[], nn.Module]) -> Any:
        """A parameter with this first value, or a module that `initial()` makes.

        It is made once, and trains with the backbone.
        """
        held = self.modules if callable(initial) else self.parameters
        if name not in held:
            with seeded_torch(self.task.seed, name, CPU):
                made: Any = initial() if callable(initial) else torch.as_tensor(initial).float()
            held[name] = made.to(self.task.device)
        return held[name]


class WeightedPropagation(Propagation):
    """N(A ∘ W + sI) h, where W is what `weigh` gives. A may itself hold shares of edges."""

    def __init__(self, weigh: Callable[[Edges], Any], task: Task, graph: WeightedGraph) -> None:
        super().__init__()
        rows, columns = row_indices(graph.entries), graph.entries.indices
        self._upper = torch.as_tensor(rows < columns, device=task.device)
        pairs = np.column_stack([rows, columns])[rows < columns]
        self._edges = Edges(task, pairs, graph.as_matrix() > 0.5, graph)
        self.learned, self.learned_modules = self._edges.parameters, self._edges.modules
        self._weigh, self._graph, self.num_nodes = weigh, graph, graph.entries.shape[0]
        self._self_loops = task.backbone.self_loops
        weights = weigh(self._edges)
        if not torch.is_tensor(weights) or weights.shape != (len(pairs),) or (weights < 0).any():
            raise InputError("`edge_weights` must return a tensor [P] of weights, none negative.")

    def _weighted(self) -> WeightedGraph:
        upper = self._graph.matrix.values.new_zeros(len(self._upper))
        upper = upper.masked_scatter(self._upper, self._weigh(self._edges).to(upper))
        return self._graph.scaled(upper + upper[self._graph.matrix.pattern.transpose[1]])

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        ones = h.new_ones(1, self.num_nodes, 1)
        return AdjacencyPropagation(self.adjacency(), ones, self._self_loops)(h, hop, layer_input)

    def adjacency(self) -> Adjacency:
        return self._weighted().adjacency()

    def weighted_edges(self) -> WeightedEdges:
        return self._weighted().adjacency().weighted_edges()

    @torch.no_grad()
    def scores(self) -> np.ndarray:
        return self._weighted().matrix.values[self._upper].cpu().numpy()

    def kept_edges(self) -> list[np.ndarray]:
        return [self.scores() > 0]
