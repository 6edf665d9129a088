"""Each model's worst case: over the attacks of `experiment=adaptive`, and on the leaderboard."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import fmean, mode
from typing import Any

import numpy as np
import pandas as pd

from lfr.defenses import Defense
from lfr.report.chart import Chart, point_of, sentences
from lfr.report.choices import built_in, class_of, in_words
from lfr.report.paper import layouts
from lfr.report.rows import MODE, RATE, Marks
from lfr.report.statistics import spread
from lfr.report.table import NOT_RUN, Entry, Table, long_frame, pivot, summarise
from lfr.report.variants import Results, Variant, spelled, splits_in_words
from lfr.robustness.suite import NOISE, RISES

#: The settings that make one attack another, at the same budget.
STYLES = ("attack.evade", MODE, "attack.adaptive")
#: The settings that describe the attack and its targets, and not the victim.
ATTACK_KEYS = ("attack.", "flips", "protocol.warm_start", "protocol.target_pool")
MODES = ("evasion", "poisoning")
RAUC_UP_TO = 0.15
COLUMNS = ["dataset", "backbone", "defense", "mode", "rate", "mean", "std", "splits"]
COLUMNS += ["worst_attack", "rauc", "status", "flags", "settings", "clean", "draws", "doubts"]
WORST = "worst {}"


def _grids(experiment: str) -> list[dict[str, list[str]]]:
    grids = built_in("experiment", experiment)["grids"]
    return [{key: str(values).split(",") for key, values in grid.items()} for grid in grids]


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
    (floor, *grids), display = _grids("adaptive"), results.display
    backbone, defenses = grids[-1]["backbone"][0], grids[-1]["defense"]
    attacks = {name for grid in grids for name in grid["attack"]}
    # A dataset appears once an adaptive attack has run on it.
    knowing = [name for grid in grids if "attack.adaptive" in grid for name in grid["attack"]]
    graphs: dict[str, set[str]] = defaultdict(set)
    for variant in (v for name in knowing for v in results.select(attack=name)):
        graphs[variant.name("dataset")].add(variant.name("data"))
    if results.metric == "accuracy":  # the experiment's own lines are listed before they run
        graphs.setdefault(floor["dataset"][0], set())

    def first_split(dataset: str, **names: str) -> list[Variant]:
        where = layouts()["published"] | {MODE: None, "protocol": "paper"}
        found = results.select(where, dataset=dataset, **names)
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
            points.append(point_of(results, *place, defense=defense, quantity=WORST))
    note = (
        f"{display.title('backbone', backbone)}, on the first split. The CSV has other settings, "
        f"names each cell's worst attack, and counts the attacks that ran. {edgeless} is scored on "
        "all test nodes."
    )
    caption = f"Worst {in_words(results.metric)} over all attacks, adaptive ones included"
    chart = Chart("adaptive", "Each defense's worst case over all attacks.", points)
    grid = pivot("adaptive", caption, [*first.values()], note, display)
    return Table(long_frame(entries), [grid], chart)


Threat = tuple[str, float]  # a mode and a rate
CLEAN = "clean", 0.0


@dataclass
class _Draw:
    """One set-up of one model on one split, under one draw of the attacks."""

    split: int = 0  # the same for all draws on a fixed split
    #: Each accuracy, with the attack that left it.
    scores: dict[Threat, list[tuple[float, str]]] = field(default_factory=dict)
    #: Where the whole suite has run, and on the clean graph; or why it could not.
    whole: dict[Threat, Marks] = field(default_factory=dict)
    refused: dict[Threat, str] = field(default_factory=dict)

    def add(self, variant: Variant) -> None:
        attack, rows = variant.name("attack"), variant.finished
        threat = CLEAN if attack == "none" else (variant.mode, variant.settings.get(RATE, 0))
        is_suite = attack == layouts()["worst_case"]
        if not rows and is_suite:
            self.refused[threat] = variant.rows[0]["reason"]
        elif rows and (threat[1] or threat == CLEAN):
            name = mode(row.get("worst_attack", attack) for row in rows)
            self.scores.setdefault(threat, []).append((fmean(r["accuracy"] for r in rows), name))
            if is_suite or threat == CLEAN:
                # Only here does it stand beside figures of a greater effort.
                effort = variant.settings.get("attack.effort", 1)
                weak = Marks((f"effort {effort:g}",) if effort < 1 else ())
                self.whole[threat] = Marks.of([variant.marks, weak])

    def worst(self, threat: Threat) -> tuple[float, str]:
        """An attacker need not spend the whole budget, nor any of it."""
        within = [t for t in self.scores if t[0] == threat[0] and t[1] <= threat[1]]
        scores = [score for t in [*within, CLEAN] for score in self.scores.get(t, ())]
        return min(scores, key=lambda score: score[0])

    def marks(self, threat: Threat) -> Marks:
        rises = min(self.scores[threat])[0] > self.worst(threat)[0] + NOISE
        return Marks.of([self.whole[threat], Marks((RISES,) if rises else ())])

    def rauc(self, name: str, owed: Sequence[float], floor: "_Draw | None") -> float | None:
        """The mean of max(0, accuracy − floor) / (1 − floor), linear between rates."""
        threats = [CLEAN, *sorted(threat for threat in self.whole if threat[0] == name)]
        rates = [rate for _, rate in threats]
        if not floor or CLEAN not in floor.whole.keys() & self.whole or not {*owed} <= {*rates}:
            return None
        budgets, least = (np.arange(300) + 0.5) / 300 * RAUC_UP_TO, floor.worst(CLEAN)[0]
        curve = np.interp(budgets, rates, [self.worst(threat)[0] for threat in threats])
        return float((curve - least).clip(min=0).mean() / (1 - least)) if least < 1 else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _record(draws: Sequence[_Draw], threat: Threat) -> dict[str, Any]:
    ran = [draw for draw in draws if threat in draw.whole]
    worst, marks = [d.worst(threat) for d in ran], Marks.of(d.marks(threat) for d in ran)
    values = [value for value, _ in worst]
    refused = list(dict.fromkeys(draw.refused[threat] for draw in draws if threat in draw.refused))
    return marks.columns() | {
        "mode": threat[0],
        "rate": threat[1],
        "mean": _mean(values),
        "std": spread(values) if len(values) > 1 else None,
        "splits": len({draw.split for draw in ran}),
        "draws": len(ran),
        "worst_attack": mode(name for _, name in worst) if ran and threat != CLEAN else "",
        "status": "ok" if ran else "skipped" if refused else NOT_RUN,
        "flags": "; ".join([*marks.doubts, *refused]),
        "refused": "; ".join(refused),
        "marks": marks,
        "clean": _mean([draw.worst(CLEAN)[0] for draw in ran if CLEAN in draw.whole]),
    }


def _models(results: Results, owed: Sequence[float]) -> list[list[dict[str, Any]]]:
    """For each model on each graph, a record for each threat. The experiment's own come first."""
    pairs = (product(grid["backbone"], grid["defense"]) for grid in _grids("leaderboard"))
    entrants = list(dict.fromkeys(pair for some in pairs for pair in some))
    floor = _grids("adaptive")[0]["backbone"][0], "none"
    suites, models = results.select(attack=layouts()["worst_case"]), []
    for dataset, data in sorted({(v.name("dataset"), v.name("data")) for v in suites}):
        setups: dict[tuple[str, ...], list[Variant]] = defaultdict(list)
        here = results.select(dataset=dataset, data=data)
        for variant in here:
            own = variant.name("protocol"), spelled(variant.apart_from("attack."))
            setups[variant.name("backbone"), variant.name("defense"), *own].append(variant)
        entered: dict[tuple[str, ...], tuple[str, dict[int, _Draw]]] = {}
        for setup, variants in sorted(setups.items()):
            draws: dict[int, _Draw] = defaultdict(_Draw)
            for seed, part in (pair for variant in variants for pair in variant.by_split().items()):
                draws[seed].add(part)
            for seed, split in Variant([r for v in variants for r in v.rows]).split_numbers.items():
                draws[seed].split = split
            label = variants[0].label
            implied = [key for key in label if key.startswith(("attack.", "dataset.largest"))]
            settings = spelled(label, implied)
            if {*variants} & {*suites} or (setup[:2] in entrants and not settings):
                entered[setup] = settings, draws
        floors = next((draws for setup, (_, draws) in entered.items() if setup[:2] == floor), {})
        entered |= {pair: ("", {}) for pair in entrants if pair not in {s[:2] for s in entered}}
        rates = sorted({*owed, *(v.settings[RATE] for v in {*here} & {*suites})} - {0})
        for setup in sorted(entered, key=lambda setup: [*entrants, setup[:2]].index(setup[:2])):
            settings, draws = entered[setup]
            names = {"dataset": dataset, "backbone": setup[0], "defense": setup[1]}
            names["settings"] = settings
            rauc = {
                name: _mean([d.rauc(name, owed, floors.get(seed)) for seed, d in draws.items()])
                for name in MODES
            }
            threats = [CLEAN, *product(MODES, rates)]
            models.append(
                [names | _record([*draws.values()], t) | {"rauc": rauc.get(t[0])} for t in threats]
            )
    return models


