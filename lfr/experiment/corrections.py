"""Pairings of methods that an earlier version computed in another way, or wrongly.

Each name enters the keys of just the results that it touches, so that all others stay valid.
"""

from lfr.attacks import MetaPGD, TargetedAttack
from lfr.attacks.base import Adversary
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


def _last_to_define(defense: Defense, *names: str) -> type:
    return next(kind for kind in type(defense).__mro__ if {*names} & vars(kind).keys())


def _had_relaxation(defense: Defense) -> bool:
    last = _last_to_define(defense, "relaxation", "edge_filter", "propagation", "fit", "transfer")
    return last is not Defense and bool({"relaxation", "edge_filter"} & vars(last).keys())


def _predicted_by_propagation(defense: Defense) -> bool:
    return _last_to_define(defense, "fit").__name__ in ("Defense", "LFR", "GNNGuard", "LFRRobust")


def _may_flee(defense: Defense) -> bool:
    """By its class alone: rows that differ only in a defense's settings share their corrections."""
    return bool(defense.grid) and not isinstance(defense, LFR)


def victim_defense(attack: Adversary, defense: Defense) -> Defense | None:
    """The defense of the trained model that the attack works against."""
    return {"defended": defense, "undefended": NoDefense(), None: None}[attack.victim]


def of_relaxation(
    backbone: Backbone, defense: Defense, attack: Adversary | None = None
) -> list[str]:
    """For flips that were found through this victim's gradient."""
    applies = {
        "all candidates": isinstance(attack, MetaPGD) and _may_flee(defense),
        "own aggregation": _own_aggregation(backbone),
        "exact relaxation": not _had_relaxation(defense)
        or isinstance(defense, LFRScreen)
        or (isinstance(defense, SVD) and isinstance(backbone, GraphUNet)),
    }
    return [name for name in applies if applies[name]]


def of_scoring(backbone: Backbone, attack: Adversary, defense: Defense, weights: str) -> list[str]:
    """`weights` is the protocol's `adjacency`."""
    plain_graph = type(defense) in (NoDefense, Jaccard) and weights == "normalized"
    applies = {
        "own aggregation": not plain_graph and _own_aggregation(backbone),
        "defended evasion": attack.evasion
        and (isinstance(attack, TargetedAttack) or not _predicted_by_propagation(defense)),
        "wide sources": isinstance(attack, Suite) and not attack.evasion,
    }
    return [name for name in applies if applies[name]]


def of_size(method: Settings, nodes: int) -> list[str]:
    """For a method that has changed on large graphs alone."""
    searches = isinstance(method, FeaturesOnly | LFRRobust | LFRScreen)
    return ["wider search"] if searches and nodes >= neighbours.WIDER_FROM else []


def of_row(backbone: Backbone, attack: Adversary, defense: Defense, weights: str) -> list[str]:
    """Those of its flips and of its scoring."""
    victim = victim_defense(attack, defense)
    of_flips = of_relaxation(backbone, victim, attack) if victim else []
    return sorted({*of_flips, *of_scoring(backbone, attack, defense, weights)})
