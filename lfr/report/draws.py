"""What the leaderboards share: each model's worst case at each budget, split by split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from statistics import fmean, mode
from typing import Any, NamedTuple

import numpy as np

from lfr.report.chart import Point, point_of
from lfr.report.choices import built_in
from lfr.report.rows import Certificate, Marks
from lfr.report.selection import validation_mean, winners
from lfr.report.statistics import spread
from lfr.report.table import NOT_RUN, Entry
from lfr.report.threats import NO_THREAT, Threat, is_suite, level_of, threat_of
from lfr.report.variants import Results, Variant, spelled, splits_in_words
from lfr.robustness.warnings import NOISE

Record = dict[str, Any]
WORST = "worst {}"


class Budget(NamedTuple):
    threat: Threat
    level: float


CLEAN = Budget(NO_THREAT, 0.0)


@cache
def grids_of(experiment: str) -> list[dict[str, list[str]]]:
    grids = built_in("experiment", experiment)["grids"]
    return [{key: str(values).split(",") for key, values in grid.items()} for grid in grids]


def entrants_of(experiment: str) -> list[tuple[str, str]]:
    """Each backbone and defense, in the experiment's order."""
    pairs = (product(grid["backbone"], grid["defense"]) for grid in grids_of(experiment))
    return list(dict.fromkeys(pair for some in pairs for pair in some))


def budget_of(variant: Variant) -> Budget:
    return Budget(threat_of(variant), level_of(variant) or 0.0)


@dataclass
class Draw:
    """One set-up of one model on one split, under one draw of the attacks."""

    split: int = 0  # the same for all draws on a fixed split
    #: Each accuracy, with the attack that left it.
    scores: dict[Budget, list[tuple[float, str]]] = field(default_factory=dict)
    #: Where the whole suite has run, and on the clean graph; or why it could not.
    whole: dict[Budget, Variant] = field(default_factory=dict)
    refused: dict[Budget, str] = field(default_factory=dict)

    def add(self, variant: Variant) -> None:
        attack, rows, budget = variant.name("attack"), variant.finished, budget_of(variant)
        if not rows and is_suite(variant):
            self.refused[budget] = variant.rows[0]["reason"]
        elif rows and (budget.level or budget == CLEAN):
            name = mode(row.get("worst_attack", attack) for row in rows)
            self.scores.setdefault(budget, []).append((fmean(r["accuracy"] for r in rows), name))
            if is_suite(variant) or budget == CLEAN:
                self.whole[budget] = variant

    def worst(self, budget: Budget) -> tuple[float, str]:
        """An attacker need not spend the whole budget, nor any of it."""
        within = [b for b in self.scores if b.threat == budget.threat and b.level <= budget.level]
        scores = [score for b in [*within, CLEAN] for score in self.scores.get(b, ())]
        return min(scores, key=lambda score: score[0])

    def marks(self, budget: Budget) -> Marks:
        # Only here does it stand beside figures of a greater effort.
        effort = self.whole[budget].settings.get("attack.effort", 1)
        doubts = [f"effort {effort:g}"] if effort < 1 else []
        if min(self.scores[budget])[0] > self.worst(budget)[0] + NOISE:
            doubts.append("accuracy rises with the budget")
        return Marks.of([self.whole[budget].marks, Marks(tuple(doubts))])

    def rauc(
        self, threat: Threat, owed: Iterable[float], up_to: float, floor: "Draw | None"
    ) -> float | None:
        """The mean of max(0, accuracy − floor) / (1 − floor), linear between rates."""
        budgets = [CLEAN, *sorted(budget for budget in self.whole if budget.threat == threat)]
        rates = [budget.level for budget in budgets]
        if not floor or CLEAN not in floor.whole.keys() & self.whole or not {*owed} <= {*rates}:
            return None
        places, least = (np.arange(300) + 0.5) / 300 * up_to, floor.worst(CLEAN)[0]
        curve = np.interp(places, rates, [self.worst(budget)[0] for budget in budgets])
        return float((curve - least).clip(min=0).mean() / (1 - least)) if least < 1 else None


