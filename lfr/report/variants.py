"""The frame's rows, grouped into variants: those that differ in nothing but their seeds."""

import copy
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from statistics import fmean
from typing import Any, TypeVar

import pandas as pd

from lfr.core.layout import Layout
from lfr.registry import CHOICES
from lfr.report.budget import CLEAN, Budget
from lfr.report.choices import Display, class_of, shipped
from lfr.report.marks import NO_PROOF, Marks, Proof, listed
from lfr.report.paper import layouts
from lfr.report.words import capital, metric_name, spelled
from lfr.robustness.suite import BaseSuite

#: A row of the frame, with an attribute for each column. `frame.tidy` has the columns.
Row = Any
Where = Mapping[str, Any]
Key = TypeVar("Key")
NAMES = ("measure", "metric", *CHOICES)
#: The prefixes of the settings that belong to the defense, to the whole model, and to the attack.
DEFENSE_KEYS: tuple[str, ...] = ("defense.", "protocol.adjacency", "protocol.lfr_")
MODEL_KEYS = ("backbone.", *DEFENSE_KEYS)
ATTACK_KEYS = ("attack.", "flips", "protocol.warm_start", "protocol.target_pool")


def without(settings: Where, *prefixes: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith(prefixes)}


def only(settings: Where, *prefixes: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.startswith(prefixes)}


