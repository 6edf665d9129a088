"""Paired differences between two variants, with 95 % intervals.

Seeds, targets and backbones share a split and its attack, so the split is the independent unit.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import fmean

from scipy.special import stdtr, stdtrit

from lfr.report.rows import UNMARKED, Marks
from lfr.report.variants import Results, Variant

#: Runs that agree exactly are taken to have this standard deviation: a few test nodes.
LEAST_SPREAD = 0.001
#: If n test items all agree, 3/n of their like may still differ: this, as n standard errors.
LEAST_TARGET_ERROR = 1.5
#: A change of accuracy smaller than this counts as none.
NEGLIGIBLE = 0.01
#: A quarter of the targets are borderline, and training again may lose half of those.
TARGET_NOISE = 0.125

#: What is observed: (split_seed, node) for a target, (split_seed, seed) under a global attack.
Unit = tuple[int, int]
_Outcomes = dict[tuple[Unit, int, str], float]  # by unit, seed, and the content of the split


def spread(values: Sequence[float]) -> float:
    """The sample standard deviation."""
    mean = fmean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1))


@dataclass(frozen=True)
class Estimate:
    mean: float
    count: int
    error: float | None = None  # the standard error; None from a single observation
    freedom: float = 0.0
    graph: str = field(default="", compare=False)  # the hash of the data that it is about
    targets: Mapping[Unit, float] = field(default_factory=dict, compare=False, repr=False)
    splits: Mapping[int, float] = field(default_factory=dict, compare=False, repr=False)
    unit: str = field(default="", compare=False)  # what the interval takes as independent
    tested: int = field(default=0, compare=False)  # its targets or test items, over all splits
    draws: int = field(default=0, compare=False)  # its attacks: more than its splits, if fixed
    marks: Marks = field(default=UNMARKED, compare=False)

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count = len(values)
        error = max(spread(values), LEAST_SPREAD) / math.sqrt(count) if count > 1 else None
        return cls(fmean(values), count, error, count - 1)

    def at_least(self, error: float) -> "Estimate":
        return self if self.error is None else replace(self, error=max(self.error, error))

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """Student's t, 95 %."""
        if self.error is None:
            return None, None
        half = float(stdtrit(self.freedom, 0.975)) * self.error
        return self.mean - half, self.mean + half


def _least_error(estimates: Iterable[Estimate]) -> float:
    """Estimates about one graph share its test items, and some of their targets."""
    by_graph = defaultdict(list)
    for estimate in estimates:
        by_graph[estimate.graph].append(estimate)
    count = sum(
        max(len({unit for e in related for unit in e.targets}), *(e.tested for e in related))
        for related in by_graph.values()
    )
    return LEAST_TARGET_ERROR / count if count else 0.0


def _on_one_graph(related: Sequence[Estimate]) -> Estimate:
    """Their mean on each split that they all have, and then over those splits."""
    shared = set.intersection(*(set(estimate.splits) for estimate in related))
    means = [fmean(estimate.splits[split] for estimate in related) for split in sorted(shared)]
    if not means:
        return Estimate.of([fmean(estimate.mean for estimate in related)])
    return Estimate.of(means).at_least(_least_error(related))


def combined(estimates: Iterable[Estimate]) -> Estimate | None:
    """The mean over graphs, with Welch and Satterthwaite's freedom.

    It speaks of new splits of these graphs. If one has a single split, the graph is the unit.
    """
    by_graph, terms = defaultdict(list), []
    for estimate in estimates:
        if estimate.splits:
            by_graph[estimate.graph].append(estimate)
        elif estimate.error is not None:
            terms.append(estimate)
    terms += map(_on_one_graph, by_graph.values())
    if not terms:
        return None
    if any(term.error is None for term in terms):
        floor = _least_error(e for related in by_graph.values() for e in related)
        return replace(Estimate.of([term.mean for term in terms]).at_least(floor), unit="graph")
    variances = [(term.error or 0.0) ** 2 for term in terms]
    freedom = sum(variances) ** 2 / sum(
        v**2 / t.freedom for v, t in zip(variances, terms, strict=True)
    )
    error = math.sqrt(sum(variances)) / len(terms)
    return Estimate(fmean(term.mean for term in terms), len(terms), error, freedom, unit="split")


