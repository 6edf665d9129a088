"""What a variant's attacker may do, and how that is said. Budgets compare only within a threat."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lfr.report.choices import Display
from lfr.report.paper import layouts
from lfr.report.rows import RATE
from lfr.report.variants import Variant, spelled

LOCAL, NODES, EDGES, EDITABLE = (
    f"attack.{k}" for k in ("local_budget", "nodes", "edges", "editable")
)
#: The settings that say how large a budget is.
BUDGET_KEYS = (LOCAL, RATE, NODES, EDGES)
CHANGES = ("edges", "features", "injection")


class Threat(NamedTuple):
    changes: str  # one of CHANGES; empty with no attack
    mode: str
    local_budget: float | None = None
    limits: str = ""  # what else binds the attacker, in words

    @property
    def is_plain(self) -> bool:
        """No attack, or any edges: all that a table takes if it names no threat."""
        return self.changes in ("", "edges") and self.local_budget is None

    @property
    def level_key(self) -> str:
        return NODES if self.changes == "injection" else RATE

    def position(self, level: float) -> float:
        """On the axis of a curve."""
        return level if self.changes == "injection" else 100 * level

    def words(self, level: float | None = None) -> str:
        """Such as "Edges 10 %, local budget 0.5". It leaves out the mode."""
        name = self.changes.capitalize()
        if level is not None:
            name += f" of {level:g} nodes" if self.changes == "injection" else f" {100 * level:g} %"
        local = "" if self.local_budget is None else f"local budget {self.local_budget:g}"
        return ", ".join(filter(None, [name, self.limits, local]))

    def order(self) -> tuple[Any, ...]:
        changes = ("", *CHANGES).index(self.changes)
        return self.mode, changes, self.local_budget is None, self.local_budget, self.limits


NO_THREAT = Threat("", "clean")


def _budget_of(variant: Variant) -> str:
    return next((row["budget_of"] for row in variant.rows if row.get("budget_of")), "")


@lru_cache(maxsize=4096)
def threat_of(variant: Variant) -> Threat:
    """It goes by the settings, which a plug-in inherits from the base class of its threat."""
    if not variant.mode:
        return NO_THREAT
    known, changes, limits = variant.shipped | variant.settings, "edges", []
    if NODES in known and EDGES in known:
        changes, limits = "injection", [f"{known[EDGES]} edges each"]
    elif EDITABLE in known or "edges" not in (_budget_of(variant) or "edges"):
        changes = "features"
    if own := {k: v for k, v in variant.overrides.items() if k in (EDITABLE, "attack.ones")}:
        limits.append(spelled(own))
    return Threat(changes, variant.mode, known.get(LOCAL), ", ".join(limits))


def level_of(variant: Variant) -> float | None:
    """Its rate or its injected nodes. None for a budget of another kind, such as per target."""
    return variant.settings.get(threat_of(variant).level_key) if variant.mode else 0.0


def is_suite(variant: Variant) -> bool:
    return variant.name("attack") in layouts()["suites"]


def share_of(variant: Variant) -> str:
    """What its rate is a share of, without the counts, which differ from split to split."""
    if threat_of(variant).changes == "edges":
        return (
            "the edges at the test nodes" if variant.name("problem") == "inductive" else "the edges"
        )
    what = re.sub(r", at \d+ nodes|\d+ ", "", _budget_of(variant)) or "the features"
    if EDITABLE not in variant.settings:
        return what
    where = {"test": "the test", "all": "all"}.get(str(variant.settings[EDITABLE]), "the chosen")
    return f"{what} at {where} nodes"


def axis_of(variant: Variant) -> str:
    changes = threat_of(variant).changes
    if changes == "injection":
        return "injected nodes"
    return f"{'flips' if changes == 'edges' else 'change'} (% of {share_of(variant)})"


def needs_saying(variants: Iterable[Variant]) -> bool:
    """Whether a reader who assumes flips of any edges, as a share of all, would be wrong."""
    return any(
        not threat_of(variant).is_plain or share_of(variant) != "the edges"
        for variant in variants
        if variant.mode
    )


def threat_notes(variants: Sequence[Variant], display: Display) -> list[str]:
    """What their budgets mean, where that needs saying."""
    if not needs_saying(variants):
        return []
    shares: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    threats = {variant: threat_of(variant) for variant in variants if variant.mode}
    for variant, threat in threats.items():
        if variant.finished and threat.level_key == RATE and RATE in variant.settings:
            dataset = display.title("dataset", variant.name("dataset"))
            shares[threat.changes][share_of(variant)].add(dataset)
    notes = []
    for changes, found in sorted(shares.items()):
        placed = [f"{share} ({', '.join(sorted(where))})" for share, where in sorted(found.items())]
        what = ", or of ".join(placed if len(found) > 1 else found)
        notes.append(f"A rate on {changes} is a share of {what}.")
    if any(threat.local_budget is not None for threat in threats.values()):
        notes.append(
            "A local budget, where one is named, limits each node's flips to that share of its "
            "degree."
        )
    return notes
