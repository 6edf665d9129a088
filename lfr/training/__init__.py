"""A task, and the one loop that trains on it."""

from lfr.training.loop import Trainer, train
from lfr.training.step import Step
from lfr.training.task import Channel, Fit, T, Task

__all__ = ["Channel", "Fit", "Step", "T", "Task", "Trainer", "train"]