def leaderboard(results: Results) -> Table:
    grid, display = _grids("leaderboard")[-1], results.display
    models, entries, points = _models(results, [*map(float, grid[RATE])]), [], []
    defended = {clean["backbone"] for clean, *_ in models if clean["defense"] != "none"}
    alone = len(defended) == 1
    for clean, *attacked in models:
        model = display.model(clean["backbone"], clean["defense"], alone=alone)
        line = {"dataset": clean["dataset"], "model": sentences([model, clean["settings"]])}
        for name in (CLEAN[0], *MODES):
            own = [record for record in (clean, *attacked) if record["mode"] == name]
            for record in own:
                column = name.capitalize()
                if record["rate"]:
                    column += f" {100 * record['rate']:g} %"
                fields = {key: record[key] for key in ("status", "mean", "std", "marks")}
                fields |= {"reason": record["refused"], "contest": f"{clean['dataset']} {column}"}
                if 0 < record["splits"] < len(grid["split_seed"]):
                    fields["note"] = f"on {splits_in_words(record['splits'], record['draws'])}"
                entries.append(Entry(line, column, **fields))
            if name in MODES and own[0]["rauc"] is not None:
                marks = Marks.of(record["marks"] for record in own)
                area = f"{name.capitalize()} RAUC"
                entries.append(Entry(line, area, "ok", own[0]["rauc"], marks=marks))
            if name in MODES and (ran := [record for record in own if record["draws"]]):
                # A mean over more or fewer splits than its neighbours' could make a curve rise.
                ran = [record for record in ran if record["draws"] == ran[0]["draws"]]
                if ran[0]["clean"] is not None:
                    std = clean["std"] if clean["draws"] == ran[0]["draws"] else None
                    ran.insert(0, clean | {"mean": ran[0]["clean"], "std": std})
                place = f"{display.title('dataset', clean['dataset'])}, {name}", line["model"]
                for one in ran:
                    at = *place, 100 * one["rate"], one["mean"], one["std"] or 0.0, one["marks"]
                    points.append(point_of(results, *at, defense=one["defense"], quantity=WORST))
    metric, floor = in_words(results.metric), _grids("adaptive")[0]["backbone"][0]
    note = (
        f"The lowest {metric} over the suite's attacks and all smaller budgets; the mean and the "
        "standard deviation over splits. RAUC is the mean share of the errors of "
        f"{display.title('backbone', floor)} that is avoided over budgets from 0 to 15 %. The CSV "
        f"names each cell's worst attack, and gives the clean {metric} on its splits."
    )
    if alone:
        note += f" Defenses are on {display.title('backbone', min(defended))}."
    records = [record for model in models for record in model]
    caption = "Each model's worst case under the suite. Bars are one standard deviation."
    return Table(
        pd.DataFrame(records, columns=[*COLUMNS, "approximations"]),
        [pivot("leaderboard", f"Leaderboard: {metric}", entries, note, display)],
        Chart("leaderboard", caption, points),
    )
