"""The features-only baseline. No attack on the edges can move it."""

from torch import Tensor

from lfr.core.graph import Graph
from lfr.core.work import ModelWork, Size
from lfr.defenses.base import Defense, Relaxation
from lfr.defenses.embedding import embedding_memory, embedding_work, guides
from lfr.defenses.traits import Inputs, Traits
from lfr.models import Backbone
from lfr.models.propagation import Propagation, SparsePropagation
from lfr.models.relaxed_features import RelaxedFeatures
from lfr.training import Fit, Task

STEPS, TELEPORT = 4, 0.2


class NeighbourPropagation(SparsePropagation):
    """The usual operator on the graph of each node's ten nearest neighbours by features."""

    divisible = False

    def __init__(self, task: Task, relaxed: RelaxedFeatures | None = None) -> None:
        self.guides = guides(task.graphs[0].features, task.device, relaxed)
        neighbours = self.guides.neighbours()
        super().__init__([neighbours.as_matrix()], task.device, task.backbone.self_loops)
        if relaxed:
            self._matrix = neighbours.normalized(task.backbone.self_loops)
        self._steps = 0 if task.backbone.hops else STEPS

    def finished(self, logits: Tensor) -> Tensor:
        """A backbone that does not propagate has its logits smoothed."""
        h = logits
        for _ in range(self._steps):
            h = (self._matrix @ h).lerp(logits, TELEPORT)
        return h


class FeaturesOnly(Defense):
    """The backbone runs on the features' nearest-neighbour graph, in place of the given one."""

    traits = Traits(inputs=Inputs(needs_features=True, reads_edges=False))
    problems = ("node", "link")

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        return backbone.estimate_time(size).plus(operator=embedding_work(size))

    def memory(self, graph: Graph, targeted: bool) -> float:
        return embedding_memory(graph)

    def propagation(self, task: Task) -> Propagation:
        return NeighbourPropagation(task)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        return lambda graph: NeighbourPropagation(task, graph.features)
