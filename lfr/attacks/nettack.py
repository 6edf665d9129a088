"""Nettack (Zügner et al., 2018): direct, on the target's edges and, if asked, its features."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from lfr.attacks import deeprobust_engine
from lfr.attacks.base import AttackContext, GlobalAttack, SurrogateAttack, TargetedAttack
from lfr.attacks.degree_test import DegreeTest
from lfr.attacks.feature_flips import FeatureFlips
from lfr.attacks.surrogate import Surrogate, surrogate_work
from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph, PairTest
from lfr.core.settings import Count
from lfr.core.work import MS, NS, SERIAL, US, Size, VictimWork, Work
from lfr.numerics.similarity import is_binary
from lfr.problems.base import ProblemInstance
from lfr.runtime.progress import bar
from lfr.threats import Threat, ThreatModel

#: Jin et al. (2020) attack the test nodes of a degree above this.
DEGREE_ABOVE = 10


class FlipScorer:
    """The target's exact surrogate logits [Â′² Z]_u after flipping (u, v), for every v at once.

    With d = degree + 1, Y = D^-½ Z and P = (A + I) Y, they are d_u^-½ Σ P_k / d_k over u and its
    neighbours k. A flip changes only d_u, d_v, Y_u, Y_v and whether v is such a k.
    """

    def __init__(self, graph: Graph, z: np.ndarray) -> None:
        self._graph = graph
        self._adjacency = graph.adjacency.astype(np.float64)
        self._z = z.astype(np.float64)  # [N, C]
        y = self._z * ((graph.degrees + 1.0) ** -0.5)[:, None]
        # [C, N], the layout in which the work on all candidates runs along memory.
        self._y, self._p = y.T.copy(), (self._adjacency @ y + y).T.copy()

    def _propagated(self, u: int, flipped: np.ndarray, d: np.ndarray) -> tuple[np.ndarray, ...]:
        """Y and P [N, C]. They differ from the clean graph's only around the flips."""
        y, p = self._y.copy().T, self._p.copy().T
        changed = np.flatnonzero(flipped)
        for node in (u, *changed):
            moved = self._z[node] / np.sqrt(d[node])
            p[np.append(self._graph.neighbours(node), node)] += moved - y[node]
            y[node] = moved
        p[changed] += np.outer(flipped[changed], y[u])
        p[u] += flipped[changed] @ y[changed]
        return y, p

    def logits(self, target: int, flipped: np.ndarray) -> np.ndarray:
        """[C, N]. `flipped` [N] is +1 where an edge to the target was added, −1 where removed."""
        u, z = target, self._z
        linked = flipped.copy()
        linked[self._graph.neighbours(u)] += 1
        near = np.flatnonzero(linked)
        d = self._graph.degrees + 1 + flipped
        d[u] += flipped.sum()
        y, p = self._propagated(u, flipped, d)
        shared = (1 / d[near]) @ self._adjacency[near]  # Σ 1/d_k over common neighbours of u and v
        total, weight = (1 / d[near]) @ p[near], (1 / d[near]).sum()

        # Insertions. Every term is a multiple of Y_v, of P_v, of Y′_u, or the same for all v.
        d_u, after = d[u] + 1, 1 / (d + 1)
        y_u = z[u] / np.sqrt(d_u)
        growth = np.sqrt(d * after)  # Y′_v / Y_v
        result = y.T * ((growth - 1) * (shared + after) + growth / d_u)
        result += (p + y_u).T * after
        result += (total + (y_u - y[u]) * weight + (p[u] + y_u - y[u]) / d_u)[:, None]
        result /= np.sqrt(d_u)

        if len(near):  # Deletions.
            d_u, d_v = d[u] - 1, d[near, None]
            move_u, move_v = z[u] / np.sqrt(d_u) - y[u], z[near] / np.sqrt(d_v - 1) - y[near]
            others = total - p[near] / d_v + move_u * (weight - 1 / d_v)
            own = (p[u] + move_u - y[near]) / d_u
            result[:, near] = (others + move_v * shared[near, None] + own).T / np.sqrt(d_u)
        return result


def greedy_flips(
    graph: Graph,
    scorer: FlipScorer,
    target: int,
    budget: int,
    *,
    degree_test: bool = True,
    insertable: PairTest | None = None,
    features: FeatureFlips | None = None,
    room: np.ndarray | None = None,
) -> Flips:
    """Up to `budget` times, make the allowed flip that leaves the target the lowest margin.

    `room` [N] holds the local budgets.
    """
    size, label, neighbours = graph.num_nodes, graph.labels[target], graph.neighbours(target)
    degrees, flipped = graph.degrees, np.zeros(size)
    free = insertable(np.full(size, target), np.arange(size)) if insertable else np.ones(size, bool)
    free[neighbours], free[target] = True, False
    chosen, switched = list[tuple[int, int]](), list[tuple[int, int]]()
    switchable = features.unnoticed(target) if features else np.zeros(0, bool)
    for _ in range(budget):
        allowed = free.copy() if room is None else free & (room > 0) & (len(chosen) < room[target])
        allowed[neighbours] &= (degrees[neighbours] > 1) & (degrees[target] > 1)
        if degree_test:  # It depends on a partner's degree alone, so a table serves all of them.
            test, own = DegreeTest(graph.degrees, degrees), degrees[[target]]
            passes = test.passes(own, np.arange(degrees.max() + 1), 1)[degrees]
            passes[neighbours] = test.passes(own, degrees[neighbours], -1)
            allowed &= passes
        if not (allowed.any() or switchable.any()):
            break
        logits = scorer.logits(target, flipped)
        true = logits[label].copy()
        logits[label] = -np.inf
        margins = np.where(allowed, true - logits.max(0), np.inf)
        partner = int(margins.argmin())
        if features:
            current = graph.flip(Flips(np.array(chosen), np.array(switched)))
            feature, margin = features.best(current, target, switchable)
            if margin < margins[partner]:
                switchable[feature] = False
                switched.append((target, feature))
                x = graph.flip(Flips(np.zeros(0), np.array(switched))).features
                scorer = FlipScorer(graph, x @ features.weights)
                continue
        flipped[partner] = change = -1 if partner in neighbours else 1
        degrees[[target, partner]] += change
        free[partner] = False
        chosen.append((target, partner))
    return Flips(np.array(chosen), np.array(switched))