def means_by(pairs: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    """The mean of the values that have each key."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: fmean(values) for key, values in groups.items()}


@dataclass(frozen=True, eq=False)
class Variant:
    rows: list[Row]
    names: dict[str, str]  # its choices, measure and metric, and the hash of its data
    settings: dict[str, Any]  # with the hashes of its content
    defaults: dict[str, Any]  # what its settings are with no override
    overrides: dict[str, Any]
    identity: dict[str, Any]  # the settings that make it this variant
    label: dict[str, Any]  # its overrides, and what tells it from others with the same ones
    budget: Budget

    @classmethod
    def of(cls, row: Row) -> "Variant":
        """The variant that this row belongs to, with no rows yet."""
        names = {name: getattr(row, name) for name in (*NAMES, "data")}
        settings = row.settings | row.content
        # A measurement names no protocol, and its defense takes its settings from the paper's.
        choices = {group: names[group] for group in CHOICES} | {"protocol": row.protocol or "paper"}
        defaults = layouts()["unsaid"] | shipped(**choices)
        overrides = {k: v for k, v in settings.items() if defaults.get(k, v) != v}
        identity = {key: value for key, value in row.identity.items() if key not in NAMES}
        budget = Budget(
            row.mode, row.threat, row.local_budget, row.limits, row.level_key, row.level
        )
        budget = budget if row.mode else CLEAN
        return cls([], names, settings, defaults, overrides, identity, dict(overrides), budget)

    def named(self, *groups: str) -> dict[str, str]:
        return {group: self.names[group] for group in groups}

    def order(self, *groups: str) -> list[tuple[bool, str]]:
        """A key to sort by these names, with `none` first."""
        return [(self.names[group] != "none", self.names[group]) for group in groups]

    def apart_from(self, *prefixes: str) -> dict[str, Any]:
        return without(self.identity, *prefixes)

    @cached_property
    def context(self) -> dict[str, Any]:
        """All but its defense. Two variants can be paired if this is equal."""
        return self.apart_from(*DEFENSE_KEYS)

    @property
    def mode(self) -> str:
        return self.budget.mode

    @property
    def share_of(self) -> str:
        """What its rate is a share of, if it has a rate."""
        has_rate = self.mode and self.budget.is_rate and self.budget.level is not None
        return (self.finished or self.rows)[0].share_of if has_rate else ""

    @property
    def is_suite(self) -> bool:
        return issubclass(class_of("attack", self.names["attack"]) or object, BaseSuite)

    @cached_property
    def finished(self) -> list[Row]:
        return [row for row in self.rows if row.status == "ok"]

    @cached_property
    def marks(self) -> Marks:
        return Marks.of(row.marks for row in self.rows)

    @property
    def shortfall(self) -> str:
        """Where it fell short of its settings. The first such run speaks for the others."""
        shortfalls = dict.fromkeys(row.shortfalls for row in self.finished)
        first = listed(next(filter(None, shortfalls), ()))
        return f"in the first run that fell short, {first}" if len(shortfalls) > 1 else first

    @cached_property
    def proof(self) -> Proof:
        if not self.mode:  # with no attack there is nothing to bound
            return NO_PROOF
        proof = Proof.of([Proof(r.certified, r.confidence, r.certificate) for r in self.finished])
        if proof.bound is None:
            return proof
        return proof._replace(bound=self.mean((r.split_seed, r.certified) for r in self.finished))

    @cached_property
    def split_numbers(self) -> dict[int, int]:
        """By each finished `split_seed`, the lowest that gives the same split.

        A split that came with the data is one, however often it is attacked.
        """
        is_given = any(row.split_given for row in self.rows)
        lowest: dict[str, int] = {}
        seeds = sorted({(row.split_seed, row.split) for row in self.finished})
        return {seed: lowest.setdefault(split, seed) if is_given else seed for seed, split in seeds}

    @property
    def splits(self) -> int:
        return len(set(self.split_numbers.values()))

    @property
    def draws(self) -> int:
        """How often an attack was drawn: once for each `split_seed`."""
        return len(self.split_numbers)

    def split_means(self, runs: Iterable[tuple[int, float]]) -> dict[int, float]:
        """The mean on each split, of values that are given with their `split_seed`."""
        return means_by((self.split_numbers[seed], mean) for seed, mean in means_by(runs).items())

    def mean(self, runs: Iterable[tuple[int, float]]) -> float:
        """The one rule for a mean: splits weigh equally, however many runs each has."""
        return fmean(self.split_means(runs).values())

    def with_rows(self, rows: Iterable[Row]) -> "Variant":
        return replace(self, rows=list(rows))

    def on(self, split_seeds: Container[int]) -> "Variant":
        return self.with_rows(row for row in self.rows if row.split_seed in split_seeds)

    def within(self, shared: Set[int]) -> "Variant":
        """The variant on these `split_seed`s, if it has them. Its failures stay, to be shown."""
        if not shared < self.split_numbers.keys():
            return self
        return self.with_rows(r for r in self.rows if r.split_seed in shared or r.status != "ok")

    def on_runs_of(self, other: "Variant") -> "Variant":
        runs = {(row.split_seed, row.seed) for row in other.finished}
        return self.with_rows(row for row in self.rows if (row.split_seed, row.seed) in runs)

    def by_split(self) -> dict[int, "Variant"]:
        return {seed: self.on([seed]) for seed in sorted({row.split_seed for row in self.rows})}

    def matches(self, where: Where) -> bool:
        """Whether it has these settings. One that it does not take matches, and so does None."""
        return all(value in (None, self.settings.get(key, value)) for key, value in where.items())

    def unmatched(self, other: "Variant") -> set[str]:
        """The settings that both defenses take, and that their commands set differently."""
        changed = only(self.overrides | other.overrides, "defense.")
        shared = changed.keys() & self.settings.keys() & other.settings.keys()
        return {key for key in shared if self.settings[key] != other.settings[key]}

    def rank(self) -> tuple[Any, ...]:
        """A key that puts the closest to the shipped settings first. Results play no part."""
        return (
            min(row.split_seed for row in self.rows),
            len(self.overrides.keys() - layouts()["approximate"]),
            len(self.overrides),
            -len(self.rows),
            spelled(self.settings),
        )


def shared_splits(variants: Iterable[Variant]) -> set[int]:
    """The `split_seed`s that all have finished, but for any that shares none with the first."""
    shared: set[int] = set()
    for variant in variants:
        shared = shared & {*variant.split_numbers} or shared or {*variant.split_numbers}
    return shared


def _variants(frame: pd.DataFrame) -> list[Variant]:
    by_identity: dict[str, Variant] = {}
    namesakes = defaultdict(list)  # they have the same names and overrides
    for row in sorted(frame.itertuples(index=False), key=lambda row: row.seed):
        identity = repr(row.identity)
        if identity not in by_identity:
            variant = by_identity[identity] = Variant.of(row)
            namesakes[repr(variant.named(*NAMES)), spelled(variant.overrides)].append(variant)
        by_identity[identity].rows.append(row)
    for twins in namesakes.values():
        for variant, twin in permutations(twins, 2):
            pairs = variant.settings.items()
            variant.label.update((k, v) for k, v in pairs if twin.settings.get(k, v) != v)
    return sorted(by_identity.values(), key=Variant.rank)


class Results:
    """The frame as variants. It selects within one problem and metric, so that none can mix."""

    def __init__(
        self, frame: pd.DataFrame, display: Display | None = None, layout: Layout | None = None
    ) -> None:
        self.frame = frame
        self.display = display or Display()
        self.layout = layout or Layout()
        self._views: dict[tuple[str, str], Results] = {}
        self.variants = _variants(frame)
        self.problem = "node"
        self.metric = "accuracy"
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], list[Variant]]] = {}

    def of(self, problem: str, metric: str) -> "Results":
        if (problem, metric) not in self._views:
            view = self._views[problem, metric] = copy.copy(self)
            view.problem = problem
            view.metric = metric
        return self._views[problem, metric]

    def kinds(self) -> list["Results"]:
        """A view for each problem and metric that has rows, with the problem `node` first."""
        scored = (v.names for v in self.variants if v.names["measure"] == "accuracy")
        kinds = {(names["problem"], names["metric"]) for names in scored}
        return [self.of(*kind) for kind in sorted(kinds, key=lambda k: (k[0] != "node", k))]

    def titled(self, text: str) -> str:
        """The text after the problem's title, unless that is the usual problem."""
        if self.problem == "node":
            return text
        return f"{self.display.title('problem', self.problem)}: {text}"

    @property
    def title(self) -> str:
        return self.titled(capital(metric_name(self.metric)))

    def select(self, where: Where | None = None, **names: str) -> list[Variant]:
        """The variants with these names and settings, in the order of their `rank`."""
        kind = {"measure": "accuracy", "problem": self.problem, "metric": self.metric}
        wanted = {**kind, **(where or {}), **names}
        groups = tuple(key for key in wanted if "." not in key)
        if groups not in self._indexes:
            self._indexes[groups] = defaultdict(list)
            for variant in self.variants:
                self._indexes[groups][tuple(variant.named(*groups).values())].append(variant)
        namesakes = self._indexes[groups].get(tuple(map(wanted.pop, groups)), [])
        return [variant for variant in namesakes if variant.matches(wanted)]

    def baseline(self, variant: Variant, defense: str = "none") -> Variant | None:
        """The variant under this defense that it pairs with. Data goes by content, not by name."""
        place = variant.named("problem", "metric", "data", "backbone", "attack", "protocol")
        rivals = self.select({"protocol.adjacency": "normalized"}, **place, defense=defense)
        alike = [rival for rival in rivals if rival.context == variant.context]
        if variant.names["defense"] != defense:  # as LFR with NoShare at the same d
            alike.sort(key=lambda rival: len(variant.unmatched(rival)))
        dataset = variant.names["dataset"]
        return min(alike, key=lambda rival: rival.names["dataset"] != dataset, default=None)

    def changed(self, variant: Variant, settings: Where) -> Variant | None:
        """The variant that differs from it in these settings alone."""
        namesakes = self.select(settings, **variant.named(*NAMES))
        rest = variant.apart_from(*settings)
        return next((other for other in namesakes if other.apart_from(*settings) == rest), None)
