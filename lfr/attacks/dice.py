"""DICE (Waniek et al., 2018): delete internally, connect externally."""

import numpy as np

from lfr.attacks.base import AttackContext, RatedAttack
from lfr.core.graph import UNLABELLED, Flips
from lfr.core.work import SERIAL, US, Size, VictimWork, Work
from lfr.runtime.randomness import generator
from lfr.threats import Mode
from lfr.threats.local import affordable

#: Draws per flip, after which pairs across classes are taken to have run out.
PATIENCE = 20


def _first(context: AttackContext, pairs: np.ndarray, count: int) -> np.ndarray:
    """So many of them, without those that break a local budget."""
    room = context.local_budgets
    return pairs[:count] if room is None else pairs[affordable(pairs, room, count)]


class DICE(RatedAttack):
    """A fair coin deletes an edge within a class or adds one across classes, by all labels."""

    mode: Mode = "poisoning"

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return 50 * US * self.budget(size.graph) * SERIAL

    def perturb(self, context: AttackContext) -> Flips:
        graph = context.graph
        budget = self.budget(context.graph)
        rng = generator(context.seed, "dice")
        labels, ends, exposed = graph.labels, graph.labels[graph.edges], context.problem.exposed
        inside = graph.edges[(ends[:, 0] == ends[:, 1]) & (ends[:, 0] != UNLABELLED)]
        if exposed is not None:
            inside = inside[np.isin(inside, exposed).any(1)]
        deleted = _first(context, rng.permutation(inside), rng.binomial(budget, 0.5))
        pairs = rng.choice(np.flatnonzero(labels != UNLABELLED), (PATIENCE * budget, 2))
        if exposed is not None:
            pairs[:, 0] = rng.choice(exposed, len(pairs))
        pairs = np.sort(pairs)
        pairs = pairs[(labels[pairs[:, 0]] != labels[pairs[:, 1]]) & ~graph.has_edges(pairs)]
        pairs = pairs[context.may_insert(*pairs.T)]
        first = np.sort(np.unique(pairs @ [graph.num_nodes, 1], return_index=True)[1])
        return Flips(_first(context, np.concatenate([deleted, pairs[first]]), budget))
