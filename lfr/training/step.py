"""What a loss of one's own is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from lfr.core.errors import InputError
from lfr.training.task import Channel, Task


@dataclass(frozen=True)
class Step:
    """One step of training.

    Attributes:
        task_loss: The problem's own loss, such as the cross-entropy on the training labels.
        logits: [N, C], of all nodes, with dropout.
        forward: Gives those logits again, under other dropout.
        channel: The module that is trained, for its `parameters()`.
        task: With the graph and the training labels.
        epoch: From 0, for a loss that changes as the training goes on.
    """

    task_loss: Tensor
    forward: Callable[[], Tensor]
    channel: Channel
    task: Task
    epoch: int

    @cached_property
    def logits(self) -> Tensor:
        """Computed only if it is asked for, as the task's loss needs far fewer rows."""
        return self.forward()


Loss = Callable[[Step], Tensor]


def one_number(loss: Loss, step: Step) -> Tensor:
    value = loss(step)
    if not isinstance(value, Tensor) or value.numel() != 1:
        got = f"shape {[*value.shape]}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"`loss` returned {got}. Return one number as a tensor, such as "
            "step.task_loss + penalty.mean()."
        )
    return value
