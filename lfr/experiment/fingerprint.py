"""Ties an adaptive attack's flips and progress to the model that they were made for.

Other hardware can train another model from the same seed. Flips that just fool one model do
the other far less harm, so under evasion they would give too high an accuracy.
"""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.numerics.agreement import agree
from lfr.robustness.victim import Victim
from lfr.runtime.progress import Checkpoint

log = logging.getLogger(__name__)

#: The logits of so many nodes tell two trainings apart, and add little to a file of flips.
NODES = 32


class Fingerprint:
    """Some of the trained model's logits on the clean graph. It is trained only when asked."""

    def __init__(self, victim: Victim) -> None:
        self._victim = victim

    @cached_property
    def stamp(self) -> dict[str, Tensor]:
        """What to store beside the work. It is empty for a model that cannot be evaded."""
        try:
            return {"fingerprint": self._victim.logits(Flips.of())[:NODES].detach().clone()}
        except Skipped:
            return {}

    def fits(self, stored: Mapping[str, Any]) -> bool:
        """Work without a stamp is taken on trust."""
        for name, logits in self.stamp.items():
            if name in stored and not agree(torch.as_tensor(stored[name]), logits):
                log.info("The attack starts again, as its model has trained differently here")
                return False
        return True


class OfOneModel(Checkpoint):
    """A checkpoint that does not resume from progress against another model."""

    def __init__(self, checkpoint: Checkpoint, fingerprint: Fingerprint) -> None:
        self._checkpoint, self._fingerprint = checkpoint, fingerprint

    def due(self) -> bool:
        return self._checkpoint.due()

    def load(self) -> dict[str, Any] | None:
        state = self._checkpoint.load()
        return state if self._fingerprint.fits(state or {}) else None

    def save(self, state: dict[str, Any]) -> None:
        self._checkpoint.save(state | self._fingerprint.stamp)

    def discard(self) -> None:
        self._checkpoint.discard()

    def child(self, name: str) -> Checkpoint:
        return OfOneModel(self._checkpoint.child(name), self._fingerprint)
