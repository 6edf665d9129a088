"""From the arguments of an audit to the attacks that it runs."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from lfr.adapters.scored import Scored
from lfr.attacks import FeatureAttack, GlobalAttack, InjectionAttack
from lfr.core.errors import InputError, Skipped
from lfr.robustness import Victim
from lfr.robustness.feature_suites import FeatureSuite, InjectionSuite
from lfr.robustness.suite import BaseSuite, Member, Suite, member_of

SUITES: dict[str, type[BaseSuite]] = {
    "edges": Suite,
    "features": FeatureSuite,
    "injection": InjectionSuite,
}


def _suite_like(attack: GlobalAttack) -> BaseSuite:
    """The one with this attack's kind of budget, for its control."""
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
    """With those `settings` that are not None."""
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
        name, wanted = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
        raise InputError(f"{name}={given[str(name)]} is not valid. {wanted}.") from error


def _flips_any_pair(attack: GlobalAttack) -> bool:
    """An attack that suits links assumes nothing about the nodes' classes or features."""
    return "link" in attack.problems


def members_at(
    rates: Sequence[float],
    suite: BaseSuite,
    attacks: Sequence[GlobalAttack] | None,
    victim: Victim,
    scored: Scored,
) -> list[Member]:
    """The control and the `attacks`, or else the suite's own, at each rate."""
    problem = victim.problem
    if not scored.are_plain_nodes and not (
        isinstance(suite, Suite) and all(map(_flips_any_pair, attacks or ()))
    ):
        raise InputError(
            "On a HeteroData and on links, only edges are flipped, and only by PGD, GRBCD and "
            "RandomFlips. Leave out threat= and any other attack."
        )
    try:
        suite.control().threat_model(problem)
    except Skipped as reason:
        raise InputError(f"This threat does not apply: {reason}. Use threat='edges'.") from reason
    members = []
    for rate in rates:
        asked = None
        if attacks is not None:
            asked = [member_of(attack.at_rate(rate, problem.graph)) for attack in attacks]
        for member in suite.at_rate(rate, problem.graph).members(victim, asked):
            member.attack.check(problem.graph)
            if scored.are_plain_nodes or (_flips_any_pair(member.attack) and not member.source):
                members.append(scored.fitted(replace(member, rate=rate), problem))
    return members
