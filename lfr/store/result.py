"""A cell's result: all that was known when it ran, as fields."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from lfr.core.caveats import Caveat
from lfr.core.settings import stable_name
from lfr.registry import DIVIDING, SCORING
from lfr.robustness.warnings import Kind
from lfr.store.keys import METHODS, Spec
from lfr.threats import Threat

Status = Literal["ok", "failed", "skipped"]


@dataclass(frozen=True)
class Target:
    """What a targeted attack did to one node."""

    node: int
    degree: int
    flips: list[list[int]]
    margin: float
    correct: bool
    feature_flips: list[list[int]] = field(default_factory=list)


@dataclass(frozen=True)
class MemberResult:
    """What one attack of a suite did. One that could not run has a `reason` and no accuracy."""

    attack: str
    kind: Kind
    rate: float
    flips: int
    accuracy: float | None
    seconds: float
    reason: str
    moves: int | None = None


class Result(BaseModel):
    """One cell's outcome. `Cell.result` makes it, and the store keeps it as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    # The cell.
    key: str
    measure: str = "accuracy"
    names: dict[str, str]  # by group, the choices that this measure reads, and the problem
    classes: dict[str, str] = {}  # by group, the choice's `_target_`
    settings: dict[str, Any] = {}  # all that can change the result, such as `attack.rate`
    metric: str = "accuracy"
    seed: int = 0
    split_seed: int = 0
    threat: Threat | None = None  # None with no attack
    nodes: int = 0
    clean_edges: int | None = None

    # What it was made from, as hashes, so that names and paths play no part.
    data: str
    split: str
    split_given: bool = False  # the data came with splits
    attack_key: str = ""
    flips_from_file: bool = False
    identity: dict[str, str] = {}  # of the data, the split, the flips and each method
    sources: dict[str, str] = {}  # by group, of a plug-in's code
    revisions: dict[str, int] = {}  # by group, and of the pipeline
    spec: Spec | None = None  # what `key` is the hash of

    # How it ended.
    status: Status = "ok"
    reason: str = ""  # why it failed or was skipped
    too_large: bool = False  # it was skipped for this machine's memory, or for its time
    estimated_seconds: float | None = None  # if it was skipped for its time
    candidates: int | None = None  # those that were tuned over, if not all fitted in memory
    superseded: bool = False  # a later release found it wrong, so it has to run again
    warnings: tuple[Caveat, ...] = ()
    shortfalls: tuple[Caveat, ...] = ()
    approximations: tuple[Caveat, ...] = ()
    remarks: tuple[Caveat, ...] = ()

    # What was measured. `accuracy` and `val_accuracy` hold the metric.
    accuracy: float | None = None
    val_accuracy: float | None = None
    tested: int | None = None  # the number of test items, unless there are `targets`
    certified: float | None = None  # a proven lower bound on `accuracy`
    confidence: float | None = None  # if that proof is statistical
    certificate: str = ""  # the threat that it covers, or why there is no bound
    chosen: dict[str, Any] = {}  # what each `auto` became
    flips: int | None = None
    moves: int | None = None  # those that annealing tried
    edges: float | None = None  # of the attacked graph; with targets, the mean over their graphs
    edges_kept: float | None = None  # None if the defense cannot say
    adversarial_removed: float | None = None  # a share of the inserted edges
    targets: tuple[Target, ...] = ()
    members: tuple[MemberResult, ...] = ()
    worst_attack: str = ""
    response: dict[str, list[float]] | None = None  # a learned filter's `gains` and `share_below`
    measured: dict[str, Any] = {}  # the values of any other measure

    # How it ran.
    seconds: float = 0.0
    timings: dict[str, float] = {}  # of the `attack`, the `spectrum` and the `training`
    work: dict[str, Any] = {}  # what its estimate counted
    device: str = ""
    threads: int | None = None
    versions: dict[str, str] = {}
    command: str = ""  # the overrides of the command that ran it
    config: dict[str, Any] = {}
    exports: dict[str, str] = {}  # by name, the hash of each file that it wrote to cells/<key>
    migration: dict[str, Any] = {}  # only the migrations read this

    def but(self, **changes: Any) -> Self:
        """A copy with other values in these fields."""
        return self.model_copy(update=changes)

    @property
    def kind(self) -> str:
        """Its folder in the store."""
        return "rows" if self.measure == "accuracy" else "measurements"

    def settings_of(self, group: str) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key.startswith(f"{group}.")}

    def choice(self, group: str) -> str:
        """One of its choices, by the names of its YAML file and of its class."""
        return f"{group} {self.names[group]} {stable_name(self.classes.get(group, ''))}"

    @property
    def content(self) -> dict[str, str]:
        """Its methods' classes, and the hashes of what its settings name only by a path."""
        content = {f"{group}.code": code for group, code in self.sources.items()}
        for group in METHODS:  # two YAML files may give one name to two classes
            if group in self.classes:
                content[f"{group}._target_"] = stable_name(self.classes[group])
        given = self.settings.get("dataset.split")
        if given:  # A graph's public splits are averaged, as drawn ones are.
            content["split"] = given if given == "public" else self.split
        if self.flips_from_file:
            content["flips"] = self.attack_key
        return content | {"data": self.data}

    @property
    def variant(self) -> dict[str, Any]:
        """What results must share to be averaged: all but their seeds, and their files' paths."""

        def matters(key: str, value: Any) -> bool:
            if key.startswith("dataset."):  # how the data is read shows in its hash
                return key in (*DIVIDING, *SCORING) and key != "dataset.split" and bool(value)
            return value is not None and not (key == "attack.path" and self.flips_from_file)

        settings = {key: value for key, value in self.settings.items() if matters(key, value)}
        revisions = {f"{group}.version": number for group, number in self.revisions.items()}
        kind = {"measure": self.measure, "metric": self.metric}
        return dict(sorted((kind | self.names | settings | revisions | self.content).items()))

    @property
    def explanation(self) -> str:
        """For the column `reason`: why it has no accuracy, or else what fell short."""
        return self.reason or "; ".join(map(str, self.shortfalls + self.remarks))
