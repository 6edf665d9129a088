"""An attack's perturbations, and how they are stored."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import Flips
from lfr.runtime.cache import Arrays
from lfr.threats.labels import LabelChange
from lfr.threats.perturbation import FeatureChange, Injection, Perturbation

#: The perturbations other than flips, each with `as_arrays` and `from_arrays`.
#: Stored arrays are of the first whose `marker` they hold.
KINDS = (Injection, FeatureChange, LabelChange)


def _flips_as_arrays(made: list[Perturbation]) -> Arrays:
    for flips in made:
        if not isinstance(flips, Flips):
            known = ", ".join(kind.__name__ for kind in KINDS)
            raise InputError(f"A {type(flips).__name__} cannot be stored. Return Flips, {known}.")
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
    """What one run of an attack made."""

    flips: list[Perturbation]  # `Flips` for each target; or one perturbation in all
    targets: list[int]  # empty for a global attack
    seconds: float  # what it took when it was computed
    moves: int | None = None  # those that it tried, if it is a local search

    @property
    def by_target(self) -> list[Flips]:
        return [flips for flips in self.flips if isinstance(flips, Flips)]

    def as_arrays(self) -> Arrays:
        first = self.flips[0]
        arrays = first.as_arrays() if isinstance(first, KINDS) else _flips_as_arrays(self.flips)
        targets = np.array(self.targets, np.int64)
        if self.moves is not None:
            arrays = arrays | {"moves": np.array(self.moves)}
        return arrays | {"targets": targets, "seconds": np.array(self.seconds)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        kind = next((kind for kind in KINDS if kind.marker in arrays), None)
        made: list[Perturbation] = (
            [kind.from_arrays(arrays)] if kind else _flips_from_arrays(arrays)
        )
        moves = int(arrays["moves"]) if "moves" in arrays else None
        return cls(made, arrays["targets"].tolist(), float(arrays["seconds"]), moves)
