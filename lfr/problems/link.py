"""Link prediction: telling held-out edges from non-edges, by the dot product of their ends."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import model_validator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from lfr.core.graph import Flips, Graph, Split
from lfr.core.metrics import Metric
from lfr.core.settings import Count
from lfr.data.base import Share
from lfr.models.base import Backbone
from lfr.numerics.rows import Rows
from lfr.problems.base import PARTS, NodeSplit, Part, Problem, ProblemInstance
from lfr.runtime.randomness import generator
from lfr.training import Task
from lfr.training.objective import Objective, Stage

log = logging.getLogger(__name__)


def products(outputs: Tensor, pairs: np.ndarray) -> Tensor:
    """[..., P], from outputs [..., N, D] and `pairs` [P, 2]."""
    ends = torch.from_numpy(pairs.T.astype(np.int64)).to(outputs.device, non_blocking=True)
    return (outputs.index_select(-2, ends[0]) * outputs.index_select(-2, ends[1])).sum(-1)


def roc_auc(scores: Tensor) -> Tensor:
    """[...] float64, for scores [..., P] of which the first half are edges'. A tie counts half."""
    edges, others = (half.contiguous() for half in scores.chunk(2, -1))
    others = others.sort(-1).values
    below = torch.searchsorted(others, edges) + torch.searchsorted(others, edges, right=True)
    return below.double().mean(-1) / (2 * others.shape[-1])


def _non_edges(graph: Graph, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Those among so many uniform draws. They may repeat."""
    pairs = np.sort(rng.integers(graph.num_nodes, size=(draws, 2)), axis=1)
    return pairs[(pairs[:, 0] != pairs[:, 1]) & ~graph.has_edges(pairs)]


class LinkPrediction(Objective):
    """Binary cross-entropy on the task's edges, poisoned or not, and on new non-edges each time."""

    def __init__(self, val: np.ndarray, task: Task) -> None:
        self._graph, self._val = task.graphs[0], val
        self._rng = generator(task.seed, "non-edges")
        everyone = Rows.all(self._graph.num_nodes, task.device)
        self.rows = {"train": everyone, "val": everyone}

    def readout(self, outputs: Tensor, stage: Stage) -> Tensor:
        if stage == "val":
            return products(outputs, self._val)
        others = _non_edges(self._graph, self._graph.num_edges, self._rng)
        return products(outputs, np.concatenate([self._graph.edges, others]))

    def loss(self, predictions: Tensor) -> Tensor:
        size = predictions.shape[1]
        is_edge = torch.arange(size, device=predictions.device) < self._graph.num_edges
        truth = is_edge.to(predictions).expand_as(predictions)
        return binary_cross_entropy_with_logits(predictions, truth, reduction="sum") / max(1, size)

    def metric(self, predictions: Tensor) -> Tensor:
        return roc_auc(predictions)

    def validation_loss(self, predictions: Tensor) -> Tensor:
        edges, others = predictions[0].chunk(2)
        return softplus(torch.cat([-edges, others])).mean()


@dataclass(frozen=True, eq=False)
class LinkInstance(ProblemInstance):
    """Each part of the split is pairs [P, 2]. A held-out one has edges, then as many non-edges."""

    dimensions: int = 64

    @property
    def attacked_metric(self) -> Metric:
        return "accuracy"  # `logits` has already ranked each pair against the median

    @cached_property
    def held_out(self) -> np.ndarray:
        return np.concatenate([self.split.val, self.split.test])

    def task(self, backbone: Backbone, **options: Any) -> Task:
        nobody = Split(*np.zeros((3, 0), np.int64))
        options |= {"learning": partial(LinkPrediction, self.split.val), "width": self.dimensions}
        return Task.of([self.graph], nobody, backbone.without_node_classes(), **options)

    def logits(self, outputs: Tensor, part: Part = "test") -> Tensor:
        """A pair counts as an edge if it scores above the median, as only the order matters."""
        scores = products(outputs, getattr(self.split, part))
        return torch.stack([scores.detach().quantile(0.5).expand_as(scores), scores], 1)

    def labels(self, part: Part = "test") -> np.ndarray:
        size = len(getattr(self.split, part))
        return (np.arange(size) < (size if part == "train" else size // 2)).astype(np.int64)

    def nodes(self, chosen: np.ndarray) -> np.ndarray:
        return np.unique(self.split.test[chosen])

    def predictions(self, outputs: Tensor) -> pd.DataFrame:
        tables = []
        for part in PARTS[1:]:
            pairs = getattr(self.split, part)
            table = pd.DataFrame(self.graph.node_ids[pairs], columns=["source", "target"])
            scores = products(outputs, pairs).double().numpy()
            tables.append(table.assign(split=part, label=self.labels(part), score=scores))
        return pd.concat(tables)

    def score(self, outputs: Tensor, part: Part = "test") -> float:
        return float(roc_auc(products(outputs, getattr(self.split, part))))


class LinkProblem(Problem):
    """The shares are of the edges. The rest are the graph."""

    val_share: Share = 0.05
    test_share: Share = 0.1
    dimensions: Count = 64  # of a node's outputs

    kind = name = "link"

    @model_validator(mode="after")
    def _leaves_edges(self) -> Self:
        if self.val_share + self.test_share >= 1:
            raise ValueError("val_share and test_share must add up to less than 1")
        return self

    def _counts(self, graph: Graph) -> list[int]:
        return [max(1, round(s * graph.num_edges)) for s in (self.val_share, self.test_share)]

    def unfit(self, graph: Graph) -> str:
        if self.metric not in ("auto", "roc_auc"):
            return f"links are scored by roc_auc, and not by {self.metric}"
        held, pairs = sum(self._counts(graph)), graph.num_nodes * (graph.num_nodes - 1) // 2
        if graph.batch is None and min(graph.num_edges - 1, pairs - graph.num_edges) < held:
            return f"it has too few edges or non-edges to hold out {held}"
        return super().unfit(graph)

    def instantiate(self, graph: Graph, seed: int, node_split: NodeSplit) -> ProblemInstance:
        (validated, tested), rng = self._counts(graph), generator(seed, "links")
        held = validated + tested
        edges, others = rng.permutation(graph.edges).astype(np.int64)[:held], np.zeros((0, 2), int)
        while len(others) < held:
            others = np.unique(np.concatenate([others, _non_edges(graph, 2 * held, rng)]), axis=0)
        both = np.stack([edges, rng.permutation(others)[:held]])
        seen = replace(graph.flip(Flips(edges)), origin=None)  # the origin lists every edge
        val, test = (part.reshape(-1, 2) for part in np.split(both, [validated], axis=1))
        log.info(
            "Split: %d training, %d validation and %d test edges, with split_seed=%d",
            *(seen.num_edges, validated, tested, seed),
        )
        return LinkInstance(seen, Split(seen.edges, val, test), "roc_auc", self.dimensions)
