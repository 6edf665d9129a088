"""The one way to a number: run an attack, check it against its threat, score the real model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.attacks import Attack, AttackContext, NoAttack
from lfr.core.caveats import Caveat
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.core.metrics import Metric, check_classes, score
from lfr.problems import ProblemInstance
from lfr.robustness.certificates import Bound, certified_bound
from lfr.robustness.victim import NoRelaxation, TargetOutcome, Victim, edge_counts
from lfr.robustness.warnings import above_certificate, one_class
from lfr.runtime.cache import Arrays
from lfr.runtime.progress import Checkpoint
from lfr.runtime.resources import require_memory
from lfr.threats import Attacked, Injection, Mode, Perturbation, ThreatModel

#: Given how to compute an attack's arrays, returns them, perhaps from an earlier time.
Keep = Callable[[Callable[[], Arrays]], Arrays]


@dataclass(frozen=True)
class Assessment:
    """What one attack did to the real model."""

    attacked: Attacked
    metric: Metric
    accuracy: float  # that metric, on the test items or on the targets
    val_accuracy: float
    logits: Tensor  # [N, C]; or [targets, C], each on its own graph
    chosen: dict[str, Any]
    edge_counts: list[dict[str, Any]]  # for each attacked graph
    seconds: float = 0.0  # of scoring
    warnings: Sequence[Caveat] = ()
    shortfalls: Sequence[Caveat] = ()
    remarks: Sequence[Caveat] = ()
    outcomes: list[TargetOutcome] = field(default_factory=list)
    bound: Bound | None = None  # if the defense has a certificate, and there is an attack

    @property
    def certified(self) -> float | None:
        """A proven lower bound on the metric, under every attack within this one's budgets."""
        return self.bound.certified if self.bound else None

    @property
    def proven(self) -> float | None:
        """`certified`, unless its proof is statistical."""
        return self.certified if self.bound and self.bound.confidence is None else None


def _context(victim: Victim, attack: Attack, seed: int, checkpoint: Checkpoint) -> AttackContext:
    context = AttackContext(victim.problem, seed, victim.device, checkpoint)
    known = victim.undefended() if attack.victim == "undefended" else victim
    what = f"{type(attack).__name__} on {victim.problem.graph.num_nodes} nodes"
    require_memory(attack.memory_needed(context, known.profile.memory), victim.device, what)
    if attack.victim and attack.needs_gradient and attack.needs_edge_gradient:
        known.relaxed()  # which trains it, or says at once why it cannot be followed
    evaded = victim.profile.edge_filter(attack.filter_to_evade())
    local = attack.threat_model(victim.problem).local_budgets
    return replace(
        context, evaded=evaded, known=known if attack.victim else None, local_budgets=local
    )


def _threat_models(attack: Attack, victim: Victim, attacked: Attacked) -> list[ThreatModel]:
    """The threat model of each of its perturbations."""
    if not attacked.targets:
        return [attack.threat_model(victim.problem)]
    return [attack.threat_model(victim.problem, target) for target in attacked.targets]


def _checked(attack: Attack, victim: Victim, attacked: Attacked) -> Attacked:
    name = type(attack).__name__
    for flips, threat in zip(attacked.flips, _threat_models(attack, victim, attacked), strict=True):
        if not isinstance(flips, Perturbation):
            raise InputError(f"{name} returned a {type(flips).__name__}. Return Flips.of(pairs).")
        if broken := threat.violation(flips, victim.problem.graph):
            raise InputError(f"{name} {broken}. Correct it.")
    return attacked


def _without_a_relaxation(attack: Attack) -> str:
    """What lets this attack run against a defense that it cannot follow."""
    transferring = attack.model_copy(update={"adaptive": False})
    if "adaptive" in type(attack).model_fields and transferring.victim == "undefended":
        return "use attack.adaptive=false"
    advice = f'let `victim` of {type(attack).__name__} return "undefended"'
    if attack.needs_gradient:
        advice += ". If it calls only `victim.logits`, give its class `needs_gradient = False`"
    return advice


def find_flips(
    victim: Victim,
    attack: Attack,
    *,
    seed: int = 0,
    targets: Sequence[int] = (),
    keep: Keep = lambda compute: compute(),
    checkpoint: Checkpoint | None = None,
    start: Flips | None = None,
) -> Attacked:
    """The attack's flips, within its threat model. Without `targets`, the victim chooses them."""

    def compute() -> Arrays:
        context = replace(_context(victim, attack, seed, checkpoint or Checkpoint()), start=start)
        started = time.perf_counter()
        nodes = [*targets]
        if attack.target_count and not nodes:
            nodes = victim.choose_targets(attack.target_count, seed)
        flips = attack.run(context, nodes)
        attacked = Attacked(
            flips, nodes, time.perf_counter() - started, context.counts.get("moves")
        )
        return _checked(attack, victim, attacked).as_arrays()

    try:
        arrays = keep(compute)
    except NoRelaxation as reason:
        raise Skipped(f"{reason}, or {_without_a_relaxation(attack)}") from None
    return _checked(attack, victim, Attacked.from_arrays(arrays))


