"""From each prediction's radius to a proven lower bound on a metric, under one threat model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.metrics import loss_weights
from lfr.problems.node import NodeInstance
from lfr.threats import Attacked, ThreatModel
from lfr.threats.certificate import Certificate
from lfr.threats.features import FeatureThreat
from lfr.threats.local import flips_at

if TYPE_CHECKING:
    from lfr.robustness.victim import Victim


@dataclass(frozen=True)
class Bound:
    """`certified` is None if the threat is not covered; `statement` then says why."""

    certified: float | None
    statement: str
    confidence: float | None = None


def _uncovered(victim: "Victim", threat: ThreatModel, *, evasion: bool) -> str:
    if not isinstance(victim.problem, NodeInstance):
        return "it is about the classes of nodes"
    if not evasion:
        return "under poisoning the graph that it trains on has changed"
    if isinstance(threat, FeatureThreat) or threat.features:
        return "it covers no change of the features"
    if victim.flips_change_features:
        return "`prepare` computes features from the edges, and it covers no change of those"
    if threat.injects:
        return "it covers no injected nodes"
    if victim.problem.metric not in ("accuracy", "balanced_accuracy"):
        return f"it bounds the accuracy and the balanced accuracy, and not {victim.problem.metric}"
    return ""


def _most_lost(costs: np.ndarray, stakes: np.ndarray, budget: int) -> float:
    """A knapsack. With equal stakes it is a prefix of the costs; otherwise its last item is cut."""
    order = np.argsort(costs / stakes, kind="stable")
    costs, stakes = costs[order], stakes[order]
    left = budget - costs.cumsum() + costs  # before each item
    shares = np.where(costs > 0, left / costs.clip(min=1), 1).clip(0, 1)
    return float(stakes @ (shares if np.ptp(stakes) > 1e-6 else shares // 1)) if len(costs) else 0.0


class Certifier:
    """For one victim. The radii are computed once for each set of local budgets."""

    def __init__(self, victim: "Victim", certificate: Certificate) -> None:
        self._victim, self._certificate = victim, certificate
        self._radii: dict[bytes, np.ndarray] = {}

    @cached_property
    def predicted(self) -> np.ndarray:
        return self._victim.clean_logits().argmax(1).numpy()

    def radii(self, nodes: np.ndarray, local: np.ndarray | None) -> np.ndarray:
        key = nodes.tobytes() + (b"" if local is None else local.tobytes())
        if key not in self._radii:
            proof = self._victim.proof()
            assert proof
            radii = proof.radii(nodes, local)
            if radii.shape != nodes.shape or np.isnan(radii).any():
                raise InputError("A certificate's `radii` must return a number for each node.")
            self._radii[key] = radii
        return self._radii[key]

    def bound(
        self, threat: ThreatModel, nodes: np.ndarray, budgets: np.ndarray | int, *, evasion: bool
    ) -> Bound:
        """`budgets` is one for all `nodes`; or [n], if each is attacked on a graph of its own."""
        victim, certificate, local = self._victim, self._certificate, threat.local_budgets
        if reason := _uncovered(victim, threat, evasion=evasion):
            return Bound(None, f"none: {reason}")
        labels = victim.graph.labels[nodes]
        costs = np.floor(self.radii(nodes, local)).clip(min=-1) + 1
        right = self.predicted[nodes] == labels
        stakes = loss_weights(victim.problem.metric, labels).astype(float)
        limit = budgets
        if local is not None and certificate.separable:
            limit = np.minimum(budgets, local[nodes])
        at_risk = right & (costs <= limit)
        lost = stakes[at_risk].sum()
        if certificate.separable and isinstance(budgets, int):
            lost = _most_lost(costs[at_risk], stakes[at_risk], budgets)
        figure = max(0.0, float((stakes[right].sum() - lost) / stakes.sum()))
        return Bound(figure, certificate.covers, certificate.confidence)

    def check(
        self, threat: ThreatModel, nodes: np.ndarray, flips: np.ndarray, logits: Tensor
    ) -> None:
        """Raises if a node's prediction, by `logits` [n, C], changed within its radius."""
        radii = self.radii(nodes, threat.local_budgets)
        changed = logits.argmax(1).numpy() != self.predicted[nodes]
        if (broken := changed & (flips <= radii)).any():
            place = broken.argmax()
            raise InputError(
                f"The defense's certificate is wrong: it proves that node {nodes[place]} survives "
                f"{radii[place]:g} flips, and {flips[place]} turned it. Correct its `radii`."
            )

    def assess(
        self,
        threats: list[ThreatModel],
        attacked: Attacked,
        logits: Tensor,
        figure: float,
        *,
        evasion: bool,
    ) -> Bound:
        """For an attack that left these `logits` and this `figure`. Each change has its threat."""
        budgets = [
            len(made) if t.budget is None else t.budget
            for t, made in zip(threats, attacked.flips, strict=True)
        ]
        nodes = np.array(attacked.targets) if attacked.targets else self._victim.split.test
        bound = self.bound(
            threats[0],
            nodes,
            np.array(budgets) if attacked.targets else int(budgets[0]),
            evasion=evasion,
        )
        if bound.certified is None or bound.confidence is not None:
            return bound
        flips = np.array([len(made) for made in attacked.flips])
        if not attacked.targets:
            own = flips_at(attacked.flips[0].pairs, self._victim.graph.num_nodes)[nodes]
            flips = own if self._certificate.separable else flips.repeat(len(nodes))
            logits = logits[nodes]
        self.check(threats[0], nodes, flips, logits)
        if figure < bound.certified - 1e-6:
            raise InputError(
                f"The defense's certificate is wrong: it proves {bound.certified:.4f}, and an "
                f"attack left {figure:.4f}. If one flip can turn two nodes, it is not `separable`."
            )
        return bound
