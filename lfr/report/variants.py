"""Rows that may be averaged together: those that differ in nothing but their seed."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from omegaconf import OmegaConf

from lfr.experiment.inputs import file_flips
from lfr.experiment.schema import CONF, DIVIDING, GROUPS, class_named, usual_values
from lfr.report.display import Display
from lfr.report.doubts import doubts_of
from lfr.report.metrics import ACCURACY, as_title, metric_of
from lfr.store import Row

MODE = "attack.mode"


@functools.cache
def _yaml(group: str, name: str) -> dict[Any, Any]:
    path = CONF / group / f"{name}.yaml"
    content: Any = OmegaConf.to_container(OmegaConf.load(path)) if path.is_file() else {}
    parents = [parent for parent in content.pop("defaults", []) if parent != "_self_"]
    return {key: value for p in parents for key, value in _yaml(group, p).items()} | content


@functools.cache
def _resolved(tree: str) -> Any:
    return OmegaConf.to_container(OmegaConf.create(json.loads(tree)), resolve=True)


def _interpolated(tree: dict[str, Any]) -> dict[str, Any]:
    """OmegaConf is slow, so it sees only the groups that hold a reference or are named in one."""
    references = {
        group: " ".join(text for text in map(str, values.values()) if "${" in text)
        for group, values in tree.items()
    }
    named = " ".join(references.values())
    linked = {group: tree[group] for group in tree if references[group] or group in named}
    return tree | dict(_resolved(json.dumps(linked)))


@functools.cache
def _shipped(names: tuple[str, ...]) -> dict[str, Any]:
    """The settings that these choices, one for each of `GROUPS`, have with no override."""
    chosen = dict(zip(GROUPS, names, strict=True))
    tree = {group: dict(_yaml(group, name)) for group, name in chosen.items()}
    tree["dataset"].setdefault("released_adjacency", "raw")
    tree["protocol"] = _yaml("protocol", "paper") | tree["protocol"]
    tuned = _yaml("tuned", f"{chosen['defense']}_{chosen['dataset']}")
    resolved = _interpolated({group: tree[group] | tuned.get(group, {}) for group in GROUPS})
    found = {f"{group}.{key}": value for group in GROUPS for key, value in resolved[group].items()}
    targets = {group: resolved[group].get("_target_") for group in GROUPS}
    return found | {f"{g}.version": class_named(g, t).version for g, t in targets.items() if t}


def _content(row: Row) -> dict[str, str]:
    """The hashes of what its settings name only by a path or a class."""
    content = {f"{group}.code": code for group, code in row.get("sources", {}).items()}
    if row["settings"].get("dataset.split"):
        content["split"] = row["split"]
    if flips := file_flips(row):
        content["flips"] = flips
    return content | {"data": row["data"]}


def substance(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings that only say where or how to read something whose hash is there."""
    located = {"dataset.split", "attack.path" if "flips" in settings else ""}
    return {
        key: value
        for key, value in settings.items()
        if key not in located and (key in DIVIDING or not key.startswith("dataset."))
    }


def spelled(settings: Mapping[str, Any]) -> str:
    """As overrides."""

    def word(value: Any) -> str:
        if isinstance(value, str):
            return value
        return f"{value:g}" if isinstance(value, float) else json.dumps(value)

    return " ".join(f"{key}={word(value)}" for key, value in sorted(settings.items()))


