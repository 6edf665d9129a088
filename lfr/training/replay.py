"""Running a defense's `fit` again on another graph, with each training frozen at its old result.

That is how a trained defense predicts when all that it does to the graph is inside `fit`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NoReturn

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.optim.optimizer import register_optimizer_step_pre_hook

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
    passive: bool = False  # it leaves each training with the weights that it would end with anyway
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
def using(tape: Tape | None) -> Iterator[None]:
    token = current.set(tape)
    try:
        yield
    finally:
        current.reset(token)


def through_propagation(fit: Fit, task: Task) -> Fit:
    """Notes that `fit` predicts by its network on the defense's operator, and in no other way."""
    if tape := current.get():
        tape.plain = fit, task.graphs[0]
    return fit


def recorded(fit_on: Callable[[Task], Fit], task: Task) -> Fit:
    """With its `trainings`, unless it is such a fit as it was made, on the task's own graph.

    Only for a task that keeps its weights, or that is watched and is no part of another's fit.
    """
    if not (task.keep_best_weights or (task.watched and current.get() is None)):
        return fit_on(task)
    tape = Tape(passive=not task.keep_best_weights)
    with using(tape):
        fit = fit_on(task)
    if tape.plain and tape.plain[0] is fit and tape.plain[1] is task.graphs[0]:
        return fit
    return replace(fit, trainings=tape.trainings)


@contextmanager
def replaying(trainings: Sequence[Weights]) -> Iterator[None]:
    if not trainings:
        raise Skipped(_CANNOT)
    tape = Tape(list(trainings), frozen=True)
    with using(tape):
        yield
    if tape.used < len(trainings):
        raise Skipped(_CANNOT)


@contextmanager
def without_learning(*, allow_gradients: bool) -> Iterator[None]:
    """Raise `Skipped` at any step of a torch optimiser, and perhaps at any backward pass.

    A replayed `fit` may need gradients for more than its frozen trainings, such as for an attack.
    """

    def stop(*_: object) -> NoReturn:
        raise Skipped(
            "this defense trains a model of its own again on each graph, so it does not stay as "
            "it was trained. Train that model in `pretrain(task)`, and use it in "
            "`purify(state, graph)`; or define `transfer`"
        )

    backward = nullcontext() if allow_gradients else saved_tensors_hooks(lambda _: None, stop)
    with register_optimizer_step_pre_hook(stop), backward:
        yield
