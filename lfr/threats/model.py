"""A threat model: when the attacker acts, what may change, and how much."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lfr.core.graph import Graph, PairTest
from lfr.threats.local import flips_at
from lfr.threats.perturbation import Injection, Perturbation

#: Under evasion a perturbation meets a trained model. Under poisoning the model is trained on it.
Mode = Literal["evasion", "poisoning"]


@dataclass(frozen=True)
class Threat:
    """A threat model in plain values, as a result states it. Budgets compare within one threat.

    Attributes:
        changes: What the attacker changes, such as `edges`, `features` or `injection`.
        mode: When the attacker acts.
        level_key: The setting that sizes the budget, along which a curve is drawn.
        level: Its value; None for a budget of another kind, such as one for each target.
        local_budget: The share of its degree that a node may take in flips.
        limits: What else binds the attacker, in words.
        share_of: What a rate is a share of, in words that hold for every split.
        budget: The number of changes that the rate came to. Only a finished result has it.
        budget_of: `share_of`, with the counts of this split.
    """

    changes: str
    mode: Mode
    level_key: str = "attack.rate"
    level: float | None = None
    local_budget: float | None = None
    limits: str = ""
    share_of: str = "the edges"
    budget: int | None = None
    budget_of: str = ""


@dataclass(frozen=True, eq=False)
class ThreatModel:
    """A figure under a perturbation that breaks these rules would pass for one that keeps them.

    Attributes:
        mode: When the attacker acts.
        budget: The most changes in all, or None for any number.
        graph_budgets: [G], the most flips in each graph of a collection.
        local_budgets: [N], the most flips at each node.
        may_insert: The pairs that a new edge may join, or None for all.
        features: Whether features may change too.
        injects: Whether nodes may be added too.
    """

    mode: Mode
    budget: int | None = None
    graph_budgets: np.ndarray | None = None
    local_budgets: np.ndarray | None = None
    may_insert: PairTest | None = None
    features: bool = False
    injects: bool = False

    def violation(self, perturbation: Perturbation, graph: Graph) -> str:
        """The first rule that it breaks, as what the attack did; or "" if it keeps them all."""
        if perturbation.changes not in ("edges", "features", "injection"):
            return f"changed {perturbation.changes}, which its threat model does not allow"
        pairs, size = perturbation.pairs, graph.num_nodes
        if isinstance(perturbation, Injection):
            if not self.injects:
                return "added nodes, which its threat model does not allow"
            size += perturbation.x.shape[0]
        if len(pairs) and not 0 <= pairs.min() <= pairs.max() < size:
            return f"flipped a node outside 0 to {size - 1}"
        if self.budget is not None and len(perturbation) > self.budget:
            return f"made {len(perturbation)} flips, over its budget of {self.budget}"
        if len(perturbation.features) and not self.features:
            return "changed features, though its `changes_features` is false"
        if self.local_budgets is not None:
            made = flips_at(pairs, size)[: graph.num_nodes]
            if (over := made > self.local_budgets).any():
                node = over.argmax()
                return (
                    f"made {made[node]} flips at node {graph.node_ids[node]}, over its local "
                    f"budget of {self.local_budgets[node]}"
                )
        return self._misplaced(pairs[pairs[:, 1] < graph.num_nodes], graph)

    def _misplaced(self, pairs: np.ndarray, graph: Graph) -> str:
        if graph.batch is not None:
            first, second = graph.batch[pairs.T]
            if (first != second).any():
                return "joined two graphs of the collection"
            made = np.bincount(first, minlength=len(graph.starts) - 1)
            if self.graph_budgets is not None and (over := made > self.graph_budgets).any():
                return f"is over its budget in graph {over.argmax() + 1}"
        inserted = pairs[~graph.has_edges(pairs)]
        if self.may_insert and len(refused := inserted[~self.may_insert(*inserted.T)]):
            return (
                f"joined the nodes {refused[0].tolist()}, which are a validation or test pair, or "
                "of kinds that no edge joins (see context.may_insert)"
            )
        return ""
