"""The baseline that every real attack must beat."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lfr.attacks.base import AttackContext, RatedAttack
from lfr.core.graph import Flips
from lfr.core.settings import EVERY_PROBLEM
from lfr.runtime.randomness import generator

Pair = tuple[int, int]
#: Draws are repeated at most so often where few pairs may be joined.
ROUNDS = 100


def _candidates(
    context: AttackContext, nodes: range, count: int, rng: np.random.Generator
) -> Iterator[list[int]]:
    """The pairs that may be flipped, among `count` ordered ones drawn without replacement."""
    size = len(nodes)
    for _ in range(ROUNDS if context.insertable else 1):
        codes = rng.choice(size**2, min(size**2, count), False)
        for some in np.array_split(codes, len(codes) // 100_000 + 1):  # most are never looked at
            pairs = np.sort(np.column_stack(np.divmod(some, size))) + nodes.start
            allowed = context.graph.has_edges(pairs) | context.may_insert(*pairs.T)
            yield from pairs[allowed & (pairs[:, 0] != pairs[:, 1])].tolist()


def _drawn(
    context: AttackContext, nodes: range, budget: int, rng: np.random.Generator
) -> list[Pair]:
    graph, first = context.graph, nodes.start
    degrees = np.diff(graph.adjacency.indptr[first : nodes.stop + 1])
    # Enough for the budget, even if every edge is refused.
    refusals = int(degrees.sum()) // 2 + len(context.problem.held_out)
    chosen: dict[Pair, None] = {}
    for u, v in _candidates(context, nodes, 4 * (budget + refusals) + 2 * len(nodes), rng):
        if len(chosen) == budget:
            break
        ends, change = [u - first, v - first], -1 if v in graph.neighbours(u) else 1
        if (u, v) not in chosen and degrees[ends].min() + change > 0:
            chosen[u, v] = None
            degrees[ends] += change
    return list(chosen)


class RandomFlips(RatedAttack):
    """Flip pairs drawn uniformly, never isolating a node. On a sparse graph nearly all insert."""

    problems = EVERY_PROBLEM

    def perturb(self, context: AttackContext) -> Flips:
        graph, rng = context.graph, generator(context.seed, "random flips")
        budgets = [self.budget(graph)] if graph.batch is None else self.budgets(graph).tolist()
        pairs = []
        for span, budget in zip(pairwise(graph.starts.tolist()), budgets, strict=True):
            pairs += _drawn(context, range(*span), budget, rng)
        return Flips.of(pairs)
