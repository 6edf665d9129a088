"""The baseline that every real attack must beat."""

from itertools import pairwise

import numpy as np

from lfr.attacks.base import RatedAttack, Scene
from lfr.core.graph import Flips, Graph
from lfr.core.settings import EVERY_PROBLEM
from lfr.runtime.randomness import generator

Pair = tuple[int, int]


def _drawn(
    graph: Graph, nodes: range, budget: int, held_out: set[Pair], rng: np.random.Generator
) -> list[Pair]:
    first, size = nodes.start, len(nodes)
    degrees = np.diff(graph.adjacency.indptr[first : nodes.stop + 1])
    # Ordered pairs without replacement: enough for the budget, even if every edge is refused.
    refusals = int(degrees.sum()) // 2 + len(held_out)
    chosen: dict[Pair, None] = {}
    for code in rng.choice(size**2, min(size**2, 4 * (budget + refusals) + 2 * size), False):
        if len(chosen) == budget:
            break
        u, v = sorted(divmod(int(code), size))
        pair = first + u, first + v
        change = -1 if pair[1] in graph.neighbours(pair[0]) else 1
        is_free = u != v and pair not in chosen and pair not in held_out
        if is_free and min(degrees[u], degrees[v]) + change > 0:
            chosen[pair] = None
            degrees[[u, v]] += change
    return list(chosen)


class RandomFlips(RatedAttack):
    """Flip pairs drawn uniformly, never isolating a node. On a sparse graph nearly all insert."""

    problems = EVERY_PROBLEM

    def perturb(self, scene: Scene) -> Flips:
        graph, rng = scene.graph, generator(scene.seed, "random flips")
        held_out = {(u, v) for u, v in scene.asked.held_out.tolist()}
        budgets = [self.budget(graph)] if graph.members is None else self.budgets(graph).tolist()
        pairs = []
        for span, budget in zip(pairwise(graph.starts.tolist()), budgets, strict=True):
            pairs += _drawn(graph, range(*span), budget, held_out, rng)
        return Flips.of(pairs)
