"""Paired differences between two variants, with 95 % intervals.

Seeds, targets and backbones share a split and its attack, so the split is the independent unit.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import fmean
from typing import Any

from scipy.special import stdtr, stdtrit

from lfr.report.marks import UNMARKED, Marks
from lfr.report.variants import Results, Variant, means_by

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
    graph: str = ""  # the hash of the data that it is about
    targets: Mapping[Unit, float] = field(default_factory=dict, repr=False)
    splits: Mapping[int, float] = field(default_factory=dict, repr=False)
    unit: str = ""  # what the interval takes as independent
    tested: int = 0  # its targets or test items, over all splits
    draws: int = 0  # its attacks: more than its splits, if fixed
    marks: Marks = UNMARKED

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count = len(values)
        error = max(spread(values), LEAST_SPREAD) / math.sqrt(count) if count > 1 else None
        return cls(fmean(values), count, error, count - 1)

    @property
    def margin(self) -> float:
        """Half the width of its 95 % t interval, or 0 if it has none."""
        return float(stdtrit(self.freedom, 0.975)) * self.error if self.error else 0.0

    @property
    def p_value(self) -> float | None:
        """The two-sided test against 0. It is under 0.05 just if the interval excludes 0."""
        return float(2 * stdtr(self.freedom, -abs(self.mean) / self.error)) if self.error else None

    def at_least(self, error: float) -> "Estimate":
        return self if self.error is None else replace(self, error=max(self.error, error))

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.error is None:
            return None, None
        return self.mean - self.margin, self.mean + self.margin


def _least_error(estimates: Iterable[Estimate]) -> float:
    """The smallest credible error. Estimates about one graph share its test items or targets."""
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


def _welch(terms: Sequence[Estimate]) -> tuple[float, float]:
    """The standard error of a sum of independent terms, and Welch and Satterthwaite's freedom."""
    variances = [(term.error or 0.0) ** 2 for term in terms]
    shares = sum(v**2 / term.freedom for v, term in zip(variances, terms, strict=True))
    return math.sqrt(sum(variances)), sum(variances) ** 2 / shares


def combined(estimates: Iterable[Estimate]) -> Estimate | None:
    """The mean over graphs.

    It speaks of new splits of these graphs. If one has a single split, the graph is the unit.
    """
    by_graph = defaultdict(list)
    terms = []
    for estimate in estimates:
        if estimate.splits:
            by_graph[estimate.graph].append(estimate)
        elif estimate.error is not None:
            terms.append(estimate)
    terms += map(_on_one_graph, by_graph.values())
    if not terms:
        return None
    if any(term.error is None for term in terms):
        least = _least_error(e for related in by_graph.values() for e in related)
        return replace(Estimate.of([term.mean for term in terms]).at_least(least), unit="graph")
    error, freedom = _welch(terms)
    return Estimate(
        fmean(term.mean for term in terms), len(terms), error / len(terms), freedom, unit="split"
    )


def _units(variant: Variant, split_seeds: Container[int]) -> dict[Unit, float]:
    """What it scored on each target or seed of these splits. A target's seeds count once."""
    return means_by(
        ((row.split_seed, unit), float(value))
        for row in variant.finished
        if row.split_seed in split_seeds
        for unit, value in (row.correct or {row.seed: row.accuracy}).items()
    )


def _estimate(variant: Variant, units: Mapping[Unit, float], marks: Marks) -> Estimate:
    """The mean over splits. On one split it is over the attacks, or else the targets or seeds."""
    draws = means_by((draw, mean) for (draw, _), mean in units.items())
    splits = variant.split_means(draws.items())
    targets = {}
    if variant.finished[0].correct:
        targets = {
            (variant.split_numbers[draw], node): mean for (draw, node), mean in units.items()
        }
    levels: dict[str, Mapping[Any, float]] = {"split": splits, "attack": draws}
    several = (name for name, means in levels.items() if len(means) > 1)
    unit = next(several, "target" if targets else "seed")
    sizes = {row.split_seed: row.tested for row in variant.finished}
    estimate = replace(
        Estimate.of([*levels.get(unit, units).values()]),
        count=len(units),
        graph=variant.names["data"],
        targets=targets,
        splits=splits,
        unit=unit,
        tested=len(targets) or sum(sizes[split] for split in splits),
        draws=len(draws),
        marks=marks,
    )
    return estimate.at_least(_least_error([estimate]))


