"""What an attack made: `Flips`, a `FeatureChange` or an `Injection`."""

from dataclasses import dataclass, field, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import UNLABELLED, Flips, Graph
from lfr.runtime.cache import Arrays

INJECTED = "injected_{}"


def _nothing() -> np.ndarray:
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

    def apply(self, graph: Graph) -> Graph: ...

    def __len__(self) -> int:
        """How many changes it makes."""


@dataclass(frozen=True, eq=False)
class FeatureChange:
    """New values for some entries of X."""

    features: np.ndarray  # [Q, 2]: a node and a column, each such entry once
    values: np.ndarray  # [Q]
    pairs: np.ndarray = field(default_factory=_nothing, init=False)
    changes = "features"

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


@dataclass(frozen=True, eq=False)
class Injection:
    """K new nodes without labels. They are numbered after the graph's own."""

    x: sp.csr_array  # [K, F]
    pairs: np.ndarray  # [P, 2]: the flips in the larger graph, the smaller index first
    features: np.ndarray = field(default_factory=_nothing, init=False)
    changes = "injection"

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


def _flips_as_arrays(made: list[Perturbation]) -> Arrays:
    arrays = {
        "pairs": np.concatenate([flips.pairs for flips in made]).astype(np.int32),
        "counts": np.array([len(flips.pairs) for flips in made]),
    }
    switched = [np.insert(flips.features, 0, index, axis=1) for index, flips in enumerate(made)]
    return arrays | {"features": np.concatenate(switched)} if any(map(len, switched)) else arrays


def _flips_from_arrays(arrays: Arrays) -> list[Perturbation]:
    parts = np.split(arrays["pairs"], np.cumsum(arrays["counts"])[:-1])
    switched = arrays.get("features", np.zeros((0, 3), np.int64))  # whose, node, feature
    return [Flips(part, switched[switched[:, 0] == i, 1:]) for i, part in enumerate(parts)]


@dataclass(frozen=True)
class Attacked:
    flips: list[Perturbation]  # `Flips` for each target; or one perturbation in all
    targets: list[int]  # empty for a global attack
    seconds: float  # what it took when it was computed

    @property
    def by_target(self) -> list[Flips]:
        return [flips for flips in self.flips if isinstance(flips, Flips)]

    def as_arrays(self) -> Arrays:
        match self.flips:
            case [FeatureChange() as change]:
                arrays = {"entries": change.features.astype(np.int32), "values": change.values}
            case [Injection() as injection]:
                x = injection.x.tocoo()
                arrays = {"pairs": injection.pairs.astype(np.int32), "injected": np.array(x.shape)}
                arrays |= {"entries": np.column_stack(x.coords).astype(np.int32), "values": x.data}
            case _:
                arrays = _flips_as_arrays(self.flips)
        targets = np.array(self.targets, np.int64)
        return arrays | {"targets": targets, "seconds": np.array(self.seconds)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        made: list[Perturbation]
        if "injected" in arrays:
            x = sp.csr_array(
                (arrays["values"], tuple(arrays["entries"].T)), tuple(arrays["injected"])
            )
            made = [Injection(x, arrays["pairs"])]
        elif "values" in arrays:
            made = [FeatureChange(arrays["entries"].astype(np.int64), arrays["values"])]
        else:
            made = _flips_from_arrays(arrays)
        return cls(made, arrays["targets"].tolist(), float(arrays["seconds"]))
