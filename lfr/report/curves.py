"""Accuracy against the attack's budget."""

from collections import Counter, defaultdict
from operator import itemgetter
from typing import Any

from lfr.report.doubts import RATE
from lfr.report.factors import compared
from lfr.report.metrics import ACCURACY, as_title
from lfr.report.table import Table, summarise
from lfr.report.variants import Results, Variant


class Curve(dict[float, tuple[float, float]]):
    """By rate, the mean and the deviation."""

    def __init__(self, metric: str = ACCURACY) -> None:
        self.metric = metric
        self.doubtful: set[float] = set()  # rates

    def add(self, rate: float, mean: float, std: float = 0.0, *, doubtful: bool = False) -> None:
        self[rate] = mean, std
        if doubtful:
            self.doubtful.add(rate)


#: By panel, then by a defense's name and its label.
Curves = dict[str, dict[tuple[str, str], Curve]]


def panel_title(title: str, metric: str) -> str:
    """Two metrics never share a panel."""
    return title if metric == ACCURACY else f"{as_title(metric)}\n{title}"


def _splits(variant: Variant) -> set[int]:
    return set(variant.split_numbers.values())


def _curve(points: dict[float, Variant], clean: Variant | None, metric: str) -> Curve:
    """Over the splits that all points have: a mean over others could make it rise."""
    if clean and _splits(clean).intersection(*map(_splits, points.values())):
        points = {0.0: clean} | points
    shared, curve = set.intersection(*map(_splits, points.values())), Curve(metric)
    for rate, variant in points.items():
        if rows := [
            r for r in variant.finished if variant.split_numbers[r["split_seed"]] in shared
        ]:
            fields = summarise(Variant(rows), itemgetter("accuracy"))
            curve.add(rate, fields["mean"], fields["std"] or 0.0, doubtful=bool(fields["doubts"]))
    return curve


def budget_curves(results: Results) -> Curves:
    """A panel for each attack that ran at several rates. The clean accuracy stands at 0."""
    attacked: dict[tuple[Any, ...], dict[float, Variant]] = defaultdict(dict)
    clean: dict[tuple[Any, ...], Variant] = {}
    brief: dict[tuple[str, str], set[str]] = defaultdict(set)  # without the shipped settings
    for item in compared(results):
        if not (variant := item.variant).finished:
            continue
        method = variant.name("defense"), item.label("defense")
        shipped = [key for key in item.shown if variant.is_as_shipped(key)]
        # What is shipped depends on the dataset, and a line has one label in all panels.
        brief[method].add(item.label("defense", shipped))
        context = tuple(item.label(factor) for factor in ("dataset", "backbone", "protocol"))
        if variant.name("attack") == "none":
            clean[context, method] = variant
        elif RATE in item.shown:
            words = [*context[:2], *context[2:] * (context[2] != "paper")]
            title = f"{', '.join(words)}\n{item.label('attack', [RATE])}"
            attacked[title, context, method][variant.settings[RATE]] = variant
    curves: Curves = defaultdict(dict)
    for (title, context, method), points in attacked.items():
        if len(points) > 1 and (
            curve := _curve(points, clean.get((context, method)), results.metric)
        ):
            curves[title][method] = curve
    drawn = Counter(name for name, _ in {method for lines in curves.values() for method in lines})
    short = {m: (m[0], min(found)) for m, found in brief.items() if drawn[m[0]] == len(found) == 1}
    for title, lines in curves.items():
        curves[title] = {short.get(method, method): line for method, line in lines.items()}
    for other in results.others.values():
        curves |= {f"{other.title}\n{t}": lines for t, lines in budget_curves(other).items()}
    return {
        t: dict(sorted(lines.items(), key=lambda i: i[0][0] != "none"))
        for t, lines in curves.items()
    }


def worst_curves(table: Table) -> Curves:
    """From a table whose entries have a `rate` and a `defense`, or none for a floor.

    A point that missed some of its rivals' attacks would stand too high, and is left out.
    """
    curves: Curves = defaultdict(dict)
    for part in (table, *table.below):
        for entry in part.entries:
            rate = entry.extra.get("rate")
            if entry.mean is None or rate is None or entry.extra.get("attacks_missed"):
                continue
            title = panel_title(table.display.title("dataset", entry.line["dataset"]), part.metric)
            method = str(entry.extra["defense"] or ""), entry.column
            curve = curves[title].setdefault(method, Curve(part.metric))
            if float(rate) not in curve:
                curve.add(float(rate), entry.mean, doubtful=bool(entry.doubts))
    return curves
