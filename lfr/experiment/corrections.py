"""Pairings of methods that an earlier version computed in another way, or wrongly.

Each name enters the keys of just the results that it touches, so that all others stay valid.
"""

from lfr.attacks import Attack, MetaPGD, TargetedAttack
from lfr.core.settings import Settings
from lfr.defenses import LFR, SVD, Defense, FeaturesOnly, Jaccard, LFRRobust, LFRScreen, NoDefense
from lfr.models import Backbone, GraphUNet, PyGBackbone
from lfr.numerics import neighbours
from lfr.robustness.suite import Suite


def _own_aggregation(backbone: Backbone) -> bool:
    try:
        return isinstance(backbone, PyGBackbone) and not backbone.trial().is_convolution
    except Exception:  # the cell itself reports what is wrong with the model
        return True


def _may_flee(defense: Defense) -> bool:
    """By its class alone: rows that differ only in a defense's settings share their corrections."""
    return bool(defense.grid) and not isinstance(defense, LFR)


def victim_defense(attack: Attack, defense: Defense) -> Defense | None:
    """The defense of the trained model that the attack works against."""
    return {"defended": defense, "undefended": NoDefense(), None: None}[attack.victim]


def of_relaxation(backbone: Backbone, defense: Defense, attack: Attack | None = None) -> list[str]:
    """For flips that were found through this victim's gradient."""
    applies = {
        "all candidates": isinstance(attack, MetaPGD) and _may_flee(defense),
        "own aggregation": _own_aggregation(backbone),
        "exact relaxation": not defense.has_relaxation()
        or isinstance(defense, LFRScreen)
        or (isinstance(defense, SVD) and isinstance(backbone, GraphUNet)),
    }
    return [name for name in applies if applies[name]]


def of_scoring(backbone: Backbone, attack: Attack, defense: Defense, weights: str) -> list[str]:
    """`weights` is the protocol's `adjacency`."""
    plain_graph = type(defense) in (NoDefense, Jaccard) and weights == "normalized"
    applies = {
        "own aggregation": not plain_graph and _own_aggregation(backbone),
        "defended evasion": attack.evasion
        and (isinstance(attack, TargetedAttack) or not defense.predicts_by_propagation),
        "wide sources": isinstance(attack, Suite) and not attack.evasion,
    }
    return [name for name in applies if applies[name]]


def of_size(method: Settings, nodes: int) -> list[str]:
    """For a method that has changed on large graphs alone."""
    searches = isinstance(method, FeaturesOnly | LFRRobust | LFRScreen)
    return ["wider search"] if searches and nodes >= neighbours.WIDER_FROM else []


def of_row(backbone: Backbone, attack: Attack, defense: Defense, weights: str) -> list[str]:
    """Those of its flips and of its scoring."""
    victim = victim_defense(attack, defense)
    of_flips = of_relaxation(backbone, victim, attack) if victim else []
    return sorted({*of_flips, *of_scoring(backbone, attack, defense, weights)})
