"""Some of a graph's nodes, and moving a tensor's rows between such sets."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor


class Rows:
    """Ascending nodes out of `total`. A tensor [B, len(rows), ·] holds one row for each."""

    def __init__(self, nodes: np.ndarray, total: int, device: torch.device) -> None:
        self.nodes, self.total, self.device = nodes, total, device

    @classmethod
    def all(cls, total: int, device: torch.device) -> "Rows":
        return cls(np.arange(total), total, device)

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def whole(self) -> bool:
        return len(self.nodes) == self.total

    @cached_property
    def index(self) -> Tensor:
        return torch.as_tensor(self.nodes, dtype=torch.int64, device=self.device)

    def stacked(self, replicas: int) -> np.ndarray:
        """The same nodes in each block of a block-diagonal matrix."""
        return (self.nodes + self.total * np.arange(replicas)[:, None]).ravel()

    def within(self, others: "Rows") -> "Rows":
        """Where these nodes stand among `others`, which include them."""
        return Rows(np.searchsorted(others.nodes, self.nodes), len(others), self.device)

    def with_neighbours(self, matrix: sp.csr_array) -> "Rows":
        """These and the columns that their rows have, in any block of a block-diagonal matrix."""
        reached = np.zeros(self.total, bool)
        reached[self.nodes] = True
        reached[matrix[self.stacked(matrix.shape[0] // self.total)].indices % self.total] = True
        return Rows(np.flatnonzero(reached), self.total, self.device)

    def take(self, h: Tensor) -> Tensor:
        """[B, total, H] → [B, len(rows), H]."""
        return h if self.whole else linear(h, self._take, self._spread)

    def spread(self, h: Tensor) -> Tensor:
        """[B, len(rows), H] → [B, total, H], with zeros in the other rows."""
        return h if self.whole else linear(h, self._spread, self._take)

    def _take(self, h: Tensor) -> Tensor:
        if len(h) == 1:  # along the first axis, torch copies whole rows
            return h[0].index_select(0, self.index)[None].detach()
        return h.index_select(1, self.index)

    def _spread(self, h: Tensor) -> Tensor:
        return h.new_zeros(len(h), self.total, h.shape[2]).index_copy_(1, self.index, h)


Map = Callable[[Tensor], Tensor]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, forward: Map, adjoint: Map) -> Tensor:
        ctx.maps = adjoint, forward
        return forward(h)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return linear(grads[0], *ctx.maps), None, None


def linear(h: Tensor, forward: Map, adjoint: Map) -> Tensor:
    """A constant linear map of `h`, whose derivatives of any order need only its `adjoint`."""
    if h.requires_grad and torch.is_grad_enabled():
        return _Linear.apply(h, forward, adjoint)
    return forward(h)


def submatrix(matrix: sp.csr_array, outputs: Rows, inputs: Rows) -> sp.csr_array:
    """Those rows and columns of each block of a block-diagonal matrix."""
    replicas = matrix.shape[0] // outputs.total
    part = matrix if outputs.whole else matrix[outputs.stacked(replicas)]
    return part if inputs.whole else part[:, inputs.stacked(replicas)]
