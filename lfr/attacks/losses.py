"""What an attack maximises: the harm to a metric, on logits [n, C] and labels [n]."""

from typing import Literal

import torch
from torch import Tensor

from lfr.core.metrics import Metric, log_odds, score

Loss = Literal["tanh_margin", "prob_margin"]
#: Under ROC AUC an item is ranked against so many quantiles of the other classes' items.
RIVALS = 32


def logit_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """[n]: the true class's score less the best other's."""
    others = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return logits.gather(1, labels[:, None])[:, 0] - others


def metric_margins(logits: Tensor, labels: Tensor, metric: Metric) -> Tensor:
    """[n, K]: an item is as wrong as the share of its K margins that are negative."""
    if metric != "roc_auc":
        return logit_margins(logits, labels)[:, None]
    odds, levels = log_odds(logits), (torch.arange(RIVALS).to(logits) + 0.5) / RIVALS
    others = odds.detach().scatter(1, labels[:, None], torch.nan)
    return odds.gather(1, labels[:, None]) - others.nanquantile(levels, 0).T[labels]


def stakes(logits: Tensor, labels: Tensor, metric: Metric) -> Tensor:
    """[n], with a mean of 1: what the metric loses when each item goes wrong."""
    if metric == "accuracy":
        return logits.new_ones(len(labels))
    classes, predicted = logits.shape[1], logits.argmax(1)
    actual = labels.bincount(minlength=classes)
    if metric == "f1":
        # F1 = 2 hits / size. An error costs its class a hit, and gives its rival a false alarm.
        size = (actual + predicted.bincount(minlength=classes)).clamp(min=1)
        f1 = 2 * labels[predicted == labels].bincount(minlength=classes) / size
        rival = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)
        lost = ((2 - f1) / size)[labels] + (f1 / size)[rival]
    else:
        lost = 1 / actual[labels]
    return lost / lost.mean()


def harm(
    logits: Tensor, labels: Tensor, loss: Loss, scale: float = 1.0, metric: Metric = "accuracy"
) -> Tensor:
    """[n]: a smooth count of errors. It spends little on items that are lost or out of reach.

    Logits are divided by `scale`, so that a model cannot hide its gradient behind large ones.
    """
    if loss == "prob_margin" and metric != "roc_auc":
        right = logit_margins((logits / scale).softmax(1), labels)
    else:
        right = (metric_margins(logits, labels, metric) / scale).tanh().mean(1)
    return -right * stakes(logits, labels, metric)


def errors(logits: Tensor, labels: Tensor, metric: Metric) -> float:
    """What the metric lacks, times n. Under accuracy that is the number of wrong items."""
    return round(len(labels) * (1 - float(score(metric, logits, labels))), 6)


def typical_margin(logits: Tensor, labels: Tensor) -> float:
    return float(logit_margins(logits, labels).abs().median().clamp(min=1e-12))
