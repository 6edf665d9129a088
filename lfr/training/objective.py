"""What training minimises, and what picks its best epoch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from lfr.core.graph import Graph
from lfr.core.metrics import WITH_MARGINS, Metric, check_classes, loss_weights, score
from lfr.numerics.rows import Rows

Stage = Literal["train", "val"]
#: How far a margin moves in an epoch, for each unit of probability that its class is short of.
MARGIN_RATE = 0.1


class Objective(ABC):
    """A network's outputs on a stage's `rows` go through `readout` to `loss` or to `metric`."""

    rows: Mapping[Stage, Rows]
    #: [B, 1, C]: by how much more each class must win in `loss`. None if it has no margins.
    margins: Tensor | None = None

    def readout(self, outputs: Tensor, stage: Stage) -> Tensor:
        """Predictions, from the outputs [B, len(rows[stage]), ·]."""
        return outputs

    @abstractmethod
    def loss(self, predictions: Tensor) -> Tensor:
        """Each replica's training loss, summed: replicas share no parameter."""

    @abstractmethod
    def metric(self, predictions: Tensor) -> Tensor:
        """[B] float64: the validation score, at least 0, and the higher the better."""

    def validation_loss(self, predictions: Tensor) -> Tensor | float:
        """The loss on the validation items. It is only for a history, and NaN if there is none."""
        return math.nan

    def margin_step(self, predictions: Tensor) -> Tensor:
        """[B, 1, C]: how the margins should move, from the predictions for the validation items."""
        raise NotImplementedError


class Classification(Objective):
    """Cross-entropy on the training labels, weighted for `metric`, which scores the validation."""

    def __init__(
        self, train: np.ndarray, val: np.ndarray, classes: int, metric: Metric, device: torch.device
    ) -> None:
        check_classes(metric, val, "validation")
        self._train, self._val = (torch.as_tensor(part, device=device) for part in (train, val))
        self._weights = torch.as_tensor(loss_weights(metric, train), device=device)
        self._val_weights = torch.as_tensor(loss_weights(metric, val), device=device)
        self._metric = metric
        if metric in WITH_MARGINS:
            self.margins = torch.zeros(1, 1, classes, device=device)

    def loss(self, predictions: Tensor) -> Tensor:
        labels = self._train.expand(len(predictions), -1)
        logits = predictions if self.margins is None else predictions - self.margins
        losses = cross_entropy(logits.mT, labels, reduction="none")
        return (losses * self._weights).sum() / len(self._train)

    def metric(self, predictions: Tensor) -> Tensor:
        return score(self._metric, predictions, self._val)

    def validation_loss(self, predictions: Tensor) -> Tensor:
        losses = cross_entropy(predictions[0], self._val, reduction="none")
        return (losses * self._val_weights).mean()

    def margin_step(self, predictions: Tensor) -> Tensor:
        """A class's margin rises while it gets less than its equal part of the probability.

        A model fits a rare class's few labels whatever their weight, and then misses its other
        nodes. This is a step down the class-weighted validation loss in a bias, which the network
        then learns. So the operating point is in the weights, wherever they are used.
        """
        truth = one_hot(self._val, predictions.shape[-1])
        present = predictions.masked_fill(~truth.any(0), -torch.inf)  # no other class has a say
        shortfall = (truth - present.softmax(-1)) * self._val_weights[:, None]
        return MARGIN_RATE * shortfall.mean(1, keepdim=True)


class NodeClassification(Classification):
    def __init__(
        self, graph: Graph, train: np.ndarray, val: np.ndarray, metric: Metric, device: torch.device
    ) -> None:
        nodes: dict[Stage, np.ndarray] = {"train": np.unique(train), "val": np.unique(val)}
        self.rows = {stage: Rows(part, graph.num_nodes, device) for stage, part in nodes.items()}
        train, val = (graph.labels[part] for part in nodes.values())
        super().__init__(train, val, graph.num_classes, metric, device)
