"""The attacks that together give a worst case."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from lfr.attacks import (
    DICE,
    GRBCD,
    PGD,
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
from lfr.core.errors import Skipped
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


@dataclass(frozen=True)
class Member:
    """One attack of a suite."""

    name: str
    kind: Kind
    attack: GlobalAttack
    source: Defense | None = None  # attack `backbone` under this, and transfer the flips
    backbone: Backbone = SOURCE_BACKBONE
    rate: float = 0.0  # the size of its budget


def transferred(
    name: str, attack: GlobalAttack, backbone: Backbone, sources: Iterable[str] = SOURCES
) -> list[Member]:
    return [
        Member(f"{name}_from_{source}", "transferred", attack, SOURCES[source], backbone)
        for source in sources
    ]


class BaseSuite(Adversary, ABC):
    """All attacks of one threat, in one mode and at one budget. It scores the lowest of theirs.

    Its `version` rises whenever its members change, as results of two versions do not compare.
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


class Suite(BaseSuite):
    """All attacks that flip edges."""

    rate: Rate = 0.1

    budget_label = "Flips, % of the edges"

    def control(self) -> GlobalAttack:
        return RandomFlips(rate=self.rate)

    def can_move(self, victim: Victim) -> bool:
        return victim.profile.reads_edges

    def attacks(self, victim: Victim) -> list[Member]:
        pgd = PGD(rate=self.rate, epochs=self.steps(100))
        dice = DICE(rate=self.rate)
        members = [Member("dice", "transferred", dice), Member("pgd", "adaptive", pgd)]
        if self.evasion:
            members.append(
                Member("grbcd", "adaptive", GRBCD(rate=self.rate, epochs=self.steps(25)))
            )
            from_sources = transferred("pgd", pgd, SOURCE_BACKBONE)
        else:
            meta = MetaPGD(rate=self.rate, epochs=self.steps(50))
            members.append(Member("meta_pgd", "adaptive", meta))
            exact = MettackExact(rate=self.rate, steps=self.steps(100))
            members.append(Member("mettack_exact", "transferred", exact))
            from_sources = transferred("meta_pgd", meta, WIDE_SOURCE)
            # Flips that harm later training are of another kind, which RUNG does not resist.
            longer = meta.model_copy(update={"steps": 2 * meta.steps})
            from_sources += transferred("meta_pgd_longer", longer, WIDE_SOURCE, ["gcn"])
        return members + self._where_gradients_mislead(victim, pgd) + from_sources

    def revision_against(self, defense: Settings) -> int:
        return 2 if isinstance(defense, SVD) and not self.evasion else 1

    def _where_gradients_mislead(self, victim: Victim, pgd: PGD) -> list[Member]:
        """More attacks, under poisoning too: what fools a model may well fool the retrained one."""
        attacks: dict[str, RatedAttack] = {}
        if victim.profile.reweighs:
            attacks["pgd_held"] = pgd.model_copy(update={"through_reweighting": False})
        if isinstance(victim.profile.defense, SVD):  # each query would be a decomposition
            attacks["collapse"] = Collapse(rate=self.rate, rounds=self.steps(40))
            if not self.evasion:
                attacks["collapse_all"] = CollapseAll(rate=self.rate, rounds=self.steps(20))
        elif not victim.profile.randomised:  # each query would be a whole vote
            attacks["probe"] = Probe(rate=self.rate, queries=self.steps(25))
        certificate = victim.profile.certificate
        if self.evasion and certificate and certificate.turning:
            attacks["optimal"] = Optimal(rate=self.rate)
        return [Member(name, "adaptive", attack) for name, attack in attacks.items()]


class Findings:
    """What some members did to one victim. A member that could not run gives its reason."""

    def __init__(
        self,
        victim: Victim,
        members: Iterable[Member],
        suite: BaseSuite,
        flips_of: Callable[[Member], Attacked],
        progress: bool | None = None,
    ) -> None:
        self._can_move = suite.can_move(victim)
        self._effort = suite.effort
        self.records: list[dict[str, Any]] = []
        self.assessments: dict[MemberScore, Assessment] = {}
        for member in bar(members, "attacks", show=progress):
            attack = member.attack
            record = {"attack": member.name, "kind": member.kind, "rate": member.rate}
            try:
                result = score_flips(victim, attack, flips_of(member), suite.mode)
            except Skipped as reason:
                record |= {"flips": 0, "accuracy": None, "seconds": 0.0, "reason": str(reason)}
            else:
                record |= {"flips": len(result.attacked.flips[0]), "accuracy": result.accuracy}
                record |= {"seconds": result.attacked.seconds + result.seconds, "reason": ""}
                by_gradient = attack.needs_gradient
                score = MemberScore(
                    member.name, member.kind, member.rate, result.accuracy, by_gradient
                )
                self.assessments[score] = result
            self.records.append(record)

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
