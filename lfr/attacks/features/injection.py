"""Attacks that add nodes, and join them to the test nodes (as in GRB; Zheng et al., 2021)."""

from abc import ABC
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field

from lfr.attacks.base import Adversary, AttackContext, GlobalAttack
from lfr.attacks.features.ascent import AscentSettings, FeatureAscent, ascent_work, is_scoring_epoch
from lfr.attacks.features.wiring import Wiring
from lfr.attacks.gradient import PAIR_BYTES, Goal, gradients
from lfr.attacks.losses import logit_margins, stakes
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, Graph
from lfr.core.settings import Count
from lfr.core.work import NS, SERIAL, Size, VictimWork, Work
from lfr.models.reweighting import holding_reweighting
from lfr.problems import ProblemInstance
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.threats import Injection, Mode, Threat
from lfr.threats.features import Columns, InjectionThreat

#: Edges move every so many epochs, until this part of the search is done.
REWIRING_EVERY, REWIRING_UNTIL = 3, 0.8
#: The largest published injection has 1,500 nodes.
MOST_NODES = 100_000


class InjectionBudget(Adversary):
    """What an injection and its suite have in common."""

    mode: Mode = "evasion"
    nodes: Annotated[int, Field(ge=1, le=MOST_NODES)] = 60  # how many are added
    edges: Count = 20  # of each
    #: The most binary features that a new node has at 1. `real`: as many as any real node.
    ones: Count | Literal["real"] = "real"

    @property
    def level(self) -> float:
        return self.nodes

    def stated_threat(self, problem: ProblemInstance) -> Threat:
        limits = f"{self.edges} edges each"
        if self.ones != "real":
            limits += f", attack.ones={self.ones}"
        return Threat("injection", self.mode, "attack.nodes", self.nodes, self.local_budget, limits)

    def at_rate(self, rate: float, graph: Graph) -> Self:
        """With that share of the graph's nodes, rounded down."""
        if not (nodes := int(rate * graph.num_nodes + 1e-9)):
            raise InputError(f"{rate:g} of {graph.num_nodes} nodes is no node. Raise the rate.")
        return self.model_copy(update={"nodes": nodes})


class InjectionAttack(InjectionBudget, GlobalAttack, ABC):
    """It returns an `Injection`. Every feature is within its column's range."""

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> InjectionThreat:
        if not problem.graph.has_features:
            raise Skipped("this graph has no features, so a model cannot take a new node")
        if problem.joinable:
            raise Skipped("this graph's nodes have types, and a new node would have none")
        x, columns = problem.graph.features, Columns.of(problem.graph.features)
        edges = min(self.edges, len(problem.split.test))
        return InjectionThreat(
            self.mode,
            self.nodes * edges,
            local_budgets=super().threat_model(problem).local_budgets,
            columns=columns,
            nodes=self.nodes,
            edges=edges,
            targets=problem.split.test,
            ones=int(columns.ones(x).max()) if self.ones == "real" else self.ones,
        )

    def memory_needed(self, context: AttackContext, model: float) -> float:
        pairs = self.nodes * min(self.edges, len(context.split.test))
        entries = self.nodes * context.graph.num_features
        return super().memory_needed(context, model) + 200 * pairs + 30 * entries


def _copies(context: AttackContext, threat: InjectionThreat, nodes: np.ndarray) -> np.ndarray:
    """Those nodes' features [K, F], without the ones that are too many."""
    rows, columns = context.graph.features[nodes].toarray(), threat.columns
    ones = (columns.binary & (rows == columns.high)).cumsum(1)
    return np.where(columns.binary & (ones > threat.ones), columns.low, rows)


class RandomInjection(InjectionAttack):
    """The control: copies of random nodes, joined to random test nodes."""

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return 20 * NS * size.test_nodes * size.graph.num_features * SERIAL

    def perturb(self, context: AttackContext) -> Injection:
        threat, rng = self.threat_model(context.problem), generator(context.seed, "injection")
        wiring = Wiring(context, threat, rng)
        wiring.fill()
        nodes = rng.integers(context.graph.num_nodes, size=self.nodes)
        return Injection(_copies(context, threat, nodes), wiring.pairs)


class PGDInjection(AscentSettings, InjectionAttack):
    """Gradient ascent on the new nodes' features, while their edges move to where they harm more.

    Each step meets the defense as it is on the latest whole graph, with its filter and neighbours.
    """

    block_size: Count = 20_000  # the pairs that are candidates for an edge at one time
    epochs: Count = 100  # steps of ascent

    def memory_needed(self, context: AttackContext, model: float) -> float:
        pairs = context.graph.num_edges + self.block_size + self.nodes * self.edges
        return model + PAIR_BYTES * pairs + 100 * self.nodes * context.graph.num_features

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return self.epochs * ascent_work(size, victim, self.nodes)

    def _start(self, context: AttackContext, threat: InjectionThreat, wiring: Wiring) -> np.ndarray:
        """Joins each new node to weak nodes that lean to one wrong class, and copies one of it."""
        problem, degrees = context.problem, context.graph.degrees
        outputs, labels = context.victim.logits(Flips.of()), torch.as_tensor(problem.labels())
        logits = problem.logits(outputs)
        margins = logit_margins(logits, labels).numpy()
        effort = margins * np.sqrt(degrees[threat.targets] + 1)
        effort = effort / stakes(logits, labels, problem.metric).numpy()
        weakest = np.argsort(np.where(margins > 0, effort, np.inf), kind="stable")
        rivals = logits.scatter(1, labels[:, None], -torch.inf).argmax(1).numpy()
        weakest = weakest[: max(1, (margins > 0).sum())]
        wanted = wiring.deal(threat.targets[weakest], rivals[weakest])
        surest = outputs.softmax(1).topk(min(20, len(outputs)), 0).indices.numpy()
        return _copies(
            context, threat, surest[wiring.rng.integers(len(surest), size=self.nodes), wanted]
        )

    @reusing_memory()
    def perturb(self, context: AttackContext) -> Injection:
        threat, victim, device = self.threat_model(context.problem), context.victim, context.device
        goal, columns = Goal(context, self.loss), threat.columns
        wiring = Wiring(context, threat, generator(context.seed, "injection"))
        start = self._start(context, threat, wiring)
        new = np.arange(self.nodes) + context.graph.num_nodes
        limits = columns, (columns.low, columns.high), threat.ones
        ascent = FeatureAscent(0 * start + columns.low, start, *limits, per_row=True, device=device)
        best = Injection(start, wiring.pairs)
        merit, model = goal.real(best), victim.near(best, new)
        for epoch in bar(range(self.epochs), "injection"):
            rows, done = ascent.relaxed(), epoch / self.epochs
            rewires = epoch % REWIRING_EVERY == REWIRING_EVERY - 1 and done < REWIRING_UNTIL
            tried = wiring.candidates(self.block_size if rewires else 0)
            edges, weights, shares = wiring.weighted(tried, device)
            with holding_reweighting(not self.through_reweighting):
                harm = goal.on(model(rows, edges, weights), done)
            of_rows, of_shares = gradients(harm, rows, shares)
            ascent.step(of_rows, self.step_size, done)
            if rewires:
                wiring.move(tried, of_shares.nan_to_num(0, 0, 0).cpu().numpy(), done)
            made = Injection(ascent.rounded(), wiring.pairs)
            if rewires or victim.profile.rewires_by_features:
                model = victim.near(made, new)
            is_scored = is_scoring_epoch(epoch, self.epochs, after=1 / 2)
            if is_scored and (found := goal.real(made)) > merit:
                best, merit = made, found
        return best
