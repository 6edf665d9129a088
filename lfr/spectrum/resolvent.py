"""What one flip would do to a node's degree in A_k + I, with no new decomposition.

That degree is 1 + aᵀP1, for the node's row a of A and the projector P on the kept eigenvectors.
With G(z) = (z − A)⁻¹, and a threshold τ between the kept |λ| and the others,

    P = I − (1/π) ∫₀^∞ Re[G(τ + iy) − G(−τ + iy)] dy.

A flip changes A by rank 2, so Woodbury's formula gives the new G from a few entries of the old.
"""

from functools import cached_property

import numpy as np

from lfr.core.graph import Graph
from lfr.spectrum.dominant import truncate

#: Eigenpairs that are computed past the highest rank. Series in A stand for all the others.
BEYOND, TERMS = 30, 40
#: The step in ln y. The trapezoid rule's error is about exp(−π² / STEP).
STEP = 1.2


class Truncations:
    """A graph's truncations at all ranks up to `highest`, which is below its number of nodes."""

    def __init__(self, graph: Graph, highest: int) -> None:
        values, vectors = truncate(graph.adjacency, min(highest + BEYOND, graph.num_nodes))
        order = np.argsort(-np.abs(values), kind="stable")
        self.graph, self._values, self._vectors = graph, values[order], vectors[:, order]

    def degrees(self, rank: int) -> np.ndarray:
        """[N]: the row sums of A_k + I."""
        kept = self._vectors[:, :rank]
        return 1 + kept @ (self._values[:rank] * kept.sum(0))

    def threshold(self, rank: int) -> float:
        return float(np.abs(self._values[rank - 1 : rank + 1]).mean())

    @cached_property
    def _radius(self) -> float:
        """No eigenvalue that was left out is larger."""
        return max(abs(self._values[-1]), 1e-3)

    def _contour(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Points z [Z] and weights w [Z] for P = I + Re Σ w G(z). The first two are nearly ±τ."""
        threshold = self.threshold(rank)
        gap = max(abs(self._values[rank - 1]) - threshold, 1e-6)
        heights = np.exp(np.arange(np.log(gap / 20), np.log(10 * self._values.max() + 1), STEP))
        weights = STEP * heights / np.pi
        weights[0] /= 1 - np.exp(-STEP)  # G is level from there down to the axis
        points = np.add.outer(1j * heights, [threshold, -threshold])
        return points.ravel(), np.outer(weights, [-1, 1]).ravel()

    def _solved(self, vector: np.ndarray, z: np.ndarray) -> np.ndarray:
        """[N, Z]: G(z) times the vector. Beyond the known eigenvectors, by Chebyshev's series."""
        known, radius = self._vectors, self._radius

        def beyond(x: np.ndarray) -> np.ndarray:
            return x - known @ (x @ known)

        terms = [beyond(vector)]
        terms.append(self.graph.adjacency @ terms[0] / radius)
        while len(terms) < TERMS:
            terms.append(beyond(2 * (self.graph.adjacency @ terms[-1]) / radius - terms[-2]))
        root = np.sqrt(z - radius) * np.sqrt(z + radius)
        series = 2 * ((z - root) / radius) ** np.arange(TERMS)[:, None] / root
        series[0] /= 2
        poles = (vector @ known)[:, None] / (z - self._values[:, None])
        return _product(known, poles) + _product(np.stack(terms, 1), series)

    def _entries(self, u: np.ndarray, v: np.ndarray, z: np.ndarray) -> np.ndarray:
        """[P, Z]: G_uv(z), from 1/z + A/z² + A²/z³ + (A/z)³ G. The last term is truncated."""
        adjacency, values = self.graph.adjacency, self._values[:, None]
        walks = [u == v, adjacency[u, v], (adjacency[u] * adjacency[v]).sum(1)]
        short = _product(np.stack(walks, 1), z ** -np.arange(1.0, 4)[:, None])
        poles = (values / z) ** 3 / (z - values)
        return short + _product(self._vectors[u] * self._vectors[v], poles)

    def effects(self, rank: int, node: int, pairs: np.ndarray) -> np.ndarray:
        """[P]: about how each flip of `pairs` [P, 2], none at `node`, would move its degree.

        NaN where an eigenvalue would cross the threshold, which then stands for another rank.
        """
        if not len(pairs):  # SciPy gives no array for an empty index
            return np.zeros(0)
        (z, weights), (u, v), nodes = self._contour(rank), pairs.T, np.arange(self.graph.num_nodes)
        x = self._solved(self.graph.adjacency[[node]].toarray()[0].astype(float), z)
        y = self._solved(np.ones(len(nodes)), z)
        own = self._entries(nodes, nodes, z)
        joint = np.where(self.graph.has_edges(pairs), -1, 1)[:, None] - self._entries(u, v, z)
        ratio = joint**2 - own[u] * own[v]  # det(z − A′) / det(z − A)
        change = x[u] * (own[v] * y[u] + joint * y[v]) + x[v] * (own[u] * y[v] + joint * y[u])
        return np.where((ratio[:, :2].real > 0).all(1), (change / ratio).real @ weights, np.nan)


def _product(real: np.ndarray, complex_: np.ndarray) -> np.ndarray:
    """Half the work of `@`, which would first make the real matrix complex."""
    return (real @ np.ascontiguousarray(complex_).view(float)).view(complex)


def truncations_memory(num_nodes: int, highest: int) -> float:
    """Roughly the bytes of one `Truncations`, while it is computed or asked."""
    count = highest + BEYOND
    return 32 * num_nodes * (count + 100 if 5 * count < num_nodes else num_nodes)
