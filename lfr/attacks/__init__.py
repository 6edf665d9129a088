"""Attacks: each chooses edges to flip, features or labels to change, or nodes to add."""

from lfr.attacks.anneal import Anneal
from lfr.attacks.base import Attack, AttackContext, GlobalAttack, NoAttack, TargetedAttack
from lfr.attacks.collapse import Collapse
from lfr.attacks.collapse_all import CollapseAll
from lfr.attacks.dice import DICE
from lfr.attacks.features.editing import FeatureAttack, FeaturePGD, RandomFeatures
from lfr.attacks.features.injection import InjectionAttack, PGDInjection, RandomInjection
from lfr.attacks.grbcd import GRBCD
from lfr.attacks.labels import LabelAttack, LabelFlip, RandomLabels
from lfr.attacks.meta_pgd import MetaPGD
from lfr.attacks.mettack import Mettack, MettackExact
from lfr.attacks.nettack import JointNettack, Nettack
from lfr.attacks.optimal import Optimal
from lfr.attacks.pgd import PGD
from lfr.attacks.prbcd import PRBCD
from lfr.attacks.precomputed import Precomputed
from lfr.attacks.probe import Probe
from lfr.attacks.published import Published
from lfr.attacks.random import RandomFlips

__all__ = [
    "DICE",
    "GRBCD",
    "PGD",
    "PRBCD",
    "Anneal",
    "Attack",
    "AttackContext",
    "Collapse",
    "CollapseAll",
    "FeatureAttack",
    "FeaturePGD",
    "GlobalAttack",
    "InjectionAttack",
    "JointNettack",
    "LabelAttack",
    "LabelFlip",
    "MetaPGD",
    "Mettack",
    "MettackExact",
    "Nettack",
    "NoAttack",
    "Optimal",
    "PGDInjection",
    "Precomputed",
    "Probe",
    "Published",
    "RandomFeatures",
    "RandomFlips",
    "RandomInjection",
    "RandomLabels",
    "TargetedAttack",
]
