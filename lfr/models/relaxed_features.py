"""Features that an attacker is changing, so that gradients reach some of their rows."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lfr.models.layers import Drop, Features, no_dropout


def straight_through(value: Tensor, stand_in: Tensor) -> Tensor:
    """The `value`, with the gradient of `stand_in`."""
    return value + (stand_in - stand_in.detach())


class RelaxedFeatures(Features):
    """X with `rows` [n, F] in place of those of `nodes` [n]. It is for one replica."""

    def __init__(self, real: Features, nodes: np.ndarray, rows: Tensor) -> None:
        super().__init__(real.matrix, 1, rows.device)
        self.real, self.rows = real, rows
        self.nodes = torch.as_tensor(nodes, device=rows.device)

    @cached_property
    def dense(self) -> Tensor:
        return self.real.dense.index_copy(0, self.nodes, self.rows)

    @cached_property
    def row_totals(self) -> Tensor:
        # At 0, `abs` has no gradient, and a feature that is absent can only grow.
        totals = torch.where(self.rows < 0, -self.rows, self.rows).sum(1)
        return self.real.row_totals.index_copy(1, self.nodes, totals[None, :, None])

    def lengths(self, scale: Tensor) -> Tensor:
        own = (self.rows * scale).norm(dim=1)
        return self.real.lengths(scale).index_copy(1, self.nodes, own[None, :, None])

    def __matmul__(self, weight: Tensor) -> Tensor:
        return (self.real @ weight).index_copy(1, self.nodes, self.rows @ weight)

    def dropped(self, drop: Drop, weight: Tensor) -> Tensor:
        return self @ weight if drop is no_dropout else drop(self.dense[None]) @ weight

    def projected(self, vectors: Tensor) -> Tensor:
        return vectors.mT @ self.dense
