from lfr.defenses import Defense
from lfr.models.propagation import Propagation, PrunedPropagation
from lfr.numerics.similarity import overlap
from lfr.training import Task


class Triangles(Defense):
    """Keep the edges whose ends share at least `min_shared` neighbours."""

    min_shared: int = 1

    def propagation(self, task: Task) -> Propagation:
        kept = [overlap(g.adjacency, *g.edges.T) >= self.min_shared for g in task.graphs]
        return PrunedPropagation(task.graphs, kept, task.device, task.backbone.self_loops)
