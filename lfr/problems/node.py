"""Node classification, the paper's problem."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from lfr.core.graph import Graph, Split
from lfr.models.base import Backbone
from lfr.problems.base import Part, Problem, Question
from lfr.training import Task


class NodeQuestion(Question):
    def task(self, backbone: Backbone, **options: Any) -> Task:
        return Task.of([self.graph], self.split, backbone, **options)

    def logits(self, outputs: Tensor, part: Part = "test") -> Tensor:
        return outputs[getattr(self.split, part)]

    def labels(self, part: Part = "test") -> np.ndarray:
        return self.graph.labels[getattr(self.split, part)]

    def nodes(self, chosen: np.ndarray) -> np.ndarray:
        return self.split.test[chosen]


class NodeProblem(Problem):
    """Each node's outputs are its logits. The dataset says how its nodes are split."""

    kind = "node"

    def unfit(self, graph: Graph) -> str:
        return super().unfit(graph) or "it has no labels. Use problem=link" * (
            not graph.num_classes
        )

    def pose(self, graph: Graph, seed: int, node_split: Callable[[], Split]) -> Question:
        return NodeQuestion(graph, node_split())
