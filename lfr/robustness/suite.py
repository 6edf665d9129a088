"""The attacks that together give a worst case, and the signs that they were too weak."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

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
from lfr.core.errors import Skipped
from lfr.core.settings import Positive, Settings
from lfr.defenses import SVD, Defense, GNNGuard, Jaccard, NoDefense
from lfr.models import GCN, Backbone
from lfr.robustness.assessment import Assessment, score_flips
from lfr.robustness.victim import Victim
from lfr.runtime.progress import bar
from lfr.threats import Attacked, Mode

#: A control knows nothing, a transferred attack knows another model, an adaptive one this model.
Kind = Literal["control", "transferred", "adaptive"]
#: Accuracies closer than this count as equal.
NOISE = 0.01
#: The signs of a weak attack. Stored rows hold these words.
SIGNS = NO_ADAPTIVE, NO_GRADIENT, TRANSFER_WINS, RISES, LIKE_RANDOM = (
    "no adaptive attack ran",
    "no gradient attack met this model",
    "a transferred attack beats the adaptive ones",
    "accuracy rises with the budget",
    "no more harm than random flips",
)
#: Flips against this GCN under these defenses are tried on every victim. The list is fixed, so
#: that no figure depends on what else has been run.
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
    name: str
    kind: Kind
    attack: GlobalAttack
    source: Defense | None = None  # attack `backbone` under this, and transfer the flips
    backbone: Backbone = SOURCE_BACKBONE
    rate: float = 0.0  # the size of its budget


@dataclass(frozen=True)
class Score:
    """The real model's accuracy under one member at one rate."""

    name: str
    kind: Kind
    rate: float
    accuracy: float
    by_gradient: bool = True


def transferred(
    name: str, attack: GlobalAttack, backbone: Backbone, sources: Iterable[str] = SOURCES
) -> list[Member]:
    return [
        Member(f"{name}_from_{source}", "transferred", attack, SOURCES[source], backbone)
        for source in sources
    ]


