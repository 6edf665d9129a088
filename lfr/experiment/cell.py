"""One dataset × backbone × attack × defense × protocol × seed, and what its result depends on."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lfr.attacks import Precomputed, Published
from lfr.attacks.base import Adversary
from lfr.core.caveats import Caveat
from lfr.core.errors import InputError
from lfr.core.graph import Graph, Split
from lfr.core.metrics import MARGINS_VERSION, WITH_MARGINS
from lfr.core.protocol import Protocol
from lfr.core.spaces import SPACES
from lfr.data import Dataset
from lfr.defenses import Defense, NoDefense
from lfr.defenses.sampling import SEED
from lfr.defenses.tuning import evaded_candidate, undecided
from lfr.experiment.schema import Options
from lfr.models import Backbone
from lfr.problems import NodeProblem, Problem, ProblemInstance
from lfr.problems.inductive import InductiveInstance
from lfr.problems.node import NodeInstance
from lfr.registry import CHOICES, DIVIDING, GROUPS, SCORING, component, validated
from lfr.robustness.validation import Tuning
from lfr.store import Result, Store, key_of
from lfr.store.keys import METHODS, Key, Spec, as_json, described
from lfr.store.sources import source_hash
from lfr.threats import Threat

#: Raise it when training or scoring starts to give other results for every method.
PIPELINE_VERSION = 1
#: The same for the way in which a search proposes and scores its trials.
SEARCH_VERSION = 1
#: The groups that each kind of measurement reads, besides the dataset.
READS = {
    "accuracy": ("backbone", "attack", "defense", "protocol"),
    "statistics": (),
    "spectrum_time": ("defense",),
    "epoch_time": ("defense",),
    "spectrum_shift": ("backbone", "attack"),
}
#: The split of a cell whose problem does not apply.
NO_SPLIT = Split(*np.zeros((3, 0), np.int64))
#: By `rerun`, the kinds of stored item that it discards.
STALE = {
    "cells": ("rows", "measurements"),
    "all": ("rows", "measurements", "attacks", "spectra", "progress"),
}


@functools.lru_cache(maxsize=8)
def _graph(dataset: Dataset, cache: Path, mirror: Path | None) -> Graph:
    return dataset.load(cache, mirror)


@functools.lru_cache(maxsize=64)
def _instance(problem: Problem, dataset: Dataset, graph: Graph, seed: int) -> ProblemInstance:
    if problem.unfit(graph) or (dataset.split and problem.kind != "node"):
        # The cell is skipped, and needs a split only for a key of its own.
        return NodeInstance(graph, NO_SPLIT)
    instance = problem.instantiate(graph, seed, functools.partial(dataset.divide, graph, seed))
    if isinstance(instance, InductiveInstance):
        return replace(instance, graph=dataset.with_statistics_of(graph, instance.training_nodes))
    return instance


def _mode_as_run(attack: Adversary, stated: Any) -> dict[str, Any]:
    """Reports go by `attack.mode`, but a plug-in may decide by overriding `evasion`."""
    if attack.evasion == (stated == "evasion"):
        return {}
    settings = {"attack.mode": "evasion" if attack.evasion else "poisoning"}
    if stated not in (None, "evasion", "poisoning"):  # a plug-in's `mode` means something else
        settings["attack.own_mode"] = stated
    return settings


def forget_data() -> None:
    """Files may change between two commands in one process."""
    _graph.cache_clear()
    _instance.cache_clear()


@dataclass(frozen=True, eq=False)
class Cell:
    """One point of a sweep. Its data is read when it is first needed."""

    config: Mapping[str, Any]
    options: Options
    dataset: Dataset
    backbone: Backbone
    attack: Adversary
    defense: Defense
    protocol: Protocol
    problem: Problem
    tuning: Tuning  # the members of a suite keep the suite's
    suite: Adversary | None = None  # the suite that its attack is a member of, if any
    refines: bool = False  # its attack starts from that suite's best flips

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Cell":
        rest = {key: value for key, value in config.items() if key not in CHOICES}
        options = validated(Options, rest)
        parts: dict[str, Any] = {
            group: component(group, config.get(group) or {}) for group in GROUPS
        }
        parts["problem"] = NodeProblem(metric="accuracy")
        if config.get("problem") and options.measure == "accuracy":
            parts["problem"] = component("problem", config["problem"])
        parts["attack"] = parts["attack"].usual_for(parts["problem"])
        if isinstance(parts["attack"], Precomputed):  # its file decides
            data = _graph(parts["dataset"], options.paths.data, options.paths.mirror)
            posed = _instance(parts["problem"], parts["dataset"], data, options.split_seed)
            parts["attack"] = parts["attack"].usual_on(posed.graph)
        asked, attack, defense = options.tuning, parts["attack"], parts["defense"]
        if options.measure != "accuracy" and (searched := defense.spaces()):
            raise InputError(
                f"measure={options.measure} needs a value for defense.{min(searched)}."
            )
        has_auto = parts["backbone"].spaces() or defense.spaces() or undecided(defense)
        judge = attack if asked.attacked and attack.evasion and has_auto else None
        return cls(config, options, **parts, tuning=Tuning(asked.trials, judge, asked.targets))

    @property
    def data(self) -> Graph:
        """As it was read, with any edges that the problem holds out."""
        return _graph(self.dataset, self.options.paths.data, self.options.paths.mirror)

    @property
    def instance(self) -> ProblemInstance:
        return _instance(self.problem, self.dataset, self.data, self.options.split_seed)

    @property
    def graph(self) -> Graph:
        """What is attacked, defended and trained on."""
        return self.instance.graph

    @property
    def split(self) -> Split:
        return self.instance.split

    @property
    def refusal(self) -> str:
        """Why this pairing has no meaning; empty if it has one."""
        if self.dataset.split and self.problem.kind != "node":
            return (
                f"dataset.split divides nodes, and problem={self.problem.kind} draws its own split"
            )
        if self.dataset.degree_above and self.instance.is_inductive:
            return (
                "under dataset.degree_above, problem=inductive would train on the other test nodes"
            )
        backbone, defense = self.backbone.at_first_trial(), self.defense.at_first_trial()
        return self.problem.refusal(self.data, backbone, self.attack, defense)

    @property
    def targeted(self) -> bool:
        return self.attack.target_count > 0

    @property
    def searches(self) -> bool:
        return self.tuning.searches(self.backbone, self.defense)

    @property
    def tunes_on_targets(self) -> bool:
        poisons = self.targeted and not self.attack.evasion
        return poisons and (self.searches or bool(undecided(self.defense)))

    @property
    def kind(self) -> str:
        """The folder of its result in the store."""
        return "rows" if self.options.measure == "accuracy" else "measurements"

    @property
    def names(self) -> dict[str, str]:
        """By group, the choices that its measure reads."""
        groups = ["dataset", *READS[self.options.measure]]
        if self.kind == "rows" and self.config.get("problem", {}).get("name", "node") != "node":
            groups.append("problem")  # the usual one goes without saying
        return {group: str(self.config[group]["name"]) for group in groups}

    def __str__(self) -> str:
        words = [*self.names.values(), f"seed {self.options.seed}"]
        if self.kind != "rows":
            words.insert(0, self.options.measure)
        if self.options.split_seed:
            words.append(f"split {self.options.split_seed}")
        threat = self.threat
        if threat:
            if threat.level is not None:
                words.append(f"{threat.level_key.removeprefix('attack.')} {threat.level:g}")
            if threat.local_budget is not None:
                words.append(f"local {threat.local_budget:g}")
            words.append(f"({threat.changes}, {threat.mode})")
        return " ".join(words)

    @property
    def threat(self) -> Threat | None:
        return self.attack.stated_threat(self.instance) if "attack" in self.names else None

    @property
    def data_warnings(self) -> tuple[Caveat, ...]:
        """What its reader found that may make any result on this data misleading."""
        doubts = self.data.origin.doubts if self.data.origin else ()
        return tuple(Caveat.of("data", text=text.rstrip(".")) for text in doubts)

    def store(self, since: float) -> Store:
        """`since` is when the command began: `rerun` discards only what is older."""
        paths = self.options.paths
        return Store(paths.out, paths.reference, STALE.get(self.options.rerun, ()), since)

    @cached_property
    def evaded(self) -> Defense | None:
        """The defense whose filter the attack's insertions must pass."""
        candidate = evaded_candidate(self.defense, self.attack.filter_to_evade())
        if (
            candidate
            and not self.refusal
            and candidate.edge_filter(self.instance.task(self.backbone.at_first_trial()))
        ):
            return candidate
        return None

    @property
    def victim(self) -> Defense | None:
        """The defense of the trained model that the attack works against."""
        return {"defended": self.defense, "undefended": NoDefense(), None: None}[self.attack.victim]

    def _switches(self, defense: Defense) -> dict[str, Any]:
        """The protocol's switches that can change a training under this defense."""
        read = ["scored", "decayed", *defense.traits.training.switches]
        read += ["warm_start", "target_pool"] if self.targeted else []
        return {name: getattr(self.protocol, name) for name in read}

    @property
    def sources(self) -> dict[str, str]:
        """By group, the hash of each plug-in's code. A dataset is known by its content."""
        hashes = {group: source_hash(getattr(self, group).__class__) for group in self.names}
        return {group: code for group, code in hashes.items() if code and group != "dataset"}

    def _posed(self) -> Spec:
        """What every item of this cell is computed on."""
        graph = {"graph": self.graph.digest, "nodes": self.graph.num_nodes}
        spec = graph | {"problem": self.problem, "metric": self.instance.attacked_metric}
        if self.problem.kind != "link" and self.instance.metric in WITH_MARGINS:
            spec["margins_revision"] = MARGINS_VERSION
        return spec

    def _training(self, defense: Defense) -> Spec:
        """What a model trained under `defense` depends on, besides the data."""
        spec: Spec = {
            "backbone": self.backbone,
            "defense": defense,
            "protocol": Protocol(**self._switches(defense)),
            "targeted": self.targeted,
            "seed": self.options.seed,
        }
        if self.tuning.searches(self.backbone, defense):
            spec["search"] = {
                "revision": SEARCH_VERSION,
                "trials": self.tuning.trials,
                "attack": self.tuning.attack,
            }
            revision = self.tuning.attack.revision_against(defense) if self.tuning.attack else 1
            if revision > 1:
                spec["search"]["attack_revision"] = revision
        return spec

    def search_identity(self, defense: Defense, graph: str) -> Spec:
        """Of the trials on the graph with this digest. It holds no seed, so seeds share them."""
        posed = {"graph": graph, "split": self.split.digest, "metric": self.instance.metric}
        return self._posed() | posed | {"tuning": self._training(defense) | {"seed": SEED}}

    def tuning_identity(self, defense: Defense) -> Spec:
        return self._posed() | {"split": self.split.digest, "tuning": self._training(defense)}

    @cached_property
    def attack_identity(self) -> Spec:
        spec = self._posed() | {"attack": self.attack} | self.attack.also_reads(self.graph)
        if self.attack.seeded:
            spec |= {"split": self.split.digest, "seed": self.options.split_seed}
        if self.targeted:
            spec |= {"backbone": self.backbone.at_first_trial(), "pool": self.protocol.target_pool}
        if self.evaded:
            spec["evaded"] = self.evaded
        if self.suite and self.refines:
            spec["refined"] = [self.suite, self.suite.revision_against(self.defense)]
        if self.victim:
            spec["victim"] = self._training(self.victim)
        return spec

    @cached_property
    def key(self) -> Key:
        """It leaves out paths, the device, the launcher, and settings of other methods."""
        spec = self._posed() | {
            "pipeline": PIPELINE_VERSION,
            "measure": self.options.measure,
            "names": self.names,
            "evasion": self.attack.evasion,
        }
        # Another setting may come to the same nodes, but its row belongs to another table.
        scoring = {key: getattr(self.dataset, key.partition(".")[2], None) for key in SCORING}
        spec |= {key: value for key, value in scoring.items() if value}
        if "attack" in self.names:
            spec["flips"] = self.attack_identity
        if "protocol" in self.names and self.attack.groups_targets:
            spec["grouped"] = True
        if "defense" in self.names:
            spec |= {"defense": self.defense, "seed": self.options.seed}
        if "protocol" in self.names:
            spec |= self._training(self.defense)
            spec |= {"split": self.split.digest, "metric": self.instance.metric}
            if (revision := self.attack.revision_against(self.defense)) > 1:
                spec["attack_revision"] = revision
            if self.tunes_on_targets and self.tuning.targets == "all":
                spec["tuned_on"] = "all targets"
        return key_of(spec)

    def _tuning_settings(self) -> dict[str, Any]:
        """Each under the method that it tunes, so that a row pairs with its baseline's."""
        settings: dict[str, Any] = {
            f"{method.config_group()}.{SPACES}.{name}": space.as_yaml()
            for method in (self.backbone, self.defense)
            for name, space in method.spaces().items()
        }
        if self.searches:
            group = "backbone" if self.backbone.spaces() else "defense"
            settings[f"{group}.tuning.trials"] = self.tuning.trials
            settings[f"{group}.tuning.attacked"] = self.tuning.attack is not None
        if self.tunes_on_targets:
            settings["defense.tuning.targets"] = self.tuning.targets
        return settings

    def _content(self) -> dict[str, str]:
        """A hash of each thing that the row came from, whatever its name or path."""
        return {
            "data": self.data.digest,
            "split": self.split.digest,
            "flips": key_of(self.attack_identity),
            **{g: key_of(described(getattr(self, g))) for g in METHODS if g in self.names},
        }

    @property
    def settings(self) -> dict[str, Any]:
        """All that can change its result, by their keys on the command line."""
        settings: dict[str, Any] = {}
        for group in self.names:
            if group == "protocol":
                values = self._switches(self.defense)
            else:
                values = getattr(self, group).effective()
            settings |= {f"{group}.{name}": value for name, value in values.items()}
        if self.kind == "rows":
            settings |= self._tuning_settings()
        if self.problem.name != "node" and not self.dataset.split:
            drawn = self.problem.kind == "node" and settings.get("dataset.random_split")
            settings = {key: value for key, value in settings.items() if key not in DIVIDING}
            if drawn:  # in place of the graph's own split, which the inductive problem would use
                settings["dataset.random_split"] = True
        if "attack.evade" in settings and not self.evaded:
            settings["attack.evade"] = "none"  # with no filter to evade, it is the plain attack
        if "attack" in self.names:
            settings |= _mode_as_run(self.attack, settings.get("attack.mode"))
        return settings

    @cached_property
    def header(self) -> Result:
        """The part of its result that is known before it runs."""
        parts = {group: getattr(self, group) for group in self.names}
        revisions = {group: part.version for group, part in parts.items()}
        config = {
            key: {k: v for k, v in node.items() if v is not None} if key in CHOICES else node
            for key, node in self.config.items()
            if key not in ("experiment", "also", "table")
        }
        return Result(
            key=self.key,
            measure=self.options.measure,
            names={"problem": "node"} | self.names,
            classes={group: self.config[group]["_target_"] for group in parts},
            settings=self.settings,
            metric=self.instance.metric if self.kind == "rows" else "accuracy",
            seed=self.options.seed,
            split_seed=self.options.split_seed,
            threat=self.threat,
            nodes=self.graph.num_nodes,
            clean_edges=self.graph.num_edges,
            data=self.data.digest[:12],
            split=self.split.digest[:12],
            split_given=bool(self.graph.origin and self.graph.origin.splits),
            attack_key=key_of(self.attack_identity),
            flips_from_file="attack" in parts and isinstance(self.attack, Precomputed | Published),
            identity=self._content(),
            sources=self.sources,
            revisions={"pipeline": PIPELINE_VERSION} | revisions,
            spec=json.loads(as_json(self.key.spec)),
            config=config,
        )
