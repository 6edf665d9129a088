"""What an attacker may do, and what an attacker did."""

from lfr.threats.attacked import Attacked
from lfr.threats.labels import LabelChange
from lfr.threats.model import Mode, Threat, ThreatModel
from lfr.threats.perturbation import FeatureChange, Injection, Perturbation

__all__ = [
    "Attacked",
    "FeatureChange",
    "Injection",
    "LabelChange",
    "Mode",
    "Perturbation",
    "Threat",
    "ThreatModel",
]
