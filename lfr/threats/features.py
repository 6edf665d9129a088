"""Threats to the features: those of existing nodes change, or new nodes bring their own."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import Graph, row_indices
from lfr.threats.local import flips_at
from lfr.threats.model import ThreatModel
from lfr.threats.perturbation import FeatureChange, Injection, Perturbation


@dataclass(frozen=True, eq=False)
class Columns:
    """What the real nodes' features are like. Each of these is [F]."""

    low: np.ndarray
    high: np.ndarray
    spread: np.ndarray  # the standard deviation
    binary: np.ndarray  # whether it holds just 0 and 1; or, once it is scaled, two other values

    @classmethod
    def of(cls, x: sp.csr_array) -> Self:
        size, width = x.shape
        low, high = np.zeros((2, width), np.float32)
        is_full = np.bincount(x.indices, minlength=width) == size
        low[is_full], high[is_full] = np.inf, -np.inf
        np.minimum.at(low, x.indices, x.data)
        np.maximum.at(high, x.indices, x.data)
        mean, square = (
            np.bincount(x.indices, x.data.astype(float) ** p, width) / size for p in (1, 2)
        )
        between = (x.data != low[x.indices]) & (x.data != high[x.indices])
        has_two = (np.bincount(x.indices[between], minlength=width) == 0) & (low < high)
        spread = np.sqrt((square - mean**2).clip(min=0)).astype(np.float32)
        return cls(low, high, spread, has_two & (is_full | ((low == 0) & (high == 1))))

    def ones(self, x: sp.csr_array) -> np.ndarray:
        """For each row: how many of its binary features are 1."""
        is_one = self.binary[x.indices] & (x.data == self.high[x.indices])
        return np.bincount(row_indices(x)[is_one], minlength=x.shape[0])

    def switched(self, rows: np.ndarray) -> np.ndarray:
        """Each of these features [n, F] at the other end of its column's range."""
        return np.where(rows == self.high, self.low, self.high)

    def admits(self, columns: np.ndarray, values: np.ndarray) -> bool:
        """Whether each value is within its column's range, and at an end of it in a binary one."""
        low, high = self.low[columns], self.high[columns]
        at_an_end = (values == low) | (values == high)
        return bool(
            ((values >= low) & (values <= high) & (at_an_end | ~self.binary[columns])).all()
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureThreat(ThreatModel):
    """The `budget` counts the binary features that are switched.

    Attributes:
        nodes: Those whose features may change, ascending.
        radius: How far each other feature may move, in its column's standard deviations.
    """

    columns: Columns
    nodes: np.ndarray
    radius: float

    def bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that these features [n, F] may become, if they are not binary."""
        reach = np.float32(self.radius) * self.columns.spread
        return np.maximum(rows - reach, self.columns.low), np.minimum(
            rows + reach, self.columns.high
        )

    def violation(self, perturbation: Perturbation, graph: Graph) -> str:
        if not isinstance(perturbation, FeatureChange):
            return "changed more than features" if len(perturbation) else ""
        (nodes, columns), values = perturbation.features.T, perturbation.values
        if not np.isin(nodes, self.nodes, kind="table").all():
            return "changed the features of a node that is not `editable`"
        if not ((columns >= 0) & (columns < graph.num_features)).all():
            return f"changed a feature outside 0 to {graph.num_features - 1}"
        if not np.diff(np.sort(nodes * graph.num_features + columns)).all():
            return "changed a feature twice"
        if not self.columns.admits(columns, values):
            return "gave a feature a value that its column does not have"
        binary = self.columns.binary[columns]
        if self.budget is not None and binary.sum() > self.budget:
            return f"switched {binary.sum()} features, over its budget of {self.budget}"
        old = graph.features[nodes, columns] if len(nodes) else values
        reach = np.float32(self.radius) * self.columns.spread[columns]
        if (((values < old - reach) | (values > old + reach)) & ~binary).any():
            return f"moved a feature by more than {self.radius:g} standard deviations"
        return ""


@dataclass(frozen=True, eq=False, kw_only=True)
class InjectionThreat(ThreatModel):
    """No edge between old nodes changes.

    Attributes:
        nodes, edges: The most new nodes, and the most edges of each.
        targets: The old nodes that they may be joined to.
        ones: The most binary features that a new node may have at 1.
    """

    columns: Columns
    nodes: int
    edges: int
    targets: np.ndarray
    ones: int
    injects: bool = field(default=True, init=False)

    def violation(self, perturbation: Perturbation, graph: Graph) -> str:
        if not isinstance(perturbation, Injection):
            return "changed the old nodes" if len(perturbation) else ""
        x, pairs, size = perturbation.x, perturbation.pairs, graph.num_nodes
        if x.shape[0] > self.nodes or x.shape[1] != graph.num_features:
            return f"added features {list(x.shape)}, and not [{self.nodes}, {graph.num_features}]"
        if broken := super().violation(perturbation, graph):
            return broken
        if not (np.isin(pairs[:, 0], self.targets) & (pairs[:, 1] >= size)).all():
            return "flipped a pair that is not a new node and a test node"
        if flips_at(pairs, size)[size:].max(initial=0) > self.edges:
            return f"gave a new node over {self.edges} edges"
        if not self.columns.admits(np.arange(graph.num_features), x.toarray()):
            return "gave a feature a value that its column does not have"
        if self.columns.ones(x).max(initial=0) > self.ones:
            return f"gave a new node over {self.ones} binary features at 1"
        return ""
