"""The trainings of a targeted poisoning attack: one for each target, unless some can share."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lfr.core.errors import Unsupported
from lfr.core.graph import Flips
from lfr.defenses import Defense
from lfr.defenses.tuning import fitted, transferred
from lfr.problems import ProblemInstance
from lfr.robustness.validation import Tuning
from lfr.robustness.victim import Prediction, TargetOutcome, outcome
from lfr.runtime.progress import Checkpoint, bar
from lfr.training import Fit, Task

log = logging.getLogger(__name__)

#: The places of the targets that share a poisoned graph.
Group = list[int]


def disjoint_groups(targets: Sequence[int], flips: Sequence[Flips]) -> list[Group]:
    """Few groups, in each of which no two targets' flips share a node. First fit, largest first."""
    touched = [
        {node, *made.pairs.ravel().tolist(), *made.features[:, 0].tolist()}
        for node, made in zip(targets, flips, strict=True)
    ]
    groups: list[Group] = []
    for place in sorted(range(len(targets)), key=lambda place: -len(touched[place])):
        for group in groups:
            if all(touched[place].isdisjoint(touched[other]) for other in group):
                group.append(place)
                break
        else:
            groups.append([place])
    return groups


def _stacked(flips: Sequence[Flips]) -> list[np.ndarray]:
    """All their pairs, and all their features."""
    return [np.vstack([one.pairs for one in flips]), np.vstack([one.features for one in flips])]


def tuning_flips(flips: Sequence[Flips], tuning: Tuning) -> Flips:
    """The flips of the one poisoned graph that is tuned on. All targets' are in no order."""
    if tuning.targets == "first":
        return flips[0]
    return Flips(*(np.unique(part, axis=0) for part in _stacked(flips)))


class TargetTrainings:
    """The trainings of a settled defense on each target's graph. Progress is kept after each."""

    def __init__(
        self,
        problem: ProblemInstance,
        defense: Defense,
        task: Task,
        targets: Sequence[int],
        flips: Sequence[Flips],
    ) -> None:
        self._problem = problem
        self._defense = defense
        self._task = task
        self._targets = targets
        self._flips = flips
        # `places` says whose each outcome is, and `start` is where a warm start carries on.
        self._state = task.checkpoint.load() or {"outcomes": [], "places": [], "start": None}

    def _merged(self, group: Group) -> Flips:
        return Flips(*_stacked([self._flips[place] for place in group]))

    def _record(self, group: Group, prediction: Prediction) -> None:
        merged = self._merged(group)
        for place in group:
            node = self._targets[place]
            result = outcome(self._problem.graph, node, self._flips[place], merged, prediction)
            self._state["outcomes"].append(result)
            self._state["places"].append(place)

    def _waiting(self, groups: Sequence[Group]) -> list[Group]:
        left = ([p for p in group if p not in self._state["places"]] for group in groups)
        return [group for group in left if group]

    def _tested(self, fit: Fit, flips: Flips) -> Fit:
        task = self._problem.for_testing(self._task, flips.apply(self._problem.graph))
        return transferred(self._defense, fit, replace(task, checkpoint=Checkpoint()))

    def _share_the_clean_training(self) -> None:
        """Record the targets all of whose flips the defense drops."""
        clean = None
        for place, flips in enumerate(self._flips):
            if place in self._state["places"] or len(flips.features):
                continue
            if not self._defense.unseen(self._task, *flips.pairs.T).all():
                continue
            clean = clean or fitted(self._defense, self._task.for_transfer())
            # `unseen` may be inherited from a defense that does less, so it is tried.
            if clean.trainings is None:
                fit = self._tested(clean, flips)
                if torch.allclose(fit.logits, clean.logits, rtol=1e-4, atol=1e-5):
                    self._record([place], Prediction.of(fit))

    def _train(self, groups: Sequence[Group]) -> None:
        """Train their graphs as one stacked model."""
        graphs = [self._merged(group).apply(self._problem.graph) for group in groups]
        checkpoint = self._task.checkpoint.child(f"target{groups[0][0]}")
        task = self._problem.for_training(self._task, graphs)
        fit = fitted(
            self._defense, replace(task, checkpoint=checkpoint, start=self._state["start"])
        )
        if self._problem.is_inductive:
            fit = self._tested(fit, self._merged(groups[0]))
        for replica, group in enumerate(groups):
            self._record(group, Prediction.of(fit, replica=replica))
        if task.protocol.warm_start:
            self._state["start"] = fit.state
        self._task.checkpoint.save(self._state)
        checkpoint.discard()

    def run(self, *, grouped: bool, stack: int) -> list[TargetOutcome]:
        """Each target's outcome. Up to `stack` graphs train at once."""
        if self._task.protocol.warm_start:
            self._state["start"] = self._state["start"] or fitted(self._defense, self._task).state
        elif not self._problem.is_inductive:
            self._share_the_clean_training()
        groups = [[place] for place in range(len(self._targets))]
        if grouped:
            groups = disjoint_groups(self._targets, self._flips)
        if self._problem.is_inductive or any(len(flips.features) for flips in self._flips):
            stack = 1  # a stack shares its features and its validation graph
        for group in bar(self._waiting(groups), "targets"):
            while self._waiting([group]):  # a stack also does the groups after it
                stacked = self._waiting(groups)[:stack]
                try:
                    self._train(stacked)
                except (torch.OutOfMemoryError, Unsupported):
                    if len(stacked) == 1:
                        raise
                    stack = len(stacked) // 2
                    log.info("Too many at once; going on with stack=%d", stack)
        return [self._state["outcomes"][index] for index in np.argsort(self._state["places"])]
