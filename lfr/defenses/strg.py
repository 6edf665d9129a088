"""STRG (Li et al., 2023): poison gathers at the training nodes, so train on other nodes."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from lfr.core.errors import Skipped
from lfr.core.graph import UNLABELLED, Graph
from lfr.core.protocol import Protocol
from lfr.core.settings import Auto, Count
from lfr.core.work import ModelWork, Size
from lfr.defenses.base import Defense
from lfr.defenses.traits import Inputs, Training, Traits, UnderAttack
from lfr.models import MLP, Backbone
from lfr.training import Channel, Fit, Step, Task, replay, train
from lfr.training.objective import Objective


def surest(logits: np.ndarray, nodes: np.ndarray, count: int) -> np.ndarray:
    """[N] labels: each class for the `count` of `nodes` that it wins with the highest logit."""
    labels, predicted = np.full(len(logits), UNLABELLED), logits[nodes].argmax(1)
    for label in range(logits.shape[1]):
        won = nodes[predicted == label]
        labels[won[np.argsort(-logits[won, label], kind="stable")[:count]]] = label
    return labels


class STRG(Defense):
    """An MLP, the teacher, labels its surest other nodes. The backbone trains on those alone."""

    per_class: Count | Auto = "auto"  # how many nodes of each class the teacher labels
    hidden: Count = 1024  # the teacher's
    epochs: Count = 200  # the teacher's

    grid: ClassVar[dict[str, Any]] = {"per_class": (80, 40, 20, 160, 320, 1280, 5120)}
    traits = Traits(
        inputs=Inputs(needs_features=True, ignores_features=True),
        training=Training(stackable=True),
        under_attack=UnderAttack(grid_in_relaxation=False),
    )

    @property
    def teacher(self) -> MLP:
        return MLP(hidden=self.hidden, epochs=self.epochs)

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        return backbone.estimate_time(size).plus(shared=self.teacher.estimate_time(size).training)

    def memory(self, graph: Graph, targeted: bool) -> float:
        return self.teacher.memory_needed(graph)

    def _teachers_logits(self, task: Task) -> np.ndarray:
        """The teacher's logits at its last epoch, as in the authors' code."""
        own = replace(task, graphs=task.graphs[:1], backbone=self.teacher)
        own = replace(own, protocol=Protocol(scored="last"), start=None, operator=None)
        return train(own, [Channel(own.network("teacher"), own.propagation())]).logits[0].numpy()

    def pseudo_labels(self, task: Task) -> np.ndarray:
        """[N]. A class that the teacher gives to no node keeps its training nodes."""
        known = task.graphs[0].labels
        others = np.setdiff1d(np.arange(len(known)), np.concatenate([task.train, task.val]))
        if not len(others):
            raise Skipped(
                "STRG trains on nodes outside the training and validation sets, and there are "
                "none. Leave some nodes unlabelled"
            )
        logits = task.remember(("strg", self.teacher), lambda: self._teachers_logits(task))
        labels = surest(logits, others, int(self.per_class))
        stay = task.train[~np.isin(known[task.train], labels)]
        labels[stay] = known[stay]
        return labels

    def _objective(self, task: Task) -> Objective:
        labels, graph = self.pseudo_labels(task), task.graphs[0]
        nodes = np.flatnonzero(labels != UNLABELLED)
        labels[task.val] = graph.labels[task.val]
        return replace(task, graphs=[replace(graph, labels=labels)], train=nodes).objective()

    def loss(self, step: Step) -> Tensor:
        """What `fit` minimises, for an attacker who unrolls the training."""
        objective = step.task.remember(("strg", self), lambda: self._objective(step.task))
        return objective.loss(objective.rows["train"].take(step.logits[None]))

    def fit(self, task: Task) -> Fit:
        channel = Channel(task.network(), self.propagation(task))
        fit = train(task, [channel], objective=self._objective(task))
        return replay.through_propagation(fit, task)

    def receptive_field(self, backbone: Backbone) -> int | None:
        return backbone.receptive_field
