"""A score that is a sum over pairs, so that its worst case is a sort.

Node i scores z_i + Σ_j v_j over its neighbours j. Against its class a and for a rival c, deleting
the edge to j does the harm v_ja − v_jc, and inserting one v_jc − v_ja. The fewest flips that turn
the node are those of the largest harms. All is in integers, so that a tie is a tie.
"""

from functools import cached_property
from itertools import permutations

import numpy as np
import scipy.sparse as sp

#: A score is counted in units of this.
QUANTUM = 2.0**-20
#: So many of the most harmful voters are listed. Any other counts as harmful as the last of them.
LISTED = 1024


def in_quanta(values: np.ndarray) -> np.ndarray:
    return np.rint(values / QUANTUM).astype(np.int64)


class Ballot:
    """`votes` [N, C] are in quanta, and 0 for a node that has none.

    Only the voters in the mask `reachable` [N] may gain or lose an edge.
    """

    def __init__(self, adjacency: sp.csr_array, votes: np.ndarray, reachable: np.ndarray) -> None:
        self._adjacency, self._votes = adjacency, votes
        self._reachable = reachable & votes.any(1)

    def scores(self, nodes: np.ndarray, own: np.ndarray) -> np.ndarray:
        """[n, C], from those nodes' z in quanta."""
        return own + self._adjacency[nodes].astype(np.int64) @ self._votes

    @cached_property
    def _harmful(self) -> np.ndarray:
        """[C, C, K]: for a class and a rival, the voters by the harm of inserting them."""
        voters, classes = np.flatnonzero(self._reachable), self._votes.shape[1]
        count, by_class = min(LISTED, len(voters)), self._votes[voters].T.copy()
        found = np.zeros((classes, classes, count), np.int64)
        for own, rival in permutations(range(classes) if count else (), 2):
            gains = by_class[own] - by_class[rival]
            best = np.argpartition(gains, count - 1)[:count]
            found[own, rival] = voters[best[np.argsort(gains[best], kind="stable")]]
        return found

    def costs(self, nodes: np.ndarray, own: np.ndarray) -> np.ndarray:
        """[n]: no fewer flips turn each node. It is infinite where no number does."""
        from lfr.numerics.harms import fewest_flips  # noqa: PLC0415  Numba is slow to import.

        rows, unlisted = self._adjacency[nodes], self._reachable.sum() - self._harmful.shape[2]
        starts, neighbours = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
        parts = self._votes, self._reachable, self._harmful, int(unlisted)
        return fewest_flips(self.scores(nodes, own), starts, neighbours, *parts)

    def turning(self, node: int, own: np.ndarray, room: np.ndarray) -> np.ndarray | None:
        """The fewest flips [P, 2] that turn it, with listed voters that have `room` [N] left."""
        (scores,), best = self.scores(np.array([node]), own[None]), None
        neighbours, winner = self._adjacency[[node]].indices, scores.argmax()
        for rival in np.delete(np.arange(len(scores)), winner):
            others = np.union1d(neighbours, self._harmful[winner, rival])
            others = others[self._reachable[others] & (room[others] > 0)]
            harms = self._votes[others, rival] - self._votes[others, winner]
            harms[np.isin(others, neighbours)] *= -1
            order = np.argsort(-harms, kind="stable")[: room[node]]
            # Of equal scores, the first class wins.
            enough = harms[order].cumsum() >= scores[winner] - scores[rival] + (rival > winner)
            if enough.any() and (best is None or enough.argmax() + 1 < len(best)):
                best = others[order[: enough.argmax() + 1]]
        return None if best is None else np.column_stack([np.full(len(best), node), best])
