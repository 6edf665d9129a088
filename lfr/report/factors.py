"""What tells one variant from the others that were run, and how that is written."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import PurePath
from typing import Any

from lfr.experiment.schema import GROUPS
from lfr.report.paper import layouts
from lfr.report.rows import MODE
from lfr.report.selection import winners
from lfr.report.threats import BUDGET_KEYS, EDGES, LOCAL, needs_saying, threat_of
from lfr.report.typesetting import DASH
from lfr.report.variants import OWN, Results, Variant, spelled

#: Hashes, by the factor that they belong to. One is shown only where nothing else differs.
HASHES = {"data": "dataset", "split": "dataset", "flips": "attack"}
#: The factors whose settings the defender may choose.
MODEL = ("backbone", "defense")


@cache
def _factor(key: str) -> str:
    group = HASHES.get(key, key.partition(".")[0])
    return "defense" if key.startswith(OWN) else "dataset" if group == "problem" else group


def short_paths(values: Iterable[Any]) -> dict[str, str]:
    """Each path by as few of its last parts as tell them all apart."""
    paths = {
        value: PurePath(value).parts for value in values if isinstance(value, str) and "/" in value
    }
    depth = 1
    while len({parts[-depth:] for parts in paths.values()}) < len({*paths.values()}):
        depth += 1
    return {value: "/".join(parts[-depth:]).lstrip("/") for value, parts in paths.items()}


def _telling(variant: Variant, key: str) -> Any:
    """A shipped value tells nothing: it follows from the names. Nor does a hash with no twin."""
    known = key in variant.defaults or key in HASHES or key.endswith((".code", "._target_"))
    return variant.label.get(key) if known else variant.settings[key]


def _budget(variant: Variant) -> dict[str, Any]:
    """The settings that state it. A row that lacks a local budget has none."""
    threat = threat_of(variant)
    keys = [threat.level_key, *([EDGES] if threat.changes == "injection" else [])]
    stated = {key: variant.settings[key] for key in keys if key in variant.settings}
    return {LOCAL: threat.local_budget, **stated} if variant.mode else {}


def _varying(variants: Sequence[Variant], *, budgets: bool) -> dict[Variant, dict[str, Any]]:
    """For each, the settings in which some variant with the same name of that factor differs.

    With `budgets`, also those that state its budget.
    """
    values, factors = defaultdict(set), {_factor(key) for v in variants for key in v.settings}
    names = {variant: variant.names(*factors) for variant in variants}
    for variant in variants:
        for key in variant.settings:
            values[names[variant][_factor(key)], key].add(repr(_telling(variant, key)))
    differing = {place for place, found in values.items() if len(found) > 1}

    def among_differing(variant: Variant) -> dict[str, Any]:
        own = sorted(variant.settings.items())
        return {k: v for k, v in own if (names[variant][_factor(k)], k) in differing}

    # Two that still look alike differ in a setting that only one of them has.
    alike = defaultdict(list)
    for variant in variants:
        alike[repr((variant.names(*GROUPS), among_differing(variant)))].append(variant)
    for twins in (twins for twins in alike.values() if len(twins) > 1):
        for variant in twins:
            own = [key for key in variant.overrides if any(key not in v.settings for v in twins)]
            differing |= {(names[variant][_factor(key)], key) for key in own}
    shown = {variant: among_differing(variant) for variant in variants}
    if budgets:
        shown = {v: dict(sorted((shown[v] | _budget(v)).items())) for v in variants}
    if any(variant.mode == "poisoning" for variant in variants):  # whatever the attack's name
        for variant in variants:
            shown[variant] |= {MODE: "evasion"} if variant.mode == "evasion" else {}
    short = short_paths(value for settings in shown.values() for value in settings.values())
    return {
        variant: {k: short.get(v, v) if isinstance(v, str) else v for k, v in settings.items()}
        for variant, settings in shown.items()
    }


def _order(value: Any) -> tuple[int, float, str]:
    if isinstance(value, int | float):
        return 1, value, ""
    return (0 if value in (None, "none") else 2), 0, str(value)


@dataclass(frozen=True, eq=False)
class Compared:
    """A variant, as the comparison tells it from the others."""

    variant: Variant
    shown: dict[str, Any]
    results: Results
    undefended: str  # the name for no defense, if not its own
    stated: tuple[str, ...] = ()  # the settings that no label drops, however long
    picked: dict[str, Any] = field(default_factory=dict)  # those that validation chose

    def settings(self, factor: str, apart: Iterable[str] = ()) -> dict[str, Any]:
        return {k: v for k, v in self._by_factor.get(factor, ()) if k not in apart}

    @cached_property
    def _by_factor(self) -> dict[str, list[tuple[str, Any]]]:
        found = defaultdict(list)
        for key, value in self.shown.items():
            found[_factor(key)].append((key, value))
        return found

    def label(self, factor: str, apart: Iterable[str] = ()) -> str:
        """`apart` are settings that are factors of their own."""
        if factor not in GROUPS:
            value = self.shown.get(factor, self.variant.settings.get(factor))
            value = (self.variant.mode or None) if factor == MODE else value
            return DASH if value is None else spelled({factor.partition(".")[2]: value})
        title = self.results.display.title(factor, self.variant.name(factor))
        if factor == "defense" and self.variant.name(factor) == "none":
            title = self.undefended or title
        return f"{title} {self.words(factor, apart)}".strip()

    def words(self, factor: str, apart: Iterable[str]) -> str:
        own = self.settings(factor, apart)
        own = {key: value for key, value in own.items() if (key, value) != (LOCAL, None)}
        if len(own) > 2:  # a long label keeps only what departs from the shipped settings
            own = {k: v for k, v in own.items() if k in self.stated or not self.is_as_shipped(k)}
        return spelled({key.removeprefix(f"{factor}."): value for key, value in own.items()})

    def place(self, *free: str) -> str:
        """All its names and settings, but for those of the factors that are `free`."""
        return repr([(self.variant.name(f), self.settings(f)) for f in GROUPS if f not in free])

    def is_as_shipped(self, key: str) -> bool:
        return key in self.variant.shipped and key not in self.variant.overrides

    def rank(self, factors: Sequence[str]) -> list[Any]:
        return [
            [_order(self.variant.name(f)), *map(_order, self.settings(f, factors).values())]
            if f in GROUPS
            else [_order(self.variant.settings.get(f))]
            for f in factors
        ]


def compared(results: Results) -> list[Compared]:
    variants = results.select()
    # A backbone that is not one of the paper's may be robust by design.
    plain = {variant.name("backbone") for variant in variants} <= {*layouts()["backbones"]}
    undefended = "" if plain else "Backbone alone"
    budgets = needs_saying(variants)
    stated = (MODE, *BUDGET_KEYS) if budgets else (MODE,)
    found = _varying(variants, budgets=budgets).items()
    return [Compared(v, shown, results, undefended, stated) for v, shown in found]


def at_best_settings(items: Sequence[Compared], apart: Sequence[str]) -> list[Compared]:
    """Each backbone and defense once on each graph and attack. `apart` are not chosen among."""
    by_variant, kept = {item.variant: item for item in items}, []

    def method(item: Compared) -> tuple[str, ...]:
        fixed = repr([item.variant.settings.get(key) for key in apart])
        return item.place(*MODEL), *map(item.variant.name, MODEL), fixed

    for variant, rivals in winners((method(item), item.variant) for item in items).items():
        item = by_variant[variant]
        own = {key: value for f in MODEL for key, value in item.settings(f, apart).items()}
        picked = {
            k: v for k, v in own.items() if any(by_variant[r].shown.get(k) != v for r in rivals)
        }
        shown = {key: value for key, value in item.shown.items() if key not in own}
        kept.append(replace(item, shown=shown, picked=picked))
    return kept
