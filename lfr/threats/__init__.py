"""What an attacker may do, and what an attacker did.

For a new threat, follow `labels.py` here and in `attacks/`, and add its perturbation to `KINDS`.
"""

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
