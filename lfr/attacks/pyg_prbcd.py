"""PyG's PRBCD, with progress, checkpoints and local budgets. Importing it is slow."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lfr.attacks.base import AttackContext, RelaxedModel
from lfr.runtime.progress import bar
from lfr.threats.local import affordable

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
    def __init__(self, victim: RelaxedModel, context: AttackContext, **settings: Any) -> None:
        super().__init__(_AsPyGModel(victim, context.device), log=False, **settings)
        self._checkpoint, self._room = context.checkpoint, context.local_budgets

    def _paid(self, values: Tensor, budget: int, *, whole: bool) -> Tensor:
        """[block] bool: LR-BCD's pass through the values, the largest first."""
        assert self._room is not None
        order = values.detach().argsort(descending=True, stable=True)
        order = order[values[order] > self.coeffs["eps"]]
        costs = None if whole else values[order].detach().clamp(max=1).numpy()
        kept = affordable(self.block_edge_index[:, order].T.numpy(), self._room, budget, costs)
        return torch.zeros_like(values, dtype=torch.bool).index_fill(0, order[kept], True)

    def _project(self, budget: int, values: Tensor, eps: float = 1e-7) -> Tensor:
        if self._room is None:
            return super()._project(budget, values, eps)
        return (values * self._paid(values, budget, whole=False)).clamp(eps, 1 - eps)

    def _sample_final_edges(self, x: Tensor, labels: Tensor, budget: int, **options: Any) -> Any:
        if self._room is None:
            return super()._sample_final_edges(x, labels, budget, **options)
        made = self._paid(self.block_edge_weight, budget, whole=True)
        edges, weights = self._get_modified_adj(
            self.edge_index, self.edge_weight, self.block_edge_index, made.float()
        )
        return edges[:, weights == 1], self.block_edge_index[:, made]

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
