"""The one way to a number: run an attack, check its budget, and score the real model."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lfr.attacks import Attack, AttackContext, GlobalAttack, TargetedAttack
from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph
from lfr.core.metrics import Metric, check_classes, score
from lfr.robustness.threat import Threat, check_budget, check_held_out, check_insertions
from lfr.robustness.victim import TargetOutcome, Victim, edge_counts
from lfr.runtime.cache import Arrays
from lfr.runtime.progress import bar
from lfr.runtime.resources import require_memory

#: Given how to compute an attack's arrays, returns them, perhaps from an earlier time.
Keep = Callable[[Callable[[], Arrays]], Arrays]


def _afresh(compute: Callable[[], Arrays]) -> Arrays:
    return compute()


@dataclass(frozen=True)
class Attacked:
    flips: list[Flips]  # one for each target, or one in all
    targets: list[int]  # empty for a global attack
    seconds: float  # what it took when it was computed

    def as_arrays(self) -> Arrays:
        switched = [np.insert(f.features, 0, index, axis=1) for index, f in enumerate(self.flips)]
        features = {"features": np.concatenate(switched)} if any(map(len, switched)) else {}
        return features | {
            "pairs": np.concatenate([flips.pairs for flips in self.flips]).astype(np.int32),
            "counts": np.array([len(flips.pairs) for flips in self.flips]),
            "targets": np.array(self.targets, np.int64),
            "seconds": np.array(self.seconds),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        parts = np.split(arrays["pairs"], np.cumsum(arrays["counts"])[:-1])
        switched = arrays.get("features", np.zeros((0, 3), np.int64))  # whose, node, feature
        flips = [Flips(part, switched[switched[:, 0] == i, 1:]) for i, part in enumerate(parts)]
        return cls(flips, arrays["targets"].tolist(), float(arrays["seconds"]))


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


def _context(victim: Victim, attack: Attack, threat: Threat) -> AttackContext:
    context = AttackContext(
        victim.problem,
        threat.seed,
        victim.device,
        threat.checkpoint,
        threat.insertable(),
    )
    known = victim.undefended() if attack.victim == "undefended" else victim
    what = f"{type(attack).__name__} on {victim.graph.num_nodes} nodes"
    require_memory(attack.memory_needed(context, known.memory_needed()), victim.device, what)
    if not attack.victim:
        return context
    return replace(
        context,
        victim=known.relaxed() if attack.needs_gradient else None,
        predict=lambda flips: known.predict(flips).logits,
        unrolled=known.unrolled,
        defense=known.settled_defense(),
        tuning_candidates=known.tuning_candidates(),
    )


def _check(attack: Attack, victim: Victim, attacked: Attacked) -> Attacked:
    for flips, target in zip_longest(attacked.flips, attacked.targets):
        check_budget(attack, victim.graph, flips, target)
        check_held_out(attack, victim.problem, flips)
    return attacked


def find_flips(victim: Victim, attack: Attack, threat: Threat, keep: Keep = _afresh) -> Attacked:
    """The attack's flips, within its budget."""

    def compute() -> Arrays:
        context, started = _context(victim, attack, threat), time.perf_counter()
        if isinstance(attack, TargetedAttack):
            targets = list(threat.targets or victim.choose_targets(attack.targets, threat.seed))
            attacker = attack.attacker(context)
            flips = [attacker(target) for target in bar(targets, "attacking targets")]
        elif isinstance(attack, GlobalAttack):
            targets, flips = [], [attack.perturb(context)]
        else:
            raise InputError("An attack must subclass GlobalAttack or TargetedAttack.")
        attacked = _check(attack, victim, Attacked(flips, targets, time.perf_counter() - started))
        for own in flips:
            check_insertions(attack, context, own)
        return attacked.as_arrays()

    # Once more, for flips that were kept before anything checked them.
    return _check(attack, victim, Attacked.from_arrays(keep(compute)))


def _shortfalls(attack: Attack, graph: Graph, attacked: Attacked) -> list[str]:
    """Where the attack could not do all that its settings ask."""
    notes = []
    if isinstance(attack, TargetedAttack):
        targets = attacked.targets
        if len(targets) < attack.targets:
            notes.append(f"only {len(targets)} correct test nodes for {attack.targets} targets")
        if isolated := int((graph.degrees[targets] == 0).sum()):
            notes.append(f"{isolated} target(s) of degree 0")
        made = zip(targets, attacked.flips, strict=True)
        if short := sum(len(flips) < attack.budget_for(graph, node) for node, flips in made):
            notes.append(f"no allowed flip left for {short} target(s)")
    elif graph.batch is not None and attack.victim:
        pass  # It leaves the training graphs alone, and any test graph that is wrong already.
    elif isinstance(attack, GlobalAttack) and len(attacked.flips[0]) < (attack.budget(graph) or 0):
        notes.append(f"only {len(attacked.flips[0])} of {attack.budget(graph)} flips were made")
    return notes


def assess(
    victim: Victim, attack: Attack, threat: Threat | None = None, keep: Keep = _afresh
) -> Assessment:
    """Run `attack`, check its budget, and score the real victim on the real, discrete graph.

    Raises `InputError` if the attack breaks its budget, and `Skipped` if it cannot meet this
    victim, as an adaptive attack cannot without a relaxation.
    """
    threat = threat or Threat()
    return score_flips(victim, attack, threat, find_flips(victim, attack, threat, keep))


def score_flips(victim: Victim, attack: Attack, threat: Threat, attacked: Attacked) -> Assessment:
    """`attacked` comes from `find_flips`, perhaps for another victim on the same graph."""
    evasion = attack.evasion if threat.evasion is None else threat.evasion
    notes, started = _shortfalls(attack, victim.graph, attacked), time.perf_counter()
    metric = victim.problem.metric
    if attacked.targets:
        outcomes, chosen = victim.on_targets(attacked.targets, attacked.flips, evasion=evasion)
        logits = torch.tensor([outcome["logits"] for outcome in outcomes])
        labels = victim.graph.labels[attacked.targets]
        check_classes(metric, labels, "targets'")
        return Assessment(
            attacked,
            metric,
            float(score(metric, logits, torch.as_tensor(labels))),
            float(np.mean([outcome["val_accuracy"] for outcome in outcomes])),
            logits,
            chosen,
            outcomes,
            notes,
            time.perf_counter() - started,
            outcomes,
        )
    (flips,) = attacked.flips
    prediction = victim.predict(flips) if evasion else victim.refit(flips)
    return Assessment(
        attacked,
        metric,
        victim.problem.score(prediction.logits),
        prediction.val_accuracy,
        prediction.logits,
        prediction.chosen,
        [edge_counts(victim.graph, flips, prediction.kept_edges)],
        [*notes, *prediction.notes],
        time.perf_counter() - started,
    )
