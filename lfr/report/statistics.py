"""Paired differences between two variants, with 95 % intervals."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from scipy.special import stdtrit

from lfr.report.variants import Results, Variant, preferred, spelled

#: Settings that may differ between a defense and the baseline it is paired with.
_OWN = ("defense.", "protocol.adjacency", "protocol.lfr_")

#: What is observed: (split, node) for a target, (split, seed) for a run under a global attack.
Unit = tuple[int, int]


@dataclass(frozen=True)
class Estimate:
    mean: float
    count: int
    error: float | None = None  # the standard error; None from a single observation
    freedom: float = 0.0
    graph: str = field(default="", compare=False)  # the hash of the data that its targets are in
    targets: Mapping[Unit, float] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count = len(values)
        error = stdev(values) / math.sqrt(count) if count > 1 else None
        return cls(fmean(values), count, error, count - 1)

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """Student's t, 95 %."""
        if self.error is None:
            return None, None
        half = float(stdtrit(self.freedom, 0.975)) * self.error
        return self.mean - half, self.mean + half


def _independent_terms(estimates: Iterable[Estimate]) -> Iterator[tuple[float, float]]:
    """The variance and freedom of each independent term in the sum of the estimates."""
    by_graph = defaultdict(list)
    for estimate in estimates:
        if estimate.targets:
            by_graph[estimate.graph].append(estimate)
        else:
            yield (estimate.error or 0.0) ** 2, estimate.freedom
    # Backbones can share targets and flips, so a target's deviations add before squaring.
    for related in by_graph.values():
        deviations: dict[Unit, float] = defaultdict(float)
        for estimate in related:
            scale = math.sqrt(estimate.count * estimate.freedom)
            for target, value in estimate.targets.items():
                deviations[target] += (value - estimate.mean) / scale
        yield sum(d**2 for d in deviations.values()), min(e.freedom for e in related)


def combined(estimates: Iterable[Estimate]) -> Estimate | None:
    """The plain mean of those that have an error, with Welch and Satterthwaite's freedom."""
    usable = [estimate for estimate in estimates if estimate.error is not None]
    if not usable:
        return None
    terms = list(_independent_terms(usable))
    total = sum(variance for variance, _ in terms)
    spread = sum(variance**2 / freedom for variance, freedom in terms)
    freedom = total**2 / spread if spread else 1.0
    error = math.sqrt(total) / len(usable)
    return Estimate(fmean(estimate.mean for estimate in usable), len(usable), error, freedom)


def _outcomes(variant: Variant) -> dict[tuple[Unit, int], float]:
    """By unit and seed."""
    found = {}
    for row in variant.finished:
        split, seed = row["split_seed"], row["seed"]
        for target in row.get("targets") or [{"node": seed, "correct": row["accuracy"]}]:
            found[(split, target["node"]), seed] = float(target["correct"])
    return found


def _by_unit(variant: Variant, values: dict[tuple[Unit, int], float]) -> Estimate | None:
    """Seeds of one target meet the same flips, so they are averaged and count once."""
    units = defaultdict(list)
    for (unit, _), value in values.items():
        units[unit].append(value)
    if not units:
        return None
    means = {unit: fmean(seeds) for unit, seeds in units.items()}
    targets = means if variant.finished[0].get("targets") else {}
    return replace(Estimate.of([*means.values()]), graph=variant.name("data"), targets=targets)


def pooled(variant: Variant) -> Estimate | None:
    return _by_unit(variant, _outcomes(variant))


def paired(variant: Variant, baseline: Variant) -> Estimate | None:
    """Over the splits, seeds and targets that both have."""
    ours, theirs = _outcomes(variant), _outcomes(baseline)
    return _by_unit(variant, {key: ours[key] - theirs[key] for key in ours if key in theirs})


def context(variant: Variant) -> str:
    """All of a variant but its defense: two variants are comparable if this is equal."""
    return spelled({k: v for k, v in variant.settings.items() if not k.startswith(_OWN)})


class Baselines:
    """For any variant, the comparable one with another defense."""

    def __init__(self, results: Results, defense: str = "none") -> None:
        self._index: dict[tuple[str, ...], Variant] = {}
        for variant in preferred(results.find(defense=defense)):
            if variant.matches({"protocol.adjacency": "normalized"}):
                self._index.setdefault(self._place(variant), variant)

    @staticmethod
    def _place(variant: Variant) -> tuple[str, ...]:
        return *map(variant.name, ("dataset", "backbone", "attack", "protocol")), context(variant)

    def gain(self, variant: Variant) -> Estimate | None:
        baseline = self._index.get(self._place(variant))
        return paired(variant, baseline) if baseline and baseline is not variant else None
