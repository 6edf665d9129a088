"""The leaderboard for new nodes: each model's worst case under each threat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import pandas as pd

from lfr.report.chart import Chart, Guide, Point, sentences
from lfr.report.choices import in_words
from lfr.report.draws import (
    CLEAN,
    Budget,
    Draw,
    Record,
    budget_of,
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
from lfr.report.rows import RATE, Marks
from lfr.report.selection import ON_VALIDATION, best_on_validation
from lfr.report.table import Table, pivot
from lfr.report.threats import Threat, axis_of, is_suite, share_of, threat_notes
from lfr.report.variants import OWN, Results, Variant, spelled
from lfr.robustness.warnings import NOISE

NAME, COMPONENT = "inductive", "dataset.largest_component"
RAUC_UP_TO = 0.5
LOCAL_HARMS_MORE = "an attack under a local budget did more harm"
COLUMNS = ["dataset", "backbone", "defense", "settings", "threat", "mode", "local_budget", "rate"]
COLUMNS += ["rate_of", "nodes", "limits", "mean", "std", "certified", "confidence", "certificate"]
COLUMNS += ["clean", "over_floor", "rauc", "val_accuracy", "splits", "draws", "worst_attack"]
COLUMNS += ["status", "flags", "doubts", "approximations"]


@dataclass(frozen=True, eq=False)
class _Model:
    """One set-up of a backbone and a defense, on one graph."""

    backbone: str
    defense: str
    settings: dict[str, Any]  # those that are not the experiment's
    ground: str  # its data and how that is divided: it has rivals only on the same
    draws: dict[int, Draw]


def _entered(variants: Sequence[Variant]) -> list[_Model]:
    """Those that met a suite, after the experiment's own, which are listed before they run."""
    entrants, models = entrants_of(NAME), []
    for (backbone, defense, *_), own in setups_of(variants).items():
        first = own[0]
        settings = {k: v for k, v in first.label.items() if not k.startswith("attack.")}
        if not settings.pop(COMPONENT, False):
            settings[COMPONENT] = False
        if first.name("protocol") != "paper":
            settings["protocol"] = first.name("protocol")
        ground = spelled(first.apart_from("attack.", "backbone.", *OWN))
        if any(map(is_suite, own)) or ((backbone, defense) in entrants and not settings):
            models.append(_Model(backbone, defense, settings, ground, draws_of(own)))
    found = [(model.backbone, model.defense) for model in models]
    models += [_Model(*pair, {}, "", {}) for pair in entrants if pair not in found]
    return sorted(models, key=lambda m: [*entrants, *found].index((m.backbone, m.defense)))


def _floor(model: _Model, models: Sequence[_Model]) -> _Model | None:
    """Of the floors on its ground, the best on the clean validation nodes."""
    floors = {
        clean: other
        for other in models
        if (other.defense, other.ground) == (layouts()["floor"], model.ground)
        and (clean := record_of([*other.draws.values()], CLEAN)["variant"]).rows
    }
    return floors[best_on_validation([*floors])] if floors else None


def _gap(
    ours: dict[int, Draw], budget: Budget, theirs: dict[int, Draw], other: Budget
) -> float | None:
    """The mean difference of two worst cases, on the splits that both have."""
    both = [s for s in ours.keys() & theirs if budget in ours[s].whole and other in theirs[s].whole]
    gaps = [ours[seed].worst(budget)[0] - theirs[seed].worst(other)[0] for seed in both]
    return fmean(gaps) if gaps else None


def _record(
    model: _Model, floor: _Model | None, budget: Budget, budgets: Sequence[Budget]
) -> Record:
    (threat, level), draws = budget, model.draws
    record, floors = record_of([*draws.values()], budget), floor.draws if floor else {}
    # What an attacker does within a local budget is open to one who has none.
    bound = [b for b in budgets if b != budget and b.level == level]
    bound = [b for b in bound if b.threat._replace(local_budget=None) == threat]
    if any((_gap(draws, budget, draws, other) or 0) > NOISE for other in bound):
        marks = Marks.of([record["marks"], Marks((LOCAL_HARMS_MORE,))])
        record |= {"marks": marks, "flags": "; ".join(marks.doubts), **marks.columns()}
    if threat.changes == "edges":
        owed = {float(rate) for grid in grids_of(NAME) for rate in grid.get(RATE, ())}
        areas = (d.rauc(threat, owed, RAUC_UP_TO, floors.get(seed)) for seed, d in draws.items())
        record["rauc"] = known_mean(areas)
    if threat.level_key != RATE:
        record |= {"rate": None, "nodes": level}
    elif record["draws"] and budget != CLEAN:
        record["rate_of"] = share_of(record["variant"])
    return record | {
        "backbone": model.backbone,
        "defense": model.defense,
        "settings": spelled(model.settings),
        "threat": threat.changes,
        "local_budget": threat.local_budget,
        "limits": threat.limits,
        "over_floor": _gap(draws, budget, floors, budget),
        "is_floor": model is floor,
    }


