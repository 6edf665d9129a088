"""From the arguments of an audit to its suite, and to the members that there is time for."""

import math
import time
from collections.abc import Sequence

from pydantic import ValidationError

from lfr.attacks import FeatureAttack, GlobalAttack, InjectionAttack
from lfr.core.errors import InputError, Skipped
from lfr.robustness.feature_suites import FeatureSuite, InjectionSuite
from lfr.robustness.suite import BaseSuite, Member, Suite
from lfr.robustness.victim import Victim

SUITES: dict[str, type[BaseSuite]] = {
    "edges": Suite,
    "features": FeatureSuite,
    "injection": InjectionSuite,
}


def _suite_like(attack: GlobalAttack) -> BaseSuite:
    """The suite with this attack's kind of budget, for its control."""
    if isinstance(attack, FeatureAttack):
        return FeatureSuite(editable=attack.editable)
    if isinstance(attack, InjectionAttack):
        return InjectionSuite(
            edges=attack.edges, ones=attack.ones, local_budget=attack.local_budget
        )
    return Suite(local_budget=attack.local_budget)


def suite_for(
    threat: str | BaseSuite | None, attacks: Sequence[GlobalAttack] | None, **settings: object
) -> BaseSuite:
    """The suite of `threat`, or else of the `attacks`, with the `settings` that are not None."""
    if not isinstance(threat, BaseSuite | None) and threat not in [*SUITES]:
        raise InputError(
            f"threat={threat!r} is unknown. Use one of {[*SUITES]}, or FeatureSuite(...)."
        )
    named = SUITES[threat]() if isinstance(threat, str) else threat
    implied = [_suite_like(attack) for attack in attacks or ()]
    suite = named or next(iter(implied), Suite())
    if any(type(other) is not type(suite) for other in implied):
        raise InputError("These attacks are of different threats. Audit one threat at a time.")
    if isinstance(suite, FeatureSuite) and settings.get("local_budget") is not None:
        raise InputError("local_budget limits flips, and this threat makes none. Leave it out.")
    if not named and len({other.local_budget for other in implied}) > 1:
        suite = suite.model_copy(update={"local_budget": None})  # each attack keeps its own
    given = {name: value for name, value in settings.items() if value is not None}
    try:
        return type(suite).model_validate(dict(suite) | given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(f"{name}={given[name]} is not valid. {first['msg']}.") from error


class TimeLimit:
    """Says why a member is left out.

    Each rate's control and its first adaptive attack always run.
    """

    def __init__(
        self,
        started: float,
        seconds: float | None,
        members: list[Member],
        victim: Victim,
        *,
        by_suite: bool,
    ) -> None:
        self._deadline = math.inf if seconds is None else started + seconds
        self._notes: dict[str, None] = {}
        first_adaptive = {m.rate: m for m in reversed(members) if m.kind == "adaptive"}
        self._always = [*first_adaptive.values(), *(m for m in members if m.kind == "control")]
        self._skips_transfers = by_suite and seconds is not None
        if self._skips_transfers:
            try:
                victim.relaxed()
            except Skipped:  # then only the transferred attacks have a gradient
                self._skips_transfers = False

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    def __call__(self, member: Member) -> str:
        if member.kind == "transferred" and self._skips_transfers:
            self._notes["The transferred attacks were skipped, as there is a time limit."] = None
            return "skipped under a time limit"
        if time.perf_counter() > self._deadline and all(member is not m for m in self._always):
            self._notes["The time limit ran out before all the attacks were made."] = None
            return "the time limit had run out"
        return ""
