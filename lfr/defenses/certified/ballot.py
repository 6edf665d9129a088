"""A score that is a sum over pairs, so that its worst case is a sort.

Node i scores z_i + Σ_j v_j over the neighbours j that it hears: those that are surer than itself.
So a flip acts on at most one of its ends. Against i's class a and for a rival c, deleting the edge
to j does the harm v_ja − v_jc, and inserting one v_jc − v_ja. The fewest flips that turn the node
are those of the largest harms. All is in integers, so that a tie is a tie.
"""

from functools import cached_property
from itertools import permutations

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import row_indices

#: A score is counted in units of this.
QUANTUM = 2.0**-20
#: So many of the most harmful voters are listed. Any other counts as harmful as the last of them.
LISTED = 1024


def in_quanta(values: np.ndarray) -> np.ndarray:
    return np.rint(values / QUANTUM).astype(np.int64)


class Ballot:
    """`votes` [N, C] are in quanta, and 0 for a node that has none. No flip changes `sureness` [N].

    Only the voters in the mask `reachable` [N] may gain or lose an edge.
    """

    def __init__(
        self,
        adjacency: sp.csr_array,
        votes: np.ndarray,
        sureness: np.ndarray,
        reachable: np.ndarray,
    ) -> None:
        self._adjacency = adjacency
        self._votes = votes
        self._sureness = sureness
        self._reachable = reachable & votes.any(1)

    def _heard(self, nodes: np.ndarray) -> sp.csr_array:
        """[n, N]: the neighbours whose votes count for each node."""
        rows = self._adjacency[nodes].astype(np.int64)
        rows.data *= self._sureness[rows.indices] > self._sureness[nodes][row_indices(rows)]
        rows.eliminate_zeros()
        return rows

    def scores(self, nodes: np.ndarray, z: np.ndarray) -> np.ndarray:
        """[n, C], from those nodes' z in quanta."""
        return z + self._heard(nodes) @ self._votes

    @cached_property
    def _harmful(self) -> np.ndarray:
        """[C, C, K]: for a class and a rival, the voters by the harm of inserting them."""
        voters = np.flatnonzero(self._reachable)
        classes = self._votes.shape[1]
        count = min(LISTED, len(voters))
        by_class = self._votes[voters].T.copy()
        # Of equal harms the surer voter comes first, as more nodes hear it.
        ranks = np.unique(-self._sureness[voters], return_inverse=True)[1]
        harmful = np.zeros((classes, classes, count), np.int64)
        for winner, rival in permutations(range(classes) if count else (), 2):
            gains = (by_class[winner] - by_class[rival]) * (ranks.max() + 1) + ranks
            best = np.argpartition(gains, count - 1)[:count]
            harmful[winner, rival] = voters[best[np.argsort(gains[best], kind="stable")]]
        return harmful

    def costs(self, nodes: np.ndarray, z: np.ndarray) -> np.ndarray:
        """[n]: no fewer flips turn each node. It is infinite where no number does."""
        from lfr.numerics.harms import fewest_flips  # noqa: PLC0415  Numba is slow to import.

        rows = self._heard(nodes)
        indices = (part.astype(np.int64) for part in (rows.indptr, rows.indices, nodes))
        unlisted = int(self._reachable.sum()) - self._harmful.shape[2]
        voters = self._sureness, self._votes, self._reachable, self._harmful, unlisted
        return fewest_flips(self.scores(nodes, z), *indices, *voters)

    def turning(self, node: int, z: np.ndarray, room: np.ndarray) -> np.ndarray | None:
        """The fewest flips [P, 2] that turn it, with listed voters that have `room` [N] left."""
        (scores,) = self.scores(np.array([node]), z[None])
        neighbours = self._adjacency[[node]].indices
        winner = scores.argmax()
        best = None
        for rival in np.delete(np.arange(len(scores)), winner):
            others = np.union1d(neighbours, self._harmful[winner, rival])
            others = others[self._reachable[others] & (room[others] > 0)]
            others = others[self._sureness[others] > self._sureness[node]]
            harms = self._votes[others, rival] - self._votes[others, winner]
            harms[np.isin(others, neighbours)] *= -1
            # Old nodes are the surest. They go first, as a new one needs its room to be turned.
            order = np.lexsort((-self._sureness[others], -harms))[: room[node]]
            # Of equal scores, the first class wins.
            enough = harms[order].cumsum() >= scores[winner] - scores[rival] + (rival > winner)
            if enough.any() and (best is None or enough.argmax() + 1 < len(best)):
                best = others[order[: enough.argmax() + 1]]
        return None if best is None else np.column_stack([np.full(len(best), node), best])