def _heading(threat: Threat, level: float | None = None) -> str:
    words = threat.words(level)
    if threat.is_plain:
        words += ", no local budget"
    return words if threat.mode == "evasion" else f"{words}, {threat.mode}"


def _curves(results: Results, series: str, records: Sequence[Record]) -> list[Point]:
    clean, *attacked = records
    points = []
    for threat in dict.fromkeys(record["budget"].threat for record in attacked):
        if ran := [one for one in attacked if one["budget"].threat == threat and one["draws"]]:
            panel = f"{results.display.title('dataset', clean['dataset'])}\n{_heading(threat)}"
            curve = curve_of(results, panel, series, clean, ran)
            points += [replace(point, axis=axis_of(ran[0]["variant"])) for point in curve]
    return points


def _note(results: Results, suites: Sequence[Variant], common: dict[str, Any]) -> str:
    return sentences(
        [
            f"The lowest {in_words(results.metric)} over a suite's attacks and the smaller budgets "
            "of the same threat; the mean and the standard deviation over splits. Unless a column "
            "says poisoning, the attack meets a trained model.",
            *threat_notes(suites, results.display),
            f"Settings: {spelled(common)}." if common else "",
            "The CSV names each cell's worst attack, and gives its distance from the floor.",
        ]
    )


def inductive(results: Results) -> Table:
    suites, display = [*filter(is_suite, results.select())], results.display
    budgets = {budget for budget in map(budget_of, suites) if budget.level}
    budgets_in_order = [CLEAN, *sorted(budgets, key=lambda b: (b.threat.order(), b.level))]
    board = []
    for dataset, data in sorted({(v.name("dataset"), v.name("data")) for v in suites}):
        models = _entered(results.select(dataset=dataset, data=data))
        for model in models:
            floor = _floor(model, models)
            own = [_record(model, floor, budget, budgets_in_order) for budget in budgets_in_order]
            board.append((model, [record | {"dataset": dataset} for record in own]))
    ran = [model.settings for model, _ in board if model.draws]
    common = {k: v for k, v in (ran or [{}])[0].items() if all((k, v) in s.items() for s in ran)}
    records = [record for _, own in board for record in own]
    eligible, entries, points, guides = contenders(records), [], [], []
    splits = len(grids_of(NAME)[0]["split_seed"]) if board else 0
    for model, own in board:
        name = display.model(model.backbone, model.defense, alone=False)
        name = sentences([name, spelled(model.settings, common)])
        curves = _curves(results, name, own)
        if own[0]["is_floor"]:
            name += " (the floor)"
            lowest = {point.panel: point.value for point in curves}  # at the largest budget
            guides += [Guide(panel, "the floor", value) for panel, value in lowest.items()]
        points += curves
        for record in own:
            column = _heading(*record["budget"]) if record["threat"] else "Clean"
            contest = f"{model.ground} {column}" if record["variant"] in eligible else ""
            line = {"dataset": record["dataset"], "model": name}
            entries.append(entry_of(record, line, column, contest, splits))
    note = _note(results, suites, common)
    if len(eligible) < sum(bool(record["draws"]) for record in records):
        note += f" {ON_VALIDATION}"
    title = f"Leaderboard for new nodes: {in_words(results.metric)}"
    caption = "Each model's worst case on new nodes, by threat. Bars are one standard deviation."
    return Table(
        pd.DataFrame(records, columns=COLUMNS).astype({"nodes": "Int64"}),
        [pivot(NAME, title, entries, note, display)],
        Chart(NAME, caption, points, guides=guides, most_panels=8),
    )
