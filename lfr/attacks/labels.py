"""Attacks that poison the labels of training and validation nodes (Lingam et al., 2024)."""

from abc import ABC
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from lfr.attacks.base import AttackContext, GlobalAttack, Rate
from lfr.core.errors import Skipped
from lfr.core.graph import Graph, normalize
from lfr.problems.base import Problem, ProblemInstance
from lfr.runtime.randomness import generator
from lfr.threats import LabelChange, Threat
from lfr.threats.labels import LabelThreat

KNOWN = "training and validation labels"


class LabelAttack(GlobalAttack, ABC):
    """The base of attacks that return a `LabelChange`."""

    rate: Rate = 0.2  # a share of the training and validation labels, rounded down

    def effective(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"local_budget"})  # it flips no edge

    def usual_for(self, problem: Problem) -> Self:
        return self  # Labels act through training alone, under any problem.

    def scaled_to(self, problem: ProblemInstance) -> Self:
        return self

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> LabelThreat:
        if self.evasion:
            raise Skipped("a trained model reads no labels. Use attack.mode=poisoning")
        if problem.graph.num_classes < 2:
            raise Skipped("this graph has no second class to give a node")
        known = np.union1d(problem.split.train, problem.split.val)
        return LabelThreat("poisoning", int(self.rate * len(known) + 1e-9), nodes=known)

    def stated_threat(self, problem: ProblemInstance) -> Threat:
        return Threat("labels", self.mode, level=self.rate, share_of=f"the {KNOWN}")

    def counted(self, threat: Threat, problem: ProblemInstance) -> Threat:
        model = self.threat_model(problem)
        return replace(threat, budget=model.budget, budget_of=f"the {len(model.nodes)} {KNOWN}")


class RandomLabels(LabelAttack):
    """The control: random nodes each get another class, drawn uniformly."""

    def perturb(self, context: AttackContext) -> LabelChange:
        graph = context.graph
        threat = self.threat_model(context.problem)
        rng = generator(context.seed, "random labels")
        nodes = rng.permutation(threat.nodes)[: threat.budget]
        shifts = rng.integers(1, graph.num_classes, len(nodes))
        return LabelChange(nodes, (graph.labels[nodes] + shifts) % graph.num_classes)


def partners(labels: np.ndarray, classes: int) -> np.ndarray:
    """[C]: the classes are paired by size. If one is left over, it turns into the next larger."""
    by_size = np.argsort(-np.bincount(labels, minlength=classes), kind="stable")
    places = np.arange(classes) ^ 1
    places[places == classes] = classes - 2
    return by_size[places][np.argsort(by_size)]


def swap_harms(graph: Graph, known: np.ndarray, swapped: np.ndarray) -> np.ndarray:
    """[L]: by how much giving each `known` node its `swapped` label lowers a surrogate's scores.

    The surrogate is ridge regression on Z = Â²X. With K = ZZᵀ, it scores the other nodes U by
    K_UL (K_LL + I)⁻¹ Y_L. That is linear in the labels, so the harms of several swaps add up.
    What is lowered is each node's score for the class that the surrogate gives it.
    """
    a_hat = normalize(graph.adjacency, self_loops=1)
    x = graph.features.astype(np.float64)
    one_hot = np.eye(graph.num_classes)

    def kernel(values: np.ndarray) -> np.ndarray:
        """K times [N, ·], without forming Z."""
        return np.asarray(a_hat @ (a_hat @ (x @ (x.T @ (a_hat @ (a_hat @ values))))))

    def on_all_nodes(values: np.ndarray) -> np.ndarray:
        padded = np.zeros((graph.num_nodes, *values.shape[1:]))
        padded[known] = values
        return padded

    def solve(columns: np.ndarray) -> np.ndarray:
        """(K_LL + I)⁻¹ times [L, C]."""
        system = LinearOperator(
            (len(known),) * 2, lambda v: kernel(on_all_nodes(v))[known] + v, dtype=np.float64
        )
        return np.column_stack([cg(system, column, rtol=1e-8)[0] for column in columns.T])

    given = one_hot[graph.labels[known]]
    predicted = one_hot[kernel(on_all_nodes(solve(given))).argmax(1)]
    predicted[known] = 0
    support = solve(kernel(predicted)[known])  # [L, C]: what a label adds to those scores
    return np.asarray((support * (given - one_hot[swapped])).sum(1))


class LabelFlip(LabelAttack):
    """Swap the labels that a linear surrogate leans on most, each with its class's partner.

    The attacker knows the graph and the known labels, and neither the model nor a test label.
    """

    def perturb(self, context: AttackContext) -> LabelChange:
        graph = context.graph
        threat = self.threat_model(context.problem)
        labels = graph.labels[threat.nodes]
        swapped = partners(labels, graph.num_classes)[labels]
        harms = swap_harms(graph, threat.nodes, swapped)
        worst = np.argsort(-harms, kind="stable")[: threat.budget]
        return LabelChange(threat.nodes[worst], swapped[worst])
