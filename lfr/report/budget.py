"""What an attacker may do, and how a table says it. Budgets compare only within one threat."""

from typing import Any, NamedTuple

from lfr.report.paper import layouts
from lfr.report.words import joined

MODE = "attack.mode"
RATE = "attack.rate"
LOCAL = "attack.local_budget"


class Budget(NamedTuple):
    """A threat and its level. All of it comes from the result, so any threat will do."""

    mode: str = ""  # evasion or poisoning; empty with no attack
    changes: str = ""
    local_budget: float | None = None
    limits: str = ""  # what else binds the attacker
    level_key: str = RATE  # the setting that holds the level
    level: float | None = None  # None for a budget of another kind, such as one for each target

    @property
    def threat(self) -> "Budget":
        """The same at no particular level."""
        return self._replace(level=None)

    @property
    def is_usual(self) -> bool:
        """Whether a table that is about the paper's threat may show it."""
        return self.changes in ("", layouts()["usual_threat"]) and self.local_budget is None

    @property
    def is_rate(self) -> bool:
        return self.level_key == RATE

    @property
    def name(self) -> str:
        return joined(self.changes, self.mode, by=", ")

    @property
    def unit(self) -> str:
        return "%" if self.is_rate else self.level_key.partition(".")[2]

    @property
    def position(self) -> float:
        """The level in its `unit`."""
        return (self.level or 0.0) * (100 if self.is_rate else 1)

    def words(self) -> str:
        """Such as "Edges 10 %, local budget 0.5". It leaves out the mode."""
        name = self.changes.capitalize()
        if self.level is not None:
            name = joined(name, "" if self.is_rate else "of", f"{self.position:g}", self.unit)
        local = "" if self.local_budget is None else f"local budget {self.local_budget:g}"
        return joined(name, self.limits, local, by=", ")

    def order(self) -> tuple[Any, ...]:
        local = self.local_budget is None, self.local_budget
        return self.mode, self.changes, local, self.limits, self.position


CLEAN = Budget(level=0.0)
