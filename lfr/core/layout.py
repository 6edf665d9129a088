"""The keys under `table`: what the comparison compares, and how the tables print it."""

import re
from typing import Any, Literal

from pydantic import field_validator

from lfr.core.settings import Settings

FACTORS = ("dataset", "backbone", "attack", "defense", "protocol")


class Layout(Settings):
    """A factor is a group, or a setting such as `attack.rate`.

    Attributes:
        compare: The group whose choices are the contestants.
        rows: The first factors down the side. All others that vary follow.
        columns: The factors across; None for the contestants.
        baseline: The contestant that gains are measured from.
        settings: With `best`, each method stands once, at its best settings on validation.
        only: The choices to show, in this order. A group with none among them is shown whole.
        percent: Whether to print 81.3 for 0.813.
        stars: Whether to mark each gain's level of significance.
        caption: That of the comparison's means, in place of the metric's name.
        label: The comparison's label in LaTeX, after `tab:`.
    """

    compare: Literal["defense", "attack"] = "defense"
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    baseline: str = "none"
    settings: Literal["all", "best"] = "all"
    only: tuple[str, ...] = ()
    percent: bool = False
    stars: bool = False
    caption: str | None = None
    label: str = "comparison"

    @field_validator("rows", "columns", "only", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("rows", "columns")
    @classmethod
    def _factors(cls, factors: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if any(factor.partition(".")[0] not in FACTORS for factor in factors or ()):
            raise ValueError(f"made of {', '.join(FACTORS)}, or settings such as attack.rate")
        return factors

    @field_validator("label")
    @classmethod
    def _plain(cls, label: str) -> str:
        if not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
            raise ValueError("made of letters, digits and _ : . -")
        return label

    @property
    def across(self) -> tuple[str, ...]:
        return (self.compare,) if self.columns is None else self.columns
