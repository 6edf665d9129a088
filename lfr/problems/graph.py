"""Graph classification. A collection is one batch: its graphs side by side, unjoined."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from pydantic import model_validator
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.graph import Graph, Split
from lfr.core.metrics import chosen_metric
from lfr.data.base import Share
from lfr.data.splits import stratified_split
from lfr.models.base import Backbone
from lfr.numerics.rows import Rows
from lfr.numerics.sparse import SparseMatrix
from lfr.problems.base import PARTS, NodeSplit, Part, Problem, ProblemInstance
from lfr.runtime.resources import CPU
from lfr.training import Task
from lfr.training.objective import Classification, Stage

log = logging.getLogger(__name__)


def _batch(graph: Graph) -> np.ndarray:
    assert graph.batch is not None
    return graph.batch


class Pooling:
    """From outputs [..., len(nodes), 2C] to each graph's logits [..., G, C].

    Those are the mean of the first C outputs, plus the sum of the others over a training graph's
    mean size. It equals a linear layer on the mean and the sum of the last hidden layer.
    """

    def __init__(
        self, graph: Graph, nodes: np.ndarray, train: np.ndarray, device: torch.device
    ) -> None:
        batch = _batch(graph)
        self.graphs, first, rows, sizes = np.unique(batch[nodes], True, True, True)
        self.labels = graph.labels[nodes[first]]
        entries = np.ones(len(nodes), np.float32), (rows, np.arange(len(nodes)))
        self._sum = SparseMatrix(sp.csr_array(entries), device)
        self._sizes = torch.as_tensor(sizes[:, None], dtype=torch.float32, device=device)
        self._usual = len(train) / len(np.unique(batch[train]))

    def __call__(self, outputs: Tensor) -> Tensor:
        averaged, summed = (self._sum @ outputs).chunk(2, -1)
        return averaged / self._sizes + summed / self._usual


class GraphClassification(Classification):
    """Each graph's logits are pooled from its nodes' outputs."""

    def __init__(self, task: Task) -> None:
        graph, device = task.graphs[0], task.device
        nodes: dict[Stage, np.ndarray] = {"train": task.train, "val": task.val}
        self.rows = {s: Rows(part, graph.num_nodes, device) for s, part in nodes.items()}
        self._poolings = {s: Pooling(graph, part, task.train, device) for s, part in nodes.items()}
        train, val = (pooling.labels for pooling in self._poolings.values())
        super().__init__(train, val, graph.num_classes, task.metric, device)

    def readout(self, outputs: Tensor, stage: Stage) -> Tensor:
        return self._poolings[stage](outputs)


class GraphInstance(ProblemInstance):
    """Each part of the split is all the nodes of its graphs."""

    @cached_property
    def poolings(self) -> dict[str, Pooling]:
        return {
            part: Pooling(self.graph, getattr(self.split, part), self.split.train, CPU)
            for part in PARTS
        }

    @property
    def trained_on(self) -> np.ndarray:
        return self.split.train

    def task(self, backbone: Backbone, **options: Any) -> Task:
        width = 2 * self.graph.num_classes
        options |= {"learning": GraphClassification, "width": width, "metric": self.metric}
        return Task.of([self.graph], self.split, backbone.without_node_classes(), **options)

    def logits(self, outputs: Tensor, part: Part = "test") -> Tensor:
        return self.poolings[part](outputs[getattr(self.split, part)])

    def labels(self, part: Part = "test") -> np.ndarray:
        return self.poolings[part].labels

    def nodes(self, chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(_batch(self.graph), self.poolings["test"].graphs[chosen]))

    def predictions(self, outputs: Tensor) -> pd.DataFrame:
        return pd.concat(
            pd.DataFrame(
                {"graph": self.poolings[part].graphs + 1, "split": part}
                | self._classified(self.labels(part), self.logits(outputs, part))
            )
            for part in PARTS
        )


class GraphProblem(Problem):
    """The shares are of each class's graphs. The rest are tested."""

    train_share: Share = 0.8
    val_share: Share = 0.1

    kind = name = "graph"

    @model_validator(mode="after")
    def _leaves_test_graphs(self) -> Self:
        if self.train_share + self.val_share >= 1:
            raise ValueError("train_share and val_share must add up to less than 1")
        return self

    def unfit(self, graph: Graph) -> str:
        if graph.batch is None:
            return "it is a single graph. Use dataset=mutag or proteins, or dataset.format=tu"
        return ""

    def spares_training(self, *, aimed: bool) -> bool:
        return aimed  # no flip in a training graph moves a test graph's prediction

    def instantiate(self, graph: Graph, seed: int, node_split: NodeSplit) -> ProblemInstance:
        batch = _batch(graph)
        one_each = replace(graph, labels=graph.labels[np.unique(batch, return_index=True)[1]])
        split = stratified_split(one_each, seed, self.train_share, self.val_share, "graph")
        parts = split.train, split.val, split.test
        if not all(map(len, parts)):
            raise InputError("No class has three graphs, to train, validate and test. Add some.")
        log.info(
            "Split: %d training, %d validation and %d test graphs, by class, with split_seed=%d",
            *map(len, parts),
            seed,
        )
        nodes = Split(*(np.flatnonzero(np.isin(batch, part)) for part in parts))
        known = one_each.labels[np.concatenate([split.train, split.val])]
        return GraphInstance(graph, nodes, chosen_metric(self.metric, known))