@lru_cache(maxsize=1024)
def _outcomes(variant: Variant) -> _Outcomes:
    found = {}
    for row in variant.finished:
        split, seed = row["split_seed"], row["seed"]
        for target in row.get("targets") or [{"node": seed, "correct": row["accuracy"]}]:
            found[(split, target["node"]), seed, row["split"]] = float(target["correct"])
    return found


def _by_unit(variant: Variant, values: _Outcomes, marks: Marks) -> Estimate | None:
    """Over splits. On one, over its attacks, or else its seeds or targets; it then speaks of that
    split alone.
    """
    units, by_draw, by_split = defaultdict(list), defaultdict(list), defaultdict(list)
    for (unit, *_), value in values.items():
        units[unit].append(value)
    if not units:
        return None
    means = {unit: fmean(seeds) for unit, seeds in units.items()}  # a target's seeds count once
    for (draw, _), mean in means.items():
        by_draw[draw].append(mean)
    draws, numbers = {draw: fmean(found) for draw, found in by_draw.items()}, variant.split_numbers
    for draw, mean in draws.items():
        by_split[numbers[draw]].append(mean)
    splits = {split: fmean(found) for split, found in by_split.items()}
    targets = {}
    if variant.finished[0].get("targets"):
        targets = {(numbers[draw], node): mean for (draw, node), mean in means.items()}
    if len(splits) > 1:
        kind, observed = "split", [*splits.values()]
    elif len(draws) > 1:
        kind, observed = "attack", [*draws.values()]
    else:
        kind, observed = "target" if targets else "seed", [*means.values()]
    # A row without the count has its graph's size, which stands in for it.
    sizes = {r["split_seed"]: r.get("tested") or r.get("nodes") or 0 for r in variant.finished}
    estimate = replace(
        Estimate.of(observed),
        count=len(means),
        graph=variant.name("data"),
        targets=targets,
        splits=splits,
        unit=kind,
        tested=len(targets) or sum(sizes[split] for split in splits),
        draws=len(draws),
        marks=marks,
    )
    return estimate.at_least(_least_error([estimate]))


@lru_cache(maxsize=1024)
def pooled(variant: Variant) -> Estimate | None:
    return _by_unit(variant, _outcomes(variant), variant.marks)


@lru_cache(maxsize=1024)
def paired(variant: Variant, baseline: Variant) -> Estimate | None:
    """Over the splits, seeds and targets that both have."""
    ours, theirs = _outcomes(variant), _outcomes(baseline)
    differences = {key: ours[key] - theirs[key] for key in ours if key in theirs}
    return _by_unit(variant, differences, Marks.of([variant.marks, baseline.marks]))


def share_targets(variant: Variant, other: Variant) -> bool:
    """On the splits that both have. A backbone with other settings chooses other targets."""

    def targets(one: Variant) -> dict[int, set[int]]:
        return {r["split_seed"]: {t["node"] for t in r.get("targets", ())} for r in one.finished}

    ours, theirs = targets(variant), targets(other)
    return all(ours[split] == theirs[split] for split in ours.keys() & theirs.keys())


def gain_of(results: Results, variant: Variant, defense: str = "none") -> Estimate | None:
    baseline = results.baseline(variant, defense)
    return paired(variant, baseline) if baseline and baseline is not variant else None


def is_hurt(results: Results, variant: Variant) -> bool | None:
    """Whether its attack costs the backbone more than noise. None if no rows can tell."""
    attacked = results.baseline(variant)
    if not attacked or variant.name("attack") == "none" or not (left := pooled(attacked)):
        return None
    if left.targets:  # each of them was right before the attack
        return 1 - left.mean > TARGET_NOISE
    place = attacked.names("problem", "metric", "data", "backbone", "protocol", "defense")
    context = attacked.apart_from("attack.", "flips", "defense.")
    for clean in results.select(place, attack="none"):
        if clean.apart_from("attack.", "defense.") == context:
            harm = paired(clean, attacked)
            return harm.mean > max(NEGLIGIBLE, 2 * (harm.error or 0)) if harm else None
    return None


def p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """Of Student's two-sided test. Importing scipy.stats for it would take half a second."""
    freedom, gap = len(first) + len(second) - 2, abs(fmean(first) - fmean(second))
    variance = sum((len(runs) - 1) * spread(runs) ** 2 for runs in (first, second)) / freedom
    if len({*first}) == len({*second}) == 1:
        return float(first[0] == second[0])
    error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return float(2 * stdtr(freedom, -gap / error))
