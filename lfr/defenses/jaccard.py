"""GCN-Jaccard (Wu et al., 2019)."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from lfr.core.graph import Graph, PairTest
from lfr.core.settings import EVERY_PROBLEM, Auto, Fraction
from lfr.core.work import NS, SERIAL, ModelWork, Size
from lfr.defenses.base import Defense
from lfr.defenses.traits import Inputs, Training, Traits
from lfr.models import Backbone
from lfr.numerics.similarity import cosine, is_binary, jaccard
from lfr.training import Fit, Task


class Jaccard(Defense):
    """Drop edges between nodes with a similarity below `threshold`: cosine, if not binary."""

    threshold: Fraction | Auto = "auto"

    grid: ClassVar[dict[str, Any]] = {"threshold": (0.01, 0.02, 0.03, 0.05, 0.1)}
    traits = Traits(inputs=Inputs(needs_features=True), training=Training(stackable=True))
    problems = EVERY_PROBLEM

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        compared = size.edges * size.graph.features.nnz / size.nodes
        return backbone.estimate_time(size).plus(operator=15 * NS * compared * SERIAL)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return 100 * graph.num_edges + 20 * graph.features.nnz

    def _similarity(self, task: Task) -> PairTest:
        features = task.graphs[0].features
        return partial(jaccard if is_binary(features) else cosine, features)

    def edge_filter(self, task: Task) -> PairTest:
        similarity = self._similarity(task)
        return lambda u, v: similarity(u, v) >= float(self.threshold)

    def unseen(self, task: Task, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return ~self.edge_filter(task)(u, v)

    def edge_scores(self, task: Task, fit: Fit) -> np.ndarray:
        return self._similarity(task)(*task.graphs[0].edges.T)

    def receptive_field(self, backbone: Backbone) -> int | None:
        return backbone.receptive_field
