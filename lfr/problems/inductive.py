"""Classifying nodes that arrive after the training (Gosch et al., 2023)."""

import logging
import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Graph, Split
from lfr.core.metrics import chosen_metric
from lfr.core.settings import Count, Settings
from lfr.models.base import Backbone
from lfr.problems.base import NodeSplit, ProblemInstance
from lfr.problems.node import NodeInstance, NodeProblem
from lfr.runtime.randomness import generator
from lfr.training import Task

log = logging.getLogger(__name__)


class InductiveInstance(NodeInstance):
    """Training lacks the validation and test nodes, and validation lacks the test nodes."""

    is_inductive = True

    @cached_property
    def validation_nodes(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.graph.num_nodes), self.split.test)

    @cached_property
    def training_nodes(self) -> np.ndarray:
        """Those of the graph that is trained on, with or without a label."""
        later = np.setdiff1d(self.split.val, self.split.train)
        return np.setdiff1d(self.validation_nodes, later)

    @property
    def trained_on(self) -> np.ndarray:
        return self.training_nodes

    @property
    def exposed(self) -> np.ndarray:
        return self.split.test

    def task(self, backbone: Backbone, **options: Any) -> Task:
        return self.for_training(super().task(backbone, **options), [self.graph])

    def training_graph(self, graph: Graph) -> Graph:
        return graph.with_labels_of(self.split.train).subgraph(self.training_nodes)

    def for_training(self, task: Task, graphs: list[Graph]) -> Task:
        (graph,), split, nobody = graphs, self.split, np.zeros(0, np.int64)
        known, nodes = np.concatenate([split.train, split.val]), self.validation_nodes
        places = Split(
            np.searchsorted(nodes, split.train), np.searchsorted(nodes, split.val), nobody
        )
        return replace(
            task,
            graphs=[self.training_graph(graph)],
            train=np.searchsorted(self.training_nodes, split.train),
            val=nobody,
            validation=(graph.with_labels_of(known).subgraph(nodes), places),
        )

    def for_testing(self, task: Task, graph: Graph) -> Task:
        train, val = self.split.train, self.split.val
        graphs = [graph.with_labels_of(np.concatenate([train, val]))]
        return replace(task, graphs=graphs, train=train, val=val, validation=None)


class InductiveProblem(NodeProblem):
    """Unless the dataset gives a split, each class has so many nodes in each part.

    The other nodes are in the training graph, without their labels.
    """

    name = "inductive"

    train_per_class: Count = 20
    val_per_class: Count = 20
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.1  # of each class, rounded up

    def unfit(self, graph: Graph) -> str:
        if reason := super().unfit(graph):
            return reason
        if not graph.has_features:
            return "it has no features, so a model knows a node only by its index. Use problem=node"
        return ""

    def spares_training(self, *, aimed: bool) -> bool:
        return True  # the budget is counted at the new nodes

    def refusal(self, graph: Graph, *methods: Settings) -> str:
        of_defenses = [method.traits for method in methods if hasattr(method, "traits")]
        reasons = (
            traits.limits.no_transfer or traits.limits.needs_all_nodes for traits in of_defenses
        )
        return super().refusal(graph, *methods) or next(filter(None, reasons), "")

    def drawn(self, graph: Graph, seed: int) -> Split:
        """A small class shares what the test leaves of it between training and validation."""
        rng, parts, small = generator(seed, "inductive split"), [], 0
        for label in range(graph.num_classes):
            nodes = rng.permutation(np.flatnonzero(graph.labels == label))
            tested = min(math.ceil(self.test_share * len(nodes) - 1e-9), max(0, len(nodes) - 1))
            left, wanted = len(nodes) - tested, self.train_per_class + self.val_per_class
            trained = min(self.train_per_class, math.ceil(left * self.train_per_class / wanted))
            known = min(left, trained + self.val_per_class)
            parts.append((nodes[:trained], nodes[trained:known], nodes[left:]))
            small += left < wanted
        is_asked = {"train_per_class", "val_per_class"} & {*self.identity()}
        if is_asked and small == graph.num_classes:
            raise InputError(
                f"No class has {self.train_per_class} training and {self.val_per_class} validation "
                "nodes to give. Lower problem.train_per_class or problem.val_per_class."
            )
        if small:
            log.warning(
                "Warning: %d of the %d classes are too small for %d training and %d validation "
                "nodes, and give fewer.",
                *(small, graph.num_classes, self.train_per_class, self.val_per_class),
            )
        return Split(*(np.sort(np.concatenate(part)) for part in zip(*parts, strict=True)))

    def instantiate(self, graph: Graph, seed: int, node_split: NodeSplit) -> ProblemInstance:
        split = node_split(partial(self.drawn, graph, seed))
        # The training labels are balanced by design, so they cannot show that a class is rare.
        others = np.delete(graph.labels, split.test)
        metric = chosen_metric(self.metric, others[others != UNLABELLED])
        return InductiveInstance(graph, split, metric)
