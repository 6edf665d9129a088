"""The attacks that together give a worst case."""

import pkgutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pydantic import InstanceOf

from lfr.attacks import (
    DICE,
    GRBCD,
    PGD,
    Anneal,
    Collapse,
    CollapseAll,
    MetaPGD,
    MettackExact,
    Optimal,
    Probe,
    RandomFlips,
)
from lfr.attacks.base import Adversary, GlobalAttack, Rate, RatedAttack
from lfr.core.caveats import Caveat
from lfr.core.errors import InputError, Skipped, first_line
from lfr.core.graph import Flips, Graph
from lfr.core.settings import Positive, Settings
from lfr.defenses import SVD, Defense, GNNGuard, Jaccard, NoDefense
from lfr.models import GCN, Backbone
from lfr.robustness.assessment import Assessment, score_flips
from lfr.robustness.victim import Victim
from lfr.robustness.warnings import Kind, MemberScore, weak_suite
from lfr.runtime.progress import bar
from lfr.threats import Attacked, Mode

#: Flips against this GCN under these defenses are tried on every victim. The list is fixed, so
#: that no result depends on what else has been run.
SOURCE_BACKBONE = GCN(hidden=32)
#: Under poisoning. Meta-PGD's flips against the narrow one do other models far less harm.
WIDE_SOURCE = GCN()
SOURCES: dict[str, Defense] = {
    "gcn": NoDefense(),
    "jaccard": Jaccard(threshold=0.01),
    "gnnguard": GNNGuard(cut=0.05),
}
#: Annealing needs less than its usual effort where the budget is only a few flips.
CALLS_FOR_A_FLIP = 200


@dataclass(frozen=True)
class Member:
    """One attack of a suite."""

    name: str
    kind: Kind
    attack: GlobalAttack
    source: Defense | None = None  # attack `backbone` under this, and transfer the flips
    backbone: Backbone = SOURCE_BACKBONE
    rate: float = 0.0  # the size of its budget
    refines: bool = False  # it starts from the best flips of the members before it


def transferred(
    name: str, attack: GlobalAttack, backbone: Backbone, sources: Iterable[str] = SOURCES
) -> list[Member]:
    return [
        Member(f"{name}_from_{source}", "transferred", attack, SOURCES[source], backbone)
        for source in sources
    ]


class BaseSuite(Adversary, ABC):
    """All attacks of one threat, in one mode and at one budget. It scores the lowest of theirs.

    Its `revision_against` rises whenever its members change, as such results do not compare.
    """

    mode: Mode = "evasion"
    effort: Positive = 1.0  # scales every member's steps

    #: What 100 times a rate is.
    budget_label: ClassVar[str]

    def steps(self, usual: int) -> int:
        return max(1, round(self.effort * usual))

    @abstractmethod
    def control(self) -> GlobalAttack:
        """The random attack with this budget."""

    @abstractmethod
    def attacks(self, victim: Victim) -> list[Member]: ...

    @abstractmethod
    def can_move(self, victim: Victim) -> bool:
        """Whether any attack of this kind could change the victim's predictions."""

    def members(self, victim: Victim, attacks: Sequence[Member] | None = None) -> list[Member]:
        """The control, and its own attacks or these."""
        members = [Member("random", "control", self.control())]
        members += self.attacks(victim) if attacks is None else attacks
        local = {} if self.local_budget is None else {"local_budget": self.local_budget}
        return [
            replace(member, attack=member.attack.model_copy(update=local), rate=self.level)
            for member in members
        ]


def _joining(given: str | GlobalAttack) -> GlobalAttack:
    """One entry of `Suite.also`, as an attack."""
    attack: object = given
    if isinstance(given, str):
        try:
            kind = pkgutil.resolve_name(given)
            attack = kind() if issubclass(kind, GlobalAttack) else kind
        except Exception as error:
            raise InputError(
                f"attack.also cannot make '{given}' ({first_line(error)}). Name a class as "
                "module.Class, with a default for each setting, and with the module installed or "
                "in the --config-dir folder."
            ) from error
    if not isinstance(attack, GlobalAttack) or "rate" not in type(attack).model_fields:
        raise InputError(f"{given} cannot join the suite. Give a GlobalAttack that has a `rate`.")
    if attack.changes_features:
        raise InputError(f"{given} changes features, and this suite flips edges. Leave it out.")
    return attack


