"""A backbone under a defense, as a victim."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import Evade, FeatureModel, RelaxedModel
from lfr.attacks.targets import homophilous
from lfr.core.errors import Skipped, Unsupported
from lfr.core.graph import Flips, Graph, PairTest
from lfr.defenses import Defense, NoDefense
from lfr.defenses.base import PlainRelaxation, Relaxation
from lfr.defenses.search import SEED, Search, Trial, chosen_settings
from lfr.defenses.tuning import (
    candidates,
    evaded_candidate,
    fitted,
    merit,
    transferred,
    tune,
    undecided,
)
from lfr.models import Backbone
from lfr.models.layers import Features
from lfr.models.relaxed_features import RelaxedFeatures
from lfr.models.weighted import WeightedGraph
from lfr.numerics.agreement import agree
from lfr.problems import ProblemInstance
from lfr.robustness.targets import TargetTrainings, tuning_flips
from lfr.robustness.validation import Tuning, attacked_score, validation_problem
from lfr.robustness.victim import Prediction, TargetOutcome, Victim, on_whole_edges
from lfr.runtime.progress import Checkpoint, bar
from lfr.threats import Perturbation
from lfr.threats.certificate import Certificate, Proof
from lfr.training import Fit, Task
from lfr.training.unrolled import unrolled

#: Given a defense, its graph and how to run a search, returns the trials, perhaps from memory.
KeepTrials = Callable[[Defense, Graph, Callable[[Checkpoint], list[Trial]]], list[Trial]]


class DefendedVictim(Victim):
    """Nothing is trained until it is needed.

    Args:
        problem: On the clean graph.
        defense: Perhaps with settings at `auto`.
        task: The problem's, with the backbone as it was asked for. See `settled_task`.
        tuning: How the `auto` settings are chosen.
        keep_trials: See `KeepTrials`.
        settle: Chooses in a defense's grid on the clean graph, perhaps from memory.
        stack: How many poisoned graphs may train as one model under a settled defense.
    """

    def __init__(
        self,
        problem: ProblemInstance,
        defense: Defense,
        task: Task,
        *,
        tuning: Tuning | None = None,
        keep_trials: KeepTrials = lambda defense, graph, run: run(Checkpoint()),
        settle: Callable[[Defense], Defense] = lambda defense: defense,
        stack: Callable[[Defense], int] = lambda defense: 1,
    ) -> None:
        super().__init__(problem, task.device)
        self.defense, self.task, self._settle, self.stack = defense, task, settle, stack
        self.tuning, self._keep_trials = tuning or Tuning(), keep_trials
        self._searches = self.tuning.searches(task.backbone, defense)

    def _searched(self, perturbation: Perturbation) -> tuple[Backbone, Defense]:
        """What a defender chooses who is given the graph with this perturbation."""
        search = Search(self.task.backbone, self.defense, self.tuning.trials)
        given = self.tuning_task(perturbation) if len(perturbation) else self.task
        judge = partial(self._judged, replace(given, seed=SEED))
        graph = perturbation.apply(self.graph) if len(perturbation) else self.graph
        return search.best(self._keep_trials(self.defense, graph, partial(search.run, judge)))

    def _judged(
        self, given: Task, backbone: Backbone, defense: Defense, checkpoint: Checkpoint
    ) -> float:
        task = replace(given, backbone=backbone, checkpoint=checkpoint)
        if not self.tuning.attack:
            return merit(defense, fitted(defense, task))
        victim = DefendedVictim(validation_problem(self.problem, task), defense, task)
        return attacked_score(victim, self.tuning.attack) + defense.traits.bonus

    @cached_property
    def _searched_on_clean(self) -> tuple[Backbone, Defense]:
        return self._searched(Flips.of())

    def _settled_for(self, perturbation: Perturbation) -> tuple["DefendedVictim", dict[str, Any]]:
        """The victim that a search on that poisoned graph leaves, and what the search chose."""
        backbone, defense = self._searched(perturbation)
        task = replace(self.task, backbone=backbone)
        victim = DefendedVictim(self.problem, defense, task, stack=self.stack)
        return victim, chosen_settings((self.task.backbone, self.defense), (backbone, defense))

    @property
    def settled_task(self) -> Task:
        """`task`, with the backbone of the `trained` model."""
        if not self.task.backbone.spaces():
            return self.task
        return replace(self.task, backbone=self._searched_on_clean[0])

    @cached_property
    def trained(self) -> tuple[Defense, Fit]:
        """On the clean graph, with its scored weights."""
        if self._searches:
            return self.trained_under(self._searched_on_clean[1])
        return self.trained_under(self._settle(self.defense))

    def trained_under(self, defense: Defense) -> tuple[Defense, Fit]:
        # Progress is kept for trainings on the attacked graph, and must not be mistaken for this.
        task = replace(self.settled_task, keep_best_weights=True, checkpoint=Checkpoint())
        return tune(defense, task)

    def keep_progress_in(self, checkpoint: Checkpoint) -> None:
        """For the trainings on attacked graphs from now on."""
        self.task = replace(self.task, checkpoint=checkpoint)

    def training_task(self, *perturbations: Perturbation) -> Task:
        return self.problem.for_training(self.task, [p.apply(self.graph) for p in perturbations])

    def tuning_task(self, perturbation: Perturbation) -> Task:
        """All targets' flips are too many to update a spectrum for, so theirs is solved once."""
        task = self.training_task(perturbation)
        if task.spectra.near and self.tuning.targets == "all":
            task = replace(task, spectra=copy(task.spectra))
            task.spectra.near = None
        return task

    def test_task(self, perturbation: Perturbation) -> Task:
        task = self.problem.for_testing(self.settled_task, perturbation.apply(self.graph))
        return replace(task, checkpoint=Checkpoint())

    @cached_property
    def clean_test_task(self) -> Task:
        return self.test_task(Flips.of()) if self.problem.is_inductive else self.settled_task

    def tested(self, defense: Defense, fit: Fit, perturbation: Perturbation) -> Fit:
        """A fit of `training_task`, with its logits on the graph of the test."""
        if self.problem.is_inductive:
            return transferred(defense, fit, self.test_task(perturbation))
        return fit

    def chosen(self, tuned: Defense) -> dict[str, Any]:
        if self._searches:
            return chosen_settings((self.task.backbone, self.defense), self._searched_on_clean)
        return {name: getattr(tuned, name) for name in undecided(self.defense)}

    def clean_logits(self) -> Tensor:
        return self.tested(*self.trained, Flips.of()).logits[0]

    def predict(self, perturbation: Perturbation) -> Prediction:
        if reason := self.defense.traits.no_transfer:
            raise Skipped(reason)
        tuned, fit = self.trained
        fit = transferred(tuned, fit, self.test_task(perturbation))
        return Prediction.of(fit, self.chosen(tuned))

    def refit(self, perturbation: Perturbation) -> Prediction:
        if self._searches:
            victim, chosen = self._settled_for(perturbation)
            return replace(victim.refit(perturbation), chosen=chosen)
        tuned, fit = tune(self.defense, self.training_task(perturbation))
        return Prediction.of(self.tested(tuned, fit, perturbation), self.chosen(tuned))

    @cached_property
    def _undefended(self) -> "DefendedVictim":
        return DefendedVictim(
            self.problem, NoDefense(), self.task, tuning=self.tuning, keep_trials=self._keep_trials
        )

    def undefended(self) -> Victim:
        return self if type(self.defense) is NoDefense else self._undefended

    def edge_filter(self, which: Evade) -> PairTest | None:
        candidate = evaded_candidate(self.defense, which)
        if not candidate:
            return None
        # The filter is the attacker's guess, which needs no search.
        task = self.task
        if task.backbone.spaces():
            task = replace(task, backbone=task.backbone.at_first_trial())
        if self.problem.is_inductive:
            task = self.problem.for_testing(task, self.graph)
        return candidate.edge_filter(task)

    def memory_needed(self) -> float:
        own = max(candidates(d)[0].memory(self.graph, False) for d in self.defense.at_extremes())
        return max(b.memory_needed(self.graph) for b in self.task.backbone.at_extremes()) + own

    def settled_defense(self) -> Defense:
        return self.trained[0] if undecided(self.defense) or self._searches else self.defense

    def candidate_defenses(self) -> list[Defense]:
        """Its grid, with any other setting as the search on the clean graph chose it."""
        searched = {name: getattr(self.trained[0], name) for name in self.defense.spaces()}
        return candidates(self.defense.searched_at(searched))

    @property
    def reads_edges(self) -> bool:
        declared = self.defense.traits.reads_edges
        return bool(self.task.backbone.at_extremes()[1].hops) if declared is None else declared

    @property
    def reweighs(self) -> bool:
        return self.task.backbone.reweighs or self.defense.traits.reweighs

    @property
    def may_memorise(self) -> bool:
        return self.defense.traits.memorises and not self.problem.is_inductive

    @property
    def is_randomised(self) -> bool:
        return self.defense.traits.randomised

    def certificate(self) -> Certificate | None:
        return candidates(self.defense)[0].certificate()

    def proof(self, perturbation: Perturbation | None = None) -> Proof | None:
        defense, fit = self.trained
        if not (certificate := defense.certificate()):
            return None
        task = self.test_task(perturbation or Flips.of())
        return Proof(certificate, task, fit, np.arange(task.graphs[0].num_nodes))

    @cached_property
    def _x(self) -> Features:
        return Features(self.graph.features, 1, self.device)

    @cached_property
    def _relax(self) -> Relaxation:
        return self.trained[0].relaxation(self.clean_test_task, self.trained[1])

    def tuning_candidates(self) -> int:
        return len(candidates(self.defense)) if self.defense.traits.grid_in_relaxation else 1

    @cached_property
    def _relax_candidates(self) -> list[Relaxation]:
        if self.tuning_candidates() == 1:
            return [self._relax]
        found, chosen = [], self.trained[0]
        for candidate in bar(self.candidate_defenses(), "candidates"):
            with suppress(Unsupported):  # `tune` leaves it out too
                _, fit = self.trained if candidate == chosen else self.trained_under(candidate)
                found.append(candidate.relaxation(self.settled_task, fit))
        return found

    def unrolled(self, edge_index: Tensor, edge_weight: Tensor, steps: int, draw: int) -> Tensor:
        """With the defense's operator and its `loss`. Whatever else `fit` does is left out."""
        if self.problem.is_inductive:
            raise Skipped("training on one graph and testing on another cannot be unrolled")
        graph = WeightedGraph.of(edge_index, edge_weight, self.graph.num_nodes)
        task = self.settled_task
        network = task.network(f"unrolled {draw}")
        relax = self._relax_candidates[draw % len(self._relax_candidates)]
        return unrolled(task, network, self._x, relax(graph), steps, self.trained[0].loss)

    def _relaxation(self) -> RelaxedModel:
        if not self.reads_edges:
            raise Skipped("this model ignores edges, so it has no gradient to attack")
        cannot_adapt = Skipped(
            f"{type(self.defense).__name__} has no `relaxation` or `edge_filter`, so no attack "
            "can adapt to it. Define one, or use attack.adaptive=false"
        )
        if self.defense.traits.no_transfer:
            raise cannot_adapt  # before a training that may take hours
        x, relax, size = self._x, self._relax, self.graph.num_nodes
        network = self.trained[1].channel.network.requires_grad_(False)

        def logits(edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            return network(x, relax(WeightedGraph.of(edge_index, edge_weight, size)))[0]

        # A defense may leave the clean graph alone, so this is tried on a perturbed one.
        if isinstance(relax, PlainRelaxation) and type(self.defense) is not NoDefense:
            with suppress(Skipped):
                if self._is_real(logits, Flips.scrambling(self.graph)):
                    return logits
            raise cannot_adapt
        return logits

    @property
    def rewires_by_features(self) -> bool:
        return not self.defense.traits.ignores_features

    def _near(
        self, perturbation: Perturbation, nodes: np.ndarray, *, relaxed: bool
    ) -> FeatureModel:
        """If not `relaxed`, the operator is the real one, and has no gradient."""
        (defense, fit), task = self.trained, self.test_task(perturbation)
        network, size = fit.channel.network.requires_grad_(False), task.graphs[0].num_nodes
        real = Features(task.graphs[0].features, 1, self.device)
        if relaxed:
            relax = defense.relaxation(task, fit)
        else:
            operator = defense.propagation(task).to(self.device)
            operator.load_state_dict(fit.channel.propagation.state_dict())

        def logits(rows: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            x = RelaxedFeatures(real, nodes, rows)
            if not relaxed:
                return network(x, operator)[0]
            graph = WeightedGraph.of(edge_index, edge_weight, size)
            return network(x, relax(replace(graph, features=x)))[0]

        return logits

    @cached_property
    def relaxes_features(self) -> bool:
        """Whether its relaxation is real on another graph, and not only its operator."""
        flips, node = Flips.scrambling(self.graph), np.arange(1)
        rows = torch.as_tensor(self.graph.features[node].toarray(), device=self.device)
        if reason := self.defense.traits.no_transfer:
            raise Skipped(reason)
        if self.is_randomised:
            return True
        with self.trained[1].channel.network.without_ties():
            real = self.predict(flips).logits
            for relaxed in (True, False):
                with suppress(Skipped):
                    model = partial(self._near(flips, node, relaxed=relaxed), rows)
                    if agree(on_whole_edges(model, flips.apply(self.graph), self.device), real):
                        return relaxed
        raise Skipped(
            f"{type(self.defense).__name__} predicts in another way than through its operator, so "
            "no attack can adapt to it. Define `relaxation`, or use attack.adaptive=false"
        )

    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        return self._near(perturbation, nodes, relaxed=self.relaxes_features)

    def _is_real(self, relaxed: RelaxedModel, flips: Flips) -> bool:
        if super()._is_real(relaxed, flips):
            return True
        # Rounding breaks the ties in Graph-U-Net's pooling, so it may keep every node for this.
        with self.trained[1].channel.network.without_ties():
            theirs = on_whole_edges(relaxed, flips.apply(self.graph), self.device)
            return agree(theirs, self.predict(flips).logits)

    def choose_targets(self, count: int, seed: int) -> list[int]:
        """With the undefended backbone under the paper's protocol, whatever this one's is.

        One borderline node changes a dozen targets, so this is done on the CPU, always in one way.
        """
        pool = self.split.test
        if self.task.protocol.target_pool == "homophilous":
            pool = pool[homophilous(self.graph)[pool]]
        task = self.problem.task(self.task.backbone.at_first_trial(), seed=seed, all_rows=True)
        logits = DefendedVictim(self.problem, NoDefense(), task).refit(Flips.of()).logits
        return self._targets_by(logits, pool, count, seed)

    def on_targets(
        self,
        targets: Sequence[int],
        flips: Sequence[Flips],
        *,
        evasion: bool,
        grouped: bool = False,
    ) -> tuple[list[TargetOutcome], dict[str, Any]]:
        if evasion:
            return super().on_targets(targets, flips, evasion=True)
        if self._searches:
            victim, chosen = self._settled_for(tuning_flips(flips, self.tuning))
            return TargetTrainings(victim, targets, flips).run(grouped=grouped)[0], chosen
        return TargetTrainings(self, targets, flips).run(grouped=grouped)