@dataclass(frozen=True, eq=False)
class Variant:
    rows: list[Row]

    def name(self, group: str) -> str:
        return str(self.rows[0].get(group, ""))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that its rows have in common, besides the names."""
        row = self.rows[0]
        versions = {f"{group}.version": v for group, v in row["method_versions"].items()}
        return row["settings"] | versions | _content(row)

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """Where it departs from the shipped configuration."""
        shipped = _shipped(tuple(map(self.name, GROUPS)))
        shipped = shipped | {
            f"problem.{k}": v for k, v in _yaml("problem", self.name("problem")).items()
        }
        unlisted = (MODE, "attack.array", "defense.first_candidates")
        shipped = {k: v for k, v in usual_values().items() if k in unlisted} | shipped
        return {k: value for k, value in self.settings.items() if shipped.get(k, value) != value}

    @property
    def mode(self) -> str:
        """Evasion or poisoning; empty with no attack."""
        attacked = self.name("attack") not in ("", "none")
        return str(self.settings.get(MODE, "poisoning")) if attacked else ""

    def built_in(self, group: str) -> Any:
        """The class of a shipped choice. A plug-in's is None: a report does not import it."""
        target = _yaml(group, self.name(group)).get("_target_")
        return target and class_named(group, target)

    def is_as_shipped(self, key: str) -> bool:
        return key in _shipped(tuple(map(self.name, GROUPS))) and key not in self.overrides

    @cached_property
    def split_numbers(self) -> dict[int, int]:
        """By each finished `split_seed`, the lowest that gives the same split.

        A split from a file is one, however often it is attacked.
        """
        given = any(
            row["settings"].get("dataset.split") or "split_given" in row for row in self.rows
        )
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

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        return doubts_of(self.rows)

    @cached_property
    def finished(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "ok"]

    def matches(self, where: Mapping[str, Any]) -> bool:
        """A setting that this variant lacks matches anything."""
        return all(self.settings.get(key, value) == value for key, value in where.items())

    def by_split(self) -> dict[int, "Variant"]:
        splits = defaultdict(list)
        for row in self.rows:
            splits[row["split_seed"]].append(row)
        return {seed: Variant(rows) for seed, rows in sorted(splits.items())}


def preferred(variants: Iterable[Variant]) -> list[Variant]:
    """The closest to the shipped configuration first. Results play no part in the order."""

    def rank(variant: Variant) -> tuple[Any, ...]:
        versions = sum(variant.rows[0]["method_versions"].values())
        split = min(row["split_seed"] for row in variant.rows)
        return (
            split,
            len(variant.overrides),
            -versions,
            -len(variant.rows),
            spelled(variant.settings),
        )

    return sorted(variants, key=rank)


def label(variant: Variant, rivals: Iterable[Variant], implied: Iterable[str] = ()) -> str:
    """Its overrides, and whatever else tells it from a rival with the same overrides."""
    shown = dict(variant.overrides)
    for twin in (rival for rival in rivals if rival.overrides == variant.overrides):
        shown |= {k: v for k, v in variant.settings.items() if twin.settings.get(k, v) != v}
    return spelled({key: value for key, value in shown.items() if key not in set(implied)})


class Results:
    """The stored rows of one problem and metric, as variants that are found by their names.

    The rest are in `others`, so that no table can take one metric for another.
    """

    def __init__(
        self,
        rows: Iterable[Row],
        display: Display | None = None,
        problem: str = "node",
        metric: str = ACCURACY,
    ) -> None:
        self.display, self.problem, self.metric = display or Display(), problem, metric
        grouped, spellings, by_kind = defaultdict(list), {}, defaultdict(list)
        for row in rows:
            scored = metric_of(row) if row["measure"] == "accuracy" else ACCURACY
            by_kind[row.get("problem", "node"), scored].append(row)
        own = by_kind.pop((problem, metric), [])
        kinds = sorted(by_kind, key=lambda kind: (kind[0] != "node", kind))
        self.others = {kind: Results(by_kind[kind], display, *kind) for kind in kinds}
        for row in own:
            names = (row["measure"], *(row.get(group, "") for group in GROUPS))
            content = _content(row)
            same = row["settings"], row["method_versions"], content
            if (text := repr(same)) not in spellings:
                settings = substance(row["settings"] | content)
                spellings[text] = json.dumps([settings, row["method_versions"]], sort_keys=True)
            grouped[names, spellings[text]].append(row)
        self._variants: dict[tuple[str, ...], list[Variant]] = defaultdict(list)
        for (names, _), members in sorted(grouped.items()):
            self._variants[names].append(Variant(sorted(members, key=lambda row: row["seed"])))

    @property
    def title(self) -> str:
        """What its figures are."""
        if self.problem == "node":
            return as_title(self.metric)
        return f"{self.display.title('problem', self.problem)}: {as_title(self.metric)}"

    def find(self, measure: str = "accuracy", **names: str) -> list[Variant]:
        wanted = [(0, measure), *((1 + list(GROUPS).index(g), name) for g, name in names.items())]
        return [
            variant
            for key, variants in self._variants.items()
            if all(key[index] == name for index, name in wanted)
            for variant in variants
        ]

    def named(
        self, dataset: str, backbone: str, attack: str, defense: str, protocol: str
    ) -> list[Variant]:
        return self._variants.get(("accuracy", dataset, backbone, attack, defense, protocol), [])