class Suite(BaseSuite):
    """All attacks that flip edges. Under evasion, annealing refines the best of the others."""

    rate: Rate = 0.1
    #: Further attacks, or their classes as module.Class. They get the suite's budgets.
    also: tuple[InstanceOf[GlobalAttack] | str, ...] = ()

    budget_label = "Flips, % of the edges"

    def control(self) -> GlobalAttack:
        return RandomFlips(rate=self.rate)

    def can_move(self, victim: Victim) -> bool:
        return victim.profile.reads_edges

    def joined(self) -> list[GlobalAttack]:
        """The attacks of `also`, at the suite's rate."""
        attacks = [_joining(given).model_copy(update={"rate": self.rate}) for given in self.also]
        return [one.evading_by_default() if self.evasion else one for one in attacks]

    def check(self, graph: Graph) -> None:
        most = RandomFlips(rate=self.rate).budget(graph)
        for attack in self.joined():
            attack.check(graph)
            budget = attack.budget(graph)
            if budget is None or budget > most:
                raise InputError(
                    f"{type(attack).__name__} cannot join the suite, as its `budget` is {budget}. "
                    "Let that return `rate` times the number of edges."
                )

    def identity(self) -> dict[str, Any]:
        """It holds the joined attacks themselves, so that a change in their code counts."""
        return super().identity() | ({"also": self.joined()} if self.also else {})

    def revision_against(self, defense: Settings | None) -> int:
        return 2 if self.evasion or isinstance(defense, SVD) else 1

    def attacks(self, victim: Victim) -> list[Member]:
        members = self._evasion(victim) if self.evasion else self._poisoning(victim)
        for attack in self.joined():
            member = member_of(attack)
            while member.name in ("random", *(other.name for other in members)):
                member = replace(member, name=f"also_{member.name}")
            members.append(member)
        return sorted(members, key=lambda member: member.refines)

    def _evasion(self, victim: Victim) -> list[Member]:
        profile = victim.profile
        pgd = PGD(mode="evasion", rate=self.rate, epochs=self.steps(100))
        attacks: dict[str, RatedAttack] = {"pgd": pgd}
        attacks["grbcd"] = GRBCD(rate=self.rate, epochs=self.steps(25))
        attacks |= self._where_gradients_mislead(victim, pgd)
        if profile.certificate and profile.certificate.turning:
            attacks["optimal"] = Optimal(rate=self.rate)
        members = [Member(name, "adaptive", attack) for name, attack in attacks.items()]
        if profile.randomised:  # each call of the model would be a whole vote
            return members + transferred("pgd", pgd, SOURCE_BACKBONE, ["gcn"])
        budget = int(self.rate * victim.problem.exposed_edges)
        calls = min(Anneal().calls, CALLS_FOR_A_FLIP * (1 + budget))
        anneal = Anneal(rate=self.rate, calls=self.steps(calls), start="none")
        return [*members, Member("anneal", "adaptive", anneal, refines=True)]

    def _poisoning(self, victim: Victim) -> list[Member]:
        """With attacks on the trained model: what fools that may well fool the retrained one."""
        pgd = PGD(rate=self.rate, epochs=self.steps(100))
        meta = MetaPGD(rate=self.rate, epochs=self.steps(50))
        attacks = self._where_gradients_mislead(victim, pgd)
        if isinstance(victim.profile.defense, SVD):
            attacks["collapse_all"] = CollapseAll(rate=self.rate, rounds=self.steps(20))
        elif not victim.profile.randomised:  # each query would be a whole vote
            attacks["probe"] = Probe(rate=self.rate, queries=self.steps(25))
        exact = MettackExact(rate=self.rate, steps=self.steps(100))
        # Flips that harm later training are of another kind, which RUNG does not resist.
        longer = meta.model_copy(update={"steps": 2 * meta.steps})
        return [
            Member("dice", "transferred", DICE(rate=self.rate)),
            Member("pgd", "adaptive", pgd),
            Member("meta_pgd", "adaptive", meta),
            Member("mettack_exact", "transferred", exact),
            *(Member(name, "adaptive", attack) for name, attack in attacks.items()),
            *transferred("meta_pgd", meta, WIDE_SOURCE),
            *transferred("meta_pgd_longer", longer, WIDE_SOURCE, ["gcn"]),
        ]

    def _where_gradients_mislead(self, victim: Victim, pgd: PGD) -> dict[str, RatedAttack]:
        attacks: dict[str, RatedAttack] = {}
        if victim.profile.reweighs:
            attacks["pgd_held"] = pgd.model_copy(update={"through_reweighting": False})
        if isinstance(victim.profile.defense, SVD):
            attacks["collapse"] = Collapse(rate=self.rate, rounds=self.steps(40))
        return attacks


