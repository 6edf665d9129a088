"""Attacks on the features of existing nodes."""

import json
from abc import ABC
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import field_validator

from lfr.attacks.base import Adversary, AttackContext, GlobalAttack, Rate
from lfr.attacks.features.ascent import AscentSettings, FeatureAscent, ascent_work, is_scoring_epoch
from lfr.attacks.gradient import Goal, gradients
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, Graph
from lfr.core.settings import Count
from lfr.core.work import NS, SERIAL, Size, VictimWork, Work
from lfr.models.reweighting import holding_reweighting
from lfr.problems import ProblemInstance
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.threats import FeatureChange, Mode, Threat
from lfr.threats.features import Columns, FeatureThreat

#: What one entry of the editable rows takes, in all its copies.
ENTRY_BYTES = 90


class FeatureBudget(Adversary):
    """What an attack on features and its suite have in common."""

    mode: Mode = "evasion"
    #: Binary features: the most switches, as a share of the editable nodes' ones. Any other
    #: feature: how far it may move, in its column's standard deviations.
    rate: Rate = 0.1
    editable: Literal["test", "all"] | tuple[str, ...] = "test"  # or the ids of some nodes

    @field_validator("editable", mode="before")
    @classmethod
    def _as_ids(cls, given: Any) -> Any:
        if isinstance(given, str):
            return given
        nodes = np.ravel(given)
        return tuple(map(str, (np.flatnonzero(nodes) if nodes.dtype == bool else nodes).tolist()))

    def effective(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"local_budget"})  # it flips no edge

    @property
    def _where(self) -> str:
        chosen = {"test": "the test", "all": "all"}.get(str(self.editable), "the chosen")
        return f"at {chosen} nodes"

    def stated_threat(self, problem: ProblemInstance) -> Threat:
        editable = self.editable if isinstance(self.editable, str) else json.dumps(self.editable)
        return Threat(
            "features",
            self.mode,
            level=self.rate,
            limits="" if editable == "test" else f"attack.editable={editable}",
            share_of=f"the features {self._where}",
        )

    def _named(self, graph: Graph) -> np.ndarray:
        if unknown := {*self.editable} - {*graph.node_ids.tolist()}:
            raise InputError(
                f"attack.editable names {min(unknown)}, which is no node. Give ids such as "
                f"{graph.node_ids[0]}, or test, or all."
            )
        return np.flatnonzero(np.isin(graph.node_ids, self.editable))

    def check(self, graph: Graph) -> None:
        if isinstance(self.editable, tuple):
            self._named(graph)

    def also_reads(self, graph: Graph) -> dict[str, str]:
        return {"ids": graph.ids_digest} if isinstance(self.editable, tuple) else {}


class FeatureAttack(FeatureBudget, GlobalAttack, ABC):
    """It returns a `FeatureChange`. Every feature stays within its column's range."""

    def _nodes(self, problem: ProblemInstance) -> np.ndarray:
        if isinstance(self.editable, tuple):
            return self._named(problem.graph)
        everyone = np.arange(problem.graph.num_nodes)
        return everyone if self.editable == "all" else np.sort(problem.split.test)

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> FeatureThreat:
        if not problem.graph.has_features:
            raise Skipped("this graph has no features to change")
        x, nodes = problem.graph.features, self._nodes(problem)
        columns = Columns.of(x)
        budget = int(self.rate * columns.ones(x)[nodes].sum() + 1e-9)
        return FeatureThreat(self.mode, budget, columns=columns, nodes=nodes, radius=self.rate)

    def scaled_to(self, problem: ProblemInstance) -> Self:
        return self

    def counted(self, threat: Threat, problem: ProblemInstance) -> Threat:
        model = self.threat_model(problem)
        columns = model.columns
        kinds = ["the {}ones"] if columns.binary.any() else []
        if (columns.spread > 0)[~columns.binary].any():
            kinds.append("each real feature's standard deviation")
        what = " and ".join(kinds) or "the features"
        ones = columns.ones(problem.graph.features)[model.nodes].sum()
        return replace(
            threat,
            share_of=f"{what.format('')} {self._where}",
            budget=model.budget,
            budget_of=f"{what.format(f'{ones} ')}, at {len(model.nodes)} nodes",
        )

    def memory_needed(self, context: AttackContext, model: float) -> float:
        entries = len(self._nodes(context.problem)) * context.graph.num_features
        return super().memory_needed(context, model) + ENTRY_BYTES * entries


class RandomFeatures(FeatureAttack):
    """The control: random switches, and each real feature moved up or down as far as it may."""

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return 20 * NS * size.test_nodes * size.graph.num_features * SERIAL

    def perturb(self, context: AttackContext) -> FeatureChange:
        threat, rng = self.threat_model(context.problem), generator(context.seed, "random features")
        before, binary = context.graph.features[threat.nodes].toarray(), threat.columns.binary
        after = np.where(rng.random(before.shape, np.float32) < 0.5, *threat.bounds(before))
        switched = np.zeros((len(before), binary.sum()), bool)
        switched.flat[rng.choice(switched.size, threat.budget, replace=False)] = True
        after[:, binary] = np.where(
            switched, threat.columns.switched(before)[:, binary], before[:, binary]
        )
        return FeatureChange.of_rows(threat.nodes, before, after)


class FeaturePGD(AscentSettings, FeatureAttack):
    """Projected gradient ascent on the test nodes' loss, through the model and its defense."""

    epochs: Count = 60  # steps of ascent

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return self.epochs * ascent_work(size, victim, size.test_nodes)

    @reusing_memory()
    def perturb(self, context: AttackContext) -> FeatureChange:
        threat, victim, device = self.threat_model(context.problem), context.victim, context.device
        nodes, goal = threat.nodes, Goal(context, self.loss)
        model, before = victim.near(Flips.of(), nodes), context.graph.features[nodes].toarray()
        limits = threat.columns, threat.bounds(before), threat.budget or 0
        ascent = FeatureAscent(before, before, *limits, per_row=False, device=device)
        edges = context.graph.edge_index().to(device)
        weights = torch.ones(edges.shape[1], device=device)
        best = FeatureChange.of_rows(nodes, before, before)
        merit = goal.real(best)
        for epoch in bar(range(self.epochs if self.rate else 0), "feature PGD"):
            rows, done = ascent.relaxed(), epoch / self.epochs
            with holding_reweighting(not self.through_reweighting):
                harm = goal.on(model(rows, edges, weights), done)
            ascent.step(gradients(harm, rows)[0], self.step_size, done)
            is_scored = is_scoring_epoch(epoch, self.epochs, after=2 / 3)
            if is_scored or victim.profile.rewires_by_features:
                change = FeatureChange.of_rows(nodes, before, ascent.rounded())
            if victim.profile.rewires_by_features:
                model = victim.near(change, nodes)
            if is_scored and (found := goal.real(change)) > merit:
                best, merit = change, found
        return best