def pooled(variant: Variant) -> Estimate | None:
    units = _units(variant, variant.split_numbers)
    return _estimate(variant, units, variant.marks) if units else None


def paired(variant: Variant, baseline: Variant) -> Estimate | None:
    """The difference of their means, on the splits that both have. None on other targets."""
    splits = [{(row.split_seed, row.split) for row in one.finished} for one in (variant, baseline)]
    shared = {split_seed for split_seed, _ in splits[0] & splits[1]}
    if not shared or not share_targets(variant, baseline):
        return None
    ours = _units(variant, shared)
    theirs = _units(baseline, shared)
    marks = Marks.of([variant.marks, baseline.marks])
    if ours.keys() == theirs.keys():
        return _estimate(variant, {unit: ours[unit] - theirs[unit] for unit in ours}, marks)
    # Their seeds differ, so only the splits can be paired.
    means = means_by((draw, value) for (draw, _), value in theirs.items())
    gain = _estimate(variant, {unit: ours[unit] - means[unit[0]] for unit in ours}, marks)
    if gain.unit != "seed":
        return gain
    samples = [Estimate.of([*units.values()]) for units in (ours, theirs)]
    if any(sample.error is None for sample in samples):
        return replace(gain, error=None)
    error, freedom = _welch(samples)
    return replace(gain, error=error, freedom=freedom).at_least(_least_error([gain]))


def share_targets(variant: Variant, other: Variant) -> bool:
    """Whether they do on each split of both. A backbone with other settings has other targets."""
    theirs = {row.split_seed: row.correct.keys() for row in other.finished}
    shared = (row for row in variant.finished if row.split_seed in theirs)
    return all(row.correct.keys() == theirs[row.split_seed] for row in shared)


def gain_of(results: Results, variant: Variant, defense: str = "none") -> Estimate | None:
    baseline = results.baseline(variant, defense)
    return paired(variant, baseline) if baseline and baseline is not variant else None


def is_hurt(results: Results, variant: Variant) -> bool | None:
    """Whether its attack costs the backbone more than noise. None if no rows can tell."""
    attacked = results.baseline(variant)
    return _is_hurt(results, attacked) if attacked and attacked.mode else None


@lru_cache(maxsize=512)
def _is_hurt(results: Results, attacked: Variant) -> bool | None:
    accuracy = pooled(attacked)
    if not accuracy:
        return None
    if accuracy.targets:  # each of them was right before the attack
        return 1 - accuracy.mean > TARGET_NOISE
    place = attacked.named("problem", "metric", "data", "backbone", "protocol", "defense")
    context = attacked.apart_from("attack.", "flips", "defense.")
    for clean in results.select(place, attack="none"):
        if clean.apart_from("attack.", "defense.") == context:
            harm = paired(clean, attacked)
            return harm.mean > max(NEGLIGIBLE, 2 * (harm.error or 0)) if harm else None
    return None


def t_test(first: Sequence[float], second: Sequence[float]) -> float:
    """The p-value of Student's two-sided test. scipy.stats takes half a second to import."""
    freedom = len(first) + len(second) - 2
    gap = abs(fmean(first) - fmean(second))
    variance = sum((len(runs) - 1) * spread(runs) ** 2 for runs in (first, second)) / freedom
    if len({*first}) == len({*second}) == 1:
        return float(first[0] == second[0])
    error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return float(2 * stdtr(freedom, -gap / error))
