"""How flips move the spectrum of N(A), to first order: Lemma 1, Theorems 1-2, Corollaries 3-4.

Here λ is an eigenvalue of N(A) = I − L: a low frequency has λ in (0, 1), a high one in (−1, 0).
"""

from dataclasses import dataclass

import numpy as np
import torch

from lfr.core.graph import Flips, Graph, normalize


@dataclass(frozen=True)
class Eigenpairs:
    """Solutions of A u = λ D u with uᵀ D u = 1, the lowest frequency first."""

    values: np.ndarray  # [K]
    vectors: np.ndarray  # [N, K]

    @classmethod
    def of(cls, graph: Graph) -> "Eigenpairs":
        """In float64. The theory says nothing of isolated nodes, whose entries are zero."""
        values, vectors = torch.linalg.eigh(torch.as_tensor(normalize(graph.adjacency).toarray()))
        scale = (graph.degrees > 0) / np.sqrt(graph.degrees.clip(min=1))
        return cls(values.numpy()[::-1], vectors.numpy()[:, ::-1] * scale[:, None])

    def take(self, which: np.ndarray) -> "Eigenpairs":
        return Eigenpairs(self.values[which], self.vectors[:, which])

    def terms(self, p: int, q: int) -> tuple[np.ndarray, np.ndarray]:
        """c = u_p² + u_q² and d = 2 u_p u_q, each [K]."""
        first, second = self.vectors[p], self.vectors[q]
        return first**2 + second**2, 2 * first * second


def eigenvalues(graph: Graph) -> np.ndarray:
    """Of N(A), the lowest frequency first."""
    matrix = torch.as_tensor(normalize(graph.adjacency).toarray())
    return torch.linalg.eigvalsh(matrix).numpy()[::-1]


def first_order_shifts(pairs: Eigenpairs, graph: Graph, flips: Flips) -> np.ndarray:
    """Lemma 1: Σ ±(d − λc) over the flips, + for an insertion. It holds for simple eigenvalues."""
    shifts = np.zeros_like(pairs.values)
    for (p, q), deleted in zip(flips.pairs, graph.has_edges(flips.pairs), strict=True):
        c, d = pairs.terms(p, q)
        shifts += (-1 if deleted else 1) * (d - pairs.values * c)
    return shifts


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """A vector that vanishes at both nodes does not move: its bounds go to ±∞."""
    return numerator / np.maximum(denominator, 1e-200)


def robust_interval(
    low: Eigenpairs, high: Eigenpairs, flips: Flips
) -> tuple[np.ndarray, np.ndarray]:
    """Theorem 2, and for several flips Corollary 4: two bounds, each [lows, highs].

    The low frequency b moves less than the high frequency a if λ_b lies strictly between them.
    Several flips must share a node, and all insert or all delete.
    """
    shape = len(low.values), len(high.values)
    lower, upper = np.zeros(shape), np.ones(shape)
    for p, q in flips.pairs:
        (c_b, d_b), (c_a, d_a) = low.terms(p, q), high.terms(p, q)
        shift_a = d_a - c_a * high.values
        lower = np.maximum(lower, _ratio(d_b[:, None] - shift_a, c_b[:, None]))
        upper = np.minimum(upper, _ratio(d_b[:, None] + shift_a, c_b[:, None]))
    return lower, upper


def in_robust_interval(low: Eigenpairs, high: Eigenpairs, flips: Flips) -> np.ndarray:
    """[lows, highs] bool."""
    lower, upper = robust_interval(low, high, flips)
    return (lower < low.values[:, None]) & (low.values[:, None] < upper)


def meets_theorem_1(low: Eigenpairs, high: Eigenpairs, flips: Flips) -> np.ndarray:
    """Theorem 1, and for several flips Corollary 3: [lows, highs] bool.

    It bounds λ_b from below only, and asks instead that λ_a < min((d_a − c_b + d_b) / c_a, 0).
    """
    met = (robust_interval(low, high, flips)[0] < low.values[:, None]) & (high.values < 0)
    for p, q in flips.pairs:
        (c_b, d_b), (c_a, d_a) = low.terms(p, q), high.terms(p, q)
        met &= high.values < _ratio(d_a + (d_b - c_b)[:, None], c_a)
    return met & (low.values < 1)[:, None]


def absolute_change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """|ε|, which is what reaches the matrix: A′ ≈ A + U diag(ε) Uᵀ (Appendix E)."""
    return np.abs(after - before)


def relative_change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """|ε / λ|, and NaN where λ is zero."""
    return absolute_change(before, after) / np.where(np.abs(before) > 1e-9, np.abs(before), np.nan)
