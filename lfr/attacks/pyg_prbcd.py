"""PyG's PRBCD, made to show its progress and to resume. Importing it is slow."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lfr.attacks.base import RelaxedModel
from lfr.runtime.progress import Checkpoint, bar

with warnings.catch_warnings(action="ignore"):
    from torch_geometric.contrib.nn import PRBCDAttack

#: All that PyG's attack carries from one epoch to the next, besides torch's generator.
STATE = (
    "current_block",
    "block_edge_index",
    "block_edge_weight",
    "best_metric",
    "best_block",
    "best_edge_index",
    "best_pert_edge_weight",
)


class _AsPyGModel(nn.Module):
    def __init__(self, victim: RelaxedModel, device: torch.device) -> None:
        super().__init__()
        self._victim, self._device = victim, device

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        return self._victim(edge_index.to(self._device), edge_weight.to(self._device)).cpu()


class ResumingPRBCD(PRBCDAttack):
    def __init__(
        self, victim: RelaxedModel, device: torch.device, checkpoint: Checkpoint, **settings: Any
    ) -> None:
        super().__init__(_AsPyGModel(victim, device), log=False, **settings)
        self._checkpoint = checkpoint

    def _prepare(self, budget: int) -> Iterable[int]:
        super()._prepare(budget)
        if state := self._checkpoint.load():
            for name in STATE:
                setattr(self, name, state[name])
            torch.set_rng_state(state["rng"])
        return self._epochs(state["epoch"] if state else 0)

    def _epochs(self, first: int) -> Iterator[int]:
        for epoch in bar(range(first, self.epochs), "PRBCD", done=first, total=self.epochs):
            yield epoch
            if self._checkpoint.due():
                state = {name: getattr(self, name) for name in STATE}
                self._checkpoint.save(state | {"epoch": epoch + 1, "rng": torch.get_rng_state()})
