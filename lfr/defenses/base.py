"""What a defense is, and the one way in which all of them are tuned."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch

from lfr.errors import Skipped
from lfr.graph import Graph
from lfr.models.propagation import Propagation
from lfr.progress import bar
from lfr.settings import Settings
from lfr.training import Channel, Fit, Task, train


class Defense(Settings):
    """Override `propagation` to change what the backbone sees, or `fit` to change its training."""

    #: For each setting that may be `auto`, the values to choose among. The first wins a tie.
    grid: ClassVar[dict[str, Sequence[Any]]] = {}
    #: The switches of `Protocol` that this defense reads and others do not.
    switches: ClassVar[tuple[str, ...]] = ()
    needs_features: ClassVar[bool] = False
    #: Whether `propagation` and `fit` accept a task with several graphs.
    stackable: ClassVar[bool] = False

    def check(self, graph: Graph, device: torch.device) -> None:
        """Raise `Skipped` if this defense cannot run on a graph like this one."""
        if self.needs_features and not graph.has_features:
            raise Skipped(f"{type(self).__name__} compares node features, and this graph has none")

    def propagation(self, task: Task) -> Propagation:
        return task.propagation()

    def fit(self, task: Task) -> Fit:
        """Train with these settings, of which none is `auto`."""
        return train(task, [Channel(task.network(), self.propagation(task))])

    def undecided(self) -> list[str]:
        return [name for name in self.grid if self.effective().get(name) == "auto"]

    def candidates(self) -> list[Self]:
        names = self.undecided()
        choices = itertools.product(*(self.grid[name] for name in names))
        return [self.model_copy(update=dict(zip(names, values, strict=True))) for values in choices]

    def tune(self, task: Task) -> tuple[Self, Fit]:
        """Settle each `auto` by validation accuracy on a task of one graph, and train with that."""
        candidates = self.candidates()
        if len(candidates) == 1:
            return candidates[0], candidates[0].fit(task)
        checkpoint = task.checkpoint.child("tuning")
        scores: list[float] = (checkpoint.load() or {"scores": []})["scores"]
        best = None
        for candidate in bar(candidates[len(scores) :], "tuning"):
            fit = candidate.fit(task)
            if fit.val_accuracy[0] > max(scores, default=-1.0):
                best = fit
            scores.append(fit.val_accuracy[0])
            if checkpoint.due():
                checkpoint.save({"scores": scores})
        winner = candidates[scores.index(max(scores))]
        return winner, best or winner.fit(task)


class NoDefense(Defense):
    """The plain backbone."""

    switches = ("adjacency",)
    stackable = True

    def propagation(self, task: Task) -> Propagation:
        return task.propagation(weights=task.protocol.adjacency)
