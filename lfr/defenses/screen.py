"""`lfr_screen`: this project's own defense. It is not in the paper.

An attacker joins nodes that differ, and they differ most clearly once their features are low-passed
over edges that can be trusted. So: score each edge in such an embedding, trust it by that score,
filter again, and finally keep the edges that pass. Nearest neighbours make up for those lost.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from lfr.core.graph import Graph, PairTest, row_indices
from lfr.core.settings import Auto, Fraction, NonNegative
from lfr.core.work import ModelWork, Size
from lfr.defenses.base import Defense, Relaxation, relaxed
from lfr.defenses.embedding import (
    embedding_memory,
    embedding_work,
    guides,
    low_pass,
    nearest_neighbours,
    ridge,
)
from lfr.defenses.traits import Inputs, Training, Traits
from lfr.models import Backbone
from lfr.models.propagation import Propagation, PrunedPropagation
from lfr.models.weighted import WeightedGraph
from lfr.numerics.similarity import overlap
from lfr.training import Fit, Task

ROUNDS = 2
NEIGHBOURS = 5
GUIDE_WEIGHT = 0.1  # of the feature neighbours, while filtering
FEATURE_SHARE = 0.6  # their weight in the final graph, against that of the filtered neighbours
TRIANGLE_BONUS = 0.15
KEEP_ALL = -1.0
#: How far from the threshold a score still has a gradient.
SOFTNESS = 0.05


@dataclass(frozen=True)
class Screening:
    views: Tensor  # [N, ·]: an edge's score is the product of its ends' rows, plus the bonus
    scores: Tensor  # for each entry of the graph that was screened
    neighbours: WeightedGraph  # the nearest by the features alone
    filtered: Tensor  # [N, ·]: the last embedding

    @cached_property
    def extra(self) -> WeightedGraph:
        """The nearest neighbours to add. Their search takes as long as all the rest."""
        return self.neighbours.scaled(FEATURE_SHARE) + nearest_neighbours(self.filtered, NEIGHBOURS)


def _views(h: Tensor, task: Task) -> Tensor:
    """Half the cosine in `h`, and half that between a ridge classifier's outputs on `h`."""
    outputs = ridge(h, task)
    return torch.cat([h, normalize(outputs, dim=1)], 1) * 0.5**0.5


def screen(graph: WeightedGraph, task: Task) -> Screening:
    """Differentiable in the graph's weights, but for the triangles and the neighbours."""
    known = guides(task.graphs[0].features, task.device, graph.features)
    embedding, neighbours, h = known.embedding, known.neighbours(NEIGHBOURS), known.low
    present = graph.as_matrix() > 0.5
    closes_triangle = overlap(present, row_indices(graph.entries), graph.entries.indices) > 0
    bonus = TRIANGLE_BONUS * torch.as_tensor(closes_triangle).to(h)
    guide = neighbours.scaled(GUIDE_WEIGHT)
    for remaining in range(ROUNDS, -1, -1):
        views = _views(h, task)
        scores = graph.products(views) + bonus
        if remaining:
            h = low_pass(graph.scaled(scores.clamp(0, 1)) + guide, embedding)
    return Screening(views, scores, neighbours, h)


class LFRScreen(Defense):
    """Keep the edges that score above `min_score`; add nearest neighbours at `neighbour_weight`.

    A score of −1 with a weight of 0 is the plain graph, and `auto` always tries it.
    """

    min_score: Annotated[float, Field(ge=-1, le=1)] | Auto = "auto"
    neighbour_weight: NonNegative | Auto = "auto"
    #: The validation accuracy that screening may lose and still be chosen. An attack on a few
    #: nodes does not show in validation, so a near tie should go to the safer setting.
    benefit_of_doubt: Fraction = 0.005

    remembers = ("train",)
    grid: ClassVar[dict[str, Any]] = {
        "min_score": (KEEP_ALL, 0.1, 0.25, 0.4),
        "neighbour_weight": (0.0, 0.25),
    }

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        bonus = 0 if self.min_score == KEEP_ALL else self.benefit_of_doubt
        return Traits(
            inputs=Inputs(needs_features=True), training=Training(stackable=True, bonus=bonus)
        )

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        screening = embedding_work(size)
        return backbone.estimate_time(size).plus(operator=screening, gradient=screening / 3)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return 1.3 * embedding_memory(graph) + 400 * graph.num_edges

    @property
    def keeps_direction(self) -> bool:
        return True

    def _cut(self) -> float:
        return -np.inf if self.min_score == KEEP_ALL else float(self.min_score)

    def _screened(self, graph: Graph, task: Task) -> tuple[WeightedGraph, Screening]:
        weighted = WeightedGraph.whole(graph, task.device)
        return weighted, task.remember(("screening", graph), lambda: screen(weighted, task))

    def _scores(self, graph: Graph, task: Task) -> np.ndarray:
        weighted, screening = self._screened(graph, task)
        upper = row_indices(weighted.entries) < weighted.entries.indices
        return screening.scores.cpu().numpy()[upper]

    def edge_scores(self, task: Task, fit: Fit) -> np.ndarray:
        return self._scores(task.graphs[0], task)

    def propagation(self, task: Task) -> Propagation:
        kept, extras = [], []
        for graph in task.graphs:
            kept.append(self._scores(graph, task) > self._cut())
            extra = self._screened(graph, task)[1].extra
            extras.append(extra.as_matrix() * float(self.neighbour_weight))
        return PrunedPropagation(task.graphs, kept, task.device, task.backbone.self_loops, extras)

    def edge_filter(self, task: Task) -> PairTest:
        """By the clean graph's embedding, which the attack will then move."""
        graph = task.graphs[0]

        def passes(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            views = self._screened(graph, task)[1].views.cpu().numpy()
            bonus = TRIANGLE_BONUS * (overlap(graph.adjacency, u, v) > 0)
            return np.einsum("ij,ij->i", views[u], views[v]) + bonus > self._cut()

        return passes

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        def relax(graph: WeightedGraph) -> Propagation:
            if self.min_score != KEEP_ALL or self.neighbour_weight:
                screening = screen(graph, task)
                soft = ((screening.scores - max(self._cut(), -9)) / SOFTNESS).sigmoid()
                # The value is the real screen's, and the gradient that of a soft one.
                passes = (screening.scores > self._cut()) + (soft - soft.detach())
                graph = graph.scaled(passes)
                if self.neighbour_weight:
                    graph += screening.extra.scaled(float(self.neighbour_weight))
            return relaxed(task, graph.adjacency())

        return relax
