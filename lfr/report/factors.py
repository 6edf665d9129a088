"""What tells one variant from the others that were run, and how that is written."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from lfr.experiment.schema import GROUPS
from lfr.report.statistics import OWN
from lfr.report.table import ABSENT
from lfr.report.variants import MODE, Results, Variant, spelled

#: Hashes, by the factor that they belong to. One is shown only where nothing else differs.
HASHES = {"data": "dataset", "split": "dataset", "flips": "attack"}


def _factor(key: str) -> str:
    group = HASHES.get(key, key.partition(".")[0])
    return "defense" if key.startswith(OWN) else "dataset" if group == "problem" else group


def _is_hash(key: str) -> bool:
    return key in HASHES or key.endswith(".code")


def short_paths(values: Iterable[Any]) -> dict[str, str]:
    """Each path by as few of its last parts as tell them all apart."""
    paths = {
        value: PurePath(value).parts for value in values if isinstance(value, str) and "/" in value
    }
    depth = 1
    while len({parts[-depth:] for parts in paths.values()}) < len({*paths.values()}):
        depth += 1
    return {value: "/".join(parts[-depth:]).lstrip("/") for value, parts in paths.items()}


def _varying(variants: Sequence[Variant]) -> dict[Variant, dict[str, Any]]:
    """For each, the settings in which some variant with the same name of that factor differs."""
    shown: dict[Variant, dict[str, Any]] = {variant: {} for variant in variants}
    for factor in GROUPS:
        # A defense's shipped settings depend on the dataset and the protocol.
        kin = (factor, "dataset", "protocol") if factor == "defense" else (factor,)
        families = defaultdict(list)
        for variant in variants:
            own = {k: v for k, v in variant.settings.items() if _factor(k) == factor}
            families[tuple(map(variant.name, kin))].append((variant, own))
        differing: dict[str, set[str]] = defaultdict(set)
        for (name, *_), family in families.items():
            kinds = list({repr(own): own for _, own in family}.values())
            for key in {key for own in kinds for key in own}:
                # Only a targeted cell has all of the protocol's switches.
                values = {repr(own.get(key)) for own in kinds if key in own or factor != "protocol"}
                differing[name] |= {key} if len(values) > 1 else set()
        for (name, *_), family in families.items():
            plain = sorted(key for key in differing[name] if not _is_hash(key))
            hashes = sorted(differing[name].difference(plain))
            contents = defaultdict(set)
            for _, own in family:
                contents[repr([*map(own.get, plain)])].add(tuple(map(own.get, hashes)))
            keys = plain + hashes * any(len(found) > 1 for found in contents.values())
            for variant, own in family:
                shown[variant] |= {key: own[key] for key in keys if key in own}
    if any(variant.mode == "poisoning" for variant in variants):  # whatever the attack's name
        for variant in variants:
            shown[variant] |= {MODE: "evasion"} if variant.mode == "evasion" else {}
    short = short_paths(value for settings in shown.values() for value in settings.values())
    return {
        variant: {k: short.get(v, v) if isinstance(v, str) else v for k, v in settings.items()}
        for variant, settings in shown.items()
    }


def _order(value: Any) -> tuple[int, float, str]:
    is_number = isinstance(value, int | float)
    return (
        (0 if value in (None, "none") else 1 if is_number else 2),
        value if is_number else 0,
        str(value),
    )


@dataclass(frozen=True, eq=False)
class Compared:
    """A variant, as the comparison tells it from the others."""

    variant: Variant
    shown: dict[str, Any]
    results: Results

    def settings(self, factor: str, apart: Iterable[str] = ()) -> dict[str, Any]:
        return {k: v for k, v in self.shown.items() if _factor(k) == factor and k not in apart}

    def label(self, factor: str, apart: Iterable[str] = ()) -> str:
        """`apart` are settings that are factors of their own."""
        if factor not in GROUPS:
            value = self.shown.get(factor, self.variant.settings.get(factor))
            value = (self.variant.mode or None) if factor == MODE else value
            return ABSENT if value is None else spelled({factor.partition(".")[2]: value})
        title = self.results.display.title(factor, self.variant.name(factor))
        return f"{title} {self.words(factor, apart)}".strip()

    def words(self, factor: str, apart: Iterable[str]) -> str:
        own = self.settings(factor, apart)
        if len(own) > 2:  # a long label keeps only what departs from the shipped settings
            own = {k: v for k, v in own.items() if k == MODE or not self.variant.is_as_shipped(k)}
        return spelled({key.removeprefix(f"{factor}."): value for key, value in own.items()})

    def rank(self, factors: Sequence[str]) -> list[Any]:
        return [
            [_order(self.variant.name(f)), *map(_order, self.settings(f, factors).values())]
            if f in GROUPS
            else [_order(self.variant.settings.get(f))]
            for f in factors
        ]


def compared(results: Results) -> list[Compared]:
    return [
        Compared(variant, shown, results) for variant, shown in _varying(results.find()).items()
    ]
