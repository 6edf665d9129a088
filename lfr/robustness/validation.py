"""How `auto` settings are judged: on the validation items, clean or attacked."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lfr.attacks import Attack, Precomputed, Published
from lfr.attacks.base import Adversary
from lfr.core.errors import InputError, Skipped
from lfr.defenses import Defense
from lfr.defenses.sampling import SEED
from lfr.defenses.tuning import undecided
from lfr.models import Backbone
from lfr.problems import ProblemInstance
from lfr.robustness.assessment import find_flips, score_flips
from lfr.robustness.suite import BaseSuite
from lfr.robustness.victim import Victim
from lfr.runtime.randomness import generator
from lfr.training import Task

TRIALS = 20


@dataclass(frozen=True)
class Tuning:
    """How a victim chooses its `auto` settings.

    Attributes:
        trials: The trainings of a search.
        attack: Trials are scored under its evasion of the validation items; or on the clean ones.
        targets: Whose flips are in the graph that a targeted poisoning is tuned on.
    """

    trials: int = TRIALS
    attack: Adversary | None = None
    targets: Literal["all", "first"] = "all"

    def __post_init__(self) -> None:
        if not isinstance(self.trials, int | np.integer) or self.trials < 1:
            raise InputError(f"trials={self.trials} is not valid: it should be 1 or more.")
        if isinstance(self.attack, Precomputed | Published):
            raise InputError(
                "A file's flips were not made for the validation nodes, and may depend on test "
                "labels, so they cannot judge a trial. Tune on the clean validation nodes."
            )
        if not isinstance(self.attack, Attack | BaseSuite | None):
            raise InputError("Give an attack from lfr.attacks to judge the trials, such as PGD().")

    def searches(self, backbone: Backbone, defense: Defense) -> bool:
        """Whether there is more to choose than a grid on the clean validation items."""
        return bool(backbone.spaces() or defense.spaces() or (self.attack and undecided(defense)))


def validation_problem(problem: ProblemInstance, task: Task) -> ProblemInstance:
    """The problem that scores the validation items. Its graph has the task's labels alone."""
    graph, split = task.validation or (task.graphs[0], problem.split)
    validation = replace(problem, graph=graph, split=replace(split, test=split.val))
    joinable = problem.joinable
    if not (task.validation and joinable):
        return validation
    nodes = np.setdiff1d(np.arange(problem.graph.num_nodes), problem.split.test)
    return replace(validation, joinable=lambda u, v: joinable(nodes[u], nodes[v]))


def _targets(victim: Victim, count: int) -> list[int]:
    """Random targets, the same for each trial. The classes take turns unless accuracy counts."""
    if not count:
        return []
    nodes = generator(SEED, "validation targets").permutation(victim.problem.split.test)
    if victim.problem.metric != "accuracy":
        labels = victim.problem.graph.labels[nodes]
        turns = [(labels[:place] == label).sum() for place, label in enumerate(labels)]
        nodes = nodes[np.argsort(turns, kind="stable")]
    return nodes[:count].tolist()


def judges(victim: Victim, adversary: Adversary) -> list[Attack]:
    """The attacks that may judge a trial: this one, or a suite's with the adaptive ones first."""
    if isinstance(adversary, Attack):
        return [adversary]
    assert isinstance(adversary, BaseSuite)
    members = [member for member in adversary.members(victim) if not member.source]
    members.sort(key=lambda member: ("adaptive", "transferred", "control").index(member.kind))
    return [member.attack for member in members]


def attacked_score(victim: Victim, adversary: Adversary) -> float:
    """The score on a `validation_problem`, under the first of the `judges` that can run."""

    def under(attack: Attack) -> float:
        targets = _targets(victim, attack.target_count)
        attacked = find_flips(victim, attack, seed=SEED, targets=targets)
        return score_flips(victim, attack, attacked, "evasion").accuracy

    *preferred, last = judges(victim, adversary)
    for attack in preferred:
        with suppress(Skipped):
            return under(attack)
    return under(last)
