"""Each model's worst case under the suite, by mode and budget."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean, mode
from typing import Any

import numpy as np
import pandas as pd
import yaml

from lfr.experiment.schema import CONF
from lfr.report.curves import Curve, Curves, panel_title
from lfr.report.gains import splits_in_words
from lfr.report.metrics import in_words
from lfr.report.statistics import spread
from lfr.report.table import NOT_RUN, Entry, Table
from lfr.report.variants import Results, Variant, label, spelled, substance
from lfr.robustness.suite import NOISE, RISES
from lfr.store import Row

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
COLUMNS += ["worst_attack", "rauc", "status", "flags", "settings", "clean", "draws", "doubts"]

Point = tuple[float, str]  # an accuracy, and the attack that left it


@dataclass
class _Record:
    """One set-up of one model on one split, under one draw of the attacks."""

    split: int = 0  # the same for all draws on a fixed split
    clean: float | None = None
    clean_doubts: tuple[str, ...] = ()
    attacked: dict[tuple[str, float], list[Point]] = field(
        default_factory=lambda: defaultdict(list)
    )
    #: Where the whole suite has run, with the doubts about it; or why it could not.
    suites: dict[tuple[str, float], list[str]] = field(default_factory=dict)
    refused: dict[tuple[str, float], str] = field(default_factory=dict)

    def add(self, variant: Variant) -> None:
        attack, rows = variant.name("attack"), variant.finished
        place = variant.mode, variant.settings.get("attack.rate", 0)
        if not rows:
            self.refused |= {place: variant.rows[0]["reason"]} if attack == "suite" else {}
        elif attack == "none":
            self.clean = fmean(row["accuracy"] for row in rows)
            self.clean_doubts = variant.doubts
        elif place[1]:
            name = mode(row.get("worst_attack", attack) for row in rows)
            self.attacked[place].append((fmean(row["accuracy"] for row in rows), name))
            if attack == "suite":
                self.suites[place] = list(variant.doubts)
                # Only here does it stand beside figures of a greater effort.
                if (effort := variant.settings["attack.effort"]) < 1:
                    self.suites[place].append(f"effort {effort:g}")

    def worst(self, threat: str, rate: float) -> Point:
        """An attacker need not spend the whole budget, nor any of it."""
        points = [
            p for (m, r), some in self.attacked.items() if m == threat and r <= rate for p in some
        ]
        return min(
            points + ([] if self.clean is None else [(self.clean, "none")]), key=lambda p: p[0]
        )

    def doubts(self, threat: str, rate: float) -> list[str]:
        if min(self.attacked[threat, rate])[0] > self.worst(threat, rate)[0] + NOISE:
            return [*self.suites[threat, rate], RISES]
        return self.suites[threat, rate]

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
            ran = {seed: one for seed, one in splits.items() if one.clean is not None}
            points = [(one.clean, "") for one in ran.values() if one.clean is not None]
            doubts, rauc = [doubt for one in ran.values() for doubt in one.clean_doubts], None
        else:
            ran = {seed: one for seed, one in splits.items() if (threat, rate) in one.suites}
            points = [one.worst(threat, rate) for one in ran.values()]
            doubts = [doubt for one in ran.values() for doubt in one.doubts(threat, rate)]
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
                "splits": len({one.split for one in ran.values()}),
                "draws": len(values),
                "worst_attack": mode(name for _, name in points) if points else "",
                "rauc": rauc,
                "status": "ok" if values else "skipped" if refused else NOT_RUN,
                "flags": "; ".join(dict.fromkeys(filter(None, [*doubts, *refused]))),
                "refused": "; ".join(dict.fromkeys(refused)),
                "doubts": tuple(dict.fromkeys(doubts)),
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
        alike: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for variant in here:
            own = {
                k: v for k, v in substance(variant.settings).items() if not k.startswith("attack.")
            }
            setup = variant.name("backbone"), variant.name("defense"), spelled(own)
            implied = [key for key in variant.overrides if key.startswith(("attack.", "dataset.l"))]
            shown[setup] = label(variant, [], implied)
            for seed, part in variant.by_split().items():
                setups[setup][seed].add(part)
            alike[setup] += variant.rows
        for key, rows in alike.items():
            for seed, number in Variant(rows).split_numbers.items():
                setups[key][seed].split = number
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
    by_mode: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for record in records:
        line = {key: record[key] for key in ("dataset", "backbone", "defense")}
        threat, splits = record["mode"].capitalize(), record["splits"]
        column = f"{threat} {100 * record['rate']:g} %" if record["rate"] else threat
        notes = [record["refused"]]
        if 0 < splits < SPLITS:
            notes.insert(0, f"on {splits_in_words(splits, record['draws'])}")
        fields = {key: record[key] for key in ("status", "mean", "std", "settings", "doubts")}
        reason, contest = "; ".join(filter(None, notes)), f"{record['dataset']} {column}"
        entries.append(Entry(line, column, runs=splits, reason=reason, contest=contest, **fields))
        doubts = by_mode[*line.values(), record["settings"], threat]
        doubts += record["doubts"]
        if record["rate"] == RATES[-1]:
            area = Entry(line, f"{threat} RAUC")
            if record["rauc"] is not None:
                area = replace(
                    area, status="ok", mean=record["rauc"], doubts=tuple(dict.fromkeys(doubts))
                )
            entries.append(area)
    metric = in_words(results.metric)
    note = (
        f"The lowest {metric} over the suite's attacks and all smaller budgets; the mean and the "
        "standard deviation over splits. RAUC is the mean share of the MLP's errors that is avoided"
        " over budgets from 0 to 15 %. The CSV names each cell's worst attack, and gives the clean"
        f" {metric} on its splits."
    )
    frame = pd.DataFrame([r | {"doubts": "; ".join(r["doubts"])} for r in records], columns=COLUMNS)
    return Table(
        "leaderboard", f"Leaderboard: {metric}", entries, note, results.display, records=frame
    )


def leaderboard_curves(table: Table) -> Curves:
    curves: Curves = defaultdict(dict)
    ran = table.frame().query("status == 'ok'").fillna({"std": 0.0})
    keys = ["metric", *COLUMNS[:3]]
    for (metric, dataset, *model, settings), rows in ran.groupby([*keys, "settings"], sort=False):
        backbone, defense = map(table.display.title, ("backbone", "defense"), map(str, model))
        title = backbone if model[1] == "none" else defense
        title += f" on {backbone}" * (model[0] != "gcn" and model[1] != "none")
        rivals = ran[(ran[keys] == [metric, dataset, *model]).all(axis=1)].settings.nunique() > 1
        title += f" {settings}" * rivals
        method = str(model[0] if model[1] == "none" else model[1]), title.strip()
        for threat in set(rows["mode"]) - {"clean"}:
            points = rows[rows["mode"] == threat].to_dict("records")
            panel = f"{table.display.title('dataset', str(dataset))}, {threat}"
            draws = points[0]["draws"]  # a mean over more or fewer could make the curve rise
            curve = Curve(str(metric))
            for point in (point for point in points if point["draws"] == draws):
                curve.add(
                    point["rate"], point["mean"], point["std"], doubtful=bool(point["doubts"])
                )
            for clean in rows[rows["mode"] == "clean"].to_dict("records"):
                std = clean["std"] if clean["draws"] == draws else 0.0
                curve.add(0.0, points[0]["clean"], std, doubtful=bool(clean["doubts"]))
            curves[panel_title(panel, str(metric))][method] = curve
    return dict(sorted(curves.items()))
