"""The table of `experiment=adaptive`: each defense's worst case over single attacks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from lfr.core.caveats import Caveat
from lfr.defenses import Defense
from lfr.report.budget import MODE, RATE
from lfr.report.chart import Chart, Point
from lfr.report.choices import class_of
from lfr.report.marks import Marks
from lfr.report.paper import layouts
from lfr.report.table import Entry, Score, Table, long_frame, pivot
from lfr.report.variants import Results, Variant, only
from lfr.report.words import joined, metric_name, spelled
from lfr.report.worst_case import WORST, Model, grids_of, worst_cases

NAME = "adaptive"
EVADE = "attack.evade"
PER_TARGET = "attack.budget"
#: The settings that make one attack another, at the same budget.
STYLES = (EVADE, MODE, "attack.adaptive")


def _budget(variant: Variant) -> tuple[float, str] | None:
    """The place of its budget in the order, and the budget's name. Rates come first."""
    flips = variant.settings.get(PER_TARGET)
    if not variant.mode:
        return 0.0, "none"
    if variant.share_of and variant.budget.level:
        return variant.budget.level, f"{variant.budget.position:g} % of {variant.share_of}"
    if flips == "degree":
        return math.inf, "Per target: its degree"
    return (1 + flips, f"Per target: {flips}") if flips else None


def _style(variant: Variant) -> str:
    return joined(variant.names["attack"], spelled(only(variant.overrides, *STYLES)))


def _entries(blank: Entry, variants: Sequence[Variant], rivals: Sequence[Variant]) -> list[Entry]:
    """The worst case of each set-up of a defense, the most attacked first.

    Each should have met every attack that its `rivals` met, if that applies to it.
    """
    models: dict[Model, dict[str, Variant]] = defaultdict(dict)
    for variant in variants:
        models[Model.of(variant)].setdefault(_style(variant), variant)
    kinds = filter(None, (class_of("defense", model.defense) for model in models))
    is_filter = any(kind.edge_filter is not Defense.edge_filter for kind in kinds)
    can_be_evaded = is_filter or any(EVADE in variant.overrides for variant in variants)
    owed = {_style(rival) for rival in rivals if can_be_evaded or EVADE not in rival.overrides}
    entries = []
    for attacks in sorted(models.values(), key=len, reverse=True):
        scores = {style: Score.of(variant) for style, variant in attacks.items()}
        means = {style: score.mean for style, score in scores.items() if score.mean is not None}
        worst = min(means, key=means.__getitem__, default=next(iter(scores)))
        # Any of the attacks could have been the worst, had it been as strong as it should.
        marks = Marks.of(score.marks for score in scores.values())
        missed = sorted(owed - means.keys())
        if missed and means:
            marks = marks.warned(Caveat.of("attacks_missed", attacks=", ".join(missed)))
        score = scores[worst]._replace(marks=marks)
        extra = {"worst_attack": worst, "attacks": len(means), "attacks_missed": len(missed)}
        settings = spelled(attacks[worst].overrides, [*STYLES, RATE, PER_TARGET])
        entries.append(
            replace(blank, score=score, settings=settings, note=settings, extra=blank.extra | extra)
        )
    return entries or [replace(blank, extra={})]


def _on_first_split(results: Results) -> dict[str, list[Variant]]:
    """The variants of each dataset on which an adaptive attack has run."""
    grids = grids_of(NAME)
    knowing = {name for grid in grids if "attack.adaptive" in grid for name in grid["attack"]}
    usual = [
        c for cases in worst_cases(results).values() for c in cases if c.variant.budget.is_usual
    ]
    graphs = defaultdict(set)
    for case in usual:
        if case.variant.names["attack"] in knowing:
            graphs[case.variant.names["dataset"]].add(case.variant.names["data"])
    if results.metric == "accuracy":  # the experiment's own lines are listed before they run
        graphs.setdefault(grids[0]["dataset"][0], set())
    where = layouts()["published"] | {MODE: None}
    variants: dict[str, list[Variant]] = {dataset: [] for dataset in sorted(graphs)}
    for variant in sorted(
        (case.variant for case in usual if not case.split_seed), key=Variant.rank
    ):
        dataset, data, protocol = variant.named("dataset", "data", "protocol").values()
        # Another experiment may have used another part of this graph.
        is_on_graph = dataset in graphs and (data in graphs[dataset] or not graphs[dataset])
        if is_on_graph and protocol == "paper" and variant.matches(where):
            variants[dataset].append(variant)
    return variants


def adaptive(results: Results) -> Table:
    display = results.display
    edgeless_grid, *grids = grids_of(NAME)
    (edgeless,) = edgeless_grid["backbone"]
    (backbone,) = grids[-1]["backbone"]
    defenses = grids[-1]["defense"]
    attacks = {name for grid in grids for name in grid["attack"]}
    edgeless_title = f"{display.title('backbone', edgeless)} (no edges)"
    entries = []
    for dataset, variants in _on_first_split(results).items():
        by_budget = defaultdict(list)
        for variant in variants:
            budget = _budget(variant)
            if budget and variant.names["backbone"] == backbone:
                by_budget[budget].append(variant)
        plain = {"backbone": edgeless, "attack": "none", "defense": "none"}
        baselines = [variant for variant in variants if variant.named(*plain) == plain]
        attacked = {v.names["defense"] for group in by_budget.values() for v in group if v.mode}
        for (order, name), group in sorted(by_budget.items()):
            line = {"dataset": dataset, "budget": name}
            rate = order if order <= 1 else None
            rivals = [v for v in group if v.finished and v.names["attack"] in attacks]
            for defense in [*defenses, *sorted(attacked.difference(defenses))]:
                defended = [variant for variant in group if variant.names["defense"] == defense]
                title = display.title("defense", defense)
                if defended or defense in defenses:
                    blank = Entry(line, title, extra={"rate": rate, "defense": defense})
                    entries += _entries(blank, defended, rivals)
            blank = Entry(line, edgeless_title, extra={"rate": rate, "defense": None})
            entries += _entries(blank, baselines, [])

    # The CSV has every set-up of a defense, and the table and the chart its first.
    shown: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        shown.setdefault((*entry.line.values(), entry.column), entry)
    points = []
    for entry in shown.values():
        score = entry.score
        rate = entry.extra.get("rate")
        # A point that missed some of its rivals' attacks would stand too high.
        if score.mean is not None and rate is not None and not entry.extra["attacks_missed"]:
            panel = display.title("dataset", entry.line["dataset"])
            point = Point(
                panel, entry.column, 100 * rate, score.mean, 0, score.marks, score.proof, WORST
            )
            points.append(point.within(results, entry.extra["defense"]))
    note = (
        f"{display.title('backbone', backbone)}, on the first split, under evasion or poisoning of "
        "the edges. The CSV has other settings, names each cell's worst attack with its mode, and "
        f"counts the attacks that ran. {edgeless_title} is scored on all test nodes."
    )
    caption = f"Worst {metric_name(results.metric)} over all attacks, adaptive ones included"
    grid = pivot(results, NAME, caption, [*shown.values()], note)
    chart = Chart(NAME, "Each defense's worst case over all attacks.", points)
    is_attacked = any(
        entry.extra.get("rate") != 0 and entry.extra.get("defense") for entry in entries
    )
    return Table(long_frame(entries), [grid], chart, has_only_controls=not is_attacked)
