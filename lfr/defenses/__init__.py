"""Defenses: each trains any backbone on a graph that may be poisoned."""

from lfr.defenses.adversarial import Adversarial
from lfr.defenses.base import Defense, NoDefense
from lfr.defenses.certified.smoothing import Smoothed
from lfr.defenses.certified.votes import LFRCertified, TaughtFeatures
from lfr.defenses.features_only import FeaturesOnly
from lfr.defenses.garnet import GARNET
from lfr.defenses.gnnguard import GNNGuard
from lfr.defenses.gpr_gae.defense import GPRGAE
from lfr.defenses.jaccard import Jaccard
from lfr.defenses.lfr import LFR
from lfr.defenses.prognn import ProGNN
from lfr.defenses.robust import LFRRobust
from lfr.defenses.screen import LFRScreen
from lfr.defenses.strg import STRG
from lfr.defenses.svd import SVD
from lfr.defenses.traits import Traits
from lfr.defenses.weighting import Edges

__all__ = [
    "GARNET",
    "GPRGAE",
    "LFR",
    "STRG",
    "SVD",
    "Adversarial",
    "Defense",
    "Edges",
    "FeaturesOnly",
    "GNNGuard",
    "Jaccard",
    "LFRCertified",
    "LFRRobust",
    "LFRScreen",
    "NoDefense",
    "ProGNN",
    "Smoothed",
    "TaughtFeatures",
    "Traits",
]
