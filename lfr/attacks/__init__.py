"""Attacks: each chooses edges to flip."""

from lfr.attacks.base import Attack, GlobalAttack, NoAttack, Scene, TargetedAttack
from lfr.attacks.mettack import Mettack
from lfr.attacks.nettack import Nettack
from lfr.attacks.pgd import PGD
from lfr.attacks.prbcd import PRBCD
from lfr.attacks.precomputed import Precomputed
from lfr.attacks.random import RandomFlips

__all__ = [
    "PGD",
    "PRBCD",
    "Attack",
    "GlobalAttack",
    "Mettack",
    "Nettack",
    "NoAttack",
    "Precomputed",
    "RandomFlips",
    "Scene",
    "TargetedAttack",
]
