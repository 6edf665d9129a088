"""The edges of injected nodes, and how they move."""

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import AttackContext
from lfr.core.graph import distinct
from lfr.threats.features import InjectionThreat

#: At first, a new node moves this share of its edges at a time.
MOVING = 0.2


class Wiring:
    """For each new node, the old ones that it is joined to. It keeps the local budgets."""

    def __init__(
        self, context: AttackContext, threat: InjectionThreat, rng: np.random.Generator
    ) -> None:
        self._graph, self._threat, self.rng = context.graph, threat, rng
        self._room, self._joined = context.room(), [set[int]() for _ in range(threat.nodes)]
        self._old_edges = context.graph.edge_index()
        self._is_limited = context.local_budgets is not None

    @property
    def pairs(self) -> np.ndarray:
        """[P, 2]: an old node and a new one."""
        size = self._graph.num_nodes
        found = [(old, size + new) for new, olds in enumerate(self._joined) for old in sorted(olds)]
        return np.array(found, np.int64).reshape(-1, 2)

    def _join(self, new: int, old: int) -> None:
        own = self._joined[new]
        if self._room[old] > 0 and old not in own and len(own) < self._threat.edges:
            own.add(old)
            self._room[old] -= 1

    def fill(self) -> None:
        """Give each new node its missing edges, to random targets."""
        free, edges = self._threat.targets, self._threat.edges
        for new, own in enumerate(self._joined):
            if len(own) < edges:
                if self._is_limited:
                    free = free[self._room[free] > 0]
                for old in self.rng.choice(free, min(len(free), edges + len(own)), False).tolist():
                    self._join(new, old)

    def deal(self, targets: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Join the `targets`, in turn, so that a new node's are of one class. Returns those [K]."""
        nodes, edges = self._threat.nodes, self._threat.edges
        rounds = -(-nodes * edges // len(targets))
        slots = np.flatnonzero((self._room[targets] > np.arange(rounds)[:, None]).ravel())
        slots = slots[: nodes * edges] % len(targets)
        slots = slots[np.argsort(classes[slots], kind="stable")]
        wanted = np.full(nodes, classes[0])
        for new, own in enumerate(np.array_split(slots, nodes)):
            wanted[new] = np.bincount(classes[own]).argmax() if len(own) else wanted[new]
            for old in targets[own].tolist():
                self._join(new, old)
        self.fill()
        return wanted

    def candidates(self, count: int) -> np.ndarray:
        """Up to so many pairs [C, 2] that are no edge yet."""
        targets, size, nodes = self._threat.targets, self._graph.num_nodes, self._threat.nodes
        total = len(targets) * nodes
        old, new = np.divmod(self.rng.choice(total, min(count, total), replace=False), nodes)
        codes = distinct(targets[old] * nodes + new)
        codes = codes[~np.isin(codes, self.pairs @ [nodes, 1] - size, kind="sort")]
        return np.column_stack(np.divmod(codes, nodes)) + np.array([0, size])

    def weighted(self, tried: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """`edge_index` and `edge_weight`; and the shares of `pairs`, at 1, and of `tried`, at 0."""
        pairs, old = self.pairs, self._old_edges.to(device)
        ends = torch.as_tensor(np.concatenate([pairs, tried]).T, device=device)
        shares = (torch.arange(ends.shape[1], device=device) < len(pairs)).float()
        shares.requires_grad_(bool(len(tried)))
        weights = torch.cat([shares.new_ones(old.shape[1]), shares, shares])
        return torch.cat([old, ends, ends.flip(0)], 1), weights, shares

    def move(self, tried: np.ndarray, gradient: np.ndarray, done: float) -> None:
        """Trade each new node's least harmful edges for steeper ones among those `tried`.

        An old node gains or loses one edge at most: the gradient is no guide beyond that.
        """
        pairs, size = self.pairs, self._graph.num_nodes
        held: list[list[tuple[float, int]]] = [[] for _ in self._joined]
        for place in np.argsort(-gradient[: len(pairs)], kind="stable").tolist():
            held[pairs[place, 1] - size].append((gradient[place], int(pairs[place, 0])))
        moves = np.full(len(held), max(1, round(MOVING * (1 - done) * self._threat.edges)))
        slopes, touched = gradient[len(pairs) :], set[int]()
        best = np.argsort(-slopes, kind="stable")[: 20 * moves.sum()]
        for slope, (old, node) in zip(slopes[best].tolist(), tried[best].tolist(), strict=True):
            new = node - size
            if slope <= 0 or old in touched or not moves[new] or self._room[old] <= 0:
                continue
            if len(self._joined[new]) == self._threat.edges:
                weakest = next((one for one in reversed(held[new]) if one[1] not in touched), None)
                if weakest is None or weakest[0] >= slope:
                    continue
                self._joined[new].remove(weakest[1])
                self._room[weakest[1]] += 1
                touched.add(weakest[1])
            self._join(new, old)
            touched.add(old)
            moves[new] -= 1
