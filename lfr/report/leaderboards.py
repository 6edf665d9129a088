"""Each model's worst case under the suites. `layouts.yaml` says how the leaderboards differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean, mode
from typing import Any

import numpy as np
import pandas as pd

from lfr.core.caveats import Caveat
from lfr.report.budget import CLEAN, RATE, Budget
from lfr.report.chart import Chart, Guide, Point
from lfr.report.marks import Marks
from lfr.report.paper import Spec, layouts
from lfr.report.selection import ON_VALIDATION, best_on_validation, validation_mean, winners
from lfr.report.statistics import spread
from lfr.report.table import Entry, Score, Table, pivot
from lfr.report.threats import axis_of, budget_note
from lfr.report.variants import ATTACK_KEYS, MODEL_KEYS, Results, Variant, without
from lfr.report.words import joined, metric_name, spelled, splits_in_words
from lfr.report.worst_case import WORST, Case, Model, grids_of, worst_cases
from lfr.robustness.warnings import NOISE

COMPONENT = "dataset.largest_component"
FLOOR = "features-only baseline"
COLUMNS = ["dataset", "backbone", "defense", "settings", "threat", "mode", "local_budget", "rate"]
COLUMNS += ["rate_of", "nodes", "limits", "mean", "std", "certified", "confidence", "certificate"]
COLUMNS += ["clean", "over_floor", "rauc", "val_accuracy", "splits", "draws", "worst_attack"]
COLUMNS += ["status", "flags", "doubts", "approximations"]


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


@dataclass(eq=False)
class _Entrant:
    """A line of a leaderboard: one model, with its cases under a suite and with no attack."""

    model: Model
    cases: Sequence[Case] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # those that are not the experiment's
    ground: str = ""  # its data and how that is divided: it has rivals only on the same

    def __post_init__(self) -> None:
        #: By budget and `split_seed`, the finished case that is closest to the shipped settings.
        self.ran: dict[Budget, dict[int, Case]] = {}
        for case in self.cases:
            if case.worst is not None:
                self.ran.setdefault(case.variant.budget, {}).setdefault(case.split_seed, case)
        #: By budget, a variant with the rows of all those cases.
        self.pooled: dict[Budget, Variant] = {}
        for budget, cases in self.ran.items():
            parts = [case.variant for case in cases.values()]
            self.pooled[budget] = parts[0].with_rows(row for part in parts for row in part.rows)

    def worst(self, budget: Budget) -> dict[int, float]:
        return {seed: case.worst or 0.0 for seed, case in self.ran.get(budget, {}).items()}

    def gap(self, budget: Budget, others: Mapping[int, float]) -> float | None:
        """The mean difference of its worst cases from these, on the splits that both have."""
        ours = self.worst(budget)
        return _mean([ours[seed] - others[seed] for seed in ours if seed in others])

    def clean_under(self, budget: Budget) -> float | None:
        """Its clean result, on the splits that were attacked with this budget."""
        return _mean([v for seed, v in self.worst(CLEAN).items() if seed in self.worst(budget)])

    def score(self, budget: Budget) -> Score:
        refused = [c.variant for c in self.cases if c.variant.budget == budget and c.worst is None]
        reason = joined(*dict.fromkeys(v.rows[0].reason for v in refused if v.mode), by="; ")
        if budget not in self.ran:
            return Score("skipped", reason=reason) if reason else Score()
        marks = Marks.of(case.marks for case in self.ran[budget].values())
        # What an attacker does within a local budget is open to one who has none.
        local = [b for b in self.ran if b != budget and b._replace(local_budget=None) == budget]
        if any((self.gap(budget, self.worst(other)) or 0) > NOISE for other in local):
            marks = marks.warned(Caveat("local_harms_more"))
        worst = self.worst(budget)
        std = spread([*worst.values()]) if len(worst) > 1 else None
        variant = self.pooled[budget]
        mean = variant.mean(worst.items())
        return Score("ok", mean, std, len(worst), reason, marks, variant.proof, worst)

    def rauc(self, threat: Budget, floor: "_Entrant", owed: set[float], end: float) -> float | None:
        """The mean of max(0, accuracy − floor) / (1 − floor) over the rates from 0 to `end`."""
        budgets = sorted((b for b in self.ran if b.threat == threat), key=Budget.order)
        places = (np.arange(300) + 0.5) / 300 * end
        areas = []
        for seed, least in floor.worst(CLEAN).items():
            ran = [budget for budget in (CLEAN, *budgets) if seed in self.worst(budget)]
            rates = [budget.level or 0.0 for budget in ran]
            if least < 1 and {0.0, *owed} <= {*rates}:
                curve = np.interp(places, rates, [self.worst(budget)[seed] for budget in ran])
                areas.append(float((curve - least).clip(min=0).mean() / (1 - least)))
        return _mean(areas)


class _Board:
    def __init__(self, results: Results, name: str) -> None:
        self.results = results
        self.spec: Spec = layouts()["leaderboards"][name]
        self.grids = grids_of(name)
        self.rates = {float(rate) for grid in self.grids for rate in grid.get(RATE, ())}
        #: A board that lists its modes is about the usual threat alone.
        self.modes: list[str] = self.spec.get("modes", [])
        cases = worst_cases(results)
        self.cases = {model: [*filter(self._takes, cases[model])] for model in cases}
        self.suites = [c.variant for cs in self.cases.values() for c in cs if c.variant.mode]
        graphs = sorted({(v.names["dataset"], v.names["data"]) for v in self.suites})
        self.entrants = [entrant for graph in graphs for entrant in self._entrants(*graph)]
        self.floors = {entrant: self._floor(entrant) for entrant in self.entrants}

    def _takes(self, case: Case) -> bool:
        variant = case.variant
        return not variant.mode or (
            variant.is_suite and (variant.budget.is_usual or not self.modes)
        )

    def _entrants(self, dataset: str, data: str) -> list[_Entrant]:
        """The experiment's models, listed before they run, then others that met a suite."""
        pairs = (product(grid["backbone"], grid["defense"]) for grid in self.grids)
        listed = list(dict.fromkeys(pair for some in pairs for pair in some))
        entrants = []
        for model, cases in self.cases.items():
            if not cases or (model.dataset, model.data) != (dataset, data):
                continue
            first = cases[0].variant
            settings = without(first.label, COMPONENT, *ATTACK_KEYS)
            if self.spec.get("names_whole_graphs") and not first.settings.get(COMPONENT):
                settings[COMPONENT] = False
            if model.protocol != "paper":
                settings["protocol"] = model.protocol
            is_listed = (model.backbone, model.defense) in listed and not settings
            if is_listed or any(case.variant.mode for case in cases):
                ground = spelled(first.apart_from(*ATTACK_KEYS, *MODEL_KEYS))
                entrants.append(_Entrant(model, cases, settings, ground))
        entered = [(entrant.model.backbone, entrant.model.defense) for entrant in entrants]
        entrants += [
            _Entrant(Model(dataset, data, *pair)) for pair in listed if pair not in entered
        ]
        order = [*listed, *entered]
        return sorted(entrants, key=lambda e: order.index((e.model.backbone, e.model.defense)))

    def budgets(self, entrant: _Entrant) -> list[Budget]:
        """The columns of an entrant's line."""
        budgets = {variant.budget for variant in self.suites if variant.budget.level}
        if self.modes:
            here = [v.budget.level for v in self.suites if v.names["data"] == entrant.model.data]
            rates = product(self.modes, {*self.rates, *filter(None, here)})
            budgets = {Budget(name, layouts()["usual_threat"], level=rate) for name, rate in rates}
        return [CLEAN, *sorted(budgets, key=Budget.order)]

    def _floor(self, entrant: _Entrant) -> _Entrant:
        """The features-only baseline on an entrant's ground that is best on validation."""
        names = self.spec["floor"]
        floors = {
            other.pooled[CLEAN]: other
            for other in self.entrants
            if (other.model.dataset, other.ground) == (entrant.model.dataset, entrant.ground)
            and CLEAN in other.pooled
            and other.pooled[CLEAN].named(*names) == names
        }
        return floors[best_on_validation([*floors])] if floors else _Entrant(entrant.model)

    def rauc(self, entrant: _Entrant, threat: Budget) -> float | None:
        if threat.changes != layouts()["usual_threat"]:
            return None
        return entrant.rauc(threat, self.floors[entrant], self.rates, self.spec["rauc_up_to"])

    def heading(self, budget: Budget) -> str:
        if not budget.mode:
            return "Clean"
        if self.modes:
            return joined(
                budget.mode.capitalize(), f"{budget.position:g} %" if budget.level else ""
            )
        local = "no local budget" if budget.is_usual else ""
        return joined(
            budget.words(), local, budget.mode if budget.mode != "evasion" else "", by=", "
        )

    def record(self, entrant: _Entrant, budget: Budget) -> dict[str, Any]:
        score = entrant.score(budget)
        variant = entrant.pooled.get(budget)
        attacks = [case.worst_attack for case in entrant.ran.get(budget, {}).values()]
        return {
            **entrant.model._asdict(),
            **budget._asdict(),
            **score._asdict(),
            **score.marks.columns(),
            **score.proof.columns(),
            "settings": spelled(entrant.settings),
            "threat": budget.changes,
            "mode": budget.mode or "clean",
            "rate" if budget.is_rate else budget.unit: budget.level,
            "rate_of": variant.share_of if variant else "",
            "clean": entrant.clean_under(budget),
            "over_floor": entrant.gap(budget, self.floors[entrant].worst(budget)),
            "rauc": self.rauc(entrant, budget.threat),
            "val_accuracy": validation_mean(variant) if variant else None,
            "splits": variant.splits if variant else 0,
            "draws": score.runs,
            "worst_attack": mode(attacks) if attacks and budget.mode else "",
            "flags": joined(score.marks.columns()["doubts"], score.reason, by="; "),
        }

    def entries(self, entrant: _Entrant, name: str, best: Mapping[Variant, Any]) -> list[Entry]:
        line = {"dataset": entrant.model.dataset, "model": name}
        by_threat = defaultdict(list)
        for budget in self.budgets(entrant):
            variant = entrant.pooled.get(budget)
            column = self.heading(budget)
            contest = f"{line['dataset']} {entrant.ground} {column}" if variant in best else ""
            note = ""
            if variant and variant.splits < len(self.grids[0]["split_seed"]):
                note = f"on {splits_in_words(variant.splits, variant.draws)}"
            entry = Entry(line, column, entrant.score(budget), note=note, contest=contest)
            by_threat[budget.threat].append(entry)
        for threat, entries in by_threat.items():
            area = self.rauc(entrant, threat) if self.modes else None
            if area is not None:
                score = Score("ok", area, marks=Marks.of(entry.score.marks for entry in entries))
                entries.append(Entry(line, f"{self.heading(threat)} RAUC", score))
        return [entry for entries in by_threat.values() for entry in entries]

    def points(self, entrant: _Entrant, name: str) -> list[Point]:
        """An entrant's curve under each threat, from its clean result on."""
        curves = defaultdict(list)
        for budget in sorted(entrant.ran.keys() - {CLEAN}, key=Budget.order):
            curves[budget.threat].append(budget)
        points = []
        for threat, budgets in curves.items():
            draws = len(entrant.ran[budgets[0]])
            clean = entrant.score(CLEAN)._replace(mean=entrant.clean_under(budgets[0]))
            scores = {CLEAN: clean if clean.runs == draws else clean._replace(std=None)}
            # A mean over more or fewer splits than its neighbours' could make a curve rise.
            scores |= {b: entrant.score(b) for b in budgets if len(entrant.ran[b]) == draws}
            dataset = self.results.display.title("dataset", entrant.model.dataset)
            panel = f"{dataset}\n{self.heading(threat)}"
            axis = axis_of(entrant.pooled[budgets[0]])
            points += [
                Point(
                    panel, name, b.position, s.mean, s.std or 0, s.marks, s.proof, WORST, axis=axis
                )
                for b, s in scores.items()
                if s.mean is not None
            ]
        return [point.within(self.results, entrant.model.defense) for point in points]


