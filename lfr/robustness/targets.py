"""The trainings of a targeted poisoning attack: one for each target, unless some can share."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lfr.core.errors import Unsupported
from lfr.core.graph import Flips
from lfr.defenses import Defense
from lfr.defenses.tuning import fitted, transferred, tune, undecided
from lfr.robustness.validation import Tuning
from lfr.robustness.victim import Prediction, TargetOutcome
from lfr.runtime.progress import bar
from lfr.training import Task

if TYPE_CHECKING:
    from lfr.robustness.defended import DefendedVictim

log = logging.getLogger(__name__)

#: The places of the targets that share a poisoned graph.
Group = list[int]


def disjoint_groups(targets: Sequence[int], flips: Sequence[Flips]) -> list[Group]:
    """Few groups, in each of which no two targets' flips share a node. First fit, largest first."""
    touched = [
        {node, *own.pairs.ravel().tolist(), *own.features[:, 0].tolist()}
        for node, own in zip(targets, flips, strict=True)
    ]
    groups: list[Group] = []
    for place in sorted(range(len(targets)), key=lambda place: -len(touched[place])):
        free = (g for g in groups if all(touched[place].isdisjoint(touched[other]) for other in g))
        if group := next(free, None):
            group.append(place)
        else:
            groups.append([place])
    return groups


def tuning_flips(flips: Sequence[Flips], tuning: Tuning) -> Flips:
    """Those of the one poisoned graph that is tuned on. All targets' are in no order."""
    if tuning.targets == "first":
        return flips[0]
    parts = (np.concatenate([getattr(f, part) for f in flips]) for part in ("pairs", "features"))
    return Flips(*(np.unique(part, axis=0) for part in parts))


class TargetTrainings:
    """Progress is kept after each training. A defense is tuned once, for all the targets."""

    def __init__(
        self, victim: "DefendedVictim", targets: Sequence[int], flips: Sequence[Flips]
    ) -> None:
        self._victim, self._targets, self._flips = victim, targets, flips
        self._checkpoint, self._warm_start = victim.task.checkpoint, victim.task.protocol.warm_start
        self._state = self._checkpoint.load() or {"outcomes": [], "chosen": {}, "start": None}
        #: Whose each outcome is.
        self._done = self._state.setdefault("places", [*range(len(self._state["outcomes"]))])

    def _merged(self, group: Group) -> Flips:
        flips = [self._flips[place] for place in group]
        return Flips(
            *(np.concatenate([getattr(f, p) for f in flips]) for p in ("pairs", "features"))
        )

    def _task(self, groups: Sequence[Group]) -> Task:
        task = self._victim.training_task(*map(self._merged, groups))
        checkpoint = self._checkpoint.child(f"target{groups[0][0]}")
        return replace(task, checkpoint=checkpoint, start=self._state["start"])

    def _note(self, group: Group, prediction: Prediction) -> None:
        for place in group:
            own = self._targets[place], self._flips[place], prediction, self._merged(group)
            self._state["outcomes"].append(self._victim.outcome(*own))
            self._done.append(place)

    def _waiting(self, groups: Sequence[Group]) -> list[Group]:
        left = ([place for place in group if place not in self._done] for group in groups)
        return [group for group in left if group]

    def _share_the_clean_training(self, defense: Defense) -> None:
        """Among the targets all of whose flips the defense drops."""
        victim, clean = self._victim, None
        if victim.problem.is_inductive:
            return
        for (place,) in self._waiting([[place] for place in range(len(self._targets))]):
            flips = self._flips[place]
            if len(flips.features) or not defense.unseen(victim.task, *flips.pairs.T).all():
                continue
            clean = clean or victim.trained_under(defense)[1]
            # `unseen` may be inherited from a defense that does less, so it is tried.
            if clean.trainings is None:
                fit = transferred(defense, clean, victim.test_task(flips))
                if torch.allclose(fit.logits, clean.logits, rtol=1e-4, atol=1e-5):
                    self._note([place], Prediction.of(fit))

    def _train(self, defense: Defense, groups: Sequence[Group]) -> None:
        """As one stacked model. If that fails, nothing is done but to halve the stack."""
        task = self._task(groups)
        try:
            fit = fitted(defense, task)
        except (torch.OutOfMemoryError, Unsupported):
            if len(groups) == 1:
                raise
            self._stack = len(groups) // 2
            log.info("Too many at once; going on with stack=%d", self._stack)
            return
        fit = self._victim.tested(defense, fit, self._merged(groups[0]))
        for replica, group in enumerate(groups):
            self._note(group, Prediction.of(fit, replica=replica))
        if self._warm_start:
            self._state["start"] = fit.state
        self._checkpoint.save(self._state)
        task.checkpoint.discard()

    def run(self, *, grouped: bool) -> tuple[list[TargetOutcome], dict[str, Any]]:
        """Each target's outcome, and the settings that were chosen."""
        victim, state = self._victim, self._state
        if undecided(victim.defense) and not state["chosen"]:
            task = victim.tuning_task(tuning_flips(self._flips, victim.tuning))
            stage = "target0" if victim.tuning.targets == "first" else "targets"
            task = replace(task, checkpoint=self._checkpoint.child(stage))
            state["chosen"] = victim.chosen(tune(victim.defense, task)[0])
            self._checkpoint.save(state)
        defense = victim.defense.model_copy(update=state["chosen"])
        if not self._warm_start:
            self._share_the_clean_training(defense)
        elif state["start"] is None:
            state["start"] = fitted(defense, victim.task).state
        groups = [[place] for place in range(len(self._targets))]
        if grouped:
            groups = disjoint_groups(self._targets, self._flips)
        # A stack shares its features and its validation graph.
        alone = any(len(own.features) for own in self._flips) or victim.problem.is_inductive
        self._stack = 1 if alone else victim.stack(defense)
        for group in bar(self._waiting(groups), "targets"):
            while self._waiting([group]):  # a stack also does the groups after it
                self._train(defense, self._waiting(groups)[: self._stack])
        return [state["outcomes"][index] for index in np.argsort(self._done)], state["chosen"]
