"""Auditing a few nodes of a large graph on the part of it that can reach them.

That part has the nodes within the model's hops of the targets, and a few partners with the nodes
around them. A new edge joins only targets, their neighbours and partners. So whatever an attack
does, the targets have the logits that they have in the whole graph.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from lfr.adapters import subgraphs
from lfr.adapters.graph import InputGraph
from lfr.adapters.scored import ScoredNodes
from lfr.core.graph import Flips
from lfr.modules.attributes import with_kept_edges
from lfr.modules.new_edges import Choice
from lfr.modules.runner import ModuleRunner
from lfr.problems import ProblemInstance
from lfr.problems.node import NodeInstance
from lfr.robustness.audit import Items
from lfr.robustness.suite import Member
from lfr.threats import Perturbation

#: A smaller graph is attacked as a whole.
LARGE = 10_000
#: About so many nodes are partners.
PARTNERS = 64


@dataclass(frozen=True, eq=False)
class _NearTargets(NodeInstance):
    whole_edges: int = 0

    @property
    def exposed(self) -> np.ndarray:
        return self.split.test

    @cached_property
    def exposed_edges(self) -> int:
        return self.whole_edges


def _partners(runner: ModuleRunner, given: InputGraph, targets: np.ndarray) -> np.ndarray:
    """For each class, the nodes that would pull a neighbour most towards it.

    They are sure of that class, in the graph or without any edge. Half of them also have few
    neighbours, as many layers divide a message by its sender's degree.
    """
    everyone = np.arange(given.graph.num_nodes)
    if given.joinable:
        joins = [given.joinable(np.full_like(everyone, target), everyone) for target in targets]
        everyone = everyone[np.any(joins, axis=0)]
    sample = runner.sample
    no_edges = with_kept_edges(sample, torch.zeros(sample.edge_index.shape[1], dtype=torch.bool))
    views = torch.stack([runner.sample_logits, runner.tried(no_edges)]).cpu()[:, everyone]
    leads = (views - views.mean(2, keepdim=True)).nan_to_num(0)  # [2, n, C]
    degrees = torch.as_tensor(given.graph.degrees[everyone])[:, None]
    pulls = torch.cat([leads, leads / (degrees + 1).sqrt()])
    count = min(max(1, PARTNERS // (len(pulls) * pulls.shape[2])), len(everyone))
    return np.unique(everyone[pulls.topk(count, 1).indices.numpy()])


class Neighbourhood(ScoredNodes):
    """The part `inside` of the `whole` graph, in which new edges may join the nodes `may_join`.

    Both are masks over the whole graph's nodes. `runner` has the model on the whole graph.
    """

    def __init__(
        self,
        whole: ScoredNodes,
        runner: ModuleRunner,
        hops: int,
        inside: np.ndarray,
        may_join: np.ndarray,
    ) -> None:
        self.whole = whole
        self.hops = hops
        self._on_whole = runner
        self.whole_nodes = np.flatnonzero(inside)
        self._may_join = may_join[inside]
        part = whole.given.part(inside)
        super().__init__(part, self.whole_nodes.searchsorted(whole.nodes))
        self.runner = runner.on(part.data)
        if not len(part.split.train) or not len(part.split.val):  # a surrogate needs some labels
            part.split = replace(part.split, train=self.nodes, val=self.nodes)
        self.notes = [
            *whole.notes,
            f"The attacks worked on {len(self.whole_nodes)} nodes: those near the targets, and "
            f"near a few others. New edges could join {self._may_join.sum()} of them.",
        ]

    @classmethod
    def around(cls, whole: ScoredNodes, runner: ModuleRunner, hops: int) -> "Neighbourhood | None":
        """None where it would save little."""
        graph = whole.given.graph
        targets = whole.nodes
        size = graph.num_nodes
        ends = np.ascontiguousarray(graph.edges.T)
        if size < LARGE or not hops:
            return None
        inside = subgraphs.within(ends, size, targets, hops)
        if 2 * inside.sum() > size:
            return None
        partners = _partners(runner, whole.given, targets)
        inside |= subgraphs.within(ends, size, partners, max(1, hops - 1))
        may_join = subgraphs.within(ends, size, targets, 1)
        may_join[partners] = True
        return cls(whole, runner, hops, inside, may_join) if 2 * inside.sum() <= size else None

    def problem(self, runner: ModuleRunner, metric: str) -> tuple[ProblemInstance, Items]:
        problem, items = super().problem(runner, metric)

        def joinable(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            allowed = self._may_join[u] & self._may_join[v]
            return allowed & self.given.joinable(u, v) if self.given.joinable else allowed

        edges = self.whole.given.graph.num_edges
        near = _NearTargets(problem.graph, problem.split, problem.metric, edges, joinable=joinable)
        names = pd.DataFrame({"node": self.whole_nodes[problem.split.test]})
        return near, replace(items, names=names)

    def fitted(self, member: Member, problem: ProblemInstance) -> Member:
        """Its rate is a share of the whole graph's edges. It gets no more flips than fit here."""
        edges = problem.exposed_edges
        most = min(problem.graph.num_edges, int(self._may_join.sum()) ** 2 // 2)
        flips = min(int(member.rate * edges + 1e-9), most)
        return replace(member, attack=member.attack.at_rate(flips / edges, problem.graph))

    def in_whole_graph(self, pairs: np.ndarray) -> Flips:
        return Flips(self.whole_nodes[pairs])

    def agrees(self, flips: Perturbation, choice: Choice) -> bool:
        """Whether the targets have the logits that they have in the whole graph, after `flips`."""
        runner = self._on_whole
        expected = runner.sample_logits
        if len(flips):
            whole_flips = self.in_whole_graph(flips.pairs)
            expected = runner.tried(self.whole.given.flipped(whole_flips, runner.sample, choice))
        try:
            logits = self.runner.tried(self.given.flipped(flips, self.runner.sample, choice))
        except Exception:  # a model that needs the whole graph may fail in any way on a part
            return False
        return subgraphs.same_logits(logits[self.nodes], expected[self.whole.nodes], expected)
