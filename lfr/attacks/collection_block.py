"""A block on a collection: a candidate lies within one graph, and each graph has its own budget."""

import numpy as np

from lfr.attacks.block import BISECTIONS, Block
from lfr.attacks.local_block import less_prices, paid, room_left
from lfr.core.graph import Flips, Graph


class CollectionBlock(Block):
    """`budgets` [G] take the place of each method's `budget`, which is their sum.

    `room` [N] holds the local budgets, if there are any.
    """

    def __init__(
        self,
        graph: Graph,
        size: int,
        focus: np.ndarray,
        rng: np.random.Generator,
        budgets: np.ndarray,
        room: np.ndarray | None = None,
    ) -> None:
        super().__init__(graph, size, focus, rng)
        self._room = room
        self._starts, self._sizes, self._budgets = graph.starts, np.diff(graph.starts), budgets
        self._batch = np.repeat(np.arange(len(budgets)), self._sizes)

    def _graphs(self) -> np.ndarray:
        return self._batch[self.codes // self._nodes]

    def _best(self, values: np.ndarray, counts: np.ndarray, room: np.ndarray | None) -> np.ndarray:
        """The places of up to `counts` [G] of each graph's largest positive values."""
        places = np.flatnonzero(values > 0) if room is None else paid(self, values, room)
        graphs = self._graphs()[places]
        order = np.lexsort((-values[places], graphs))
        places, graphs = places[order], graphs[order]
        return places[np.arange(len(places)) - np.searchsorted(graphs, graphs) < counts[graphs]]

    def add(self, pairs: np.ndarray) -> None:
        """A second end in another graph is replaced by one in the first end's."""
        first, second = pairs.T
        own = self._batch[first]
        inside = self._starts[own] + self.rng.integers(self._sizes[own])
        super().add(np.column_stack([first, np.where(self._batch[second] == own, second, inside)]))

    def unit(self, gradient: np.ndarray, budget: int) -> np.ndarray:
        graphs, best = self._graphs(), self._best(gradient, self._budgets, self._room)
        least = np.full(len(self._budgets), np.inf, np.float32)
        np.minimum.at(least, graphs[best], gradient[best])
        return least[graphs]

    def move(self, shares: np.ndarray, budget: int) -> None:
        if self._room is not None:
            shares = less_prices(self, shares, self._room)
        graphs, rising = self._graphs(), shares > 0
        own, values = graphs[rising], shares[rising]
        low, high = np.outer([0, values.max(initial=0)], np.ones(len(self._budgets)))
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            over = np.bincount(own, (values - middle[own]).clip(0, 1), len(low)) > self._budgets
            low, high = np.where(over, middle, low), np.where(over, high, middle)
        self.shares = (shares - high[graphs]).clip(0, 1).astype(np.float32)

    def commit(self, gradient: np.ndarray, budget: int, epoch: int, epochs: int) -> None:
        made = np.bincount(self._graphs(), self.shares, len(self._budgets))
        room = None if self._room is None else room_left(self, self._room)
        self.shares[self._best(gradient, -(-self._budgets * epoch // epochs) - made, room)] = 1

    def top(self, budget: int) -> Flips:
        return Flips(self.pairs(self._best(self.shares, self._budgets, self._room)))
