"""What a problem is, and what it becomes on one graph and one split."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from lfr.core.graph import UNLABELLED, Graph, PairTest, Split
from lfr.core.metrics import Metric, check_classes, score
from lfr.core.settings import Auto, Settings
from lfr.models.base import Backbone
from lfr.training import Task

Part = Literal["train", "val", "test"]
PARTS: tuple[Part, ...] = ("train", "val", "test")
#: Gives the split that came with the data. Without one it calls its argument, or draws its own.
NodeSplit = Callable[[Callable[[], Split] | None], Split]


@dataclass(frozen=True, eq=False)
class ProblemInstance(ABC):
    """An item is what gets a prediction: a node, a pair of nodes or a graph."""

    graph: Graph  # all that an attacker, and at the test a model, may see of the edges
    split: Split
    metric: Metric = "accuracy"
    #: Where nodes or edges have types: the pairs that an edge could join.
    joinable: PairTest | None = field(default=None, kw_only=True)

    #: Whether a model is trained on less than the graph that it is tested on.
    is_inductive: ClassVar[bool] = False

    def training_graph(self, graph: Graph) -> Graph:
        """What training sees of the whole graph, or of an attacked one."""
        return graph

    def for_training(self, task: Task, graphs: list[Graph]) -> Task:
        """A `task` of this problem, on attacked graphs in place of the clean one."""
        known = np.flatnonzero(task.graphs[0].labels != UNLABELLED)
        return replace(task, graphs=[graph.with_labels_of(known) for graph in graphs])

    def for_testing(self, task: Task, graph: Graph) -> Task:
        """The same, for a trained model that predicts the test items."""
        return self.for_training(task, [graph])

    @property
    def trained_on(self) -> np.ndarray | None:
        """The nodes whose edges and features training reads, if those are not all."""
        return None

    @property
    def exposed(self) -> np.ndarray | None:
        """The nodes at whose edges a rate is counted, if it is not a share of all edges."""
        return None

    @cached_property
    def exposed_edges(self) -> int:
        """What a rate is a share of."""
        if self.exposed is None:
            return self.graph.num_edges
        return int(np.isin(self.graph.edges, self.exposed).any(1).sum())

    @property
    def item_nodes(self) -> np.ndarray:
        """[items, K]: the nodes of `graph` that each test item stands on, if it is no graph."""
        return self.split.test.reshape(len(self.split.test), -1)

    @property
    def attacked_metric(self) -> Metric:
        """The one on `logits` and `labels` that an attack should lower."""
        return self.metric

    @property
    def held_out(self) -> np.ndarray:
        """[P, 2], the smaller node first: the pairs that no attack may flip."""
        return np.zeros((0, 2), np.int64)

    def may_insert(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each pair: whether it is joinable, and an edge there would give no answer away."""
        size = self.graph.num_nodes
        codes = np.minimum(u, v).astype(np.int64) * size + np.maximum(u, v)
        allowed = ~np.isin(codes, self.held_out @ [size, 1], kind="sort")
        return allowed & self.joinable(u, v) if self.joinable else allowed

    @abstractmethod
    def task(self, backbone: Backbone, **options: Any) -> Task:
        """What a defense is given. It holds no answer for a test item."""

    @abstractmethod
    def logits(self, outputs: Tensor, part: Part = "test") -> Tensor:
        """[items, C], from a network's outputs [N, ·] on the CPU."""

    @abstractmethod
    def labels(self, part: Part = "test") -> np.ndarray:
        """[items]: the column of `logits` that is right."""

    @abstractmethod
    def nodes(self, chosen: np.ndarray) -> np.ndarray:
        """Those of the test items in the mask `chosen`."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> pd.DataFrame:
        """A row for each item, in the user's own names."""

    def _classified(self, labels: np.ndarray, logits: Tensor) -> dict[str, np.ndarray]:
        names = np.append(self.graph.class_names, "")  # the last is for no label
        confidence, predicted = (part.numpy() for part in logits.double().softmax(1).max(1))
        return {
            "label": names[labels],
            "prediction": names[predicted],
            "confidence": confidence.round(4),
        }

    def score(self, outputs: Tensor, part: Part = "test") -> float:
        """The problem's metric."""
        labels = self.labels(part)
        check_classes(self.metric, labels, "scored")
        return float(score(self.metric, self.logits(outputs, part), torch.as_tensor(labels)))


class Problem(Settings, ABC):
    kind: ClassVar[str]  # what a method lists in its `problems`
    name: ClassVar[str]  # what `problem=` calls it
    #: A result goes by the metric that this resolves to, so the setting itself is in no key.
    metric: Annotated[Metric | Auto, Field(exclude=True)] = "auto"

    def unfit(self, graph: Graph) -> str:
        """Why this problem has no meaning on this data, if it has none."""
        return "" if graph.batch is None else "it is a collection of graphs. Use problem=graph"

    def spares_training(self, *, aimed: bool) -> bool:
        """Whether an attack leaves the training data alone. `aimed`: it aims at the test items."""
        return False

    def refusal(self, graph: Graph, *methods: Settings) -> str:
        """Why the data or one of the methods does not go with it; empty if all do."""
        if reason := self.unfit(graph):
            return f"problem={self.name} does not suit this dataset: {reason}"
        for method in methods:
            if self.kind not in method.problems:
                name, known = type(method).__name__, " and ".join(method.problems)
                return f"{name} is defined for problem={known}, and not for problem={self.name}"
        return ""

    @abstractmethod
    def instantiate(self, graph: Graph, seed: int, node_split: NodeSplit) -> ProblemInstance: ...
