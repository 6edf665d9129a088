"""The table of worst cases, which `adaptive` and both leaderboards read."""

from collections import defaultdict
from functools import cache, lru_cache
from statistics import fmean, mode
from typing import NamedTuple

from lfr.core.caveats import Caveat
from lfr.report.choices import built_in
from lfr.report.marks import Marks
from lfr.report.variants import ATTACK_KEYS, Results, Variant
from lfr.report.words import spelled
from lfr.robustness.warnings import NOISE

WORST = "worst {metric}"


class Model(NamedTuple):
    """What the variants have in common that differ in their attack alone."""

    dataset: str
    data: str
    backbone: str
    defense: str
    protocol: str = ""
    settings: str = ""

    @classmethod
    def of(cls, variant: Variant) -> "Model":
        names = variant.named("dataset", "data", "backbone", "defense", "protocol")
        return cls(**names, settings=spelled(variant.apart_from(*ATTACK_KEYS)))


class Case(NamedTuple):
    """One model under one attack, on one `split_seed`."""

    variant: Variant  # with the rows of this split only
    split_seed: int
    worst: float | None  # the lowest that any attack within this one's budget reached
    worst_attack: str
    marks: Marks


def _cases(split_seed: int, variants: list[Variant]) -> list[Case]:
    """The cases of one model on one split. An attacker need not spend the whole budget, nor any."""
    scores = {
        variant: fmean(row.accuracy for row in variant.finished)
        for variant in sorted(variants, key=lambda variant: not variant.mode)
        if variant.finished and (variant.budget.level or not variant.mode)
    }
    cases = []
    for variant in variants:
        if variant not in scores:
            cases.append(Case(variant, split_seed, None, "", variant.marks))
            continue
        budget = variant.budget
        same_threat = [v for v in scores if v.budget.threat == budget.threat or not v.mode]
        within = [v for v in same_threat if v.budget.position <= budget.position]
        worst = min(within, key=scores.__getitem__)
        marks = variant.marks
        if min(scores[v] for v in within if v.budget == budget) > scores[worst] + NOISE:
            marks = marks.warned(Caveat("rises"))
        attack = mode(row.worst_attack or row.attack for row in worst.finished)
        cases.append(Case(variant, split_seed, scores[worst], attack, marks))
    return cases


@lru_cache(maxsize=4)
def worst_cases(results: Results) -> dict[Model, list[Case]]:
    """Every model's cases, on each split in the order of their variants' `rank`."""
    parts: dict[Model, dict[int, list[Variant]]] = defaultdict(lambda: defaultdict(list))
    for variant in results.select():
        model = Model.of(variant)
        for split_seed, part in variant.by_split().items():
            parts[model][split_seed].append(part)
    return {
        model: [case for split in sorted(splits) for case in _cases(split, splits[split])]
        for model, splits in sorted(parts.items())
    }


@cache
def grids_of(experiment: str) -> list[dict[str, list[str]]]:
    """The grids of a built-in experiment, each with the values of each key."""
    grids = built_in("experiment", experiment)["grids"]
    return [{key: str(values).split(",") for key, values in grid.items()} for grid in grids]
