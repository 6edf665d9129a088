"""Running a defense's `fit` again on another graph, with each training frozen at its old result.

That is how a trained defense predicts when all that it does to the graph is inside `fit`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from torch import Tensor

from lfr.core.errors import Skipped
from lfr.core.graph import Graph
from lfr.training.task import Fit, Task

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
    plain: tuple[Fit, Graph] | None = None  # see `through_propagation`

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


def through_propagation(fit: Fit, task: Task) -> Fit:
    """Notes that `fit` predicts by its network on the defense's operator, and in no other way."""
    if tape := current.get():
        tape.plain = fit, task.graphs[0]
    return fit


def recorded(fit_on: Callable[[Task], Fit], task: Task) -> Fit:
    """With its `trainings`, unless it is such a fit as it was made, on the task's own graph."""
    with _using(Tape()) as tape:
        fit = fit_on(task)
    if tape.plain and tape.plain[0] is fit and tape.plain[1] is task.graphs[0]:
        return fit
    return replace(fit, trainings=tape.trainings)


@contextmanager
def replaying(trainings: Sequence[Weights]) -> Iterator[None]:
    if not trainings:
        raise Skipped(_CANNOT)
    with _using(Tape(list(trainings), frozen=True)) as tape:
        yield
    if tape.used < len(trainings):
        raise Skipped(_CANNOT)
