"""What training minimises, and what picks its best epoch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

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

    def regulariser(self, channel: nn.Module) -> Tensor | None:
        """A further term of the loss, for the channel that is being trained."""
        return None


class NodeClassification(Objective):
    """Cross-entropy on the training nodes, and accuracy on the validation nodes."""

    def __init__(
        self, labels: np.ndarray, train: np.ndarray, val: np.ndarray, device: torch.device
    ) -> None:
        nodes: dict[Stage, np.ndarray] = {"train": train, "val": val}
        self.rows = {s: Rows(np.unique(part), len(labels), device) for s, part in nodes.items()}
        self._train, self._val = (
            torch.as_tensor(labels[rows.nodes], device=device) for rows in self.rows.values()
        )

    def loss(self, predictions: Tensor) -> Tensor:
        labels = self._train.expand(len(predictions), -1)
        total = nn.functional.cross_entropy(predictions.mT, labels, reduction="sum")
        return total / len(self._train)

    def metric(self, predictions: Tensor) -> Tensor:
        return (predictions.argmax(2) == self._val).sum(1).double() / len(self._val)
