"""Each defense's paired gain over its backbone alone, as a table and as a chart of dots."""

from statistics import mode

from lfr.core.layout import Layout
from lfr.report.budget import MODE
from lfr.report.chart import Chart, Point
from lfr.report.standings import standings
from lfr.report.statistics import Estimate
from lfr.report.table import Entry, Table, long_frame, pivot
from lfr.report.threats import threat_note, threat_tags
from lfr.report.variants import Results, Variant, only
from lfr.report.words import joined, metric_name, spelled

LINE = ("dataset", "backbone", "attack", "protocol")
#: With more lines than this, the chart keeps to the backbone that has the most.
MOST_LINES = 16
LEGEND = (
    "Each defense's paired gain over its backbone alone, with its 95 % interval, at the settings "
    "closest to the shipped ones."
)


def _point(results: Results, variant: Variant, baseline: Variant, gain: Estimate) -> Point:
    """Two modes or budgets never share a panel, nor a part of a graph a line with the whole."""
    display = results.display
    attack = only(baseline.label, "attack.")
    panel = joined(display.of(variant, "attack"), variant.mode, spelled(attack, [MODE]), by="\n")
    names = f"{display.of(variant, 'dataset')}, {display.of(variant, 'backbone')}"
    line = joined(names, spelled(baseline.label, attack))
    series = display.of(variant, "defense")
    point = Point(
        panel, series, line, gain.mean, gain.margin, gain.marks, quantity="gain in {metric}"
    )
    return point.within(results, variant.names["defense"])


def gains(results: Results) -> Table:
    places = {variant: place for place, variant in enumerate(results.variants)}
    ranked = sorted(standings(results, Layout()), key=lambda one: places[one.item.variant])
    ranked.sort(key=lambda one: one.variant.order(*LINE, "defense"))
    variants = [standing.variant for standing in ranked if standing.gain]
    tags = threat_tags(variants)
    entries = []
    points: dict[tuple[str, ...], Point] = {}
    for standing in ranked:
        variant = standing.variant
        baseline = standing.baseline
        if not baseline or not standing.gain or not standing.gain.estimate:
            continue
        gain = standing.gain.estimate
        extra = {"splits": len(gain.splits), "unit": gain.unit, "attack_hurts": standing.is_hurt}
        entries.append(
            Entry(
                variant.named(*LINE),
                results.display.of(variant, "defense"),
                standing.gain,
                settings=spelled(variant.label),
                extra={"defense": variant.names["defense"], **extra, "mode": variant.mode},
                context=joined(tags[variant], spelled(baseline.label, [MODE])),
                note=spelled(variant.label, baseline.label),
            )
        )
        if variant.names["protocol"] == "paper":
            point = _point(results, variant, baseline, gain)
            place = variant.names["backbone"], point.panel, point.series, point.at
            points.setdefault(place, point)
    legend = LEGEND
    if len({point.at for point in points.values()}) > MOST_LINES:
        backbone = mode(key[0] for key in points)
        points = {key: point for key, point in points.items() if key[0] == backbone}
        legend += " The table has the other backbones."
    caption = f"Each defense's paired gain in {metric_name(results.metric)} over its backbone alone"
    note = threat_note(variants, results.display)
    grid = pivot(results, "gains", caption, entries, note)
    return Table(long_frame(entries), [grid], Chart("gains", legend, [*points.values()], "dots"))
