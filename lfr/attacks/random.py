"""The baseline that every real attack must beat."""

from lfr.attacks.base import RatedAttack, Scene
from lfr.core.graph import Flips
from lfr.runtime.randomness import generator


class RandomFlips(RatedAttack):
    """Flip pairs drawn uniformly, never isolating a node. On a sparse graph nearly all insert."""

    def perturb(self, scene: Scene) -> Flips:
        graph, budget = scene.graph, self.budget(scene.graph)
        size, degrees = graph.num_nodes, graph.degrees
        rng = generator(scene.seed, "random flips")
        # Ordered pairs without replacement: enough for the budget, even if every edge is refused.
        draws = min(size**2, 4 * (budget + graph.num_edges) + 2 * size)
        chosen: dict[tuple[int, int], None] = {}
        for code in rng.choice(size**2, draws, replace=False).tolist():
            if len(chosen) == budget:
                break
            u, v = sorted(divmod(code, size))
            change = -1 if v in graph.neighbours(u) else 1
            if u != v and (u, v) not in chosen and min(degrees[u], degrees[v]) + change > 0:
                chosen[u, v] = None
                degrees[[u, v]] += change
        return Flips.of(list(chosen))
