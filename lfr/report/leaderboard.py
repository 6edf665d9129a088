"""Each model's worst case under the suite, by mode and budget."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean, mode
from typing import Any

import numpy as np
import pandas as pd
import yaml

from lfr.experiment.schema import CONF
from lfr.report.curves import Curves
from lfr.report.statistics import spread
from lfr.report.table import NOT_RUN, Entry, Table
from lfr.report.variants import Results, Variant, label, spelled, substance
from lfr.robustness.suite import NOISE

_GRIDS = yaml.safe_load((CONF / "experiment/leaderboard.yaml").read_bytes())["grids"]
#: The experiment's own pairs of a backbone and a defense. They are listed even before they run.
ENTRANTS = list(
    dict.fromkeys(
        (backbone, defense)
        for grid in _GRIDS
        for backbone in grid["backbone"].split(",")
        for defense in grid["defense"].split(",")
    )
)
MODES, FLOOR = ("evasion", "poisoning"), ("mlp", "none")
RATES = sorted(map(float, _GRIDS[-1]["attack.rate"].split(",")))
SPLITS = len(_GRIDS[-1]["split_seed"].split(","))
RAUC_UP_TO = 0.15
COLUMNS = ["dataset", "backbone", "defense", "mode", "rate", "mean", "std", "splits"]
COLUMNS += ["worst_attack", "rauc", "status", "flags", "settings", "clean"]

Point = tuple[float, str]  # an accuracy, and the attack that left it


@dataclass
class _Record:
    """One set-up of one model on one split."""

    clean: float | None = None
    attacked: dict[tuple[str, float], list[Point]] = field(
        default_factory=lambda: defaultdict(list)
    )
    #: Where the whole suite has run, with its signs of weakness; or why it could not.
    suites: dict[tuple[str, float], str] = field(default_factory=dict)
    refused: dict[tuple[str, float], str] = field(default_factory=dict)

    def add(self, variant: Variant) -> None:
        attack, rows = variant.name("attack"), variant.finished
        place = variant.mode, variant.settings.get("attack.rate", 0)
        if not rows:
            self.refused |= {place: variant.rows[0]["reason"]} if attack == "suite" else {}
        elif attack == "none":
            self.clean = fmean(row["accuracy"] for row in rows)
        elif place[1]:
            name = mode(row.get("worst_attack", attack) for row in rows)
            self.attacked[place].append((fmean(row["accuracy"] for row in rows), name))
            if attack == "suite":
                effort = variant.settings["attack.effort"]
                signs = [rows[0]["reason"], f"effort {effort:g}" * (effort < 1)]
                self.suites[place] = "; ".join(filter(None, signs))

    def worst(self, threat: str, rate: float) -> Point:
        """An attacker need not spend the whole budget, nor any of it."""
        points = [
            p for (m, r), some in self.attacked.items() if m == threat and r <= rate for p in some
        ]
        return min(
            points + ([] if self.clean is None else [(self.clean, "none")]), key=lambda p: p[0]
        )

    def flags(self, threat: str, rate: float) -> list[str]:
        rises = min(self.attacked[threat, rate])[0] > self.worst(threat, rate)[0] + NOISE
        return [*self.suites[threat, rate].split("; "), "accuracy rises with the budget" * rises]

    def rauc(self, threat: str, floor: float | None) -> float | None:
        """The mean of max(0, accuracy − floor) / (1 − floor), linear between rates."""
        rates = sorted(rate for m, rate in self.suites if m == threat)
        if floor in (None, 1) or self.clean is None or not {*RATES} <= {*rates}:
            return None
        known = [self.clean, *(self.worst(threat, rate)[0] for rate in rates)]
        curve = np.interp((np.arange(300) + 0.5) / 300 * RAUC_UP_TO, [0, *rates], known)
        return float((curve - floor).clip(min=0).mean() / (1 - (floor or 0)))


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _lines(
    splits: dict[int, _Record], floors: dict[int, _Record], rates: list[float]
) -> list[dict[str, Any]]:
    lines = []
    for threat, rate in [("clean", 0.0), *((m, rate) for m in MODES for rate in rates)]:
        if threat == "clean":
            points = [(one.clean, "") for one in splits.values() if one.clean is not None]
            ran, flags, rauc = splits, [], None
        else:
            ran = {seed: one for seed, one in splits.items() if (threat, rate) in one.suites}
            points = [one.worst(threat, rate) for one in ran.values()]
            flags = [flag for one in ran.values() for flag in one.flags(threat, rate)]
            rauc = _mean(
                [
                    one.rauc(threat, floors.get(seed, _Record()).clean)
                    for seed, one in splits.items()
                ]
            )
        refused = [
            one.refused[threat, rate] for one in splits.values() if (threat, rate) in one.refused
        ]
        values = [value for value, _ in points]
        lines.append(
            {
                "mode": threat,
                "rate": rate,
                "mean": fmean(values) if values else None,
                "std": spread(values) if len(values) > 1 else None,
                "splits": len(values),
                "worst_attack": mode(name for _, name in points) if points else "",
                "rauc": rauc,
                "status": "ok" if values else "skipped" if refused else NOT_RUN,
                "flags": "; ".join(dict.fromkeys(filter(None, [*flags, *refused]))),
                "clean": _mean([one.clean for one in ran.values()]),  # on the same splits
            }
        )
    return lines


def _records(results: Results) -> list[dict[str, Any]]:
    suites, records = results.find(attack="suite"), []
    for dataset, data in sorted({(v.name("dataset"), v.settings["data"]) for v in suites}):
        setups: dict[tuple[str, ...], dict[int, _Record]] = defaultdict(
            lambda: defaultdict(_Record)
        )
        here = [v for v in results.find(dataset=dataset) if v.settings["data"] == data]
        shown: dict[tuple[str, ...], str] = {}
        for variant in here:
            own = {
                k: v for k, v in substance(variant.settings).items() if not k.startswith("attack.")
            }
            setup = variant.name("backbone"), variant.name("defense"), spelled(own)
            implied = [key for key in variant.overrides if key.startswith(("attack.", "dataset.l"))]
            shown[setup] = label(variant, [], implied)
            for seed, part in variant.by_split().items():
                setups[setup][seed].add(part)
        rates = sorted({*RATES, *(v.settings["attack.rate"] for v in here if v in suites)} - {0})
        floors = next((s for setup, s in setups.items() if setup[:2] == FLOOR), {})
        entered = {
            setup: splits
            for setup, splits in setups.items()
            if any(one.suites or one.refused for one in splits.values())
            or (setup[:2] in ENTRANTS and not shown[setup])
        }
        absent = [pair for pair in ENTRANTS if pair not in {setup[:2] for setup in entered}]
        for setup in sorted([*entered, *absent], key=lambda s: [*ENTRANTS, s[:2]].index(s[:2])):
            names = {"dataset": dataset, "backbone": setup[0], "defense": setup[1]}
            names["settings"] = shown.get(setup, "")
            records += [names | line for line in _lines(entered.get(setup, {}), floors, rates)]
    return records


def leaderboard(results: Results) -> Table:
    records, entries = _records(results), []
    for record in records:
        line = {key: record[key] for key in ("dataset", "backbone", "defense")}
        threat, splits = record["mode"].capitalize(), record["splits"]
        column = f"{threat} {100 * record['rate']:g} %" if record["rate"] else threat
        notes = [f"on {splits} split(s)" * (0 < splits < SPLITS), record["flags"]]
        fields = {key: record[key] for key in ("status", "mean", "std", "settings")}
        reason, contest = "; ".join(filter(None, notes)), f"{record['dataset']} {column}"
        entries.append(Entry(line, column, runs=splits, reason=reason, contest=contest, **fields))
        if record["rate"] == RATES[-1]:
            status = NOT_RUN if record["rauc"] is None else "ok"
            entries.append(Entry(line, f"{threat} RAUC", status, record["rauc"]))
    note = (
        "The lowest accuracy over the suite's attacks and all smaller budgets; the mean and the "
        "standard deviation over splits. RAUC is the mean share of the MLP's errors that is avoided"
        " over budgets from 0 to 15 %. The CSV names each cell's worst attack, and gives the clean"
        " accuracy on its splits."
    )
    frame = pd.DataFrame(records, columns=COLUMNS)
    return Table("leaderboard", "Leaderboard", entries, note, results.cards, records=frame)


def leaderboard_curves(table: Table) -> Curves:
    curves: Curves = defaultdict(dict)
    ran = table.frame().query("status == 'ok'").fillna({"std": 0.0})
    for (dataset, *model, settings), rows in ran.groupby([*COLUMNS[:3], "settings"], sort=False):
        backbone, defense = map(table.cards.title, ("backbone", "defense"), map(str, model))
        title = backbone if model[1] == "none" else defense
        title += f" on {backbone}" * (model[0] != "gcn" and model[1] != "none")
        rivals = ran[(ran[COLUMNS[:3]] == [dataset, *model]).all(axis=1)].settings.nunique() > 1
        title += f" {settings}" * rivals
        method = str(model[0] if model[1] == "none" else model[1]), title.strip()
        for threat in set(rows["mode"]) - {"clean"}:
            points = rows[rows["mode"] == threat].to_dict("records")
            panel = f"{table.cards.title('dataset', str(dataset))}, {threat}"
            splits = points[0]["splits"]  # a mean over more or fewer could make the curve rise
            curve = {p["rate"]: (p["mean"], p["std"]) for p in points if p["splits"] == splits}
            for clean in rows[rows["mode"] == "clean"].to_dict("records"):
                spread_there = clean["std"] * (clean["splits"] == splits)
                curve[0.0] = points[0]["clean"], spread_there
            curves[panel][method] = curve
    return dict(sorted(curves.items()))
