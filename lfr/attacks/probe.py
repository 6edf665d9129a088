"""An attack that asks the real model and takes no gradient, so that none can be hidden from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from lfr.attacks.base import AttackContext
from lfr.attacks.gradient import WhiteBoxAttack
from lfr.attacks.losses import metric_margins, stakes
from lfr.core.errors import Skipped
from lfr.core.graph import Flips, Graph
from lfr.core.settings import Count
from lfr.core.work import SERIAL, US, Size, VictimWork, Work
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.threats import Mode

#: The share of the nodes that get a move in one query. More, and they blur each other's credit.
CROWD = 0.04
#: A change is credited to the nearest move within this many hops.
REACH = 3
LONGEST_MOVE = 4
#: Where few nodes are scored, the others get a move so much less often.
UNSCORED = 0.02


@dataclass
class Move:
    """A few flips at one node, and what they gained each time that they were tried."""

    node: int
    others: tuple[int, ...]
    gained: float = 0.0
    tries: int = 0

    def worth(self, doubt: float) -> float:
        """Per flip. `doubt` counts as so many tries that gained nothing."""
        return self.gained / (self.tries + doubt) / len(self.others)


class _Search:
    def __init__(self, context: AttackContext, predict: Callable[[Flips], Tensor]) -> None:
        self._context, self._predict = context, predict
        self._rng, self.made = generator(context.seed, "probe"), set[tuple[int, int]]()
        self._labels = torch.as_tensor(context.problem.labels())
        # What each node is without any edge.
        self._alone = predict(Flips(context.graph.edges)).softmax(1).numpy()
        self._look()

    def _wrongness(self, logits: Tensor) -> np.ndarray:
        """[N], from 0 to 1; and 0 for a node that is not scored."""
        test, wrong = self._context.split.test, np.zeros(len(logits))
        margins = metric_margins(logits[test], self._labels, self._context.problem.metric)
        wrong[test] = (margins < 0).double().mean(1)
        return wrong

    def _look(self) -> None:
        self._graph: Graph = self._context.graph.flip(Flips.of(sorted(self.made)))
        logits, test = self._predict(Flips.of(sorted(self.made))), self._context.split.test
        self._now = now = logits.softmax(1).numpy()
        self._class, degrees = now.argmax(1), self._graph.degrees
        self._wrong, self._stakes = self._wrongness(logits), np.ones(len(now))
        self._stakes[test] = stakes(logits[test], self._labels, self._context.problem.metric)
        # Likely to fall: of low degree, and without edges not what it is now.
        own = self._alone[np.arange(len(now)), self._class]
        weights = (self._class == self._graph.labels) * (1.05 - own) / (degrees + 1)
        weights = weights * self._stakes + 1e-9
        self._room = room = self._context.room(sorted(self.made))
        if self._context.problem.exposed is not None:
            weights[~np.isin(np.arange(len(now)), test)] *= UNSCORED
        weights[room == 0] = 1e-12
        self._weights = weights / weights.sum()
        self._members = [
            np.flatnonzero((self._class == c) & (room > 0)) for c in range(now.shape[1])
        ]

    def _partner(self, node: int, wanted: int, members: np.ndarray) -> int:
        """The best of a few nodes of that class: sure of it, or like this node without edges."""
        some = self._rng.choice(members, 12)
        alike = self._alone[some] @ self._alone[node] + self._now[some] @ self._now[node]
        merit = (self._now[some, wanted] + self._alone[some, wanted], alike)[self._rng.integers(2)]
        return int(
            some[(merit / (self._graph.degrees[some] + 1) ** (self._rng.random() / 4)).argmax()]
        )

    def _drawn(self, node: int) -> Move:
        rng, own, near = self._rng, self._class[node], self._graph.neighbours(node)
        odds = (self._alone[node] + self._now[node]) ** 2 + 1e-9
        by_class = self._members
        if insertable := self._context.insertable:
            by_class = [some[insertable(np.full_like(some, node), some)] for some in by_class]
        odds *= [len(members) > 0 and c != own for c, members in enumerate(by_class)]
        friends = rng.permutation(
            near[(self._class[near] == own) & (self._room[near] > 0)]
        ).tolist()
        count = min(rng.geometric(0.55), len(friends) + 1, LONGEST_MOVE, self._room[node])
        others = friends[: rng.integers(count + 1)]
        if odds.any():
            wanted = rng.choice(len(odds), p=odds / odds.sum())
            members = by_class[wanted]
            others += [self._partner(node, wanted, members) for _ in range(count - len(others))]
        return Move(node, tuple(dict.fromkeys(other for other in others if other != node)))

    def pairs(self, move: Move) -> set[tuple[int, int]]:
        return {(min(move.node, other), max(move.node, other)) for other in move.others} - self.made

    def query(self, known: list[Move]) -> list[Move]:
        """Try these again, beside new ones, in one call of the model. Returns the new ones."""
        size = self._graph.num_nodes
        nodes = self._rng.choice(size, max(1, int(CROWD * size)), replace=False, p=self._weights)
        taken = {move.node for move in known}
        fresh = [
            move
            for node in nodes[len(known) :].tolist()
            if node not in taken and (move := self._drawn(node)).others
        ]
        if moves := [*known, *fresh]:
            after = self._predict(Flips.of(sorted(self.made.union(*map(self.pairs, moves)))))
            change = (self._wrongness(after) - self._wrong) * self._stakes
            starts = [move.node for move in moves]
            nearest = dijkstra(
                self._graph.adjacency, True, starts, True, True, REACH, min_only=True
            )[2]
            credit = np.bincount(nearest[nearest >= 0], change[nearest >= 0], size)
            for move in moves:
                move.gained, move.tries = move.gained + credit[move.node], move.tries + 1
        return fresh

    def stage(self, moves: list[Move], queries: int, allowance: int) -> list[Move]:
        """Make the best moves until `allowance` flips are made. Returns those that remain."""
        for _ in range(queries):
            moves.sort(key=lambda move: -move.worth(0) / move.tries**0.5)
            again = {
                move.node: move
                for move in reversed(moves[: int(CROWD * self._graph.num_nodes / 3)])
            }
            moves = [move for move in moves + self.query([*again.values()]) if move.gained > 0]
        taken, room = set[int](), self._room.copy()
        for move in sorted(moves, key=lambda move: -move.worth(1)):
            pairs = self.pairs(move)
            nodes, needed = np.unique([*pairs], return_counts=True)
            fits = (
                len(self.made) + len(pairs) <= allowance
                and (room[nodes.astype(int)] >= needed).all()
            )
            if move.node not in taken and fits:
                self.made |= pairs
                room[nodes.astype(int)] -= needed
                taken |= {move.node, *self._graph.neighbours(move.node).tolist()}
        self._look()
        return [
            Move(move.node, move.others, move.gained / move.tries, 1)
            for move in moves
            if move.node not in taken and self._wrong[move.node] < 1
        ]


class Probe(WhiteBoxAttack):
    """Tries a few flips at many nodes at once, and keeps those that turn the most nodes.

    It needs no relaxation, so it adapts to any defense that can predict on another graph.
    """

    mode: Mode = "evasion"
    stages: Count = 12  # each makes an equal part of the flips
    queries: Count = 25  # calls of the model in each stage

    needs_gradient = False

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        query = victim.at(size).operator + 3 * US * size.nodes * SERIAL
        return self.stages * self.queries * query

    def perturb(self, context: AttackContext) -> Flips:
        predict = context.victim.logits
        if not (budget := self.budget(context.graph)):
            return Flips.of()
        if torch.equal(predict(Flips.of()), predict(Flips(context.graph.edges))):
            raise Skipped("this model ignores edges, so there is nothing to probe")
        search = _Search(context, lambda flips: predict(flips).double())
        moves: list[Move] = []
        for stage in bar(range(1, self.stages + 1), "probing"):
            moves = search.stage(moves, self.queries, budget * stage // self.stages)
        return Flips.of(sorted(search.made))