class BaseSuite(Adversary, ABC):
    """All attacks of one threat, in one mode and at one budget. It scores the lowest of theirs.

    Its `version` rises whenever its members change, as figures of two versions do not compare.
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
        found = [Member("random", "control", self.control())]
        found += self.attacks(victim) if attacks is None else attacks
        local = {} if self.local_budget is None else {"local_budget": self.local_budget}
        return [
            replace(m, attack=m.attack.model_copy(update=local), rate=self.level) for m in found
        ]


class Suite(BaseSuite):
    """All attacks that flip edges."""

    rate: Rate = 0.1

    budget_label = "Flips, % of the edges"

    def control(self) -> GlobalAttack:
        return RandomFlips(rate=self.rate)

    def can_move(self, victim: Victim) -> bool:
        return victim.reads_edges

    def attacks(self, victim: Victim) -> list[Member]:
        rate, steps = self.rate, self.steps
        pgd = PGD(rate=rate, epochs=steps(100))
        found = [Member("dice", "transferred", DICE(rate=rate)), Member("pgd", "adaptive", pgd)]
        if self.evasion:
            found.append(Member("grbcd", "adaptive", GRBCD(rate=rate, epochs=steps(25))))
            from_sources = transferred("pgd", pgd, SOURCE_BACKBONE)
        else:
            meta = MetaPGD(rate=rate, epochs=steps(50))
            found.append(Member("meta_pgd", "adaptive", meta))
            exact = MettackExact(rate=rate, steps=steps(100))
            found.append(Member("mettack_exact", "transferred", exact))
            from_sources = transferred("meta_pgd", meta, WIDE_SOURCE)
            # Flips that harm later training are of another kind, which RUNG does not resist.
            longer = meta.model_copy(update={"steps": 2 * meta.steps})
            from_sources += transferred("meta_pgd_longer", longer, WIDE_SOURCE, ["gcn"])
        return found + self._where_gradients_mislead(victim, pgd) + from_sources

    def revision_against(self, defense: Settings) -> int:
        return 2 if isinstance(defense, SVD) and not self.evasion else 1

    def _where_gradients_mislead(self, victim: Victim, pgd: PGD) -> list[Member]:
        """Under poisoning too: what fools the trained model may well fool the retrained one."""
        rate, steps = self.rate, self.steps
        attacks: dict[str, RatedAttack] = {}
        if victim.reweighs:
            attacks["pgd_held"] = pgd.model_copy(update={"through_reweighting": False})
        if isinstance(victim.settled_defense(), SVD):  # each query would be a decomposition
            attacks["collapse"] = Collapse(rate=rate, rounds=steps(40))
            if not self.evasion:
                attacks["collapse_all"] = CollapseAll(rate=rate, rounds=steps(20))
        elif not victim.is_randomised:  # each query would be a whole vote
            attacks["probe"] = Probe(rate=rate, queries=steps(25))
        if self.evasion and (certificate := victim.certificate()) and certificate.turning:
            attacks["optimal"] = Optimal(rate=rate)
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
        self._movable, mode = suite.can_move(victim), suite.mode
        self.records: list[dict[str, Any]] = []
        self.assessments: dict[Score, Assessment] = {}
        for member in bar(members, "attacks", show=progress):
            name, kind, attack = member.name, member.kind, member.attack
            record = {"attack": name, "kind": kind, "rate": member.rate}
            try:
                result = score_flips(victim, attack, flips_of(member), mode)
            except Skipped as reason:
                record |= {"flips": 0, "accuracy": None, "seconds": 0.0, "reason": str(reason)}
            else:
                record |= {"flips": len(result.attacked.flips[0]), "accuracy": result.accuracy}
                record |= {"seconds": result.attacked.seconds + result.seconds, "reason": ""}
                found = Score(name, kind, member.rate, result.accuracy, attack.needs_gradient)
                self.assessments[found] = result
            self.records.append(record)

    def signs(self, rate: float) -> list[str]:
        """No attack is too weak for a model that none can move, or that is at its certificate."""
        for found, result in self.assessments.items():
            is_exact = result.bound and result.bound.confidence is None
            proven = result.certified if is_exact and found.rate == rate else None
            if proven is not None and found.accuracy <= proven + NOISE:
                return []
        return weak_signs([*self.assessments], rate) if self._movable else []


def worst(scores: Iterable[Score], rate: float) -> Score | None:
    """An attacker need not spend the whole budget, so smaller rates count too."""
    within = [score for score in scores if score.rate <= rate]
    return min(within, key=lambda score: (score.accuracy, score.rate), default=None)


def _lowest(scores: Iterable[Score], rate: float, *kinds: Kind) -> float | None:
    return min((s.accuracy for s in scores if s.rate == rate and s.kind in kinds), default=None)


def lacks_gradient(adaptive: Collection[str]) -> bool:
    """For a stored row: whether its only adaptive member is the one without a gradient."""
    return set(adaptive) == {"probe"}


def weak_signs(scores: Sequence[Score], rate: float) -> list[str]:
    """Each suggests that a better attack exists, so that the worst case is lower than found."""
    if not rate:
        return []
    control, borrowed, adaptive = (
        _lowest(scores, rate, kind) for kind in ("control", "transferred", "adaptive")
    )
    attacked, signs = _lowest(scores, rate, "transferred", "adaptive"), []
    smaller = worst([score for score in scores if score.rate < rate], rate)
    if adaptive is None:
        signs.append(NO_ADAPTIVE)
    elif not any(s.by_gradient for s in scores if s.rate == rate and s.kind == "adaptive"):
        signs.append(NO_GRADIENT)
    if adaptive is not None and borrowed is not None and borrowed < adaptive - NOISE:
        signs.append(TRANSFER_WINS)
    if attacked is not None and smaller and attacked > smaller.accuracy + NOISE:
        signs.append(RISES)
    if attacked is not None and control is not None and attacked > control - NOISE:
        signs.append(LIKE_RANDOM)
    return signs


def member_of(attack: GlobalAttack) -> Member:
    """A caller's own attack."""
    name = type(attack).__name__.lower()
    if attack.victim == "undefended":
        name += "_transferred"
    return Member(name, "adaptive" if attack.victim == "defended" else "transferred", attack)
