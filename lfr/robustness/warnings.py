"""The signs that a result flatters its model. Each rule takes plain numbers, and is here once.

`assessment.score_flips` and a suite's `Findings` apply them. Warnings about memory and inputs are
raised in `experiment/evaluation.py` and `experiment/stored.py`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lfr.core.caveats import Caveat

#: A control knows nothing, a transferred attack knows another model, an adaptive one this model.
Kind = Literal["control", "transferred", "adaptive"]
#: Accuracies closer than this count as equal.
NOISE = 0.01
#: An attack that stays so far above a deterministic certificate is no estimate of the worst case.
CERTIFICATE_GAP = 0.05
#: A model predicts one class if it gives the others at most this share of the items they have.
OTHER_CLASSES = 0.05


@dataclass(frozen=True)
class MemberScore:
    """The real model's accuracy under one member of a suite at one rate."""

    name: str
    kind: Kind
    rate: float
    accuracy: float
    by_gradient: bool = True


def one_class(predicted: np.ndarray, labels: np.ndarray) -> list[Caveat]:
    """A model that gives every item the same class looks robust to any attack."""
    commonest = np.bincount(predicted).argmax()
    in_other_classes = (labels != commonest).sum()
    if in_other_classes and (predicted != commonest).sum() <= OTHER_CLASSES * in_other_classes:
        return [Caveat("one_class")]
    return []


def above_certificate(accuracy: float, proven: float | None) -> list[Caveat]:
    """`proven` is a deterministic lower bound on the accuracy, if there is one."""
    if proven is not None and accuracy > proven + CERTIFICATE_GAP:
        return [Caveat("above_certificate")]
    return []


def rising(accuracy: float, at_smaller_budgets: Iterable[float]) -> list[Caveat]:
    """An attacker need not spend the whole budget, so a larger one should never do less harm."""
    if any(accuracy > other + NOISE for other in at_smaller_budgets):
        return [Caveat("rises")]
    return []


def weak_suite(
    scores: Sequence[MemberScore], rate: float, effort: float = 1.0, proven: float | None = None
) -> list[Caveat]:
    """For a suite: the signs that a better attack exists, so that the worst case is lower."""

    def lowest(*kinds: Kind) -> float | None:
        return min((s.accuracy for s in scores if s.rate == rate and s.kind in kinds), default=None)

    worst = lowest("control", "transferred", "adaptive")
    if not rate or (worst is not None and proven is not None and worst <= proven + NOISE):
        return []  # no attack can do better
    control = lowest("control")
    transferred = lowest("transferred")
    adaptive = lowest("adaptive")
    attacked = lowest("transferred", "adaptive")
    warnings = []
    if adaptive is None:
        warnings.append(Caveat("no_adaptive"))
    elif not any(s.by_gradient for s in scores if s.rate == rate and s.kind == "adaptive"):
        warnings.append(Caveat("no_gradient"))
    if adaptive is not None and transferred is not None and transferred < adaptive - NOISE:
        warnings.append(Caveat("transfer_wins"))
    if attacked is not None:
        warnings += rising(attacked, (score.accuracy for score in scores if score.rate < rate))
        if control is not None and attacked > control - NOISE:
            warnings.append(Caveat("like_random"))
    if effort < 1:
        warnings.append(Caveat.of("low_effort", effort=effort))
    return warnings
