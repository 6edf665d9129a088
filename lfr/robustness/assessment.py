"""The one way to a number: run an attack, check it against its threat, score the real model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.attacks import Attack, AttackContext, NoAttack
from lfr.core.errors import InputError
from lfr.core.metrics import Metric, check_classes, score
from lfr.robustness.certificates import Bound
from lfr.robustness.victim import TargetOutcome, Victim, edge_counts
from lfr.runtime.cache import Arrays
from lfr.runtime.progress import Checkpoint
from lfr.runtime.resources import require_memory
from lfr.threats import Attacked, Mode, Perturbation

#: Given how to compute an attack's arrays, returns them, perhaps from an earlier time.
Keep = Callable[[Callable[[], Arrays]], Arrays]
#: Stored rows hold these words.
MEMORISED = "it trained on these very nodes, and may have memorised their clean graph"


@dataclass(frozen=True)
class Assessment:
    attacked: Attacked
    metric: Metric
    accuracy: float  # that metric, on the test items or on the targets
    val_accuracy: float
    logits: Tensor  # [N, C]; or [targets, C], each on its own graph
    chosen: dict[str, Any]
    edge_counts: list[dict[str, Any]]  # for each attacked graph
    notes: list[str]
    seconds: float  # of scoring
    outcomes: list[TargetOutcome] = field(default_factory=list)
    bound: Bound | None = None  # if the defense has a certificate, and there is an attack

    @property
    def certified(self) -> float | None:
        """A proven lower bound on the metric, under every attack within this one's budgets."""
        return self.bound.certified if self.bound else None


def _context(victim: Victim, attack: Attack, seed: int, checkpoint: Checkpoint) -> AttackContext:
    context = AttackContext(victim.problem, seed, victim.device, checkpoint)
    known = victim.undefended() if attack.victim == "undefended" else victim
    what = f"{type(attack).__name__} on {victim.graph.num_nodes} nodes"
    require_memory(attack.memory_needed(context, known.memory_needed()), victim.device, what)
    if attack.victim and attack.needs_gradient and attack.needs_edge_gradient:
        known.relaxed()  # which trains it, or says at once why it cannot be followed
    evaded = victim.edge_filter(attack.filter_to_evade())
    local = attack.threat_model(victim.problem).local_budgets
    return replace(
        context, evaded=evaded, known=known if attack.victim else None, local_budgets=local
    )


def _checked(attack: Attack, victim: Victim, attacked: Attacked) -> Attacked:
    name = type(attack).__name__
    for flips, target in zip_longest(attacked.flips, attacked.targets):
        if not isinstance(flips, Perturbation):
            raise InputError(f"{name} returned a {type(flips).__name__}. Return Flips.of(pairs).")
        if broken := attack.threat_model(victim.problem, target).violation(flips, victim.graph):
            raise InputError(f"{name} {broken}. Correct it.")
    return attacked


def find_flips(
    victim: Victim,
    attack: Attack,
    *,
    seed: int = 0,
    targets: Sequence[int] = (),
    keep: Keep = lambda compute: compute(),
    checkpoint: Checkpoint | None = None,
) -> Attacked:
    """The attack's flips, within its threat model. Without `targets`, the victim chooses them."""

    def compute() -> Arrays:
        context = _context(victim, attack, seed, checkpoint or Checkpoint())
        started, nodes = time.perf_counter(), [*targets]
        if attack.target_count and not nodes:
            nodes = victim.choose_targets(attack.target_count, seed)
        attacked = Attacked(attack.run(context, nodes), nodes, time.perf_counter() - started)
        return _checked(attack, victim, attacked).as_arrays()

    return _checked(attack, victim, Attacked.from_arrays(keep(compute)))


def _shortfalls(attack: Attack, victim: Victim, attacked: Attacked) -> list[str]:
    """Where the attack could not do all that its settings ask."""
    notes, graph, targets = [], victim.graph, attacked.targets
    made = [
        (len(flips), attack.threat_model(victim.problem, target).budget or 0)
        for flips, target in zip_longest(attacked.flips, targets)
    ]
    if len(targets) < attack.target_count:
        notes.append(f"only {len(targets)} correct test nodes for {attack.target_count} targets")
    if isolated := int((graph.degrees[targets] == 0).sum()):
        notes.append(f"{isolated} target(s) of degree 0")
    short = sum(count < budget for count, budget in made)
    if short and targets:
        notes.append(f"no allowed flip left for {short} target(s)")
    # On a collection, an attack on a model leaves the training graphs and the lost ones alone.
    elif short and (graph.batch is None or not attack.victim):
        notes.append(f"only {made[0][0]} of {made[0][1]} flips were made")
    return notes


def score_flips(
    victim: Victim, attack: Attack, attacked: Attacked, mode: Mode | None = None
) -> Assessment:
    """`attacked` may have been found on another victim. `mode` replaces the attack's own."""
    evasion = (mode or attack.threat_model(victim.problem).mode) == "evasion"
    notes, started = _shortfalls(attack, victim, attacked), time.perf_counter()
    metric, outcomes = victim.problem.metric, list[TargetOutcome]()
    if attacked.targets:
        outcomes, chosen = victim.on_targets(
            attacked.targets, attacked.by_target, evasion=evasion, grouped=attack.groups_targets
        )
        logits = torch.tensor([outcome["logits"] for outcome in outcomes])
        labels = victim.graph.labels[attacked.targets]
        check_classes(metric, labels, "targets'")
        figure, counts = float(score(metric, logits, torch.as_tensor(labels))), outcomes
        validation = float(np.mean([outcome["val_accuracy"] for outcome in outcomes]))
    else:
        (flips,) = attacked.flips
        prediction = victim.predict(flips) if evasion else victim.refit(flips)
        logits = prediction.logits[: victim.graph.num_nodes]  # without any injected nodes
        chosen, validation = prediction.chosen, prediction.val_accuracy
        figure, notes = victim.problem.score(logits), [*notes, *prediction.notes]
        counts = [edge_counts(victim.graph, flips, prediction.kept_edges)]
    bound = None
    if victim.certifier and not isinstance(attack, NoAttack):
        each = zip_longest(attacked.flips, attacked.targets)
        threats = [attack.threat_model(victim.problem, target) for _, target in each]
        bound = victim.certifier.assess(threats, attacked, logits, figure, evasion=evasion)
    if evasion and victim.may_memorise:
        notes.append(MEMORISED)
    seconds = time.perf_counter() - started
    return Assessment(
        attacked,
        metric,
        figure,
        validation,
        logits,
        chosen,
        counts,
        notes,
        seconds,
        outcomes,
        bound,
    )


def assess(victim: Victim, attack: Attack, **options: Any) -> Assessment:
    """Run `attack` with the options of `find_flips`, and score the real victim on the real graph.

    Raises `InputError` if the attack breaks its threat model, and `Skipped` if it cannot meet this
    victim, as an adaptive attack cannot without a relaxation.
    """
    return score_flips(victim, attack, find_flips(victim, attack, **options))
