"""What a gradient attack maximises."""

from typing import Literal

import torch
from torch import Tensor

Loss = Literal["tanh_margin", "prob_margin"]


def logit_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """[n]: the true class's score less the best other's."""
    others = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return logits.gather(1, labels[:, None])[:, 0] - others


def harm(logits: Tensor, labels: Tensor, loss: Loss, scale: float = 1.0) -> Tensor:
    """A smooth count of wrong nodes. It spends little on nodes that are lost or out of reach.

    Logits are divided by `scale`, so that a model cannot hide its gradient behind large ones.
    """
    if loss == "prob_margin":
        return -logit_margins((logits / scale).softmax(1), labels).sum()
    return -(logit_margins(logits, labels) / scale).tanh().sum()


def typical_margin(logits: Tensor, labels: Tensor) -> float:
    return float(logit_margins(logits, labels).abs().median().clamp(min=1e-12))
