"""What an attack made."""

from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np

from lfr.core.graph import Flips, Graph
from lfr.runtime.cache import Arrays


@runtime_checkable
class Perturbation(Protocol):
    """A change of a graph, which applies itself. `Flips` is one."""

    @property
    def pairs(self) -> np.ndarray:
        """[P, 2]: the pairs of nodes whose edge it inserts or deletes."""

    @property
    def features(self) -> np.ndarray:
        """[Q, 2]: the entries of X that it changes."""

    def apply(self, graph: Graph) -> Graph: ...

    def __len__(self) -> int:
        """What it costs of a budget."""


@dataclass(frozen=True)
class Attacked:
    flips: list[Flips]  # one for each target, or one in all
    targets: list[int]  # empty for a global attack
    seconds: float  # what it took when it was computed

    def as_arrays(self) -> Arrays:
        arrays = {
            "pairs": np.concatenate([flips.pairs for flips in self.flips]).astype(np.int32),
            "counts": np.array([len(flips.pairs) for flips in self.flips]),
            "targets": np.array(self.targets, np.int64),
            "seconds": np.array(self.seconds),
        }
        switched = [np.insert(f.features, 0, index, axis=1) for index, f in enumerate(self.flips)]
        if any(map(len, switched)):
            arrays["features"] = np.concatenate(switched)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        parts = np.split(arrays["pairs"], np.cumsum(arrays["counts"])[:-1])
        switched = arrays.get("features", np.zeros((0, 3), np.int64))  # whose, node, feature
        flips = [Flips(part, switched[switched[:, 0] == i, 1:]) for i, part in enumerate(parts)]
        return cls(flips, arrays["targets"].tolist(), float(arrays["seconds"]))
