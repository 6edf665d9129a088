"""Nettack's flips of the target's own binary features."""

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import Graph, normalize


class FeatureFlips:
    """`weights` [F, C] is the surrogate's W₁W₂."""

    def __init__(self, graph: Graph, weights: np.ndarray) -> None:
        self._clean, self.weights = graph.features, weights
        together = sp.csr_array(graph.features.T @ graph.features > 0, dtype=np.float64)
        self._together = together - sp.diags_array(together.diagonal())

    def unnoticed(self, node: int) -> np.ndarray:
        """[F] bool: the node's features, and those that a step from them is likely to reach."""
        own = self._clean[[node]].toarray()[0] > 0
        shares = own / np.maximum(self._together.sum(axis=1), 1)
        return own | (self._together @ shares > shares.sum() / 2)

    def best(self, graph: Graph, target: int, allowed: np.ndarray) -> tuple[int, float]:
        """The allowed feature that leaves the lowest margin on `graph`, and that margin."""
        a_hat = normalize(graph.adjacency, 1.0)
        reach = a_hat[[target]] @ a_hat
        signs = 1 - 2 * graph.features[[target]].toarray().T
        logits = reach @ graph.features @ self.weights + reach[0, target] * signs * self.weights
        label = graph.labels[target]
        margins = logits[:, label] - np.delete(logits, label, axis=1).max(1)
        margins = np.where(allowed, margins, np.inf)
        return int(margins.argmin()), float(margins.min())
