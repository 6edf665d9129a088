"""A block of candidate flips, each made by some share, that gradient ascent moves and renews."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.core.graph import Flips, Graph, PairTest, distinct

#: Pairs per flip of the budget whose ends are recombined into new candidates.
PARENTS = 4
BISECTIONS = 30


def project(values: np.ndarray, budget: float) -> np.ndarray:
    """The nearest point with entries in [0, 1] that sum to at most `budget`."""
    if values.clip(0, 1).sum() <= budget:
        return values.clip(0, 1)
    positive = values[values > 0]
    low, high = 0.0, float(positive.max())
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if (positive - middle).clip(0, 1).sum() > budget else (low, middle)
        )
    return (values - high).clip(0, 1)


class Block:
    """Every edge as a candidate for deletion, then up to `size` pairs for insertion.

    Of all pairs only a few matter, and good ones share their ends. So new candidates recombine
    the ends of the best so far with each other, with the `focus` nodes, and with any node.
    """

    def __init__(
        self,
        graph: Graph,
        size: int,
        focus: np.ndarray,
        rng: np.random.Generator,
        may_insert: PairTest | None = None,
    ) -> None:
        self._nodes, self._edges, self._size = graph.num_nodes, graph.num_edges, size
        self._focus, self.rng = focus, rng
        self.codes: np.ndarray = graph.edges.astype(np.int64) @ [self._nodes, 1]
        self.shares = np.zeros(self._edges, np.float32)
        self._may_insert = may_insert

    def pairs(self, places: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.column_stack(np.divmod(self.codes[places], self._nodes))

    def add(self, pairs: np.ndarray) -> None:
        pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1).astype(np.int64)
        if self._may_insert:
            pairs = pairs[self._may_insert(*pairs.T)]
        codes = distinct(pairs @ [self._nodes, 1])
        fresh = codes[~np.isin(codes, self.codes, assume_unique=True, kind="sort")]
        self.codes = np.concatenate([self.codes, fresh])
        self.shares = np.pad(self.shares, (0, len(fresh)))

    def renew(self, merit: np.ndarray | None = None, budget: int = 0) -> None:
        """Replace the insertions that have neither a share nor a high `merit`."""
        rng, anyone = self.rng, np.arange(self._nodes)
        pools = [(self._focus, anyone)]
        if merit is not None:
            keep = self.shares > 0
            keep[largest(merit[self._edges :], PARENTS * budget) + self._edges] = True
            keep[: self._edges] = False
            if len(parents := self.pairs(keep).ravel()):
                pools += [(parents, parents), (parents, anyone), (self._focus, parents)]
            keep[: self._edges] = True
            self.codes, self.shares = self.codes[keep], self.shares[keep]
        count = max(self._size + self._edges - len(self.codes), self._size // 4) // len(pools)
        self.add(
            np.concatenate([np.column_stack([rng.choice(p, count) for p in two]) for two in pools])
        )

    def weighted(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """`edge_index`, `edge_weight`, and the shares that the weights have a gradient in."""
        shares = torch.tensor(self.shares, device=device, requires_grad=True)
        ends = torch.as_tensor(self.pairs().T, device=device)
        weights = torch.cat([1 - shares[: self._edges], shares[self._edges :]])
        return torch.cat([ends, ends.flip(0)], 1), weights.repeat(2), shares

    def unit(self, gradient: np.ndarray, budget: int) -> np.ndarray:
        """The last rising gradient that the budget could pay for, or infinity."""
        rising = np.sort(gradient[gradient > 0])[-budget:]
        return rising[0] if len(rising) else np.array(np.inf, np.float32)

    def move(self, shares: np.ndarray, budget: int) -> None:
        self.shares = project(shares, budget)

    def commit(self, gradient: np.ndarray, budget: int, epoch: int, epochs: int) -> None:
        """Make the steepest flips whole, until `epoch` of `epochs` parts of the budget are spent.

        No two share an end: several flips at one node would all pay for the same gain.
        """
        count = budget * epoch // epochs - int(self.shares.sum())
        ranked, chosen, taken = largest(gradient, 20 * count), [], set[int]()
        ranked = ranked[gradient[ranked] > -np.inf]
        for place, ends in zip(ranked.tolist(), self.pairs(ranked).tolist(), strict=True):
            if taken.isdisjoint(ends):
                chosen.append(place)
                taken.update(ends)
        self.shares[chosen[:count]] = 1

    def top(self, budget: int) -> Flips:
        """The pairs of the largest shares."""
        places = largest(self.shares, budget)
        return Flips(self.pairs(places[self.shares[places] > 0]))

    def state(self) -> dict[str, Any]:
        arrays = {name: torch.tensor(getattr(self, name)) for name in ("codes", "shares")}
        return arrays | {"rng": self.rng.bit_generator.state}

    def resume(self, state: dict[str, Any]) -> None:
        self.codes, self.shares = state["codes"].numpy(), state["shares"].numpy()
        self.rng.bit_generator.state = state["rng"]


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, the largest first."""
    places = (
        np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    )
    return places[np.argsort(-values[places], kind="stable")]
