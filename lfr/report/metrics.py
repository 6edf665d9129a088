"""What a row's figure measures, and how that is written."""

from lfr.store import Row

ACCURACY = "accuracy"
_WORDS = {"balanced_accuracy": "balanced accuracy", "f1": "F1", "roc_auc": "ROC-AUC"}


def metric_of(row: Row) -> str:
    return str(row.get("metric", ACCURACY))


def in_words(metric: str) -> str:
    return _WORDS.get(metric, metric)


def as_title(metric: str) -> str:
    words = in_words(metric)
    return words[0].upper() + words[1:]
