"""A backbone under a defense, as a victim."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import FeatureModel, RelaxedModel
from lfr.attacks.targets import homophilous
from lfr.core.errors import Skipped, Unsupported
from lfr.core.graph import Flips, Graph, PairTest
from lfr.defenses import Defense, NoDefense
from lfr.defenses.base import PlainRelaxation, Relaxation, trained_operator
from lfr.defenses.sampling import SEED
from lfr.defenses.tuning import (
    Trial,
    Tuner,
    candidates,
    chosen_settings,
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
from lfr.robustness.victim import (
    NoRelaxation,
    Prediction,
    TargetOutcome,
    Victim,
    correct_targets,
    on_whole_edges,
)
from lfr.runtime.progress import Checkpoint, bar
from lfr.threats import Perturbation
from lfr.threats.certificate import Proof
from lfr.threats.profile import Profile
from lfr.training import Fit, Task
from lfr.training.unrolled import unrolled

#: Given a defense, its graph and how to run a search, returns the trials, perhaps from memory.
KeepTrials = Callable[[Defense, Graph, Callable[[Checkpoint], list[Trial]]], list[Trial]]


class DefendedVictim(Victim):
    """A backbone under a defense. Nothing is trained until it is needed.

    Args:
        problem: On the clean graph.
        defense: Perhaps with settings at `auto`.
        task: The problem's, with the backbone as it was asked for.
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
        self.defense = defense
        self.task = task
        self._tuning = tuning or Tuning()
        self._keep_trials = keep_trials
        self._settle = settle
        self._stack = stack
        self._searches = self._tuning.searches(task.backbone, defense)
        #: If the task is `watched`: what `refit` has trained, as long as its perturbation lives.
        self.refits = WeakKeyDictionary[Perturbation, tuple[Task, Defense, Fit]]()

    @cached_property
    def profile(self) -> Profile:
        graph = self.problem.graph
        backbones = self.task.backbone.at_extremes()
        defenses = [candidates(defense)[0] for defense in self.defense.at_extremes()]
        inputs = self.defense.traits.inputs
        under_attack = self.defense.traits.under_attack
        options = candidates(self.defense)
        return Profile(
            defense=self.defense,
            certificate=options[0].certificate(),
            memory=max(backbone.memory_needed(graph) for backbone in backbones)
            + max(defense.memory(graph, False) for defense in defenses),
            edge_filter=self._edge_filter,
            reads_edges=bool(
                backbones[1].hops if inputs.reads_edges is None else inputs.reads_edges
            ),
            rewires_by_features=not inputs.ignores_features,
            reweighs=self.task.backbone.reweighs or under_attack.reweighs,
            randomised=under_attack.randomised,
            may_memorise=under_attack.memorises and not self.problem.is_inductive,
            unrolled_candidates=len(options) if under_attack.grid_in_relaxation else 1,
        )

    def _edge_filter(self, which: str) -> PairTest | None:
        candidate = evaded_candidate(self.defense, which)
        if not candidate:
            return None
        # The filter is the attacker's guess, which needs no search.
        task = self.task.sharing(backbone=self.task.backbone.at_first_trial())
        if self.problem.is_inductive:
            task = self.problem.for_testing(task, self.problem.graph)
        return candidate.edge_filter(task)

    @cached_property
    def _undefended(self) -> "DefendedVictim":
        return DefendedVictim(
            self.problem, NoDefense(), self.task, tuning=self._tuning, keep_trials=self._keep_trials
        )

    def undefended(self) -> Victim:
        return self if type(self.defense) is NoDefense else self._undefended

    # Choosing the settings.

    def _searched(self, perturbation: Perturbation) -> tuple[Backbone, Defense]:
        """What a search chooses on the graph with this perturbation. A grid alone stays `auto`."""
        if not self._searches:
            return self.task.backbone, self.defense
        tuner = Tuner(self.task.backbone, self.defense, self._tuning.trials)
        given = self._tuning_task(perturbation) if len(perturbation) else self.task
        judge = partial(self._judged, replace(given, seed=SEED))
        graph = perturbation.apply(self.problem.graph)
        return tuner.best(self._keep_trials(self.defense, graph, partial(tuner.search, judge)))

    def _judged(
        self, given: Task, backbone: Backbone, defense: Defense, checkpoint: Checkpoint
    ) -> float:
        task = replace(given, backbone=backbone, checkpoint=checkpoint)
        if not self._tuning.attack:
            return merit(defense, fitted(defense, task))
        victim = DefendedVictim(validation_problem(self.problem, task), defense, task)
        return attacked_score(victim, self._tuning.attack) + defense.traits.training.bonus

    def _tuning_task(self, perturbation: Perturbation) -> Task:
        task = self.problem.for_training(self.task, [perturbation.apply(self.problem.graph)])
        # All targets' flips are too many to update a spectrum for, so theirs is solved once.
        if task.spectra.near and self._tuning.targets == "all":
            task = replace(task, spectra=copy(task.spectra))
            task.spectra.near = None
        return task

    @cached_property
    def _searched_on_clean(self) -> tuple[Backbone, Defense]:
        return self._searched(Flips.of())

    @property
    def _settled_task(self) -> Task:
        """`task`, with the backbone of the `trained` model."""
        if not self.task.backbone.spaces():
            return self.task
        return replace(self.task, backbone=self._searched_on_clean[0])

    def chosen(self, defense: Defense, backbone: Backbone | None = None) -> dict[str, Any]:
        """What each `auto` became in these settings. The backbone is by default the trained one."""
        settled = (backbone or self._settled_task.backbone, defense)
        return chosen_settings((self.task.backbone, self.defense), settled)

    def _grid(self) -> list[Defense]:
        """The defense's grid, with any other setting as the search on the clean graph chose it."""
        searched = {name: getattr(self.trained[0], name) for name in self.defense.spaces()}
        return candidates(self.defense.searched_at(searched))

    def defenses(self) -> list[Defense]:
        grid = self._grid()
        return grid if len(grid) == 1 else sorted(grid, key=lambda other: other != self.trained[0])

    # Training and predicting.

    @cached_property
    def trained(self) -> tuple[Defense, Fit]:
        """The settled defense and its training on the clean graph, with the scored weights."""
        defense = self._searched_on_clean[1] if self._searches else self._settle(self.defense)
        return tune(defense, self._settled_task.for_transfer())

    def keep_progress_in(self, checkpoint: Checkpoint) -> None:
        """Choose where the trainings on attacked graphs keep their progress from now on."""
        self.task = replace(self.task, checkpoint=checkpoint)

    def _test_task(self, perturbation: Perturbation, task: Task | None = None) -> Task:
        graph = perturbation.apply(self.problem.graph)
        task = self.problem.for_testing(task or self._settled_task, graph)
        return replace(task, checkpoint=Checkpoint())

    @cached_property
    def clean_test_task(self) -> Task:
        return self._test_task(Flips.of()) if self.problem.is_inductive else self._settled_task

    @cached_property
    def clean_fit(self) -> Fit:
        """The `trained` model, with its logits on the clean graph of the test."""
        defense, fit = self.trained
        return transferred(defense, fit, self.clean_test_task) if self.problem.is_inductive else fit

    @cached_property
    def _clean_logits(self) -> Tensor:
        return self.clean_fit.logits[0]

    def _require_transfer(self) -> None:
        if reason := self.defense.traits.limits.no_transfer:
            raise Skipped(reason)

    def predict(self, perturbation: Perturbation) -> Prediction:
        self._require_transfer()
        defense, fit = self.trained
        fit = transferred(defense, fit, self._test_task(perturbation))
        return Prediction.of(fit, self.chosen(defense))

    def refit(self, perturbation: Perturbation) -> Prediction:
        backbone, defense = self._searched(perturbation)
        task = replace(self.task, backbone=backbone)
        poisoned = self.problem.for_training(task, [perturbation.apply(self.problem.graph)])
        defense, fit = tune(defense, poisoned)
        if task.watched:
            self.refits[perturbation] = poisoned, defense, fit
        if self.problem.is_inductive:
            fit = transferred(defense, fit, self._test_task(perturbation, task))
        return Prediction.of(fit, self.chosen(defense, backbone))

    def _proof(self, perturbation: Perturbation) -> Proof | None:
        defense, fit = self.trained
        certificate = defense.certificate()
        if not certificate:
            return None
        task = self._test_task(perturbation)
        return Proof(certificate, task, fit, np.arange(task.graphs[0].num_nodes))

    def choose_targets(self, count: int, seed: int) -> list[int]:
        """Test nodes that the undefended backbone gets right under the paper's protocol.

        One borderline node changes a dozen targets, so it trains on the CPU, always in one way.
        """
        pool = self.problem.split.test
        if self.task.protocol.target_pool == "homophilous":
            pool = pool[homophilous(self.problem.graph)[pool]]
        task = self.problem.task(self.task.backbone.at_first_trial(), seed=seed, all_rows=True)
        logits = DefendedVictim(self.problem, NoDefense(), task).refit(Flips.of()).logits
        return correct_targets(self.problem, logits, pool, count, seed)

    def on_targets(
        self,
        targets: Sequence[int],
        flips: Sequence[Flips],
        *,
        evasion: bool,
        grouped: bool = False,
    ) -> tuple[list[TargetOutcome], dict[str, Any]]:
        """Under poisoning the settings are chosen once, on one graph, for all the targets."""
        if evasion:
            return super().on_targets(targets, flips, evasion=True)
        tuned_on = tuning_flips(flips, self._tuning)
        backbone, defense = self._searched(tuned_on)
        if undecided(defense):
            stage = "target0" if self._tuning.targets == "first" else "targets"
            checkpoint = self.task.checkpoint.child(stage)
            defense, _ = tune(defense, replace(self._tuning_task(tuned_on), checkpoint=checkpoint))
        task = self.task.sharing(backbone=backbone)
        trainings = TargetTrainings(self.problem, defense, task, targets, flips)
        outcomes = trainings.run(grouped=grouped, stack=self._stack(defense))
        return outcomes, self.chosen(defense, backbone)

    # Relaxing.

    @cached_property
    def _x(self) -> Features:
        return Features(self.problem.graph.features, 1, self.device)

    @cached_property
    def _relax(self) -> Relaxation:
        defense, fit = self.trained
        return defense.relaxation(self.clean_test_task, fit)

    @cached_property
    def _relax_candidates(self) -> list[Relaxation]:
        if self.profile.unrolled_candidates == 1:
            return [self._relax]
        relaxations = []
        for candidate in bar(self._grid(), "candidates"):
            with suppress(Unsupported):  # `tune` leaves it out too
                chosen, fit = self.trained
                if candidate != chosen:
                    fit = fitted(candidate, self._settled_task.for_transfer())
                relaxations.append(candidate.relaxation(self._settled_task, fit))
        return relaxations

    def unrolled(self, edge_index: Tensor, edge_weight: Tensor, steps: int, draw: int) -> Tensor:
        """The training has the defense's operator and its `loss`, and nothing else of its `fit`."""
        if self.problem.is_inductive:
            raise Skipped("training on one graph and testing on another cannot be unrolled")
        graph = WeightedGraph.of(edge_index, edge_weight, self.problem.graph.num_nodes)
        task = self._settled_task
        network = task.network(f"unrolled {draw}")
        relax = self._relax_candidates[draw % len(self._relax_candidates)]
        return unrolled(task, network, self._x, relax(graph), steps, self.trained[0].loss)

    def _relaxation(self) -> RelaxedModel:
        if not self.profile.reads_edges:
            raise Skipped("this model ignores edges, so it has no gradient to attack")
        cannot_adapt = NoRelaxation(
            f"{type(self.defense).__name__} has no `relaxation` or `edge_filter`, so no attack "
            "can adapt to it. Define one of them or `purify`"
        )
        if self.defense.traits.limits.no_transfer:
            raise cannot_adapt  # before a training that may take hours
        network = self.trained[1].channel.network.requires_grad_(False)

        def logits(edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            graph = WeightedGraph.of(edge_index, edge_weight, self.problem.graph.num_nodes)
            return network(self._x, self._relax(graph))[0]

        # A defense may leave the clean graph alone, so this is tried on a perturbed one.
        if isinstance(self._relax, PlainRelaxation) and type(self.defense) is not NoDefense:
            with suppress(Skipped):
                if self._is_real(logits, Flips.scrambling(self.problem.graph)):
                    return logits
            raise cannot_adapt
        return logits

    def _queries(self) -> Callable[[Flips], Tensor]:
        from lfr.robustness.queries import Queries  # noqa: PLC0415  Numba is slow to import.

        graph, scored = self.problem.graph, self.problem.split.test
        fit = self.trained[1]
        backbone = fit.backbone or self._settled_task.backbone
        return Queries(graph, scored, backbone, fit.channel.network, self._relax, self.device)

    def _is_real(self, relaxed: RelaxedModel, flips: Flips) -> bool:
        return super()._is_real(relaxed, flips) or self._is_real_without_ties(relaxed, flips)

    def _is_real_without_ties(self, relaxed: RelaxedModel, flips: Flips) -> bool:
        """Rounding breaks the ties in Graph-U-Net's pooling, so it may keep every node for this."""
        with self.trained[1].channel.network.without_ties():
            logits = on_whole_edges(relaxed, flips.apply(self.problem.graph), self.device)
            return agree(logits, self.predict(flips).logits)

    def _near(
        self, perturbation: Perturbation, nodes: np.ndarray, *, relaxed: bool
    ) -> FeatureModel:
        """If not `relaxed`, the operator is the real one, and has no gradient."""
        defense, fit = self.trained
        task = self._test_task(perturbation)
        network = fit.channel.network.requires_grad_(False)
        real = Features(task.graphs[0].features, 1, self.device)
        if relaxed:
            relax = defense.relaxation(task, fit)
        else:
            operator = trained_operator(defense, fit, task)

        def logits(rows: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
            x = RelaxedFeatures(real, nodes, rows)
            if not relaxed:
                return network(x, operator)[0]
            graph = WeightedGraph.of(edge_index, edge_weight, task.graphs[0].num_nodes)
            return network(x, relax(replace(graph, features=x)))[0]

        return logits

    @cached_property
    def relaxes_features(self) -> bool:
        """Whether its relaxation is real on another graph, and not only its operator."""
        self._require_transfer()
        if self.profile.randomised:
            return True
        flips = Flips.scrambling(self.problem.graph)
        node = np.arange(1)
        rows = torch.as_tensor(self.problem.graph.features[node].toarray(), device=self.device)
        for relaxed in (True, False):
            with suppress(Skipped):
                model = partial(self._near(flips, node, relaxed=relaxed), rows)
                if self._is_real_without_ties(model, flips):
                    return relaxed
        self.predict(flips)  # if it cannot predict there at all, this says why
        raise NoRelaxation(
            f"{type(self.defense).__name__} predicts in another way than through its operator, so "
            "no attack can adapt to it. Define `relaxation`"
        )

    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        return self._near(perturbation, nodes, relaxed=self.relaxes_features)
