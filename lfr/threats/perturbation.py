"""What an attack makes, such as `Flips`, a `FeatureChange` or an `Injection`."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lfr.core.graph import UNLABELLED, Flips, Graph, change_table
from lfr.runtime.cache import Arrays

INJECTED = "injected_{}"


def no_pairs() -> np.ndarray:
    return np.zeros((0, 2), np.int64)


@runtime_checkable
class Perturbation(Protocol):
    """A change of a graph, which applies itself."""

    @property
    def changes(self) -> str:
        """What it changes, such as `edges`: the name of its threat."""

    @property
    def pairs(self) -> np.ndarray:
        """[P, 2]: the pairs of nodes whose edge it inserts or deletes."""

    @property
    def features(self) -> np.ndarray:
        """[Q, 2]: the entries of X that it changes."""

    def apply(self, graph: Graph) -> Graph:
        """The changed graph, in which every node keeps its number."""

    def __len__(self) -> int:
        """How many changes it makes."""

    def as_table(self, graph: Graph) -> pd.DataFrame:
        """A line for each change of that clean graph, in the user's names: `flips.csv`."""


@dataclass(frozen=True, eq=False)
class FeatureChange:
    """New values for some entries of X."""

    features: np.ndarray  # [Q, 2]: a node and a column, each such entry once
    values: np.ndarray  # [Q]
    pairs: np.ndarray = field(default_factory=no_pairs, init=False)
    changes: ClassVar[str] = "features"
    marker: ClassVar[str] = "values"

    @classmethod
    def of_rows(cls, nodes: np.ndarray, before: np.ndarray, after: np.ndarray) -> Self:
        """From those nodes' features [n, F]."""
        rows, columns = np.nonzero(before != after)
        return cls(np.column_stack([nodes[rows], columns]), after[rows, columns])

    def apply(self, graph: Graph) -> Graph:
        if not len(self):
            return graph
        x, entries = graph.features, tuple(self.features.T.astype(np.int32))
        changed = sp.csr_array((np.ones(len(self), x.dtype), entries), x.shape)
        # Adding a difference would round, so the old value is taken out first.
        x = (x - x * changed) + sp.csr_array((self.values, entries), x.shape, x.dtype)
        return replace(graph, features=x)

    def __len__(self) -> int:
        return len(self.values)

    def as_table(self, graph: Graph) -> pd.DataFrame:
        return change_table(graph, self.apply(graph), self.pairs, self.features)

    def as_arrays(self) -> Arrays:
        return {"entries": self.features.astype(np.int32), "values": self.values}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["entries"].astype(np.int64), arrays["values"])


@dataclass(frozen=True, eq=False)
class Injection:
    """K new nodes without labels. They are numbered after the graph's own."""

    x: sp.csr_array  # [K, F]
    pairs: np.ndarray  # [P, 2]: the flips in the larger graph, the smaller index first
    features: np.ndarray = field(default_factory=no_pairs, init=False)
    changes: ClassVar[str] = "injection"
    marker: ClassVar[str] = "injected"

    def __post_init__(self) -> None:
        object.__setattr__(self, "x", sp.csr_array(self.x, dtype=np.float32))
        object.__setattr__(self, "pairs", Flips(self.pairs).pairs)

    def apply(self, graph: Graph) -> Graph:
        count = self.x.shape[0]
        adjacency = graph.adjacency.copy()
        adjacency.resize((graph.num_nodes + count,) * 2)
        larger = replace(
            graph,
            adjacency=adjacency,
            features=sp.vstack([graph.features, self.x], format="csr"),
            labels=np.pad(graph.labels, (0, count), constant_values=UNLABELLED),
            node_ids=np.append(graph.node_ids, [*map(INJECTED.format, range(count))]),
            origin=None,
        )
        return larger.flip(Flips(self.pairs))

    def __len__(self) -> int:
        return len(self.pairs)

    def as_table(self, graph: Graph) -> pd.DataFrame:
        entries = np.column_stack(self.x.nonzero()) + np.array([graph.num_nodes, 0])
        return change_table(graph, self.apply(graph), self.pairs, entries)

    def as_arrays(self) -> Arrays:
        x = self.x.tocoo()
        return {
            "pairs": self.pairs.astype(np.int32),
            "injected": np.array(x.shape),
            "entries": np.column_stack(x.coords).astype(np.int32),
            "values": x.data,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        x = sp.csr_array((arrays["values"], tuple(arrays["entries"].T)), tuple(arrays["injected"]))
        return cls(x, arrays["pairs"])
