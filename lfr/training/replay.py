"""Running a defense's `fit` again on another graph, with each training frozen at its old result.

That is how a trained defense predicts when all that it does to the graph is inside `fit`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch import Tensor

from lfr.core.errors import Skipped

Weights = list[Tensor]
_CANNOT = (
    "this defense's `fit` cannot be repeated with its trained weights, so it cannot predict on "
    "another graph. Define `transfer` for it"
)


@dataclass
class Tape:
    """Each training's scored weights, in the order in which the trainings began."""

    trainings: list[Weights] = field(default_factory=list)
    frozen: bool = False
    used: int = 0

    def next(self, like: Weights) -> Weights:
        """The weights to hold if `frozen`, and otherwise an empty list to record them in."""
        if not self.frozen:
            self.trainings.append([])
            return self.trainings[-1]
        weights = self.trainings[self.used] if self.used < len(self.trainings) else []
        if [weight.shape for weight in weights] != [weight.shape for weight in like]:
            raise Skipped(_CANNOT)
        self.used += 1
        return weights


current: ContextVar[Tape | None] = ContextVar("tape", default=None)


@contextmanager
def _using(tape: Tape) -> Iterator[Tape]:
    token = current.set(tape)
    try:
        yield tape
    finally:
        current.reset(token)


@contextmanager
def recording() -> Iterator[list[Weights]]:
    with _using(Tape()) as tape:
        yield tape.trainings


@contextmanager
def replaying(trainings: Sequence[Weights]) -> Iterator[None]:
    if not trainings:
        raise Skipped(_CANNOT)
    with _using(Tape(list(trainings), frozen=True)) as tape:
        yield
    if tape.used < len(trainings):
        raise Skipped(_CANNOT)
