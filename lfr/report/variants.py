"""Rows that may be averaged together: those that differ in nothing but their seeds."""

import copy
import json
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lfr.experiment.schema import CHOICES, DIVIDING
from lfr.report.choices import Display, capital, in_words, shipped
from lfr.report.rows import (
    APPROXIMATIONS,
    IMPLIED,
    MODE,
    UNCERTIFIED,
    UNMET,
    Certificate,
    Marks,
    tidy,
)
from lfr.store import Row

Where = Mapping[str, Any]
NAMES = ("measure", "metric", *CHOICES)
#: Settings that may differ between a defense and the baseline it is paired with.
OWN = ("defense.", "protocol.adjacency", "protocol.lfr_")


def spelled(settings: Where, without: Container[str] = ()) -> str:
    """As overrides."""

    def word(value: Any) -> str:
        if isinstance(value, str):
            return value
        if type(value) is int:  # the commonest, and JSON is slow
            return str(value)
        return f"{value:g}" if isinstance(value, float) else json.dumps(value)

    return " ".join(f"{k}={word(v)}" for k, v in sorted(settings.items()) if k not in without)


def splits_in_words(splits: int, draws: int) -> str:
    words = "1 split" if splits == 1 else f"{splits} splits"
    return f"{words}, attacked {draws} times" if draws > splits else words


@dataclass(eq=False)
class Variant:
    rows: list[Row]
    #: Its overrides, and whatever else tells it from a variant with the same names and overrides.
    label: dict[str, Any] = field(default_factory=dict)

    def name(self, group: str) -> str:
        return str(self.rows[0].get(group, ""))

    def names(self, *groups: str) -> dict[str, str]:
        first = self.rows[0]
        return {group: str(first.get(group, "")) for group in groups}

    def order(self, *groups: str) -> list[tuple[bool, str]]:
        """To sort by these names, with the plain choices first."""
        return [(name != "none", name) for name in map(self.name, groups)]

    @cached_property
    def shipped(self) -> dict[str, Any]:
        # A measurement names no protocol, and its defense takes its settings from the default one.
        return shipped(**self.names(*CHOICES) | {"protocol": self.name("protocol") or "paper"})

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that its rows have in common, besides the names."""
        return self.rows[0]["settings"] | self.rows[0]["content"]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return IMPLIED | self.shipped

    @cached_property
    def overrides(self) -> dict[str, Any]:
        return {k: v for k, v in self.settings.items() if self.defaults.get(k, v) != v}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Its settings, but for defaults, which a row may omit, and paths, which have a hash."""

        def tells(key: str, value: Any) -> bool:
            if key.startswith("dataset."):
                return key in DIVIDING and key != "dataset.split" and bool(value)
            located = key == "attack.path" and "flips" in self.settings
            return not located and value != self.defaults.get(key)

        return {key: value for key, value in sorted(self.settings.items()) if tells(key, value)}

    def apart_from(self, *prefixes: str) -> dict[str, Any]:
        return {key: value for key, value in self.identity.items() if not key.startswith(prefixes)}

    @cached_property
    def context(self) -> dict[str, Any]:
        """All but its defense: two variants can be paired if this is equal."""
        return self.apart_from(*OWN)

    @property
    def mode(self) -> str:
        """Evasion or poisoning; empty with no attack."""
        return str(self.settings.get(MODE, "")) if self.name("attack") != "none" else ""

    @cached_property
    def finished(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "ok"]

    @cached_property
    def marks(self) -> Marks:
        return Marks.of(row["marks"] for row in self.rows)

    @cached_property
    def unmet(self) -> str:
        """Where it fell short of its settings. The first such run speaks for the others."""
        found = ["; ".join(UNMET.findall(row["reason"])) for row in self.finished]
        first = next(filter(None, found), "")
        return first if len({*found}) < 2 else f"in the first run that fell short, {first}"

    @cached_property
    def certificate(self) -> Certificate:
        """With no attack there is nothing to bound."""
        if not self.finished or not self.mode:
            return UNCERTIFIED
        return Certificate.of([*map(Certificate.of_row, self.finished)])

    @cached_property
    def split_numbers(self) -> dict[int, int]:
        """By each finished `split_seed`, the lowest that gives the same split.

        A split from a file is one, however often it is attacked.
        """
        given = any(r["settings"].get("dataset.split") or "split_given" in r for r in self.rows)
        first: dict[str, int] = {}
        seeds = sorted({(row["split_seed"], row["split"]) for row in self.finished})
        return {seed: first.setdefault(split, seed) if given else seed for seed, split in seeds}

    @property
    def splits(self) -> int:
        return len(set(self.split_numbers.values()))

    @property
    def draws(self) -> int:
        """How often an attack was drawn: once for each `split_seed`."""
        return len(self.split_numbers)

    def on(self, split_seeds: Container[int]) -> "Variant":
        return Variant([row for row in self.rows if row["split_seed"] in split_seeds], self.label)

    def by_split(self) -> dict[int, "Variant"]:
        return {seed: self.on([seed]) for seed in sorted({row["split_seed"] for row in self.rows})}

    def matches(self, where: Where) -> bool:
        """A setting that it does not take matches anything, and so does None."""
        return all(
            value in (None, self.settings.get(key, IMPLIED.get(key, value)))
            for key, value in where.items()
        )

    def unmatched(self, other: "Variant") -> set[str]:
        """The settings that both defenses take, and that their commands set differently."""
        changed = {*self.overrides, *other.overrides} & self.settings.keys() & other.settings.keys()
        return {
            key
            for key in changed
            if key.startswith("defense.") and self.settings[key] != other.settings[key]
        }

    def rank(self) -> tuple[Any, ...]:
        """The closest to the shipped settings is first. Results play no part in the order."""
        return (
            min(row["split_seed"] for row in self.rows),
            len(self.overrides.keys() - APPROXIMATIONS),
            len(self.overrides),
            -sum(self.rows[0]["method_versions"].values()),
            -len(self.rows),
            spelled(self.settings),
        )


