"""What a loss of one's own is given."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from torch import Tensor, nn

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


@contextmanager
def _leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """Undo what passes change in a model: its running means, its seeds and its generators."""
    with ExitStack() as undo:
        for module in model.modules():
            attributes = vars(module)
            undo.callback(attributes.update, attributes.copy())
            for name, value in attributes.items():
                if isinstance(value, np.random.Generator):
                    attributes[name] = copy.deepcopy(value)
            for name, buffer in [*module.named_buffers(recurse=False)]:
                undo.callback(setattr, module, name, buffer)
                setattr(module, name, buffer.clone())
        yield


def evaluated(loss: Loss, step: Step) -> Tensor:
    """The loss of a step. Any further passes that it asks for act through its value alone."""
    with ExitStack() as stack:
        protect = cache(lambda: stack.enter_context(_leaving_no_trace(step.channel)))

        def forward() -> Tensor:
            protect()  # only now, as most losses ask for no pass
            return step.forward()

        value = loss(replace(step, forward=forward))
    if not isinstance(value, Tensor) or value.numel() != 1:
        got = f"shape {[*value.shape]}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"`loss` returned {got}. Return one number as a tensor, such as "
            "step.task_loss + penalty.mean()."
        )
    return value
