"""Attacking a model and scoring it, with no Hydra and no store. The sweep and the API share it."""

from lfr.robustness.assessment import Assessment, assess
from lfr.robustness.defended import DefendedVictim
from lfr.robustness.feature_suites import FeatureSuite, InjectionSuite
from lfr.robustness.victim import Prediction, Victim

__all__ = [
    "Assessment",
    "DefendedVictim",
    "FeatureSuite",
    "InjectionSuite",
    "Prediction",
    "Victim",
    "assess",
]
