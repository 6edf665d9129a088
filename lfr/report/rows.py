"""The store's rows, made tidy: each states its problem, metric and mode, and carries its marks."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from lfr.core.settings import stable_name
from lfr.experiment import stored
from lfr.store import Row
from lfr.store.keys import METHODS, target_of

MODE, RATE = "attack.mode", "attack.rate"
#: What a row that lacks one of these settings ran with.
IMPLIED: dict[str, Any] = {
    MODE: "poisoning",
    "attack.grouped": False,
    "defense.basis": "eigen",
    "defense.predict": "main",
    "defense.stride": 1,
    **dict.fromkeys(["backbone.tuning.trials", "defense.tuning.trials"]),
    **dict.fromkeys(["backbone.tuning.attacked", "defense.tuning.attacked"], False),
    "defense.tuning.targets": "first",
}
#: At any but its implied value, each of these settings makes an approximation.
APPROXIMATIONS = {
    "attack.grouped": "targets share trainings",
    "defense.basis": "a polynomial stands in for the eigenvectors",
    "defense.stride": "one step stands in for several epochs",
}
#: The parts of a finished row's `reason` which say that a setting was not met in full.
UNMET = re.compile(
    r"only \d+ (?:of \d+ flips were made|correct test nodes for \d+ targets)"
    r"|no allowed flip left for \d+ target\(s\)|the defense has its own value in place of [\w.]+"
)
DOUBTFUL, APPROXIMATE = "†", "≈"


class Marks(NamedTuple):
    """What a reader must know about a figure. They follow it into every mean and gain."""

    doubts: tuple[str, ...] = ()  # why it may mislead
    approximations: tuple[str, ...] = ()

    @classmethod
    def of(cls, parts: Iterable["Marks"]) -> "Marks":
        distinct = dict.fromkeys(parts)
        return cls(
            tuple(dict.fromkeys(text for part in distinct for text in part.doubts)),
            tuple(dict.fromkeys(text for part in distinct for text in part.approximations)),
        )

    @property
    def signs(self) -> str:
        return (DOUBTFUL if self.doubts else "") + (APPROXIMATE if self.approximations else "")

    def doubt_note(self) -> str:
        return f"{DOUBTFUL} Doubtful: {'; '.join(self.doubts)}." if self.doubts else ""

    def approximation_note(self) -> str:
        reasons = "; ".join(self.approximations)
        return f"{APPROXIMATE} Approximate: {reasons}." if reasons else ""

    def columns(self) -> dict[str, str]:
        return {"doubts": "; ".join(self.doubts), "approximations": "; ".join(self.approximations)}


UNMARKED = Marks()


class Certificate(NamedTuple):
    bound: float | None = None  # proven to be at most the metric, under the row's threat
    confidence: float | None = None  # None unless the proof is statistical
    text: str = ""  # the threat that it covers, or why there is no bound

    @classmethod
    def of_row(cls, row: Row) -> "Certificate":
        return cls(row.get("certified"), row.get("confidence"), row.get("certificate") or "")

    @classmethod
    def of(cls, parts: Sequence["Certificate"]) -> "Certificate":
        """Their mean. One over only some of the runs would not bound the mean of all."""
        bounds = [part.bound for part in parts if part.bound is not None]
        if not parts or len(bounds) < len(parts):
            why = (part.text for part in parts if part.bound is None and part.text)
            return cls(text=next(why, "only some of its runs have one" if bounds else ""))
        levels = [part.confidence for part in parts if part.confidence is not None]
        return cls(fmean(bounds), min(levels, default=None), parts[0].text)

    @property
    def note(self) -> str:
        """What must be said wherever its bound appears, or in place of one."""
        if self.bound is None:
            why = self.text.removeprefix("none: ").rstrip(".")
            return f"no certificate: {why}" if why else ""
        if self.confidence is None:
            return ""
        return f"each node certified with {100 * self.confidence:g} % confidence"

    def columns(self) -> dict[str, Any]:
        return {"certified": self.bound, "confidence": self.confidence, "certificate": self.text}


UNCERTIFIED = Certificate()


def _marks(row: Row) -> Marks:
    if row["status"] != "ok":
        return UNMARKED
    doubts = row.get("doubts", ())
    approximations = [
        words
        for key, words in APPROXIMATIONS.items()
        if row["settings"].get(key, IMPLIED[key]) != IMPLIED[key]
    ]
    return Marks(tuple(dict.fromkeys(doubt.rstrip(".") for doubt in doubts)), tuple(approximations))


def _content(row: Row) -> dict[str, str]:
    """Its methods' classes, and the hashes of what it names only by a path or a class."""
    content = {f"{group}.code": code for group, code in row.get("sources", {}).items()}
    for group in METHODS:  # two YAML files may give one name to two classes
        if group in row and group in row.get("config", ()):
            content[f"{group}._target_"] = stable_name(target_of(row, group))
    if given := row["settings"].get("dataset.split"):
        # A graph's public splits are averaged, as drawn ones are.
        content["split"] = given if given == "public" else row["split"]
    if row.get("flips_from_file"):
        content["flips"] = row["attack_key"]
    return content | {"data": row["data"]}


def tidy(given: Iterable[Row]) -> list[Row]:
    rows: list[Row] = [{"problem": "node", "metric": "accuracy"} | row for row in given]
    for row in rows:
        versions = {f"{group}.version": v for group, v in row["method_versions"].items()}
        row["settings"] = row["settings"] | versions
        if row.get("attack", "none") != "none":
            row["settings"].setdefault(MODE, IMPLIED[MODE])
        row |= {f"chosen.{key}": value for key, value in row.get("chosen", {}).items()}
        row |= {f"{stage}_seconds": value for stage, value in row.get("timings", {}).items()}
        row |= {"content": _content(row), "marks": _marks(row)}
    return rows


@dataclass(frozen=True)
class Stored:
    current: list[Row]
    older: list[Row]  # their inputs have changed
    outdated: list[Row]  # their method was corrected
    display: dict[str, dict[str, str | None]]
    touched: list[str]  # files that were written after their rows ran


def read(out: Path) -> Stored:
    found = stored.read(out)
    rows = map(stored.as_rows, (found.current, found.stale_input, found.stale_method))
    current, older, outdated = rows
    return Stored(current, older, outdated, found.display, found.touched)
