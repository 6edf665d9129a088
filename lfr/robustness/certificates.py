"""From each prediction's radius to a proven lower bound on a metric, under one threat model."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.metrics import loss_weights
from lfr.problems.node import NodeInstance
from lfr.robustness.victim import Victim
from lfr.threats import Attacked, ThreatModel
from lfr.threats.certificate import Proof
from lfr.threats.features import FeatureThreat
from lfr.threats.local import flips_at


@dataclass(frozen=True)
class Bound:
    """A proven lower bound. If the threat is not covered it is None, and `statement` says why."""

    certified: float | None
    statement: str
    confidence: float | None = None


def _uncovered(victim: Victim, threat: ThreatModel, *, evasion: bool) -> str:
    """Why no certificate covers this threat. It is empty if one may."""
    if not isinstance(victim.problem, NodeInstance):
        return "it is about the classes of nodes"
    if not evasion:
        return "under poisoning the graph that it trains on has changed"
    if isinstance(threat, FeatureThreat) or threat.features:
        return "it covers no change of the features"
    if threat.injects:
        return "it covers no injected nodes"
    if victim.problem.metric not in ("accuracy", "balanced_accuracy"):
        return f"it bounds the accuracy and the balanced accuracy, and not {victim.problem.metric}"
    return ""


def _most_lost(costs: np.ndarray, stakes: np.ndarray, budget: int) -> float:
    """A knapsack. With equal stakes it is a prefix of the costs; otherwise its last item is cut."""
    if not len(costs):
        return 0.0
    order = np.argsort(costs / stakes, kind="stable")
    costs, stakes = costs[order], stakes[order]
    left = budget - costs.cumsum() + costs  # before each item
    taken = np.where(costs > 0, left / costs.clip(min=1), 1).clip(0, 1)
    return float(stakes @ (taken if np.ptp(stakes) > 1e-6 else taken // 1))


def _lower_bound(
    victim: Victim,
    proof: Proof,
    nodes: np.ndarray,
    budgets: np.ndarray | int,
    local: np.ndarray | None,
) -> float:
    """`budgets` is one for all `nodes`; or [n], if each is attacked on a graph of its own."""
    labels = victim.problem.graph.labels[nodes]
    costs = np.floor(proof.radii(nodes, local)).clip(min=-1) + 1
    right = victim.logits()[nodes].argmax(1).numpy() == labels
    stakes = loss_weights(victim.problem.metric, labels).astype(float)
    separable = proof.certificate.separable
    limit = np.minimum(budgets, local[nodes]) if separable and local is not None else budgets
    at_risk = right & (costs <= limit)
    lost = stakes[at_risk].sum()
    if separable and isinstance(budgets, int):
        lost = _most_lost(costs[at_risk], stakes[at_risk], budgets)
    return max(0.0, float((stakes[right].sum() - lost) / stakes.sum()))


def _check_radii(
    victim: Victim, proof: Proof, attacked: Attacked, logits: Tensor, local: np.ndarray | None
) -> None:
    """Raise if the attack, which left these `logits`, changed a prediction within its radius."""
    nodes = np.array(attacked.targets) if attacked.targets else victim.problem.split.test
    flips = np.array([len(made) for made in attacked.flips])
    if not attacked.targets:
        at_nodes = flips_at(attacked.flips[0].pairs, victim.problem.graph.num_nodes)[nodes]
        flips = at_nodes if proof.certificate.separable else flips.repeat(len(nodes))
        logits = logits[nodes]
    radii = proof.radii(nodes, local)
    broken = (logits.argmax(1) != victim.logits()[nodes].argmax(1)).numpy() & (flips <= radii)
    if broken.any():
        place = broken.argmax()
        raise InputError(
            f"The defense's certificate is wrong: it proves that node {nodes[place]} survives "
            f"{radii[place]:g} flips, and {flips[place]} changed its class. Correct its `radii`."
        )


def certified_bound(
    victim: Victim,
    threats: list[ThreatModel],
    attacked: Attacked,
    logits: Tensor,
    accuracy: float,
    *,
    evasion: bool,
) -> Bound:
    """The bound within an attack's budgets, checked against the `logits` and `accuracy` it left.

    The victim has a certificate, and each perturbation has its threat.
    """
    if reason := _uncovered(victim, threats[0], evasion=evasion):
        return Bound(None, f"none: {reason}")
    proof = victim.proof()
    assert proof
    local = threats[0].local_budgets
    budgets = [
        len(made) if threat.budget is None else threat.budget
        for threat, made in zip(threats, attacked.flips, strict=True)
    ]
    if attacked.targets:
        certified = _lower_bound(
            victim, proof, np.array(attacked.targets), np.array(budgets), local
        )
    else:
        certified = _lower_bound(victim, proof, victim.problem.split.test, int(budgets[0]), local)
    if proof.certificate.confidence is None:
        _check_radii(victim, proof, attacked, logits, local)
        if accuracy < certified - 1e-6:
            raise InputError(
                f"The defense's certificate is wrong: it proves {certified:.4f}, and an attack "
                f"reached {accuracy:.4f}. If one flip can make two nodes wrong, it is not "
                "`separable`."
            )
    return Bound(certified, proof.certificate.covers, proof.certificate.confidence)
