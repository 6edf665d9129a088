"""The paper's figures."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from lfr.report.chart import Chart, Point, point_of
from lfr.report.paper import Spec, layouts
from lfr.report.statistics import paired, pooled
from lfr.report.variants import Results, Variant, spelled


def _panel(results: Results, variant: Variant) -> str:
    names = variant.names("dataset", "attack").items()
    return ", ".join(results.display.title(group, name) for group, name in names)


def _shifts(results: Results) -> Iterator[Point]:
    first: dict[str, Variant] = {}
    for variant in results.select(measure="spectrum_shift"):
        if variant.finished:
            first.setdefault(_panel(results, variant), variant)
    for panel, variant in sorted(first.items(), reverse=True):
        row = variant.finished[0]
        for eigenvalue, change in zip(row["eigenvalues"], row["absolute_change"], strict=True):
            band = "low frequencies" if eigenvalue > 0 else "high frequencies"
            yield Point(panel, band, 1 - eigenvalue, change, 0.0, row["marks"], "absolute change")


def _sensitivity(results: Results, spec: Spec) -> Iterator[Point]:
    """In each panel, the longest run of variants that differ in one setting, on the first split."""
    key, where, display = spec["setting"], layouts()["published"] | spec["where"], results.display
    datasets = sorted({variant.name("dataset") for variant in results.select(where)})
    for dataset, attack in product(datasets, spec["attacks"]):
        curves = defaultdict(list)
        for variant in results.select(where, dataset=dataset, attack=attack):
            if variant.settings.get(key, "auto") != "auto" and 0 in variant.split_numbers:
                curves[repr(variant.apart_from(key))].append(variant.on([0]))
        if len(curve := max(curves.values(), key=len, default=[])) < 2:
            continue
        panel = f"{_panel(results, curve[0])}\n{spelled(curve[0].overrides, [key])}".strip()
        baseline, defense = results.baseline(curve[0]), where["defense"]
        for variant in curve:
            if found := pooled(variant):
                title, at = display.title("defense", defense), variant.settings[key]
                figures = at, found.mean, found.error or 0.0, found.marks
                yield point_of(results, panel, title, *figures, defense=defense)
                if baseline and (gain := paired(variant, baseline)):
                    figures = at, found.mean - gain.mean, 0.0, baseline.marks
                    title = display.title("backbone", where["backbone"])
                    yield point_of(results, panel, title, *figures, defense="none")


def paper_chart(results: Results, name: str) -> Chart:
    spec = layouts()["figures"][name]
    if "setting" in spec:
        return Chart(name, spec["caption"], [*_sensitivity(results, spec)], axis=spec["axis"])
    return Chart(name, spec["caption"], [*_shifts(results)], "scatter", "eigenvalue of L")