class Nettack(SurrogateAttack, TargetedAttack):
    """`budget` is a number of flips for each target, or `degree` for max(1, its degree)."""

    budget: Count | Literal["degree"] = 1
    degree_test: bool = True  # whether the degrees must still fit the same power law
    features: bool = False  # a flip may also switch one of the target's features

    cpu_only: ClassVar[bool] = True

    @property
    def changes_features(self) -> bool:
        return self.features

    def check(self, graph: Graph) -> None:
        super().check(graph)
        binary = graph.has_features and is_binary(graph.features)
        if self.features and not (binary and self.engine == "native"):
            raise InputError(
                "attack.features=true needs features of 0 and 1, and attack.engine=native. "
                "Leave it out."
            )

    def budget_for(self, graph: Graph, target: int) -> int:
        return max(1, len(graph.neighbours(target))) if self.budget == "degree" else self.budget

    def memory_needed(self, context: AttackContext, model: float) -> float:
        """A model is trained to choose the targets."""
        graph = context.graph
        own = 8 * graph.num_nodes * (10 * graph.num_classes + 30)
        return model + own + 8 * graph.num_features**2 * self.features

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        budget = 2 * size.edges / size.nodes if self.budget == "degree" else self.budget
        per_node = 200 * US if self.engine == "deeprobust" else 40 * NS * size.outputs
        per_feature = 30 * NS if self.features else 0
        flip = MS + size.nodes * per_node + size.graph.features.nnz * per_feature
        choosing = 1.5 * victim.at(size).training.sum()
        return surrogate_work(size) + (choosing + self.targets * budget * flip) * SERIAL

    def attacker(self, context: AttackContext) -> Callable[[int], Flips]:
        graph = context.graph
        surrogate = Surrogate(context)
        scorer = FlipScorer(graph, surrogate.unpropagated(graph))
        weights = surrogate.first.astype(np.float64) @ surrogate.second
        features = FeatureFlips(graph, weights) if self.features else None

        def attack(target: int) -> Flips:
            budget, test = self.budget_for(graph, target), self.degree_test
            if self.engine == "deeprobust":
                return deeprobust_engine.nettack(graph, surrogate, target, budget, degree_test=test)
            return greedy_flips(
                graph,
                scorer,
                target,
                budget,
                degree_test=test,
                insertable=context.insertable,
                features=features,
                room=context.local_budgets,
            )

        return attack


def threat_per_target(threat: Threat, flips: int) -> Threat:
    """That threat, with a budget of so many flips for each target."""
    return replace(threat, level_key="attack.flips", level=flips, limits="for each target")


class JointNettack(SurrogateAttack, GlobalAttack):
    """Nettack on each test node in turn, on one graph, as in Jin et al. (2020).

    A target is attacked on the graph that the earlier ones left. The surrogate is trained once.
    """

    flips: Count = 1  # for each target
    degree_test: bool = True  # whether the degrees must still fit the same power law

    cpu_only: ClassVar[bool] = True

    @property
    def level(self) -> float:
        return self.flips

    def stated_threat(self, problem: ProblemInstance) -> Threat | None:
        threat = super().stated_threat(problem)
        return threat and threat_per_target(threat, self.flips)

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> ThreatModel:
        return replace(super().threat_model(problem), budget=self.flips * len(problem.split.test))

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        targets = np.count_nonzero(size.graph.degrees > DEGREE_ABOVE)
        per_node = 200 * US if self.engine == "deeprobust" else 40 * NS * size.outputs
        flip = MS + size.nodes * per_node
        return surrogate_work(size) + targets * (self.flips + 2) * flip * SERIAL

    def perturb(self, context: AttackContext) -> Flips:
        graph = context.graph
        surrogate = Surrogate(context)
        z = surrogate.unpropagated(graph)
        made = Flips.of()
        for target in bar(context.split.test.tolist(), "attacking targets"):
            if self.engine == "deeprobust":
                flips = deeprobust_engine.nettack(
                    graph, surrogate, target, self.flips, degree_test=self.degree_test
                )
            else:
                flips = greedy_flips(
                    graph,
                    FlipScorer(graph, z),
                    target,
                    self.flips,
                    degree_test=self.degree_test,
                    insertable=context.insertable,
                    room=context.room(made.pairs),
                )
            graph = graph.flip(flips)
            made = Flips.between(context.graph.adjacency, graph.adjacency)
        return made
