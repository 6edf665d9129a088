import numpy as np

from lfr.attacks import AttackContext, GlobalAttack
from lfr.core.graph import Flips, Graph


class CutHubs(GlobalAttack):
    """Delete the edges between the best-connected nodes."""

    rate: float = 0.1

    def budget(self, graph: Graph) -> int:
        return int(self.rate * graph.num_edges)

    def perturb(self, context: AttackContext) -> Flips:
        graph = context.graph
        order = np.argsort(-graph.degrees[graph.edges].min(1), kind="stable")
        return Flips.of(graph.edges[order[: self.budget(graph)]])
