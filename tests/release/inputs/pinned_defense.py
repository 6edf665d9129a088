from lfr.defenses import Defense
from lfr.models.propagation import PrunedPropagation


class NoHubs(Defense):
    max_degree: int = 10

    def propagation(self, task):
        kept = [g.degrees[g.edges].max(1) <= self.max_degree for g in task.graphs]
        return PrunedPropagation(task.graphs, kept, task.device, task.backbone.self_loops)
