"""The paper's figures."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from lfr.report.chart import Chart, Point
from lfr.report.paper import Spec, layouts
from lfr.report.statistics import pooled
from lfr.report.variants import Results, Variant
from lfr.report.words import joined, spelled


def _panel(results: Results, variant: Variant) -> str:
    return ", ".join(results.display.of(variant, group) for group in ("dataset", "attack"))


def _shifts(results: Results) -> Iterator[Point]:
    first: dict[str, Variant] = {}
    for variant in results.select(measure="spectrum_shift"):
        if variant.finished:
            first.setdefault(_panel(results, variant), variant)
    for panel, variant in sorted(first.items(), reverse=True):
        row = variant.finished[0]
        changes = zip(row.measured["eigenvalues"], row.measured["absolute_change"], strict=True)
        for eigenvalue, change in changes:
            band = "low frequencies" if eigenvalue > 0 else "high frequencies"
            yield Point(
                panel, band, 1 - eigenvalue, change, 0, row.marks, quantity="absolute change"
            )


def _sensitivity(results: Results, spec: Spec) -> Iterator[Point]:
    """In each panel, the longest run of variants that differ in one setting, on the first split."""
    key = spec["setting"]
    where = layouts()["published"] | spec["where"]
    datasets = sorted({variant.names["dataset"] for variant in results.select(where)})
    for dataset, attack in product(datasets, spec["attacks"]):
        curves = defaultdict(list)
        for variant in results.select(where, dataset=dataset, attack=attack):
            if variant.settings.get(key, "auto") != "auto" and 0 in variant.split_numbers:
                curves[repr(variant.apart_from(key))].append(variant.on([0]))
        curve = max(curves.values(), key=len, default=[])
        if len(curve) < 2:
            continue
        panel = joined(_panel(results, curve[0]), spelled(curve[0].overrides, [key]), by="\n")
        baseline = results.baseline(curve[0])
        undefended = pooled(baseline.on([0])) if baseline else None
        for variant in curve:
            at = variant.settings[key]
            accuracy = pooled(variant)
            if accuracy:
                title = results.display.of(variant, "defense")
                point = Point(panel, title, at, accuracy.mean, accuracy.error or 0, accuracy.marks)
                yield point.within(results, variant.names["defense"])
            if accuracy and undefended:
                title = results.display.of(variant, "backbone")
                point = Point(panel, title, at, undefended.mean, 0, undefended.marks)
                yield point.within(results, "none")


def paper_chart(results: Results, name: str) -> Chart:
    spec = layouts()["figures"][name]
    if "setting" in spec:
        return Chart(name, spec["caption"], [*_sensitivity(results, spec)], axis=spec["axis"])
    return Chart(name, spec["caption"], [*_shifts(results)], "scatter", "eigenvalue of L")
