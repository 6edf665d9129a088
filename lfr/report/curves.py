"""Accuracy against the attack's budget."""

from collections import defaultdict
from operator import itemgetter

from lfr.report.comparison import caption
from lfr.report.factors import compared
from lfr.report.table import Table, summarise
from lfr.report.variants import Results

RATE = "attack.rate"
#: By panel, then by a defense's name and its label, then by rate: the mean and the deviation.
Curves = dict[str, dict[tuple[str, str], dict[float, tuple[float, float]]]]


def budget_curves(results: Results) -> Curves:
    """A panel for each attack that ran at several rates. The clean accuracy stands at 0."""
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    clean, origins = {}, {}
    for item in compared(results):
        variant, fields = item.variant, summarise(item.variant, itemgetter("accuracy"))
        if fields["mean"] is None:
            continue
        point, method = (
            (fields["mean"], fields["std"] or 0.0),
            (variant.name("defense"), item.label("defense")),
        )
        scene = [item.label(factor) for factor in ("dataset", "backbone", "protocol")]
        if variant.name("attack") == "none":
            clean[*scene, method] = point
        elif RATE in item.shown:
            words = [*scene[:2], *scene[2:] * (scene[2] != "paper")]
            title = f"{', '.join(words)}\n{item.label('attack', [RATE])}"
            curves[title][method][variant.settings[RATE]] = point
            origins[title] = scene
    for title, lines in list(curves.items()):
        if all(len(points) < 2 for points in lines.values()):
            del curves[title]
        for method in [method for method, points in lines.items() if len(points) < 2]:
            del lines[method]
        for method, points in lines.items():
            if (*origins[title], method) in clean:
                points.setdefault(0.0, clean[*origins[title], method])
    for other in results.others.values():
        curves |= {f"{caption(other)}\n{t}": lines for t, lines in budget_curves(other).items()}
    return {
        t: dict(sorted(lines.items(), key=lambda i: i[0][0] != "none"))
        for t, lines in curves.items()
    }


def worst_curves(table: Table) -> Curves:
    """From a table whose entries have a `rate` and a `defense`, or none for a floor."""
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for entry in table.entries:
        if entry.mean is not None and (rate := entry.extra["rate"]) is not None:
            title = table.cards.title("dataset", entry.line["dataset"])
            method = str(entry.extra["defense"] or ""), entry.column
            curves[title][method].setdefault(float(rate), (entry.mean, 0.0))
    return curves
