"""GNNGuard (Zhang and Zitnik, 2020), as released and as in its paper."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import is_
from typing import Any, ClassVar, Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.core.graph import Graph, PairTest
from lfr.core.settings import EVERY_PROBLEM, Auto, Fraction, NonNegative
from lfr.core.work import ARITHMETIC, NS, SERIAL, ModelWork, Size
from lfr.defenses.base import Defense, Relaxation
from lfr.defenses.traits import Inputs, Training, Traits
from lfr.models import Backbone
from lfr.models.layers import Features, before_dropout
from lfr.models.propagation import (
    SPARSE_COST,
    Adjacency,
    Propagation,
    RowSubsetOperator,
    SparseAdjacency,
    inverse_sqrt,
)
from lfr.models.relaxed_features import straight_through
from lfr.models.reweighting import reweighting
from lfr.models.weighted import WeightedGraph
from lfr.numerics import fused
from lfr.numerics.rows import Rows, submatrix
from lfr.numerics.similarity import cosine
from lfr.numerics.sparse import SparseMatrix, block_diagonal
from lfr.training import Fit, Task

#: How far from the cut a cosine still has a gradient, for an attacker of the features.
SOFTNESS = 0.05


class _Guard(Propagation):
    """Weighs the entries of A + I, of all replicas in one vector, by their ends' similarity."""

    divisible = True  # Weights depend on rows three hops away, so it reads all and gives some.

    def __init__(
        self, graphs: Sequence[Graph], device: torch.device, weighted: WeightedGraph | None
    ) -> None:
        """`weighted` replaces the edges of a single graph."""
        super().__init__()
        self._graphs, self._size = graphs, graphs[0].num_nodes
        self._weighted = weighted
        #: If an attacker changes the features, the cosines have a gradient too.
        self._followed = weighted if weighted and weighted.features else None
        identity = sp.eye_array(self._size, format="csr")
        self._entries = (
            weighted.entries
            if weighted
            else block_diagonal([graph.adjacency + identity for graph in graphs])
        )
        self._matrix = SparseMatrix(self._entries, device)
        self._pattern = self._matrix.pattern
        self._loops = (self._pattern.rows == self._pattern.columns).float()
        self._edges = weighted.matrix.values if weighted else 1 - self._loops
        # By hop, of the latest pass.
        self._weights: dict[int, Tensor] = {}
        self._alive: dict[int, Tensor] = {}
        self._latest: dict[int, tuple[tuple[object, ...], SparseMatrix]] = {}
        self._adjacency: Adjacency | None = None

    @cached_property
    def _feature_cosine(self) -> Tensor:
        if self._weighted and self._weighted.remembered:
            values = self._weighted.by_entry("cosine", partial(cosine, self._graphs[0].features))
            return torch.as_tensor(values).to(self._loops)
        pairs, place = self._pairs
        once = cosine(self._graphs[0].features, *pairs % self._size)
        real = torch.as_tensor(once).to(self._loops)[place]
        return straight_through(real, self._followed.cosines()) if self._followed else real

    def _cosine(self, layer_input: Tensor) -> Tensor:
        if self._followed:
            return reweighting(
                self._followed.products(nn.functional.normalize(layer_input[0], dim=1))
            )
        if fused.suits(layer_input):
            pairs, place = self._pairs
            return fused.cosines(layer_input, pairs).index_select(0, place)
        unit = nn.functional.normalize(layer_input.detach(), dim=2)
        return self._pattern.sample(unit, unit)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, Tensor]:
        """Each pair once, [2, P], and every entry's place among them."""
        pattern = self._pattern
        upper = pattern.rows <= pattern.columns
        place = upper.cumsum(0) - 1
        pairs = torch.stack([pattern.rows[upper], pattern.columns[upper]])
        return pairs.cpu().numpy(), torch.where(upper, place, place[pattern.transpose[1]])

    def _row_total(self, values: Tensor) -> Tensor:
        """For each entry, the sum of `values` over its row."""
        return self._pattern.row_sums(values).index_select(0, self._pattern.rows)

    @abstractmethod
    def _weigh(self, similarity: Tensor, hop: int) -> Tensor:
        """Record this hop's weights and survivors; return the values to propagate with."""

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        return self._operator(layer_input, hop) @ h

    def _operator(self, layer_input: Tensor | Features, hop: int) -> SparseMatrix:
        """The features never change, and training and validation share a stem: weigh them once."""
        source = None if isinstance(layer_input, Features) else before_dropout(layer_input)
        causes = source, self._latest[hop - 1][1] if hop else None
        known, operator = self._latest.get(hop, ((), None))
        if not (operator and self._constant and all(map(is_, known, causes))):
            similarity = self._feature_cosine if source is None else self._cosine(source)
            operator = self._matrix.with_values(self._weigh(similarity, hop))
            self._latest[hop] = causes, operator
            self._adjacency = self._adjacency if hop else None
        return operator

    @property
    def began_with_features(self) -> bool:
        """Whether the latest pass weighed its first hop by the features."""
        return 0 in self._latest and self._latest[0][0][0] is None

    @property
    def _constant(self) -> bool:
        return not (self._edges.requires_grad or self._parameters)

    def between(self, outputs: Rows, inputs: Rows) -> RowSubsetOperator:
        numbered = self._entries.astype(np.int64)
        numbered.data = np.arange(numbered.nnz)
        entries = submatrix(numbered, outputs, inputs)
        matrix = SparseMatrix(entries, outputs.device)
        chosen = torch.as_tensor(entries.data, device=outputs.device)

        def mix(h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
            values = self._operator(layer_input, hop).values
            return matrix.with_values(values.index_select(0, chosen)) @ h

        return RowSubsetOperator(mix, SPARSE_COST * entries.nnz / len(self._graphs))

    def adjacency(self) -> Adjacency:
        if not (self._adjacency and self._constant):
            weights = self._matrix.with_values(self._weights[0] * (1 - self._loops))
            self._adjacency = SparseAdjacency(weights, len(self._graphs))
        return self._adjacency

    def kept_edges(self) -> Sequence[np.ndarray] | None:
        if not self._alive:
            return None
        alive = self._alive[max(self._alive)].detach() > 0
        either_way = alive | alive[self._pattern.transpose[1]]
        kept = either_way[self._pattern.rows < self._pattern.columns].cpu().numpy()
        return np.split(kept, np.cumsum([graph.num_edges for graph in self._graphs])[:-1])


class ReleasedGuard(_Guard):
    """N(exp(a)ᵀ), with a_ij = s_ij / Σ_j s_ij over survivors and a_ii = 1 / (survivors + 1).

    The transpose is the authors': they hand (i, j) to `GCNConv` as (source, target).
    """

    def __init__(
        self,
        graphs: Sequence[Graph],
        device: torch.device,
        weighted: WeightedGraph | None,
        cut: float,
    ) -> None:
        super().__init__(graphs, device, weighted)
        self._cut = cut

    def _survivors(self, similarity: Tensor, hop: int) -> Tensor:
        passes = (similarity >= self._cut) & (similarity > 0)
        if self._followed:
            passes = straight_through(passes, ((similarity - self._cut) / SOFTNESS).sigmoid())
        return passes * (self._alive[hop - 1] if hop else self._edges)

    def _weigh(self, similarity: Tensor, hop: int) -> Tensor:
        alive = self._alive[hop] = self._survivors(similarity, hop)
        similarity = similarity * alive
        shares = similarity / self._row_total(similarity).clamp(min=1e-12)
        attention = shares + self._loops / (self._row_total(alive) + 1)
        pattern, sent = self._pattern, attention.exp() * (alive + self._loops)
        weights = self._weights[hop] = sent.index_select(0, pattern.transpose[1])
        scale = inverse_sqrt(pattern.row_sums(weights))
        return (
            weights * scale.index_select(0, pattern.rows) * scale.index_select(0, pattern.columns)
        )


class PaperGuard(_Guard):
    """ω_l = β ω_{l−1} + (1 − β) a_l, where a learned gate on (a_ij, a_ji) has pruned a_l."""

    def __init__(
        self, graphs: Sequence[Graph], device: torch.device, weighted: WeightedGraph | None
    ) -> None:
        super().__init__(graphs, device, weighted)
        self.gate = nn.Parameter(torch.ones(len(graphs), 2))  # starts open for every edge
        self.memory_logit = nn.Parameter(torch.zeros(len(graphs)))  # β = ½
        self._replica = self._pattern.rows // self._size

    def _weigh(self, similarity: Tensor, hop: int) -> Tensor:
        neighbours = self._row_total((similarity > 0) * self._edges)
        similarity = similarity.clamp(min=0) * self._edges
        shares = similarity / self._row_total(similarity).clamp(min=1e-12)
        attention = (shares * neighbours + self._loops) / (neighbours + 1)
        both_ways = torch.stack([attention, attention[self._pattern.transpose[1]]], 1)
        odds = (both_ways * self.gate.index_select(0, self._replica)).sum(1).sigmoid()
        # The paper's threshold has no gradient, so the gate learns through the sigmoid behind it.
        passes = (odds >= 0.5).float() + (odds - odds.detach())
        weights = attention * passes.lerp(torch.ones_like(passes), self._loops)
        if hop:
            memory = self.memory_logit.sigmoid().index_select(0, self._replica)
            weights = weights.lerp(self._weights[hop - 1], memory)
        self._weights[hop] = self._alive[hop] = weights
        return weights


class GNNGuard(Defense):
    """Before each propagation, weigh edges by the cosine of their ends' layer inputs."""

    variant: Literal["released", "paper"] = "released"  # its authors' code, or their paper
    cut: Fraction | Auto = "auto"  # as released, an edge with a lower cosine is dropped
    weight_decay: NonNegative = 0.0  # replaces the backbone's

    grid: ClassVar[dict[str, Any]] = {"cut": (0.025, 0.05, 0.1, 0.15, 0.2)}
    version = 2
    traits = Traits(
        inputs=Inputs(needs_features=True),
        training=Training(stackable=True, replaces=("weight_decay",)),
    )
    problems = EVERY_PROBLEM

    def effective(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"cut"} if self.variant == "paper" else None)

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        plain = backbone.estimate_time(size)
        passes, ns = (1, 5) if self.variant == "paper" else (0.5, 0.7)
        width = backbone.propagated_width(size.outputs) * max(1, backbone.hops - 1) ** 0.5
        guard = passes * plain.epoch + ns * NS * size.edges * width * ARITHMETIC
        cosines = 15 * NS * size.edges * size.graph.features.nnz / size.nodes * SERIAL
        return plain.plus(epoch=guard, gradient=guard, operator=cosines)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return 400 * graph.num_edges + 1000 * graph.num_nodes

    def propagation(self, task: Task, weighted: WeightedGraph | None = None) -> Propagation:
        if self.variant == "paper":
            return PaperGuard(task.graphs, task.device, weighted)
        return ReleasedGuard(task.graphs, task.device, weighted, float(self.cut))

    def edge_filter(self, task: Task) -> PairTest:
        """That of the first layer."""
        cut = 0.0 if self.variant == "paper" else float(self.cut)
        return lambda u, v: cosine(task.graphs[0].features, u, v) >= max(cut, 1e-12)

    def _starts_from_features(self, task: Task) -> bool:
        """Some backbones, such as GCNII, propagate a hidden layer first."""
        network, guard = task.network(), ReleasedGuard(task.graphs, task.device, None, 0)
        if not network.stem_hops:
            return False
        with torch.no_grad():
            network.stem(Features(task.graphs[0].features, len(task.graphs), task.device), guard)
        return guard.began_with_features

    def unseen(self, task: Task, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """As released, the first layer cuts in float32, and no later one revives an edge."""
        if self.variant == "paper" or not task.remember(
            "guards by features", lambda: self._starts_from_features(task)
        ):
            return super().unseen(task, u, v)
        return cosine(task.graphs[0].features, u, v).astype(np.float32) < np.float32(self.cut)

    def edge_scores(self, task: Task, fit: Fit) -> np.ndarray:
        """The cosine of the ends' features, plus 1 if the edge survives every layer."""
        graph = task.graphs[0]
        return cosine(graph.features, *graph.edges.T) + (fit.kept_edges[0] if fit.kept_edges else 0)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        def relax(graph: WeightedGraph) -> Propagation:
            guard = self.propagation(task, graph).to(task.device)
            guard.load_state_dict(fit.channel.propagation.state_dict())
            return guard

        return relax

    def fit(self, task: Task) -> Fit:
        backbone = task.backbone.model_copy(update={"weight_decay": self.weight_decay})
        return super().fit(replace(task, backbone=backbone))

    def receptive_field(self, backbone: Backbone) -> int | None:
        """A layer's weights depend on rows up to three hops away."""
        return backbone.receptive_field and 3 * backbone.hops + 1
