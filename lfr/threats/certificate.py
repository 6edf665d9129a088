"""A defense's proof that its predictions survive flips."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lfr.core.errors import InputError
from lfr.training import Fit, Task

#: The radius of a prediction about which nothing is proved, such as an abstention.
UNPROVED = -1
#: (a node, the flips that each node may still take [N]) → the fewest flips [P, 2] that turn its
#: prediction; None if none do.
Turning = Callable[[int, np.ndarray], np.ndarray | None]


@dataclass(frozen=True)
class Certificate:
    """It holds for flipped edges under evasion, and under no other threat.

    Attributes:
        covers: That threat in the defense's own words, with any further condition.
        radii: (the task on a graph, the trained model, nodes [n], the local budgets [N] or None)
            → [n]: the most flips that each node's prediction on that graph is proved to survive.
            It may be infinite, or `UNPROVED`.
        separable: Whether only the flips at a node can change its prediction, and no flip acts on
            two predictions. Each node that an attacker turns then costs flips of its own.
        confidence: For a statistical certificate, the chance that each radius holds.
        turning: If the worst case is known: (the task, the trained model) → a `Turning`.
    """

    covers: str
    radii: Callable[[Task, Fit, np.ndarray, np.ndarray | None], np.ndarray]
    separable: bool = False
    confidence: float | None = None
    turning: Callable[[Task, Fit], Turning] | None = None


@dataclass(frozen=True)
class Proof:
    """A certificate, for one model and one graph. `rank` is each node's place in the task."""

    certificate: Certificate
    task: Task
    fit: Fit
    rank: np.ndarray
    _radii: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def radii(self, nodes: np.ndarray, local_budgets: np.ndarray | None = None) -> np.ndarray:
        """[n]. They are computed once, as a statistical proof takes thousands of passes."""
        local = None if local_budgets is None else local_budgets[np.argsort(self.rank)]
        key = nodes.tobytes() + (b"" if local is None else local.tobytes())
        if key not in self._radii:
            proved = self.certificate.radii(self.task, self.fit, self.rank[nodes], local)
            radii = np.asarray(proved, float)
            if radii.shape != nodes.shape or np.isnan(radii).any():
                raise InputError("A certificate's `radii` must return a number for each node.")
            self._radii[key] = radii
        return self._radii[key]

    def turning(self) -> Turning | None:
        if not self.certificate.turning:
            return None
        turn, order = self.certificate.turning(self.task, self.fit), np.argsort(self.rank)

        def in_callers_order(node: int, room: np.ndarray) -> np.ndarray | None:
            pairs = turn(self.rank[node], room[order])
            return None if pairs is None else order[pairs]

        return turn if (np.diff(order) == 1).all() else in_callers_order
