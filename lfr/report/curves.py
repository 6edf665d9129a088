"""Accuracy against the attack's budget."""

from collections import Counter, defaultdict
from operator import itemgetter
from typing import Any

from lfr.report.comparison import caption
from lfr.report.factors import compared
from lfr.report.table import Table, summarise
from lfr.report.variants import Results, Variant

RATE = "attack.rate"
#: By panel, then by a defense's name and its label, then by rate: the mean and the deviation.
Curves = dict[str, dict[tuple[str, str], dict[float, tuple[float, float]]]]


def _splits(variant: Variant) -> set[int]:
    return {row["split_seed"] for row in variant.finished}


def _curve(points: dict[float, Variant], clean: Variant | None) -> dict[float, tuple[float, float]]:
    """Over the splits that all points have: a mean over others could make it rise."""
    if clean and _splits(clean).intersection(*map(_splits, points.values())):
        points = {0.0: clean} | points
    shared, curve = set.intersection(*map(_splits, points.values())), {}
    for rate, variant in points.items():
        if rows := [row for row in variant.finished if row["split_seed"] in shared]:
            fields = summarise(Variant(rows), itemgetter("accuracy"))
            curve[rate] = fields["mean"], fields["std"] or 0.0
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
        scene = tuple(item.label(factor) for factor in ("dataset", "backbone", "protocol"))
        if variant.name("attack") == "none":
            clean[scene, method] = variant
        elif RATE in item.shown:
            words = [*scene[:2], *scene[2:] * (scene[2] != "paper")]
            title = f"{', '.join(words)}\n{item.label('attack', [RATE])}"
            attacked[title, scene, method][variant.settings[RATE]] = variant
    curves: Curves = defaultdict(dict)
    for (title, scene, method), points in attacked.items():
        if len(points) > 1 and (curve := _curve(points, clean.get((scene, method)))):
            curves[title][method] = curve
    drawn = Counter(name for name, _ in {method for lines in curves.values() for method in lines})
    short = {m: (m[0], min(found)) for m, found in brief.items() if drawn[m[0]] == len(found) == 1}
    for title, lines in curves.items():
        curves[title] = {short.get(method, method): line for method, line in lines.items()}
    for other in results.others.values():
        curves |= {f"{caption(other)}\n{t}": lines for t, lines in budget_curves(other).items()}
    return {
        t: dict(sorted(lines.items(), key=lambda i: i[0][0] != "none"))
        for t, lines in curves.items()
    }


def worst_curves(table: Table) -> Curves:
    """From a table whose entries have a `rate` and a `defense`, or none for a floor.

    A point that missed some of its rivals' attacks would stand too high, and is left out.
    """
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for entry in table.entries:
        if entry.mean is None or entry.extra.get("attacks_missed"):
            continue
        if (rate := entry.extra["rate"]) is not None:
            title = table.cards.title("dataset", entry.line["dataset"])
            method = str(entry.extra["defense"] or ""), entry.column
            curves[title][method].setdefault(float(rate), (entry.mean, 0.0))
    return curves
