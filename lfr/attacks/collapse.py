"""An attack that is aimed at the SVD defense.

A_k has negative entries, so a node's degree in A_k + I can come close to 0. Its factor d^-½ then
has no bound, and A_k, which is dense, carries that node's features to every other node.
"""

from collections.abc import Iterator

import numpy as np

from lfr.attacks.base import AttackContext
from lfr.attacks.gradient import Goal, WhiteBoxAttack
from lfr.core.errors import Skipped
from lfr.core.graph import Flips, Graph
from lfr.core.settings import Count
from lfr.core.work import Size, VictimWork, Work
from lfr.runtime.progress import bar
from lfr.spectrum.dominant import truncate
from lfr.threats import Mode

#: The degree to aim for, and the range in which the real model is asked.
AIM, CLOSE = 3e-5, (2e-6, 3e-3)
ENOUGH = 0.7  # with this share of the test nodes wrong, no other node is tried
PER_ROUND = 16  # the most flips of one round
BEYOND = 30  # eigenpairs past the rank, towards which the kept ones may turn


class _Truncation:
    def __init__(self, graph: Graph, rank: int) -> None:
        values, vectors = truncate(graph.adjacency, min(rank + BEYOND, graph.num_nodes))
        order = np.argsort(-np.abs(values), kind="stable")
        self._values = np.split(values[order], [rank])
        self._vectors = np.hsplit(vectors[:, order], [rank])
        self.graph, kept = graph, self._vectors[0]
        self.degrees = 1 + kept @ (self._values[0] * kept.sum(0))
        self.reach = np.linalg.norm(vectors, axis=1)

    def effects(self, node: int) -> np.ndarray:
        """[N]: roughly how joining i to a node outside the subspace moves this node's degree.

        That extends each kept eigenvector to the new neighbour, and turns it towards the others.
        """
        kept, rest = self._vectors
        gaps = np.subtract.outer(*self._values)
        pull = np.outer(kept[node], rest.sum(0)) + np.outer(kept.sum(0), rest[node])
        return kept @ kept[node] + (kept @ (pull * gaps / (gaps**2 + 1e-6)) * rest).sum(1)


def _towards(effects: np.ndarray, wanted: float, most: int, largest: float) -> list[int]:
    """Nodes whose effects, each at most `largest`, add up to about `wanted`."""
    left, chosen = np.where(np.abs(effects) <= largest, effects, np.inf), list[int]()
    enough = abs(wanted) / 20
    while len(chosen) < most and abs(wanted) > enough:
        node = int(np.abs(wanted - left).argmin())
        if abs(wanted - left[node]) >= abs(wanted):
            break
        wanted, left[node] = wanted - left[node], np.inf
        chosen.append(node)
    return chosen


def _collapsing(
    clean: _Truncation, node: int, rank: int, budget: int, rounds: int, context: AttackContext
) -> Iterator[Flips]:
    """Flips under which this node's degree is nearly 0. A round that does not help is undone."""
    state, made, refused = clean, list[tuple[int, int]](), list[int]()
    spare = np.argsort(-clean.reach, kind="stable").tolist()
    for _ in range(rounds):
        wanted, effects = AIM - state.degrees[node], state.effects(node)
        full = context.room(made) < 1
        spare = [other for other in spare if not full[other]]
        # No node is in two pairs of a round, so room for one flip is enough.
        effects[full] = np.inf
        effects[[*refused, *spare[-PER_ROUND:]]] = np.inf
        most = min(PER_ROUND, budget - len(made), len(spare))
        if not (chosen := _towards(effects, wanted, most, 1.2 * abs(wanted))):
            return
        pairs = np.array([(other, spare.pop()) for other in chosen])
        pairs = pairs[~state.graph.has_edges(pairs) & context.may_insert(*pairs.T)]
        trial = _Truncation(state.graph.flip(Flips(pairs)), rank)
        if abs(AIM - trial.degrees[node]) >= abs(wanted):
            refused += chosen[: max(1, len(chosen) // 2)]
            continue
        state, made = trial, [*made, *pairs.tolist()]
        if CLOSE[0] < state.degrees[node] < CLOSE[1]:
            yield Flips.of(made)
            if state.degrees[node] < 3 * AIM:
                return


class Collapse(WhiteBoxAttack):
    """Tries up to `tries` nodes, and keeps the flips that harm the real model the most."""

    mode: Mode = "evasion"
    tries: Count = 3
    rounds: Count = 40  # truncations for each try

    needs_gradient = False

    def memory_needed(self, context: AttackContext, model: float) -> float:
        return 3 * model  # three truncations at a time

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return self.tries * self.rounds * victim.at(size).operator

    def perturb(self, context: AttackContext) -> Flips:
        graph = context.graph
        defenses = context.victim.defenses()
        rank = getattr(defenses[0], "rank", None) if defenses else None
        if not isinstance(rank, int):
            raise Skipped("this attack is aimed at defense=svd")
        clean, goal = _Truncation(graph, rank), Goal(context)
        found = {Flips.of(): goal.real(Flips.of())}
        nearest = np.argsort(np.abs(clean.degrees) / (clean.reach + 1e-12), kind="stable")[
            : self.tries
        ]
        for node in bar(nearest.tolist(), "collapse"):
            budget = self.budget(graph)
            for flips in _collapsing(clean, node, rank, budget, self.rounds, context):
                found[flips] = goal.real(flips)
            if max(found.values()) > ENOUGH * len(context.split.test):
                break
        return max(found, key=found.__getitem__)
