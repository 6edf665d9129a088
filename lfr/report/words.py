"""Settings, counts and names as the tables write them."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

DASH = "–"
_METRICS = {"balanced_accuracy": "balanced accuracy", "f1": "F1", "roc_auc": "ROC-AUC"}


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def joined(*parts: str | None, by: str = " ") -> str:
    """The parts that are not empty, as one text."""
    return by.join(filter(None, parts))


def and_listed(parts: Sequence[str], *, comma: bool = False) -> str:
    *others, last = parts
    return f"{', '.join(others)}{',' if comma else ''} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def splits_in_words(splits: int, draws: int) -> str:
    return counted(splits, "split") + (f", attacked {draws} times" if draws > splits else "")


def _word(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int):  # a bool too; JSON is slow
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else json.dumps(value)


def spelled(settings: Mapping[str, Any], without: Container[str] = ()) -> str:
    """The settings as a command's overrides."""
    pairs = sorted(settings.items())
    return " ".join(f"{key}={_word(value)}" for key, value in pairs if key not in without)


def with_short_paths(groups: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """These groups of settings, each path cut to as few last parts as tell all paths apart."""
    groups = list(groups)
    texts = {value for group in groups for value in group.values() if isinstance(value, str)}
    paths = {text: PurePath(text).parts for text in texts if "/" in text}
    depth = 1
    while len({parts[-depth:] for parts in paths.values()}) < len({*paths.values()}):
        depth += 1
    short = {text: "/".join(parts[-depth:]).lstrip("/") for text, parts in paths.items()}
    return [{key: short.get(str(value), value) for key, value in group.items()} for group in groups]
