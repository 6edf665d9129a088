import numpy as np
import pytest
import torch
from sklearn import metrics

from lfr.core.metrics import METRICS, chosen_metric, score


def by_sklearn(metric, logits, labels):
    if metric == "roc_auc":
        chances = logits.double().softmax(1)
        return np.mean([metrics.roc_auc_score(labels == c, chances[:, c]) for c in labels.unique()])
    options = {"average": "macro"} if metric == "f1" else {}
    return getattr(metrics, f"{metric}_score")(labels, logits.argmax(1), **options)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(6))
def test_metrics_equal_scikit_learns(metric, seed):
    rng, classes = torch.Generator().manual_seed(seed), 2 + seed
    labels = torch.randint(max(2, classes - 1), (40,), generator=rng)  # the last may be missing
    logits = torch.randn(3, 20, classes, generator=rng).repeat(1, 2, 1)  # with ties
    expected = [by_sklearn(metric, own, labels) for own in logits]
    np.testing.assert_allclose(score(metric, logits, labels), expected)


def test_the_default_turns_above_three_quarters():
    for ones, expected in ((25, "accuracy"), (24, "balanced_accuracy"), (0, "accuracy")):
        assert chosen_metric("auto", (np.arange(100) < ones).astype(int)) == expected
