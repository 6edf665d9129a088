"""GCN-Jaccard (Wu et al., 2019)."""

from typing import Any, ClassVar

from lfr.core.graph import PairTest
from lfr.core.settings import Auto, Fraction
from lfr.defenses.base import Defense
from lfr.models.propagation import Propagation, PrunedPropagation
from lfr.numerics.similarity import cosine, is_binary, jaccard
from lfr.training import Task


class Jaccard(Defense):
    """Drop edges between nodes with a similarity below `threshold`: cosine, if not binary."""

    threshold: Fraction | Auto = "auto"

    grid: ClassVar[dict[str, Any]] = {"threshold": (0.01, 0.02, 0.03, 0.05, 0.1)}
    needs_features = True
    stackable = True

    def edge_filter(self, task: Task) -> PairTest:
        features = task.graphs[0].features
        measure = jaccard if is_binary(features) else cosine
        return lambda u, v: measure(features, u, v) >= float(self.threshold)

    def propagation(self, task: Task) -> Propagation:
        kept = [self.edge_filter(task)(*graph.edges.T) for graph in task.graphs]
        return PrunedPropagation(task.graphs, kept, task.device, task.backbone.self_loops)
