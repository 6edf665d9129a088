"""What predictions are scored by. Each metric is from 0 to 1, and the higher the better."""

from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lfr.core.errors import InputError

#: `f1` and `roc_auc` are means over the classes, each class against the rest.
Metric = Literal["accuracy", "balanced_accuracy", "f1", "roc_auc"]
METRICS: tuple[Metric, ...] = get_args(Metric)
#: Above this share of one class, always predicting it would pass for a good accuracy.
DOMINANT_SHARE = 0.75
#: Training under these gives each class a margin, which the validation items then move.
WITH_MARGINS: tuple[Metric, ...] = ("balanced_accuracy", "roc_auc")
#: Raise it when classifiers start to train in another way under those metrics.
MARGINS_VERSION = 2


def chosen_metric(asked: str, labels: np.ndarray) -> Metric:
    """`auto` is accuracy, or balanced accuracy if one class dominates the others in `labels`."""
    if asked == "auto":
        dominated = DOMINANT_SHARE * len(labels) < np.bincount(labels).max(initial=0) < len(labels)
        return "balanced_accuracy" if dominated else "accuracy"
    if asked not in METRICS:
        raise InputError(f"metric='{asked}' is unknown. Use auto, {', '.join(METRICS)}.")
    return asked


def check_classes(metric: Metric, labels: np.ndarray, part: str) -> None:
    """On one class alone, these metrics would reward a model that predicts nothing else."""
    if metric != "accuracy" and len(np.unique(labels)) == 1:
        raise InputError(
            f"The metric {metric} compares classes, but all the {part} labels are of one class. "
            "Use a split with several, or choose the metric accuracy."
        )


def class_weights(metric: Metric, labels: np.ndarray, classes: int = 0) -> np.ndarray:
    """[C]: each class's weight in a loss that serves this metric. Over `labels`, their mean is 1.

    F1 also counts false alarms, so it weighs a rare class by only the root of its rarity.
    """
    power = {"accuracy": 0.0, "f1": 0.5}.get(metric, 1.0)
    counts = np.bincount(labels, minlength=classes)
    weights = np.where(counts, counts, max(1, len(labels))) ** -power
    return (weights / weights[labels].mean() if len(labels) else weights).astype(np.float32)


def loss_weights(metric: Metric, labels: np.ndarray) -> np.ndarray:
    """[n]: the same for each label."""
    return class_weights(metric, labels)[labels]


def log_odds(logits: Tensor) -> Tensor:
    """[..., C]: log(p / (1 − p)) for each class. It still ranks where p rounds to 0 or 1."""
    columns = torch.arange(logits.shape[-1], device=logits.device)
    others = [logits.masked_fill(columns == c, -torch.inf).logsumexp(-1) for c in columns]
    return logits - torch.stack(others, -1)


def _roc_auc(logits: Tensor, truth: Tensor) -> Tensor:
    """[..., C], by Mann and Whitney's sum of ranks. A tie counts half."""
    scores = log_odds(logits).mT.contiguous()
    ordered = scores.sort(-1).values
    ranks = torch.searchsorted(ordered, scores) + torch.searchsorted(ordered, scores, right=True)
    own = truth.sum(0)
    wins = ((ranks * truth.T).sum(-1) - own**2) / 2
    return wins / (own * (len(truth) - own))


def score(metric: Metric, logits: Tensor, labels: Tensor) -> Tensor:
    """[...] float64, for logits [..., n, C] and labels [n]. It reads nothing back from a GPU."""
    predicted = logits.argmax(-1)
    if metric == "accuracy":
        return (predicted == labels).sum(-1).double() / len(labels)
    truth, guesses = (one_hot(part, logits.shape[-1]).double() for part in (labels, predicted))
    hits, actual = (truth * guesses).sum(-2), truth.sum(0)
    if metric == "balanced_accuracy":
        by_class = hits / actual
    elif metric == "f1":
        by_class = 2 * hits / (actual + guesses.sum(-2))
    else:
        by_class = _roc_auc(logits, truth)
    return by_class.nanmean(-1)  # a class that does not occur gives 0 / 0