class Results:
    """All rows, as variants. It selects among those of one problem and metric, so none can mix."""

    def __init__(self, rows: Iterable[Row], display: Display | None = None) -> None:
        self.rows, self.display = tidy(rows), display or Display()
        self.problem, self.metric = "node", "accuracy"
        rivals: dict[tuple[Any, ...], dict[str, Variant]] = defaultdict(dict)
        identities: dict[str, str] = {}  # many rows have the same settings
        for row in self.rows:
            names = tuple(map(row.get, NAMES))
            if (text := repr((names, row["settings"], row["content"]))) not in identities:
                identities[text] = repr(Variant([row]).identity)
            row["variant"] = rivals[names].setdefault(identities[text], Variant([]))
            row["variant"].rows.append(row)
        for named in rivals.values():
            for variant in named.values():
                variant.rows.sort(key=lambda row: row["seed"])
            for variant in named.values():
                own, variant.label = variant.settings.items(), dict(variant.overrides)
                for twin in (v for v in named.values() if v.overrides == variant.overrides):
                    variant.label |= {k: v for k, v in own if twin.settings.get(k, v) != v}
        self.variants = sorted((v for n in rivals.values() for v in n.values()), key=Variant.rank)
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], list[Variant]]] = {}
        self._baselines: dict[tuple[Variant, str], Variant | None] = {}

    def of(self, problem: str, metric: str) -> "Results":
        view = copy.copy(self)
        view.problem, view.metric = problem, metric
        return view

    def kinds(self) -> list["Results"]:
        """One for each problem and metric that has rows, with the accuracy on nodes first."""
        scored = {(r["problem"], r["metric"]) for r in self.rows if r["measure"] == "accuracy"}
        return [self.of(*kind) for kind in sorted(scored, key=lambda k: (k[0] != "node", k))]

    @property
    def title(self) -> str:
        """What its figures are."""
        metric = capital(in_words(self.metric))
        if self.problem == "node":
            return metric
        return f"{self.display.title('problem', self.problem)}: {metric}"

    def select(self, where: Where | None = None, **names: str) -> list[Variant]:
        """The variants with these names and settings, in the order of their `rank`."""
        kind = {"measure": "accuracy", "problem": self.problem, "metric": self.metric}
        wanted = {**kind, **(where or {}), **names}
        groups = tuple(key for key in wanted if "." not in key)
        if groups not in self._indexes:
            self._indexes[groups] = defaultdict(list)
            for variant in self.variants:
                self._indexes[groups][tuple(map(variant.name, groups))].append(variant)
        named = self._indexes[groups].get(tuple(map(wanted.pop, groups)), [])
        return [variant for variant in named if variant.matches(wanted)]

    def baseline(self, variant: Variant, defense: str = "none") -> Variant | None:
        """The variant that it can be paired with. Data goes by content, its own name first."""
        if (variant, defense) not in self._baselines:
            self._baselines[variant, defense] = self._baseline(variant, defense)
        return self._baselines[variant, defense]

    def _baseline(self, variant: Variant, defense: str) -> Variant | None:
        place = variant.names("problem", "metric", "data", "backbone", "attack", "protocol")
        found = self.select({"protocol.adjacency": "normalized"}, **place, defense=defense)
        alike = [other for other in found if other.context == variant.context]
        if variant.name("defense") != defense:  # as LFR with NoShare at the same d
            alike.sort(key=lambda other: len(variant.unmatched(other)))
        return min(alike, key=lambda v: v.name("dataset") != variant.name("dataset"), default=None)

    def changed(self, variant: Variant, settings: Where) -> Variant | None:
        """The variant that differs from it in these settings alone."""
        found = self.select(settings, **variant.names(*NAMES))
        rest = variant.apart_from(*settings)
        return next((other for other in found if other.apart_from(*settings) == rest), None)