class Findings:
    """What some members did to one victim. A member that could not run gives its reason.

    `flips_of` runs a member. Its second argument is where one that `refines` is to start.
    """

    def __init__(
        self,
        victim: Victim,
        members: Iterable[Member],
        suite: BaseSuite,
        flips_of: Callable[[Member, Flips | None], Attacked],
        progress: bool | None = None,
    ) -> None:
        self._can_move = suite.can_move(victim)
        self._effort = suite.effort
        self.records: list[dict[str, Any]] = []
        self.assessments: dict[MemberScore, Assessment] = {}
        self.starts: list[float] = []  # when each member began
        for member in bar(members, "attacks", show=progress):
            self.starts.append(time.perf_counter())
            attack = member.attack
            record = {"attack": member.name, "kind": member.kind, "rate": member.rate}
            try:
                start = self._to_refine(member.rate) if member.refines else None
                attacked = flips_of(member, start)
                result = score_flips(victim, attack, attacked, suite.mode)
            except Skipped as reason:
                record |= {"flips": 0, "accuracy": None, "seconds": 0.0, "reason": str(reason)}
                record["moves"] = None
            else:
                record |= {"flips": len(attacked.flips[0]), "accuracy": result.accuracy}
                record |= {"seconds": attacked.seconds + result.seconds, "reason": ""}
                record["moves"] = attacked.moves
                by_gradient = attack.needs_gradient
                score = MemberScore(
                    member.name, member.kind, member.rate, result.accuracy, by_gradient
                )
                self.assessments[score] = result
            self.records.append(record)

    def _to_refine(self, rate: float) -> Flips | None:
        """The flips that have done most harm within this rate, unless they are the control's."""
        lowest = worst((score for score in self.assessments if score.kind != "control"), rate)
        if lowest is None:
            return None
        result = self.assessments[lowest]
        if lowest.rate == rate and result.proven is not None and result.accuracy <= result.proven:
            raise Skipped("the certificate shows that no attack can do more harm")
        return result.attacked.by_target[0]

    def warnings(self, rate: float) -> list[Caveat]:
        """The warnings about the worst case at this rate."""
        lowest = worst(self.assessments, rate)
        if lowest is None:
            return []
        warnings = [*self.assessments[lowest].warnings]
        if self._can_move:  # no attack is too weak for a model that none can move
            at_rate = [one for score, one in self.assessments.items() if score.rate == rate]
            proven = at_rate[0].proven if at_rate else None
            warnings[:0] = weak_suite([*self.assessments], rate, self._effort, proven)
        return warnings


def worst(scores: Iterable[MemberScore], rate: float) -> MemberScore | None:
    """The lowest score at this rate or below, as an attacker need not spend the whole budget."""
    within = [score for score in scores if score.rate <= rate]
    return min(within, key=lambda score: (score.accuracy, score.rate), default=None)


def member_of(attack: GlobalAttack) -> Member:
    """A caller's own attack."""
    name = type(attack).__name__.lower()
    if attack.victim == "undefended":
        name += "_transferred"
    return Member(name, "adaptive" if attack.victim == "defended" else "transferred", attack)