def leaderboard(results: Results, name: str) -> Table:
    board = _Board(results, name)
    display = results.display
    ran = [entrant.settings for entrant in board.entrants if entrant.cases]
    common = {k: v for k, v in (ran or [{}])[0].items() if all((k, v) in s.items() for s in ran)}
    defended = {e.model.backbone for e in board.entrants if e.model.defense != "none"}
    best = winners(
        ((budget, *entrant.model[:4]), variant)
        for entrant in board.entrants
        for budget, variant in entrant.pooled.items()
    )
    records = [board.record(e, budget) for e in board.entrants for budget in board.budgets(e)]
    entries = []
    points = []
    guides = []
    for entrant in board.entrants:
        title = display.model(
            entrant.model.backbone, entrant.model.defense, alone=len(defended) == 1
        )
        title = joined(title, spelled(entrant.settings, common))
        curves = board.points(entrant, title)
        if entrant is board.floors[entrant]:
            title += f" ({FLOOR})"
            lowest = {point.panel: point.value for point in curves}  # at the largest budget
            guides += [Guide(panel, FLOOR, value) for panel, value in lowest.items()]
        points += curves
        entries += board.entries(entrant, title, best)
    metric = metric_name(results.metric)
    note = joined(
        board.spec["note"].format(metric=metric),
        budget_note(board.suites, display),
        f"Settings: {spelled(common)}." if common else "",
        f"Defenses are on {display.title('backbone', min(defended))}."
        if len(defended) == 1
        else "",
        ON_VALIDATION if any(len(rivals) > 1 for rivals in best.values()) else "",
    )
    return Table(
        pd.DataFrame(records, columns=COLUMNS).astype({"nodes": "Int64"}),
        [pivot(results, name, f"{board.spec['caption']}: {metric}", entries, note)],
        Chart(name, board.spec["figure"], points, guides=guides, most_panels=8),
    )
