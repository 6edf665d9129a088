"""A block that stays within each node's local budget (Gosch et al., 2023)."""

import numpy as np

from lfr.attacks.block import Block, project
from lfr.core.graph import Flips, Graph, PairTest
from lfr.threats.local import affordable, flips_at

#: Of the search for the nodes' prices. Both ends of a pair move at once, so a step is damped.
ROUNDS, DAMPING = 20, 0.7


def paid(block: Block, values: np.ndarray, room: np.ndarray, budget: float = np.inf) -> np.ndarray:
    """The places of the largest positive values whose flips keep all budgets, the largest first."""
    places = np.flatnonzero(values > 0)
    places = places[np.argsort(-values[places], kind="stable")]
    return places[affordable(block.pairs(places), room, budget)]


def less_prices(
    block: Block, shares: np.ndarray, room: np.ndarray, budget: float = np.inf
) -> np.ndarray:
    """s − λ_u − λ_v, with the least prices λ ≥ 0 at which no node's shares exceed its room.

    The nearest point within all budgets is clip(s − λ_u − λ_v − μ, 0, 1), where μ is the price of
    the global one. LR-BCD's greedy pass would drop every share that is not yet among the largest.
    """
    places = np.flatnonzero(shares > 0)
    (u, v), values, size = block.pairs(places).T.copy(), shares[places], len(room)
    prices, common = np.zeros(size), 0.0

    def at_nodes(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(u, amounts, size) + np.bincount(v, amounts, size)

    for _ in range(ROUNDS):
        left = values - prices[u] - prices[v] - common
        excess = at_nodes(left.clip(0, 1)) - room
        prices = (prices + DAMPING * excess / at_nodes(left > 0).clip(min=1)).clip(min=0)
        left = values - prices[u] - prices[v] - common
        common = max(0.0, common + (left.clip(0, 1).sum() - budget) / max(1, (left > 0).sum()))
    result = np.zeros_like(shares)
    result[places] = values - prices[u] - prices[v]
    return result


def room_left(block: Block, room: np.ndarray) -> np.ndarray:
    """After the flips that a greedy attack has made."""
    return room - flips_at(block.pairs(block.shares > 0), len(room))


class LocalBlock(Block):
    """`room` [N] is how many flips each node may take."""

    def __init__(
        self,
        graph: Graph,
        size: int,
        focus: np.ndarray,
        rng: np.random.Generator,
        may_insert: PairTest,
        room: np.ndarray,
    ) -> None:
        super().__init__(graph, size, focus, rng, may_insert)
        self._room = room

    def move(self, shares: np.ndarray, budget: int) -> None:
        self.shares = project(less_prices(self, shares, self._room, budget), budget)

    def commit(self, gradient: np.ndarray, budget: int, epoch: int, epochs: int) -> None:
        free = (room_left(self, self._room)[self.pairs()] > 0).all(1)
        super().commit(np.where(free, gradient, -np.inf), budget, epoch, epochs)

    def top(self, budget: int) -> Flips:
        return Flips(self.pairs(paid(self, self.shares, self._room, budget)))
