"""What training minimises, and what picks its best epoch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lfr.core.graph import Graph
from lfr.core.metrics import Metric, check_classes, class_margins, loss_weights, score
from lfr.numerics.rows import Rows

Stage = Literal["train", "val"]


class Objective(ABC):
    """A network's outputs on a stage's `rows` go through `readout` to `loss` or to `metric`."""

    rows: Mapping[Stage, Rows]

    def readout(self, outputs: Tensor, stage: Stage) -> Tensor:
        """Predictions, from the outputs [B, len(rows[stage]), ·]."""
        return outputs

    @abstractmethod
    def loss(self, predictions: Tensor) -> Tensor:
        """Each replica's training loss, summed: replicas share no parameter."""

    @abstractmethod
    def metric(self, predictions: Tensor) -> Tensor:
        """[B] float64: the validation score, at least 0, and the higher the better."""


class Classification(Objective):
    """Cross-entropy on the training labels, weighted for `metric`, which scores the validation."""

    def __init__(
        self, train: np.ndarray, val: np.ndarray, classes: int, metric: Metric, device: torch.device
    ) -> None:
        check_classes(metric, val, "validation")
        self._train, self._val = (torch.as_tensor(part, device=device) for part in (train, val))
        self._weights = torch.as_tensor(loss_weights(metric, train), device=device)
        self._metric = metric
        self._margins = torch.as_tensor(class_margins(metric, train, classes), device=device)

    def loss(self, predictions: Tensor) -> Tensor:
        labels = self._train.expand(len(predictions), -1)
        losses = cross_entropy((predictions - self._margins).mT, labels, reduction="none")
        return (losses * self._weights).sum() / len(self._train)

    def metric(self, predictions: Tensor) -> Tensor:
        return score(self._metric, predictions, self._val)


class NodeClassification(Classification):
    def __init__(
        self, graph: Graph, train: np.ndarray, val: np.ndarray, metric: Metric, device: torch.device
    ) -> None:
        nodes: dict[Stage, np.ndarray] = {"train": np.unique(train), "val": np.unique(val)}
        self.rows = {stage: Rows(part, graph.num_nodes, device) for stage, part in nodes.items()}
        train, val = (graph.labels[part] for part in nodes.values())
        super().__init__(train, val, graph.num_classes, metric, device)
