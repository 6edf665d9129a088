"""Each model's worst case: over the attacks of `experiment=adaptive`, and on the leaderboard."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from lfr.defenses import Defense
from lfr.report.chart import Chart, point_of, sentences
from lfr.report.choices import class_of, in_words
from lfr.report.draws import (
    CLEAN,
    WORST,
    Budget,
    Draw,
    Record,
    contenders,
    curve_of,
    draws_of,
    entrants_of,
    entry_of,
    grids_of,
    known_mean,
    record_of,
    setups_of,
)
from lfr.report.paper import layouts
from lfr.report.rows import MODE, RATE, Marks
from lfr.report.table import Entry, Table, long_frame, pivot, summarise
from lfr.report.threats import Threat, is_suite, threat_of
from lfr.report.variants import Results, Variant, spelled

#: The settings that make one attack another, at the same budget.
STYLES = ("attack.evade", MODE, "attack.adaptive")
#: The settings that describe the attack and its targets, and not the victim.
ATTACK_KEYS = ("attack.", "flips", "protocol.warm_start", "protocol.target_pool")
MODES = ("evasion", "poisoning")
RAUC_UP_TO = 0.15
COLUMNS = ["dataset", "backbone", "defense", "mode", "rate", "mean", "std", "splits"]
COLUMNS += ["worst_attack", "rauc", "status", "flags", "settings", "clean", "draws", "doubts"]
COLUMNS += ["approximations", "val_accuracy", "certified", "confidence", "certificate"]


def _plain(variants: Sequence[Variant]) -> list[Variant]:
    """These tables are about flips of any edges. The same rate on features is another budget."""
    return [variant for variant in variants if threat_of(variant).is_plain]


def _budget(variant: Variant) -> tuple[float, str] | None:
    """Its place in the order, and its name."""
    if variant.name("attack") == "none":
        return 0.0, "none"
    if rate := variant.settings.get(RATE):
        return rate, f"{100 * rate:g} % of the edges"
    flips = variant.settings.get("attack.budget")
    if flips == "degree":
        return float("inf"), "Per target: its degree"
    return (1 + flips, f"Per target: {flips}") if flips else None


def _style(variant: Variant) -> str:
    styles = {key: value for key, value in variant.overrides.items() if key in STYLES}
    return sentences([variant.name("attack"), spelled(styles)])


def _worst(blank: Entry, own: Sequence[Variant], rivals: Sequence[Variant]) -> list[Entry]:
    """One entry for each set-up of the model; the most attacked comes first."""
    setups: dict[str, dict[str, Variant]] = defaultdict(dict)
    for variant in own:
        setups[repr(variant.apart_from(*ATTACK_KEYS))].setdefault(_style(variant), variant)
    kinds = filter(None, (class_of("defense", variant.name("defense")) for variant in own))
    filters = any("attack.evade" in v.overrides for v in own)
    filters = filters or any(kind.edge_filter is not Defense.edge_filter for kind in kinds)
    owed = {_style(v) for v in rivals if filters or "attack.evade" not in v.overrides}
    entries = []
    for attacks in sorted(setups.values(), key=len, reverse=True):
        found = {style: summarise(variant) for style, variant in attacks.items()}
        finished = [style for style in found if found[style]["mean"] is not None]
        worst = min(finished, key=lambda style: found[style]["mean"], default=next(iter(found)))
        # Any of the attacks could have been the worst, had it been as strong as it should.
        marks, missed = [one["marks"] for one in found.values()], sorted(owed - {*finished})
        if missed and finished:
            marks.append(Marks((f"may be too high, as it has not met {', '.join(missed)}",)))
        extra = {"worst_attack": worst, "attacks": len(finished), "attacks_missed": len(missed)}
        settings = spelled(attacks[worst].overrides, [*STYLES, RATE, "attack.budget"])
        found[worst].update(marks=Marks.of(marks), extra=blank.extra | extra)
        entries.append(replace(blank, settings=settings, note=settings, **found[worst]))
    return entries or [replace(blank, extra={})]


def adaptive(results: Results) -> Table:
    (floor, *grids), display = grids_of("adaptive"), results.display
    backbone, defenses = grids[-1]["backbone"][0], grids[-1]["defense"]
    attacks = {name for grid in grids for name in grid["attack"]}
    # A dataset appears once an adaptive attack has run on it.
    knowing = [name for grid in grids if "attack.adaptive" in grid for name in grid["attack"]]
    graphs: dict[str, set[str]] = defaultdict(set)
    for variant in (v for name in knowing for v in _plain(results.select(attack=name))):
        graphs[variant.name("dataset")].add(variant.name("data"))
    if results.metric == "accuracy":  # the experiment's own lines are listed before they run
        graphs.setdefault(floor["dataset"][0], set())

    def first_split(dataset: str, **names: str) -> list[Variant]:
        where = layouts()["published"] | {MODE: None, "protocol": "paper"}
        found = _plain(results.select(where, dataset=dataset, **names))
        if graphs[dataset]:  # another experiment may have used another part of this graph
            found = [variant for variant in found if variant.name("data") in graphs[dataset]]
        return sorted((first for v in found if (first := v.on([0])).rows), key=Variant.rank)

    entries, edgeless = [], f"{display.title('backbone', floor['backbone'][0])} (no edges)"
    for dataset in sorted(graphs):
        by_budget = defaultdict(list)
        for variant in first_split(dataset, backbone=backbone):
            if budget := _budget(variant):
                by_budget[budget].append(variant)
        floors = first_split(dataset, backbone=floor["backbone"][0], attack="none", defense="none")
        ran = {v.name("defense") for b, variants in by_budget.items() for v in variants if b[0]}
        for (order, name), variants in sorted(by_budget.items()):
            line, rate = {"dataset": dataset, "budget": name}, order if order <= 1 else None
            rivals = [v for v in variants if v.finished and v.name("attack") in attacks]
            for defense in [*defenses, *sorted(ran.difference(defenses))]:
                own = [variant for variant in variants if variant.name("defense") == defense]
                extra = {"rate": rate, "defense": defense}
                if own or defense in defenses:
                    blank = Entry(line, display.title("defense", defense), extra=extra)
                    entries += _worst(blank, own, rivals)
            blank = Entry(line, edgeless, extra={"rate": rate, "defense": None})
            entries += _worst(blank, floors, [])
    # The CSV has every set-up of a model, and the table and the chart its first.
    first: dict[tuple[str, ...], Entry] = {}
    points = []
    for entry in entries:
        is_first = first.setdefault((*entry.line.values(), entry.column), entry) is entry
        # A point that missed some of its rivals' attacks would stand too high.
        rate, missed = entry.extra.get("rate"), entry.extra.get("attacks_missed")
        if is_first and entry.mean is not None and rate is not None and not missed:
            panel, defense = display.title("dataset", entry.line["dataset"]), entry.extra["defense"]
            place = panel, entry.column, 100 * rate, entry.mean, 0.0, entry.marks
            point = point_of(results, *place, defense=defense, quantity=WORST)
            points.append(replace(point, certificate=entry.certificate))
    note = (
        f"{display.title('backbone', backbone)}, on the first split. The CSV has other settings, "
        f"names each cell's worst attack, and counts the attacks that ran. {edgeless} is scored on "
        "all test nodes."
    )
    caption = f"Worst {in_words(results.metric)} over all attacks, adaptive ones included"
    chart = Chart("adaptive", "Each defense's worst case over all attacks.", points)
    grid = pivot("adaptive", caption, [*first.values()], note, display)
    return Table(long_frame(entries), [grid], chart)


def _models(results: Results, owed: Sequence[float]) -> list[list[Record]]:
    """For each model on each graph, a record for each budget. The experiment's own come first."""
    entrants, floor = entrants_of("leaderboard"), (grids_of("adaptive")[0]["backbone"][0], "none")
    suites, models = _plain([*filter(is_suite, results.select())]), []
    threats = [Threat("edges", name) for name in MODES]
    for dataset, data in sorted({(v.name("dataset"), v.name("data")) for v in suites}):
        here = _plain(results.select(dataset=dataset, data=data))
        entered: dict[tuple[str, ...], tuple[str, dict[int, Draw]]] = {}
        for setup, variants in setups_of(here).items():
            label = variants[0].label
            implied = [key for key in label if key.startswith(("attack.", "dataset.largest"))]
            settings = spelled(label, implied)
            if {*variants} & {*suites} or (setup[:2] in entrants and not settings):
                entered[setup] = settings, draws_of(variants)
        floors = next((draws for setup, (_, draws) in entered.items() if setup[:2] == floor), {})
        entered |= {pair: ("", {}) for pair in entrants if pair not in {s[:2] for s in entered}}
        rates = sorted({*owed, *(v.settings[RATE] for v in {*here} & {*suites})} - {0})
        budgets = [CLEAN, *(Budget(threat, rate) for threat in threats for rate in rates)]
        for setup in sorted(entered, key=lambda setup: [*entrants, setup[:2]].index(setup[:2])):
            settings, draws = entered[setup]
            names = {"dataset": dataset, "backbone": setup[0], "defense": setup[1]}
            names["settings"] = settings
            rauc = {
                t: known_mean(d.rauc(t, owed, RAUC_UP_TO, floors.get(s)) for s, d in draws.items())
                for t in threats
            }
            own = [record_of([*draws.values()], budget) for budget in budgets]
            models.append([names | one | {"rauc": rauc.get(one["budget"].threat)} for one in own])
    return models


