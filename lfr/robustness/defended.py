"""A backbone under a defense, as a victim."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lfr.attacks import AttackContext, RandomFlips
from lfr.attacks.base import RelaxedModel
from lfr.attacks.targets import homophilous
from lfr.core.errors import Skipped, Unsupported
from lfr.core.graph import Flips, Graph, Split
from lfr.defenses import Defense, NoDefense
from lfr.defenses.base import Relaxation
from lfr.models.layers import Features
from lfr.models.weighted import WeightedGraph
from lfr.numerics.agreement import agree
from lfr.problems import ProblemInstance
from lfr.problems.node import NodeInstance
from lfr.robustness.victim import Prediction, TargetOutcome, Victim, on_whole_edges
from lfr.runtime.progress import Checkpoint, bar
from lfr.training import Fit, Task
from lfr.training.unrolled import unrolled

log = logging.getLogger(__name__)


def _chosen(asked: Defense, tuned: Defense) -> dict[str, Any]:
    return {name: getattr(tuned, name) for name in asked.undecided()}


def _prediction(fit: Fit, chosen: dict[str, Any], replica: int = 0) -> Prediction:
    kept = fit.kept_edges[replica] if fit.kept_edges else None
    return Prediction(fit.logits[replica], fit.val_accuracy[replica], chosen, kept, fit.notes)


class DefendedVictim(Victim):
    """`task` is on the clean graph. Nothing is trained until it is needed.

    `settle` chooses a defense's `auto` settings on the clean graph, perhaps from memory.
    `stack` says how many targets may train as one model under a settled defense.
    """

    def __init__(
        self,
        graph: Graph,
        split: Split,
        defense: Defense,
        task: Task,
        *,
        settle: Callable[[Defense], Defense] = lambda defense: defense,
        stack: Callable[[Defense], int] = lambda defense: 1,
        problem: ProblemInstance | None = None,
    ) -> None:
        super().__init__(problem or NodeInstance(graph, split, task.metric), task.device)
        self.defense, self.task, self._settle, self._stack = defense, task, settle, stack

    @cached_property
    def trained(self) -> tuple[Defense, Fit]:
        """On the clean graph, with its scored weights."""
        return self._trained_under(self._settle(self.defense))

    def _trained_under(self, defense: Defense) -> tuple[Defense, Fit]:
        # Progress is kept for trainings on the attacked graph, and must not be mistaken for this.
        return defense.tune(replace(self.task, keep_best_weights=True, checkpoint=Checkpoint()))

    def keep_progress_in(self, checkpoint: Checkpoint) -> None:
        """For the trainings on attacked graphs from now on."""
        self.task = replace(self.task, checkpoint=checkpoint)

    def _task_on(self, *flips: Flips) -> Task:
        return replace(self.task, graphs=[self.task.graphs[0].flip(own) for own in flips])

    def clean_logits(self) -> Tensor:
        return self.trained[1].logits[0]

    def predict(self, flips: Flips) -> Prediction:
        if reason := self.defense.refuses_transfer():
            raise Skipped(reason)
        tuned, fit = self.trained
        task = replace(self._task_on(flips), checkpoint=Checkpoint())
        return _prediction(tuned.transfer(fit, task), _chosen(self.defense, tuned))

    def refit(self, flips: Flips) -> Prediction:
        tuned, fit = self.defense.tune(self._task_on(flips))
        return _prediction(fit, _chosen(self.defense, tuned))

    @cached_property
    def _undefended(self) -> "DefendedVictim":
        return DefendedVictim(self.graph, self.split, NoDefense(), self.task, problem=self.problem)

    def undefended(self) -> Victim:
        return self if type(self.defense) is NoDefense else self._undefended

    @cached_property
    def _x(self) -> Features:
        return Features(self.graph.features, 1, self.device)

    @cached_property
    def _relax(self) -> Relaxation:
        return self.trained[0].relaxation(self.task, self.trained[1])

    @cached_property
    def _relax_tuning_candidates(self) -> list[Relaxation]:
        if self.tuning_candidates() == 1:
            return [self._relax]
        found, chosen = [], self.trained[0]
        for candidate in bar(self.defense.tuning_candidates(), "candidates"):
            with suppress(Unsupported):  # `tune` leaves it out too
                _, fit = self.trained if candidate == chosen else self._trained_under(candidate)
                found.append(candidate.relaxation(self.task, fit))
        return found

    def tuning_candidates(self) -> int:
        return len(self.defense.tuning_candidates())

    def memory_needed(self) -> float:
        own = self.defense.candidates()[0].memory(self.graph, False)
        return self.task.backbone.memory_needed(self.graph) + own

    def settled_defense(self) -> Defense:
        return self.trained[0] if self.defense.undecided() else self.defense

    @property
    def reweighs(self) -> bool:
        return self.task.backbone.reweighs or self.defense.reweighs

    def unrolled(self, edge_index: Tensor, edge_weight: Tensor, steps: int, draw: int) -> Tensor:
        """Plain training under the defense's operator. Whatever else `fit` does is left out."""
        graph = WeightedGraph.of(edge_index, edge_weight, self.graph.num_nodes)
        network = self.task.network(f"unrolled {draw}")
        relax = self._relax_tuning_candidates[draw % len(self._relax_tuning_candidates)]
        return unrolled(self.task, network, self._x, relax(graph), steps)

    def _relaxation(self) -> RelaxedModel:
        if not self.defense.uses_edges(self.task.backbone):
            raise Skipped("this model ignores edges, so it has no gradient to attack")
        if self.defense.refuses_transfer() and not self.defense.has_relaxation():
            raise self._cannot_adapt()  # before a training that may take hours
        (tuned, fit), x, relax, size = self.trained, self._x, self._relax, self.graph.num_nodes
        network = fit.channel.network.requires_grad_(False)

        def logits(edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            return network(x, relax(WeightedGraph.of(edge_index, edge_weight, size)))[0]

        if not tuned.has_relaxation():
            self._check_inherited(logits)
        return logits

    def _is_real(self, relaxed: RelaxedModel, flips: Flips) -> bool:
        if super()._is_real(relaxed, flips):
            return True
        if self.defense.refuses_transfer():
            return False
        with self.trained[1].channel.network.without_ties():
            theirs = on_whole_edges(relaxed, self.graph.flip(flips), self.device)
            return agree(theirs, self.predict(flips).logits)

    def _check_inherited(self, relaxed: RelaxedModel) -> None:
        """A defense may leave the clean graph alone, so it is tried on a perturbed one."""
        flips = RandomFlips(rate=0.3).perturb(AttackContext(NodeInstance(self.graph, self.split)))
        with suppress(Skipped):
            if self._is_real(relaxed, flips):
                return
        raise self._cannot_adapt()

    def _cannot_adapt(self) -> Skipped:
        return Skipped(
            f"{type(self.defense).__name__} has no `relaxation` or `edge_filter`, so no attack "
            "can adapt to it. Define one, or use attack.adaptive=false"
        )

    def choose_targets(self, count: int, seed: int) -> list[int]:
        """With the undefended backbone under the paper's protocol, whatever this one's is.

        One borderline node changes a dozen targets, so this is done on the CPU, always in one way.
        """
        graph, pool = self.graph, self.split.test
        if self.task.protocol.target_pool == "homophilous":
            pool = pool[homophilous(graph)[pool]]
        task = self.problem.task(self.task.backbone, seed=seed, all_rows=True)
        return self._targets_by(NoDefense().fit(task).logits[0], pool, count, seed)

    def _overlooked(
        self, defense: Defense, attacks: dict[int, tuple[int, Flips]]
    ) -> dict[int, TargetOutcome]:
        """For the targets whose flips `defense` overlooks, from one training on the clean graph."""
        attacks = {i: pair for i, pair in attacks.items() if defense.overlooks(self.task, pair[1])}
        if not attacks:
            return {}
        clean = _prediction(defense.fit(replace(self.task, checkpoint=Checkpoint())), {})

        def with_mask_for(flips: Flips) -> Prediction:
            if clean.kept_edges is None:
                return clean
            kept = self.graph.flip(Flips(self.graph.edges[~clean.kept_edges]))
            return replace(clean, kept_edges=kept.has_edges(self.graph.flip(flips).edges))

        return {
            i: self.outcome(node, own, with_mask_for(own)) for i, (node, own) in attacks.items()
        }

    def on_targets(
        self, targets: Sequence[int], flips: Sequence[Flips], *, evasion: bool
    ) -> tuple[list[TargetOutcome], dict[str, Any]]:
        """Under poisoning each target has a training, and progress is kept after each."""
        if evasion:
            return super().on_targets(targets, flips, evasion=True)
        checkpoint, warm_start = self.task.checkpoint, self.task.protocol.warm_start

        def task_for(indices: Sequence[int], start: dict[str, Any] | None = None) -> Task:
            task, part = self._task_on(*(flips[i] for i in indices)), f"target{indices[0]}"
            return replace(task, checkpoint=checkpoint.child(part), start=start)

        state = checkpoint.load() or {"outcomes": [], "chosen": {}, "start": None}
        outcomes: list[TargetOutcome] = state["outcomes"]
        if self.defense.undecided() and not state["chosen"]:
            state["chosen"] = _chosen(self.defense, self.defense.tune(task_for([0]))[0])
            checkpoint.save(state)
        defense = self.defense.model_copy(update=state["chosen"])
        if warm_start and state["start"] is None:
            state["start"] = defense.fit(self.task).state

        left = {i: (targets[i], flips[i]) for i in range(len(outcomes), len(targets))}
        overlooked = {} if warm_start else self._overlooked(defense, left)
        waiting = [i for i in left if i not in overlooked]

        def catch_up() -> None:
            while len(outcomes) in overlooked:
                outcomes.append(overlooked[len(outcomes)])

        def stacks(size: int) -> Iterator[tuple[list[int], Task, Fit]]:
            while indices := [i for i in waiting if i >= len(outcomes)][:size]:
                stacked = task_for(indices, state["start"])
                try:
                    fit = defense.fit(stacked)
                except torch.OutOfMemoryError:
                    if not (size := len(indices) // 2):
                        raise
                    log.info("Out of memory; going on with stack=%d", size)
                else:
                    yield indices, stacked, fit
                    del fit  # before the next stack asks for its memory

        # A stack shares one feature matrix.
        size = 1 if any(len(own.features) for own in flips) else self._stack(defense)
        for indices, stacked, fit in bar(stacks(size), "targets", total=-(-len(waiting) // size)):
            for replica, i in enumerate(indices):
                catch_up()
                outcomes.append(self.outcome(targets[i], flips[i], _prediction(fit, {}, replica)))
            if warm_start:
                state["start"] = fit.state
            checkpoint.save(state)
            stacked.checkpoint.discard()
            del fit
        catch_up()
        return outcomes, state["chosen"]
