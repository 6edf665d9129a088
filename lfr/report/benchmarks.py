"""The two tables of Pro-GNN's benchmark and their curves, beside the published results."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lfr.core.layout import Layout
from lfr.data.benchmark import Benchmark
from lfr.report.chart import Point
from lfr.report.curves import Model, budget_chart
from lfr.report.standings import Standing, standings
from lfr.report.table import Entry, Table, long_frame, pivot
from lfr.report.typesetting import Cell
from lfr.report.variants import Results, only
from lfr.report.words import and_listed, joined, spelled

CAPTIONS = {
    "metattack": "Test accuracy on Pro-GNN's Metattack graphs",
    "nettack": "Accuracy at the targets of Pro-GNN's Nettack graphs",
}
LEVELS = {"metattack": "rate", "nettack": "flips"}
AXES = {"metattack": "rate (% of the edges)", "nettack": "flips for each target"}
SOURCE = "Jin et al., 2020"


class _Result(NamedTuple):
    model: Model
    level: float
    standing: Standing | None  # None if it did not run
    published: float | None


@dataclass(frozen=True)
class _Entry(Entry):
    """An entry that has the published result in parentheses."""

    def cell(self, layout: Layout, rank: int = 0) -> Cell:
        cell = super().cell(layout, rank)
        published = self.extra["paper"]
        if published is None:
            return cell
        number = f"{100 * published:.1f}" if layout.percent else f"{published:.3f}"
        return cell._replace(details=(*cell.details, f"({number})"))


@functools.cache
def _transcribed() -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()))


def published(benchmark: Benchmark, dataset: str, level: float) -> dict[tuple[str, str], float]:
    """By backbone and defense, the published accuracies that we have."""
    percents = _transcribed()[benchmark].get(dataset, {}).get(level, ())
    pairs = zip(_transcribed()["models"], percents, strict=False)
    return {(backbone, defense): round(percent / 100, 4) for (backbone, defense), percent in pairs}


def _results_on(results: Results, benchmark: Benchmark) -> Results:
    """Only the rows that keep the benchmark's protocol."""
    frame = results.frame
    keep = [
        row.settings.get("dataset.benchmark") == benchmark
        and not row.settings.get("dataset.degree_above")
        and (row.attack, row.mode) in (("none", ""), (_transcribed()["attack"], "poisoning"))
        for row in frame.itertuples()
    ]
    layout = results.layout
    if layout.compare != "defense":
        layout = layout.model_copy(update={"compare": "defense", "baseline": "none"})
    return Results(frame.loc[keep], results.display, layout)


def _with_published(
    results: Results, ranked: Sequence[Standing], benchmark: Benchmark
) -> list[_Result]:
    """Each model that ran, and each published one that did not, at every level that has rows."""
    lines = defaultdict(list)
    for one in ranked:
        lines[Model.of(one.item).graph, one.variant.budget.level or 0].append(one)
    models = []
    for (graph, level), rivals in sorted(lines.items()):
        accuracies = published(benchmark, rivals[0].variant.settings["dataset.source"], level)
        ran = set()
        for one in rivals:
            model = Model.of(one.item)
            names = model.backbone, model.defense
            ran.add(names)
            models.append(_Result(model, level, one, accuracies.get(names)))
        if not results.layout.only:
            others = [names for names in accuracies if names not in ran]
            models += [_Result(Model(graph, *n, ""), level, None, accuracies[n]) for n in others]
    return models


def _titles(results: Results, models: Collection[Model]) -> dict[Model, str]:
    """In the order of the columns: as `table.only` has them, or else the published ones first."""
    listed = results.layout.only
    usual = [tuple(names) for names in _transcribed()["models"]]

    def place(model: Model) -> tuple[Any, ...]:
        names = model.backbone, model.defense
        asked = [[*listed, name].index(name) for name in reversed(names)]
        return asked, [*usual, names].index(names), names, model.settings

    is_alone = len({model.backbone for model in models if model.defense != "none"}) == 1
    return {model: model.title(results, alone=is_alone) for model in sorted(models, key=place)}


def _entry(result: _Result, benchmark: Benchmark, column: str) -> Entry:
    level = f"{100 * result.level:g} %" if benchmark == "metattack" else f"{result.level:g}"
    line = {"dataset": result.model.graph, LEVELS[benchmark]: level}
    one = result.standing
    if not one:
        return _Entry(line, column, extra={"paper": result.published})
    difference = None
    if one.score.mean is not None and result.published is not None:
        difference = one.score.mean - result.published
    return _Entry(
        line,
        column,
        one.score,
        settings=spelled(_settings(one)),
        extra={"paper": result.published, "difference": difference},
        contest=repr(line) if one.contest else "",
        p_value=one.gain.p_value if one.gain else None,
    )


def _settings(standing: Standing) -> dict[str, Any]:
    """Its model's overrides."""
    return only(standing.variant.overrides, "backbone.", "defense.") | standing.item.picked


def _note(entries: Sequence[Entry], order: Sequence[str]) -> str:
    runs = [entry.score.runs for entry in entries if entry.score.runs]
    counts = " to ".join(map(str, sorted({min(runs, default=0), max(runs, default=0)})))
    words = ["Models train on the poisoned graph. Any tuning is on its validation nodes."]
    if max(runs, default=0) > 1:
        words.append(f"Mean ± standard deviation of {counts} runs on one split.")
    elif runs:
        words.append("Each result is from one run.")
    if any(entry.extra["paper"] for entry in entries):
        words.append(f"In parentheses, the published result ({SOURCE}).")
    columns: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: order.index(entry.column)):
        if entry.settings:
            columns[entry.settings][entry.column] = None
    words += [f"{and_listed([*titles])}: {settings}." for settings, titles in columns.items()]
    return joined(*words)


def _graph(point: Point) -> str:
    return point.panel.partition("\n")[0]


def _published_point(results: Results, result: _Result, series: str) -> Point:
    assert result.published is not None
    point = Point(
        panel=f"{result.model.graph}\nAs published ({SOURCE})",
        series=series,
        at=100 * result.level,
        value=result.published * (100 if results.layout.percent else 1),
        quantity="{metric} (%)" if results.layout.percent else "{metric}",
    )
    return point.within(results, result.model.defense)


def benchmark_table(results: Results, benchmark: Benchmark) -> Table:
    results = _results_on(results, benchmark)
    ranked = standings(results, results.layout)
    models = _with_published(results, ranked, benchmark)
    titles = _titles(results, {result.model for result in models})
    entries = [_entry(result, benchmark, titles[result.model]) for result in models]
    order = list(dict.fromkeys(titles.values()))
    grid = pivot(
        results,
        benchmark,
        CAPTIONS[benchmark],
        entries,
        _note(entries, order),
        order,
        "its backbone",
    )

    chart = budget_chart(results, ranked, fewest_budgets=1)
    points = [
        replace(point, panel=f"{_graph(point)}\n{benchmark.capitalize()}", axis="")
        for point in chart.points
    ]
    graphs = set(map(_graph, points))
    points += [
        _published_point(results, result, titles[result.model])
        for result in models
        if result.published is not None and result.model.graph in graphs
    ]
    points.sort(key=_graph)
    chart = replace(chart, name=benchmark, points=points, axis=AXES[benchmark], most_panels=9)
    return Table(long_frame(entries), [grid], chart)