def _shortfalls(attack: Attack, victim: Victim, attacked: Attacked) -> list[Caveat]:
    """Where the attack could not do all that its settings ask."""
    targets = attacked.targets
    made = [len(flips) for flips in attacked.flips]
    budgets = [threat.budget or 0 for threat in _threat_models(attack, victim, attacked)]
    short = sum(count < budget for count, budget in zip(made, budgets, strict=True))
    shortfalls = []
    if len(targets) < attack.target_count:
        shortfalls.append(Caveat.of("few_targets", found=len(targets), asked=attack.target_count))
    if short and targets:
        shortfalls.append(Caveat.of("blocked_targets", count=short))
    # On a collection, an attack on a model leaves the training graphs and the lost ones alone.
    elif short and (victim.problem.graph.batch is None or not attack.victim):
        shortfalls.append(Caveat.of("few_flips", made=made[0], budget=budgets[0]))
    return shortfalls


def _require_poison(problem: ProblemInstance, attacked: Attacked) -> None:
    """A model that trained on clean data was evaded, whatever the command called it."""
    nodes = problem.trained_on
    if nodes is None or not any(map(len, attacked.flips)):
        return
    clean = problem.graph.subgraph(nodes).digest
    if all(flips.apply(problem.graph).subgraph(nodes).digest == clean for flips in attacked.flips):
        raise Skipped(
            "this attack changed nothing that the model trains on, so it is no poisoning. "
            "Use attack.mode=evasion"
        )


def _on_targets(victim: Victim, attack: Attack, attacked: Attacked, *, evasion: bool) -> Assessment:
    targets = attacked.targets
    outcomes, chosen = victim.on_targets(
        targets, attacked.by_target, evasion=evasion, grouped=attack.groups_targets
    )
    logits = torch.tensor([outcome["logits"] for outcome in outcomes])
    labels = victim.problem.graph.labels[targets]
    metric = victim.problem.metric
    check_classes(metric, labels, "targets'")
    isolated = int((victim.problem.graph.degrees[targets] == 0).sum())
    return Assessment(
        attacked,
        metric,
        accuracy=float(score(metric, logits, torch.as_tensor(labels))),
        val_accuracy=float(np.mean([outcome["val_accuracy"] for outcome in outcomes])),
        logits=logits,
        chosen=chosen,
        edge_counts=outcomes,
        outcomes=outcomes,
        remarks=[Caveat.of("isolated_targets", count=isolated)] if isolated else [],
    )


def _on_test_items(victim: Victim, attacked: Attacked, *, evasion: bool) -> Assessment:
    (flips,) = attacked.flips
    prediction = victim.predict(flips) if evasion else victim.refit(flips)
    logits = prediction.logits
    if isinstance(flips, Injection):
        logits = logits[: victim.problem.graph.num_nodes]
    return Assessment(
        attacked,
        victim.problem.metric,
        accuracy=victim.problem.score(logits),
        val_accuracy=prediction.val_accuracy,
        logits=logits,
        chosen=prediction.chosen,
        edge_counts=[edge_counts(victim.problem.graph, flips, prediction.kept_edges)],
        remarks=[Caveat.of("remark", text=note) for note in prediction.notes],
    )


def _predicts_one_class(victim: Victim, result: Assessment) -> list[Caveat]:
    if result.metric == "roc_auc":  # it ranks the items, whichever class wins
        return []
    if result.outcomes:  # the targets alone may agree by chance
        is_constant = all(outcome.get("one_class") for outcome in result.outcomes)
        return [Caveat("one_class")] if is_constant else []
    predicted = victim.problem.logits(result.logits).argmax(1).numpy()
    return one_class(predicted, victim.problem.labels())


def score_flips(
    victim: Victim, attack: Attack, attacked: Attacked, mode: Mode | None = None
) -> Assessment:
    """Score the real victim under flips that may be another's. `mode` replaces the attack's."""
    evasion = (mode or attack.threat_model(victim.problem).mode) == "evasion"
    started = time.perf_counter()
    if not evasion:
        _require_poison(victim.problem, attacked)
    if attacked.targets:
        result = _on_targets(victim, attack, attacked, evasion=evasion)
    else:
        result = _on_test_items(victim, attacked, evasion=evasion)
    if victim.profile.certificate and not isinstance(attack, NoAttack):
        threats = _threat_models(attack, victim, attacked)
        bound = certified_bound(
            victim, threats, attacked, result.logits, result.accuracy, evasion=evasion
        )
        result = replace(result, bound=bound)
    warnings = _predicts_one_class(victim, result)
    warnings += above_certificate(result.accuracy, result.proven)
    if evasion and victim.profile.may_memorise:
        warnings.append(Caveat("memorised"))
    return replace(
        result,
        warnings=warnings,
        shortfalls=_shortfalls(attack, victim, attacked),
        seconds=time.perf_counter() - started,
    )


def assess(victim: Victim, attack: Attack, **options: Any) -> Assessment:
    """Run `attack` with the options of `find_flips`, and score the real victim on the real graph.

    Raises `InputError` if the attack breaks its threat model, and `Skipped` if it cannot run on
    this victim, as an adaptive attack cannot without a relaxation.
    """
    return score_flips(victim, attack, find_flips(victim, attack, **options))
