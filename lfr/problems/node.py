"""Node classification, the paper's problem."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lfr.core.graph import Graph
from lfr.core.metrics import chosen_metric
from lfr.models.base import Backbone
from lfr.problems.base import PARTS, NodeSplit, Part, Problem, ProblemInstance
from lfr.training import Task


class NodeInstance(ProblemInstance):
    def task(self, backbone: Backbone, **options: Any) -> Task:
        return Task.of([self.graph], self.split, backbone, metric=self.metric, **options)

    def logits(self, outputs: Tensor, part: Part = "test") -> Tensor:
        return outputs[getattr(self.split, part)]

    def labels(self, part: Part = "test") -> np.ndarray:
        return self.graph.labels[getattr(self.split, part)]

    def nodes(self, chosen: np.ndarray) -> np.ndarray:
        return self.split.test[chosen]

    def predictions(self, outputs: Tensor) -> pd.DataFrame:
        graph, parts = self.graph, np.full(self.graph.num_nodes, "", object)
        for part in PARTS:
            parts[getattr(self.split, part)] = part
        classified = self._classified(graph.labels, outputs)
        return pd.DataFrame({"id": graph.node_ids, "split": parts} | classified)


class NodeProblem(Problem):
    """Each node's outputs are its logits. The dataset says how its nodes are split."""

    kind = name = "node"

    def unfit(self, graph: Graph) -> str:
        if graph.batch is None and not graph.num_classes:
            return "it has no labels. Use problem=link"
        return super().unfit(graph)

    def instantiate(self, graph: Graph, seed: int, node_split: NodeSplit) -> ProblemInstance:
        split = node_split(None)
        known = graph.labels[np.concatenate([split.train, split.val])]
        return NodeInstance(graph, split, chosen_metric(self.metric, known))
