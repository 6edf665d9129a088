"""The baseline that every real attack must beat."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lfr.attacks.base import AttackContext, RatedAttack
from lfr.core.graph import Flips
from lfr.core.settings import EVERY_PROBLEM
from lfr.core.work import SERIAL, US, Size, VictimWork, Work
from lfr.runtime.randomness import generator

Pair = tuple[int, int]
#: Draws are repeated at most so often where few pairs may be joined.
ROUNDS = 100


def _draws(
    context: AttackContext, nodes: range, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """`count` ordered pairs without replacement, in parts: most are never looked at."""
    exposed, size = context.problem.exposed, len(nodes)
    total = size * (size if exposed is None else len(exposed))
    for _ in range(ROUNDS if context.insertable and count < total else 1):
        codes = rng.choice(total, min(total, count), False)
        for some in np.array_split(codes, len(codes) // 100_000 + 1):
            first, second = np.divmod(some, size)
            ends = first if exposed is None else exposed[first]
            yield np.sort(np.column_stack([ends, second])) + nodes.start


def _drawn(
    context: AttackContext, nodes: range, budget: int, room: np.ndarray, rng: np.random.Generator
) -> list[Pair]:
    graph, first = context.graph, nodes.start
    degrees = np.diff(graph.adjacency.indptr[first : nodes.stop + 1])
    # Enough for the budget, even if every edge is refused.
    refusals = int(degrees.sum()) // 2 + len(context.problem.held_out)
    chosen: dict[Pair, None] = {}
    for pairs in _draws(context, nodes, 4 * (budget + refusals) + 2 * len(nodes), rng):
        pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & (room[pairs] > 0).all(1)]
        for u, v in pairs[context.may_flip(pairs)].tolist():
            if len(chosen) == budget:
                return list(chosen)
            ends, change = [u - first, v - first], -1 if v in graph.neighbours(u) else 1
            if (u, v) not in chosen and degrees[ends].min() + change > 0 and room[u] and room[v]:
                chosen[u, v] = None
                degrees[ends] += change
                room[[u, v]] -= 1
    return list(chosen)


class RandomFlips(RatedAttack):
    """Flip pairs drawn uniformly, never isolating a node. On a sparse graph nearly all insert.

    Where the budget is counted at some nodes, each flip has an end among them.
    """

    problems = EVERY_PROBLEM

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return 50 * US * self.budget(size.graph) * SERIAL

    def perturb(self, context: AttackContext) -> Flips:
        graph, rng = context.graph, generator(context.seed, "random flips")
        budgets = [self.budget(graph)] if graph.batch is None else self.budgets(graph).tolist()
        pairs, room = [], context.room()
        for span, budget in zip(pairwise(graph.starts.tolist()), budgets, strict=True):
            pairs += _drawn(context, range(*span), budget, room, rng)
        return Flips.of(pairs)
