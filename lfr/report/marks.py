"""What a reader must know beside a number: its † and ≈, and its certified bound.

A result's warnings and approximations become `Marks` in `frame.tidy`. `Marks.of` carries them into
every mean and gain, and `table.Score.cell` prints their signs.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from lfr.core.caveats import Caveat

DOUBTFUL = "†"
APPROXIMATE = "≈"


def listed(caveats: Iterable[Caveat]) -> str:
    return "; ".join(caveat.text.rstrip(".") for caveat in caveats)


class Marks(NamedTuple):
    warnings: tuple[Caveat, ...] = ()  # why the number may mislead
    approximations: tuple[Caveat, ...] = ()

    @classmethod
    def of(cls, parts: Iterable["Marks"]) -> "Marks":
        """The marks of a number that is made from these parts."""
        distinct = dict.fromkeys(parts)
        warnings = dict.fromkeys(one for part in distinct for one in part.warnings)
        approximations = dict.fromkeys(one for part in distinct for one in part.approximations)
        return cls(tuple(warnings), tuple(approximations))

    def warned(self, warning: Caveat) -> "Marks":
        return Marks.of([self, Marks((warning,))])

    @property
    def signs(self) -> str:
        return (DOUBTFUL if self.warnings else "") + (APPROXIMATE if self.approximations else "")

    def warning_note(self) -> str:
        return f"{DOUBTFUL} Doubtful: {listed(self.warnings)}." if self.warnings else ""

    def approximation_note(self) -> str:
        reasons = listed(self.approximations)
        return f"{APPROXIMATE} Approximate: {reasons}." if self.approximations else ""

    def columns(self) -> dict[str, str]:
        return {"doubts": listed(self.warnings), "approximations": listed(self.approximations)}


class Proof(NamedTuple):
    """A certificate, as the tables show it."""

    bound: float | None = None  # no attack within the threat lowers the metric below it
    confidence: float | None = None  # None unless the proof is statistical
    text: str = ""  # the threat that it covers, or why there is no bound

    @classmethod
    def of(cls, parts: Sequence["Proof"]) -> "Proof":
        """The mean of these. One over only some of the runs would not bound the mean of all."""
        bounds = [part.bound for part in parts if part.bound is not None]
        if not parts or len(bounds) < len(parts):
            reasons = (part.text for part in parts if part.bound is None and part.text)
            return cls(text=next(reasons, "only some of its runs have one" if bounds else ""))
        levels = [part.confidence for part in parts if part.confidence is not None]
        return cls(fmean(bounds), min(levels, default=None), parts[0].text)

    @property
    def note(self) -> str:
        """The words that go wherever the bound appears, or in place of one."""
        if self.bound is None:
            reason = self.text.removeprefix("none: ").rstrip(".")
            return f"no certificate: {reason}" if reason else ""
        if self.confidence is None:
            return ""
        return f"each node certified with {100 * self.confidence:g} % confidence"

    def columns(self) -> dict[str, Any]:
        return {"certified": self.bound, "confidence": self.confidence, "certificate": self.text}


UNMARKED = Marks()
NO_PROOF = Proof()
