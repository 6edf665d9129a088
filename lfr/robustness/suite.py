"""The attacks that together give a worst case, and the signs that they were too weak."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from lfr.attacks import PGD, RandomFlips
from lfr.attacks.base import RatedAttack
from lfr.core.errors import InputError

#: A control knows nothing, a transferred attack knows another model, an adaptive one this model.
Kind = Literal["control", "transferred", "adaptive"]
#: Accuracies closer than this count as equal.
NOISE = 0.01


@dataclass(frozen=True)
class Member:
    name: str
    kind: Kind
    attack: RatedAttack


@dataclass(frozen=True)
class Score:
    """The real model's accuracy under one member at one rate."""

    name: str
    kind: Kind
    rate: float
    accuracy: float


def members(rate: float, *, evasion: bool) -> list[Member]:
    return [
        Member("random", "control", RandomFlips(rate=rate)),
        Member("pgd_transferred", "transferred", PGD(rate=rate, adaptive=False)),
        Member("pgd", "adaptive", PGD(rate=rate)),
    ]


def worst(scores: Iterable[Score], rate: float) -> Score | None:
    """An attacker need not spend the whole budget, so smaller rates count too."""
    within = [score for score in scores if score.rate <= rate]
    return min(within, key=lambda score: (score.accuracy, score.rate), default=None)


def _lowest(scores: Iterable[Score], rate: float, *kinds: Kind) -> float | None:
    return min((s.accuracy for s in scores if s.rate == rate and s.kind in kinds), default=None)


def weak_signs(scores: Sequence[Score], rate: float) -> list[str]:
    """Each suggests that a better attack exists, so that the worst case is lower than found."""
    control, transferred, adaptive = (
        _lowest(scores, rate, kind) for kind in ("control", "transferred", "adaptive")
    )
    attacked, signs = _lowest(scores, rate, "transferred", "adaptive"), []
    smaller = worst([score for score in scores if score.rate < rate], rate)
    if adaptive is None:
        signs.append("no adaptive attack ran")
    elif transferred is not None and transferred < adaptive - NOISE:
        signs.append("a transferred attack beats the adaptive ones")
    if attacked is not None and smaller and attacked > smaller.accuracy + NOISE:
        signs.append("accuracy rises with the budget")
    if attacked is not None and control is not None and attacked > control - NOISE:
        signs.append("no more harm than random flips")
    return signs


def member_of(attack: RatedAttack, rate: float) -> Member:
    """A caller's own attack, at this rate."""
    if not isinstance(attack, RatedAttack):
        raise InputError(f"{type(attack).__name__} has no rate. Give attacks such as PGD().")
    name = type(attack).__name__.lower() + "_transferred" * (attack.victim == "undefended")
    kind: Kind = "adaptive" if attack.victim == "defended" else "transferred"
    return Member(name, kind, attack.model_copy(update={"rate": rate}))
