"""What an attacker may do, and what an attacker did."""

from lfr.threats.model import Mode, Threat, ThreatModel
from lfr.threats.perturbation import Attacked, FeatureChange, Injection, Perturbation

__all__ = [
    "Attacked",
    "FeatureChange",
    "Injection",
    "Mode",
    "Perturbation",
    "Threat",
    "ThreatModel",
]