def leaderboard(results: Results) -> Table:
    grid, display = grids_of("leaderboard")[-1], results.display
    models, entries, points = _models(results, [*map(float, grid[RATE])]), [], []
    records = [record for model in models for record in model]
    defended = {clean["backbone"] for clean, *_ in models if clean["defense"] != "none"}
    alone, eligible = len(defended) == 1, contenders(records)
    for clean, *attacked in models:
        model = display.model(clean["backbone"], clean["defense"], alone=alone)
        line = {"dataset": clean["dataset"], "model": sentences([model, clean["settings"]])}
        for name in (clean["mode"], *MODES):
            own = [record for record in (clean, *attacked) if record["mode"] == name]
            for record in own:
                column = name.capitalize()
                if record["rate"]:
                    column += f" {100 * record['rate']:g} %"
                contest = f"{clean['dataset']} {column}" if record["variant"] in eligible else ""
                entries.append(entry_of(record, line, column, contest, len(grid["split_seed"])))
            if name in MODES and own[0]["rauc"] is not None:
                marks = Marks.of(record["marks"] for record in own)
                area = f"{name.capitalize()} RAUC"
                entries.append(Entry(line, area, "ok", own[0]["rauc"], marks=marks))
            if name in MODES:
                panel = f"{display.title('dataset', clean['dataset'])}, {name}"
                points += curve_of(results, panel, line["model"], clean, own)
    metric, floor = in_words(results.metric), grids_of("adaptive")[0]["backbone"][0]
    note = (
        f"The lowest {metric} over the suite's attacks and all smaller budgets; the mean and the "
        "standard deviation over splits. RAUC is the mean share of the errors of "
        f"{display.title('backbone', floor)} that is avoided over budgets from 0 to 15 %. The CSV "
        f"names each cell's worst attack, and gives the clean {metric} on its splits."
    )
    if alone:
        note += f" Defenses are on {display.title('backbone', min(defended))}."
    caption = "Each model's worst case under the suite. Bars are one standard deviation."
    return Table(
        pd.DataFrame(records, columns=COLUMNS),
        [pivot("leaderboard", f"Leaderboard: {metric}", entries, note, display)],
        Chart("leaderboard", caption, points),
    )
