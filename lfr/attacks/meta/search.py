"""The exact best flip, without scoring every pair.

A pair whose upper bound is below a score already found cannot win. Two bounds on
grad_ij − r_i − r_j, both from Cauchy-Schwarz, leave a few dozen nodes to be scored in full:

    coarse: norms_i · partner(norms_j)
    fine:   trend_i · partner(trend_j) ± rest_i · partner(rest_j)

Deletions pass through both. Insertions are too many for that, so the fine bound is first taken
between a node and a whole group of similar nodes, and with trends cut to their main directions.

That search reads back from the device at every turn. A GPU would wait for each, so it has a
coarser one, which scores more pairs and reads two to four times.
"""

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.meta.gradient import Factors, partner
from lfr.core.graph import PairTest

LEADERS = 96
GROUP_SIZE = 200
DIRECTIONS = 16
SCORED_AT_ONCE = 32
#: Widens the coarse bound by more than float32 sums can be off.
ROUNDING_MARGIN = 1.001
#: On a GPU: the nodes on each side of one product, and the scores that the host first looks at.
BLOCK, BEST_FIRST = 4096, 256


def _main_directions(trend: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
    """A shorter trend and its rest. All four parts share one orthonormal basis: products split."""
    parts = trend.unflatten(1, (4, -1))
    if parts.shape[2] <= DIRECTIONS:
        return trend, rest
    sample = parts[:: max(1, len(parts) // 1024)].double()
    sample = (sample / sample.norm(dim=(0, 2), keepdim=True).clamp(min=1e-30)).flatten(0, 1)
    turned = parts @ torch.linalg.eigh(sample.T @ sample)[1].to(parts)  # the main ones come last
    dropped = turned[..., :-DIRECTIONS].square().sum(2)
    return turned[..., -DIRECTIONS:].flatten(1), (rest.square() + dropped).sqrt()


def _fine_bound(trend: Tensor, rest: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
    """The bound of inserting (i, j) is left_i · right_j."""
    r, ones = r[:, None], torch.ones_like(r)[:, None]
    left = torch.cat([trend, rest, r, ones], 1)
    return left, torch.cat([partner(trend), partner(rest), ones, r], 1)


def _similar_groups(nodes: Tensor, points: Tensor) -> Tensor:
    """[groups, size]: the leaves of a k-d tree over `points`. A few nodes repeat to fill them."""
    depth = (len(nodes) // GROUP_SIZE).bit_length()
    padded = -(-len(nodes) // 2**depth) * 2**depth
    groups = torch.cat([nodes, nodes[: padded - len(nodes)]])[None]
    for _ in range(depth):
        widest = points[groups[:, :: max(1, groups.shape[1] // 64)]].var(1).argmax(1, keepdim=True)
        groups = groups.gather(1, points[groups, widest].argsort(1)).view(2 * len(groups), -1)
    return groups


def _along(part: Tensor, ends: Tensor) -> Tensor:
    """part_u · partner(part_v), for each edge of `ends` [2, E]."""
    products = part.index_select(0, ends[0]).mul_(partner(part).index_select(0, ends[1]))
    return products @ part.new_ones(part.shape[1])


class _Search:
    def __init__(self, factors: Factors) -> None:
        self._factors = factors
        self.score = -np.inf
        self.pair: tuple[int, int] | None = None

    def _offer(self, scores: Tensor, first: Tensor, second: Tensor, allowed: PairTest) -> None:
        """`first` and `second` broadcast to the shape of `scores`."""
        ahead = scores > self.score
        values = scores[ahead].cpu().numpy()
        u, v = (nodes.expand_as(scores)[ahead].cpu().numpy() for nodes in (first, second))
        if len(values) and len(permitted := np.flatnonzero(allowed(u, v))):
            winner = permitted[values[permitted].argmax()]
            self.score, self.pair = float(values[winner]), (int(u[winner]), int(v[winner]))

    def _hopeful(self, bounds: Tensor) -> Tensor:
        return (bounds > self.score).nonzero()[:, 0]

    def insertions(self, allowed: PairTest) -> None:
        factors = self._factors
        r = factors.r
        left, right = _fine_bound(factors.trend, factors.rest, r)
        # The few longest rows meet every node: that finds a high score early and tightens boxes.
        order = (factors.norms @ partner(factors.norms).amax(0) + r).argsort(descending=True)
        for rows in order[:LEADERS].split(SCORED_AT_ONCE):
            self._score_block(rows, torch.arange(len(r)).to(order), left[rows] @ right.T, allowed)
        if len(order) <= LEADERS:
            return
        left, right = _fine_bound(*_main_directions(factors.trend, factors.rest), r)
        groups = _similar_groups(order[LEADERS:], right * left.square().mean(0).sqrt())
        nodes = groups.flatten()
        left, right = left.index_select(0, nodes), right.index_select(0, nodes)
        right = right.unflatten(0, groups.shape)
        # [groups, nodes]: the most that a node reaches with any point in a group's bounding box.
        reach = right.amax(1) @ left.clamp(min=0).T + right.amin(1) @ left.clamp(max=0).T
        for index, group in enumerate(groups):
            others = self._hopeful(reach[index, : (index + 1) * len(group)])
            bounds = left.index_select(0, others) @ right[index].T
            self._score_block(nodes[others], group, bounds, allowed)

    def _score_block(
        self, rows: Tensor, columns: Tensor, bounds: Tensor, allowed: PairTest
    ) -> None:
        hopeful = self._hopeful(bounds.amax(1))
        if not len(hopeful):
            return
        rows, bounds = rows[hopeful], bounds[hopeful]
        hope = bounds.amax(0)
        order = self._hopeful(hope)
        for batch in order[hope[order].argsort(descending=True)].split(SCORED_AT_ONCE):
            if hope[batch[0]] <= self.score:
                return
            batch = batch[self._hopeful(hope[batch])]
            first, second = rows[self._hopeful(bounds[:, batch].amax(1))], columns[batch]
            self._offer(self._factors.between(first, second), first[:, None], second, allowed)

    def deletions(self, edges: np.ndarray, allowed: PairTest) -> None:
        factors = self._factors
        ends = torch.as_tensor(edges.T.copy(), device=factors.r.device)
        offset = factors.r.take(ends).sum(0)
        left = self._hopeful(_along(factors.norms, ends) * ROUNDING_MARGIN - offset)
        ends, offset = ends[:, left], offset[left]
        hope = _along(factors.rest, ends) - _along(factors.trend, ends) - offset
        left = self._hopeful(hope)
        for batch in left[hope[left].argsort(descending=True)].split(SCORED_AT_ONCE):
            if not len(batch) or hope[batch[0]] <= self.score:
                return
            u, v = ends[:, batch]
            self._offer(-factors.between(u, v).diagonal(), u, v, allowed)


def _read(*tensors: Tensor) -> list[np.ndarray]:
    """Copy them to the host, with one wait for the device."""
    flat = torch.cat([tensor.flatten().view(torch.uint8) for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() * tensor.itemsize for tensor in tensors])
    return [
        part.clone().view(tensor.dtype).view(tensor.shape).numpy()
        for part, tensor in zip(parts, tensors, strict=True)
    ]


class _DeviceSearch:
    """The leaders' scores; then the fine bounds that the coarse one leaves; then their scores."""

    def __init__(self, factors: Factors) -> None:
        self._factors = factors
        self.score = -np.inf
        self.pair: tuple[int, int] | None = None

    def _offer(self, scores: np.ndarray, u: np.ndarray, v: np.ndarray, allowed: PairTest) -> None:
        """`u` and `v` broadcast to the scores. Testing pairs is slow, so the best go first."""
        best = np.sort(np.atleast_2d(scores).max(0, initial=-np.inf))[-BEST_FIRST:]
        for least in (best.min(initial=np.inf), -np.inf):
            ahead = np.nonzero((scores >= least) & (scores > self.score))
            first, second = (np.broadcast_to(end, scores.shape)[ahead] for end in (u, v))
            if len(first) and (permitted := allowed(first, second)).any():
                winner = np.where(permitted, scores[ahead], -np.inf).argmax()
                self.score = float(scores[ahead][winner])
                self.pair = int(first[winner]), int(second[winner])
                return

    def _on_device(self, nodes: np.ndarray) -> Tensor:
        return torch.as_tensor(nodes, device=self._factors.r.device)

    def _scores(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([self._factors.between(first, part) for part in second.split(BLOCK)], 1)

    def _leaders(self, allowed: PairTest) -> np.ndarray:
        """Score the longest rows against every node. Returns the others that may still win."""
        norms, r = self._factors.norms, self._factors.r
        leaders = (norms @ partner(norms).amax(0) + r).topk(min(LEADERS, len(r))).indices
        longest = partner(norms.index_fill(0, leaders, 0)).amax(0)
        others = r.index_fill(0, leaders, -torch.inf)
        coarse = norms @ longest * ROUNDING_MARGIN + others + others.max()
        scores = self._scores(leaders, torch.arange(len(r), device=r.device))
        block, bounds, rows = _read(scores, coarse, leaders)
        self._offer(block, rows[:, None], np.arange(len(r)), allowed)
        return np.flatnonzero(bounds > self.score)

    def _fine_bounds(self, nodes: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
        """For each of `nodes`, of its insertions among them; and for each edge, of its deletion."""
        factors, kept, ends = self._factors, self._on_device(nodes), self._on_device(edges.T.copy())
        of_nodes = factors.r[kept]
        if len(nodes):
            left, right = _fine_bound(factors.trend[kept], factors.rest[kept], factors.r[kept])
            parts = left.split(max(1, BLOCK**2 // len(nodes)))
            of_nodes = torch.cat([(part @ right.T).amax(1) for part in parts])
        of_edges = _along(factors.rest, ends) - _along(factors.trend, ends)
        return _read(of_nodes, of_edges - factors.r.take(ends).sum(0))

    def run(
        self, edges: np.ndarray, may_insert: PairTest, may_delete: PairTest
    ) -> tuple[int, int] | None:
        nodes = self._leaders(may_insert)
        node_bounds, edge_bounds = self._fine_bounds(nodes, edges)
        # Both ends of a better insertion have a higher bound.
        nodes = nodes[node_bounds > self.score]
        edges = edges[edge_bounds > self.score]
        if len(edges):
            parts = self._on_device(edges).split(BLOCK)
            (scores,) = _read(torch.cat([-self._factors.at(*part.T) for part in parts]))
            self._offer(scores, edges[:, 0], edges[:, 1], may_delete)
        for start in range(0, len(nodes), BLOCK):
            first, second = nodes[start : start + BLOCK], nodes[start:]
            (scores,) = _read(self._scores(self._on_device(first), self._on_device(second)))
            self._offer(scores, first[:, None], second, may_insert)
        return self.pair


def best_flip(
    factors: Factors, edges: np.ndarray, may_insert: PairTest, may_delete: PairTest
) -> tuple[int, int] | None:
    """The allowed pair with the largest grad · (1 − 2A), or None if none is allowed."""
    if not factors.r.is_cpu:
        return _DeviceSearch(factors).run(edges, may_insert, may_delete)
    search = _Search(factors)
    search.insertions(may_insert)
    search.deletions(edges, may_delete)
    return search.pair
