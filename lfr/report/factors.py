"""What tells one variant from the others that were run, and how that is written."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from lfr.core.layout import Layout
from lfr.registry import GROUPS
from lfr.report.budget import LOCAL, MODE, RATE
from lfr.report.paper import layouts
from lfr.report.selection import winners
from lfr.report.threats import has_unusual_budgets, threat_tags
from lfr.report.variants import DEFENSE_KEYS, Results, Variant
from lfr.report.words import DASH, joined, spelled, with_short_paths

#: Hashes, by the factor that they belong to. One is shown only where nothing else differs.
HASHES = {"data": "dataset", "split": "dataset", "flips": "attack"}
#: The factors whose settings the defender may choose.
MODEL = ("backbone", "defense")


@cache
def _factor(key: str) -> str:
    group = HASHES.get(key, key.partition(".")[0])
    if key.startswith(DEFENSE_KEYS):
        return "defense"
    return "dataset" if group == "problem" else group


def _budget_settings(variant: Variant) -> dict[str, Any]:
    """The settings that state its budget."""
    keys = (variant.budget.level_key, *layouts()["budget_settings"])
    stated = {key: variant.settings[key] for key in keys if key in variant.settings}
    return {LOCAL: variant.budget.local_budget, **stated} if variant.mode else {}


def _varying(variants: Sequence[Variant]) -> list[dict[str, Any]]:
    """For each variant, the settings in which another with the same choice differs."""

    def place(variant: Variant, key: str) -> tuple[str | None, str]:
        return variant.names.get(_factor(key)), key

    values = defaultdict(set)
    for variant in variants:
        for key, value in variant.settings.items():
            # A shipped value tells nothing, as it follows from the names. Nor does a lone hash.
            is_known = key in variant.defaults or key in variant.rows[0].content
            values[place(variant, key)].add(repr(variant.label.get(key) if is_known else value))
    differing = {where for where, seen in values.items() if len(seen) > 1}

    def shown(variant: Variant) -> dict[str, Any]:
        keys = {key for key in variant.settings if place(variant, key) in differing}
        if "attack.path" in keys:  # it says more than the hash of its content
            keys.discard("flips")
        return {key: variant.settings[key] for key in sorted(keys)}

    # Two that still look alike differ in a setting that only one of them has.
    alike = defaultdict(list)
    for variant in variants:
        alike[repr((variant.named(*GROUPS), shown(variant)))].append(variant)
    for twins in alike.values():
        for variant in twins:
            keys = [key for key in variant.overrides if any(key not in v.settings for v in twins)]
            differing.update(place(variant, key) for key in keys)
    return [shown(variant) for variant in variants]


def _percent(rate: float | None) -> str:
    return "" if rate is None else f"{100 * rate:g} %"


def _order(value: Any) -> tuple[int, float, str]:
    if isinstance(value, int | float):
        return 1, value, ""
    return (0 if value in (None, "none") else 2), 0, str(value)


class Line(NamedTuple):
    """The budget at which attacks are compared."""

    order: tuple[Any, ...] = ()
    label: str = ""


@dataclass(frozen=True, eq=False)
class Compared:
    """A variant, as the comparison tells it from the others."""

    variant: Variant
    titles: dict[str, str]  # by group
    varying: dict[str, Any]  # the settings that tell it from the others
    shown: dict[str, Any]  # those of them that its labels have
    stated: Container[str]  # the settings that no label drops, however long it is
    tag: str  # its threat and mode, if the others have other ones
    order: Sequence[str]  # the choices that come first
    picked: dict[str, Any] = field(default_factory=dict)  # the settings that validation chose
    budget: Line = Line()  # noqa: RUF009  A tuple cannot change.
    implied: tuple[str, ...] = ()  # the settings that its labels say in another way

    def without(self, *keys: str) -> "Compared":
        shown = {key: value for key, value in self.shown.items() if key not in keys}
        return replace(self, shown=shown, implied=(*self.implied, *keys))

    @cached_property
    def _by_factor(self) -> dict[str, list[tuple[str, Any]]]:
        groups = defaultdict(list)
        for key, value in self.shown.items():
            groups[_factor(key)].append((key, value))
        return groups

    def settings(self, factor: str, apart: Container[str] = ()) -> dict[str, Any]:
        """The shown settings of one group. Those `apart` are factors of their own."""
        return {key: value for key, value in self._by_factor[factor] if key not in apart}

    def words(self, factor: str, apart: Container[str]) -> str:
        pairs = self.settings(factor, apart).items()
        settings = {k: v for k, v in pairs if k != MODE and (k, v) != (LOCAL, None)}
        if len(settings) > 2:  # a long label keeps only what departs from the shipped settings
            settings = {k: v for k, v in settings.items() if k in self.stated or self.departs(k)}
        rate = _percent(settings.pop(RATE, None))
        return joined(rate, spelled({k.removeprefix(f"{factor}."): v for k, v in settings.items()}))

    def label(self, factor: str, apart: Container[str] = ()) -> str:
        if factor in GROUPS:
            tag = self.tag if factor == "attack" else ""
            return joined(self.titles[factor], self.words(factor, apart), tag)
        if factor == "budget":
            return self.budget.label
        value = self.shown.get(factor, self.variant.settings.get(factor))
        if factor == RATE:
            return _percent(value) or self.titles["attack"]
        return DASH if value is None else spelled({factor.partition(".")[2]: value})

    def place(self, *free: str) -> str:
        """All its names and settings, but for those of the factors that are `free`."""
        groups = [(self.variant.names[f], self._by_factor[f]) for f in GROUPS if f not in free]
        return repr([*groups, self.budget])

    def departs(self, key: str) -> bool:
        """Whether this setting is other than shipped."""
        return key in self.variant.overrides or key not in self.variant.defaults

    def rank(self, factors: Sequence[str]) -> list[Any]:
        """A key to sort by these factors."""
        keys: list[Any] = []
        for factor in factors:
            if factor in GROUPS:
                name = self.variant.names[factor]
                values = [name, *self.settings(factor, factors).values()]
                keys.append([[*self.order, name].index(name), *map(_order, values)])
            else:
                keys.append(
                    self.budget if factor == "budget" else _order(self.variant.settings.get(factor))
                )
        return keys


def _by_rate(variants: Sequence[Variant]) -> set[Variant]:
    """The variants of attacked files that their rates tell apart, so that no path has to."""
    files = defaultdict(list)
    for variant in variants:
        if "flips" in variant.settings and variant.budget.level is not None:
            files[variant.names["data"], variant.names["attack"], variant.budget].append(variant)
    alone = (group for group in files.values() if len({v.settings["flips"] for v in group}) == 1)
    return {variant for group in alone for variant in group}


def _line(variant: Variant, *, with_mode: bool) -> Line:
    others = {key: variant.settings.get(key) for key in ("attack.budget", "attack.targets")}
    per_target = spelled({key.partition(".")[2]: v for key, v in others.items() if v is not None})
    label = joined(variant.budget.words(), per_target, variant.mode if with_mode else "", by=", ")
    return Line(variant.budget.order(), label or DASH)


def compared(results: Results, variants: Sequence[Variant], layout: Layout) -> list[Compared]:
    # A backbone that is not one of the paper's may be robust by design.
    are_plain = all(variant.names["backbone"] in layouts()["backbones"] for variant in variants)
    states_budgets = has_unusual_budgets(variants)
    has_two_modes = len({variant.mode for variant in variants} - {""}) > 1
    tags = threat_tags(variants)
    by_rate = _by_rate(variants)
    items = []
    for variant, varying in zip(variants, with_short_paths(_varying(variants)), strict=True):
        titles = {group: results.display.of(variant, group) for group in GROUPS}
        if variant.names["defense"] == "none" and not are_plain:
            titles["defense"] = "Backbone alone"
        stated = _budget_settings(variant) if states_budgets else {}
        varying = dict(sorted((varying | stated).items()))
        item = Compared(variant, titles, varying, varying, stated, tags[variant], layout.only)
        if variant in by_rate:
            item = item.without("attack.path", "flips")
        if layout.compare == "attack":  # the budget is then a factor of its own
            item = item.without(MODE, "attack.budget", "attack.targets", *_budget_settings(variant))
            item = replace(item, tag="", budget=_line(variant, with_mode=has_two_modes))
        items.append(item)
    return items


def at_best_settings(items: Sequence[Compared], apart: Sequence[str]) -> list[Compared]:
    """Each backbone and defense once on each graph and attack. `apart` are not chosen among."""

    def method(item: Compared) -> str:
        fixed = [item.variant.settings.get(key) for key in apart]
        return repr((item.place(*MODEL), item.variant.named(*MODEL), fixed))

    by_variant = {item.variant: item for item in items}
    kept = []
    for variant, rivals in winners((method(item), item.variant) for item in items).items():
        item = by_variant[variant]
        free = item.settings("backbone", apart) | item.settings("defense", apart)
        others = [by_variant[rival].shown for rival in rivals]
        picked = {k: v for k, v in free.items() if any(other.get(k) != v for other in others)}
        shown = {key: value for key, value in item.shown.items() if key not in free}
        kept.append(replace(item, shown=shown, picked=picked))
    return kept
