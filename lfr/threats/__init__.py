"""What an attacker may do, and what an attacker did."""

from lfr.threats.model import Mode, ThreatModel
from lfr.threats.perturbation import Attacked, Perturbation

__all__ = ["Attacked", "Mode", "Perturbation", "ThreatModel"]
