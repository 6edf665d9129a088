"""A block that stays within each node's local budget, as in LR-BCD (Gosch et al., 2023)."""

import numpy as np

from lfr.attacks.block import Block, project
from lfr.core.graph import Flips, Graph, PairTest
from lfr.threats.local import affordable, flips_at


def paid(
    block: Block,
    values: np.ndarray,
    room: np.ndarray,
    budget: float = np.inf,
    *,
    whole: bool = True,
) -> np.ndarray:
    """The places of the largest positive values that both ends can pay for, the largest first.

    A `whole` flip costs 1, and any other its value, up to 1.
    """
    places = np.flatnonzero(values > 0)
    places = places[np.argsort(-values[places], kind="stable")]
    costs = None if whole else values[places].clip(max=1)
    return places[affordable(block.pairs(places), room, budget, costs)]


def within_room(block: Block, shares: np.ndarray, room: np.ndarray) -> np.ndarray:
    """With 0 for each share that one of its ends cannot pay after the larger ones."""
    places, kept = paid(block, shares, room, whole=False), np.zeros_like(shares)
    kept[places] = shares[places]
    return kept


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

    def unit(self, gradient: np.ndarray, budget: int) -> np.ndarray:
        places = paid(self, gradient, self._room, budget)
        return gradient[places[-1]] if len(places) else np.array(np.inf, np.float32)

    def move(self, shares: np.ndarray, budget: int) -> None:
        self.shares = project(within_room(self, shares, self._room), budget)

    def commit(self, gradient: np.ndarray, budget: int, epoch: int, epochs: int) -> None:
        free = (room_left(self, self._room)[self.pairs()] > 0).all(1)
        super().commit(np.where(free, gradient, -np.inf), budget, epoch, epochs)

    def top(self, budget: int) -> Flips:
        return Flips(self.pairs(paid(self, self.shares, self._room, budget)))