def setups_of(variants: Iterable[Variant]) -> dict[tuple[str, ...], list[Variant]]:
    """The variants that differ in their attack alone. A key starts with backbone and defense."""
    setups: dict[tuple[str, ...], list[Variant]] = defaultdict(list)
    for variant in variants:
        own = variant.name("protocol"), spelled(variant.apart_from("attack."))
        setups[variant.name("backbone"), variant.name("defense"), *own].append(variant)
    return dict(sorted(setups.items()))


def draws_of(variants: Sequence[Variant]) -> dict[int, Draw]:
    """Of one set-up, by `split_seed`."""
    draws: dict[int, Draw] = defaultdict(Draw)
    for seed, part in (pair for variant in variants for pair in variant.by_split().items()):
        draws[seed].add(part)
    for seed, split in Variant([r for v in variants for r in v.rows]).split_numbers.items():
        draws[seed].split = split
    return dict(draws)


def known_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def record_of(draws: Sequence[Draw], budget: Budget) -> Record:
    ran = [draw for draw in draws if budget in draw.whole]
    worst, marks = [d.worst(budget) for d in ran], Marks.of(d.marks(budget) for d in ran)
    values = [value for value, _ in worst]
    refused = list(dict.fromkeys(draw.refused[budget] for draw in draws if budget in draw.refused))
    variant = Variant([row for draw in ran for row in draw.whole[budget].rows])
    seeds = [draw.whole[budget].rows[0]["split_seed"] for draw in ran]
    certificate = Certificate.of([draw.whole[budget].certificate for draw in ran])
    return {
        **marks.columns(),
        **certificate.columns(),
        "budget": budget,
        "mode": budget.threat.mode,
        "rate": budget.level,
        "mean": known_mean(values),
        "std": spread(values) if len(values) > 1 else None,
        "val_accuracy": validation_mean(variant),
        "splits": len({draw.split for draw in ran}),
        "draws": len(ran),
        "by_split": dict(zip(seeds, values, strict=True)),
        "worst_attack": mode(name for _, name in worst) if ran and budget != CLEAN else "",
        "status": "ok" if ran else "skipped" if refused else NOT_RUN,
        "flags": "; ".join([*marks.doubts, *refused]),
        "refused": "; ".join(refused),
        "marks": marks,
        "proof": certificate,
        "variant": variant,
        "clean": known_mean([draw.worst(CLEAN)[0] for draw in ran if CLEAN in draw.whole]),
    }


def contenders(records: Iterable[Record]) -> set[Variant]:
    """The variants that may be bold: at each budget, each method's best on validation."""
    ran = (record for record in records if record["draws"])
    groups = "dataset", "data", "backbone", "defense"
    return {*winners(((r["budget"], *map(r["variant"].name, groups)), r["variant"]) for r in ran)}


def entry_of(record: Record, line: dict[str, str], column: str, contest: str, splits: int) -> Entry:
    """`splits` is how many the experiment has."""
    fields = {key: record[key] for key in ("status", "mean", "std", "marks", "by_split")}
    if 0 < record["splits"] < splits:
        fields["note"] = f"on {splits_in_words(record['splits'], record['draws'])}"
    fields |= {"reason": record["refused"], "certificate": record["proof"]}
    return Entry(line, column, contest=contest, **fields)


def curve_of(
    results: Results, panel: str, series: str, clean: Record, attacked: Sequence[Record]
) -> list[Point]:
    """One model under one threat, from the clean figure on."""
    if not (ran := [record for record in attacked if record["draws"]]):
        return []
    # A mean over more or fewer splits than its neighbours' could make a curve rise.
    ran = [record for record in ran if record["draws"] == ran[0]["draws"]]
    if ran[0]["clean"] is not None:
        std = clean["std"] if clean["draws"] == ran[0]["draws"] else None
        ran.insert(0, clean | {"mean": ran[0]["clean"], "std": std})
    points = []
    for one in ran:
        threat, level = one["budget"]
        figures = threat.position(level), one["mean"], one["std"] or 0.0, one["marks"]
        point = point_of(results, panel, series, *figures, defense=one["defense"], quantity=WORST)
        points.append(replace(point, certificate=one["proof"]))
    return points
