"""Projected gradient ascent on some rows of X, whose columns may be binary or real."""

import math
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.block import BISECTIONS
from lfr.attacks.losses import Loss
from lfr.attacks.pgd import COMMITMENT, LONGEST_STEP
from lfr.core.settings import Positive, Settings
from lfr.core.work import NS, SERIAL, Size, VictimWork, Work
from lfr.threats.features import Columns

#: So many binary features for each of the budget may hold a share.
CANDIDATES = 4
#: Late in a search, the real model scores it every so many epochs.
SCORING_EVERY = 4


class AscentSettings(Settings):
    """What the attacks that follow the features' gradient have in common."""

    adaptive: bool = True  # false attacks the undefended backbone, and transfers the change
    step_size: Positive = 0.3  # of a switch's share; and at first, of a real feature's range
    loss: Loss = "tanh_margin"  # the smooth stand-in for a wrong prediction
    #: Whether gradients pass through the weights that a model or a filter gives the edges.
    through_reweighting: bool = True

    needs_edge_gradient: ClassVar[bool] = False

    @property
    def victim(self) -> Literal["defended", "undefended"]:
        return "defended" if self.adaptive else "undefended"


def ascent_work(size: Size, victim: VictimWork, rows: int) -> Work:
    """Estimate one step on the features of so many nodes."""
    model = victim.at(size)
    step = 1.5 * model.gradient + 25 * NS * rows * size.graph.num_features * SERIAL
    return step + 2 * model.operator if victim.rewires_by_features else step


def is_scoring_epoch(epoch: int, epochs: int, after: float) -> bool:
    """Scoring starts `after` this part of the search, and always includes the last epoch."""
    return (epochs - 1 - epoch) % SCORING_EVERY == 0 and (epoch + 1) / epochs > after


def projected(values: Tensor, budget: int) -> Tensor:
    """For each row, the nearest point with entries in [0, 1] that sum to at most `budget`."""
    top, places = values.topk(min(CANDIDATES * budget + 16, values.shape[1]), 1, sorted=False)
    low, high = torch.zeros_like(top[:, :1]), top.amax(1, keepdim=True).clamp(min=0)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        over = (top - middle).clamp(0, 1).sum(1, keepdim=True) > budget
        low, high = torch.where(over, middle, low), torch.where(over, high, middle)
    return torch.zeros_like(values).scatter_(1, places, (top - high).clamp(0, 1))


class FeatureAscent:
    """A binary feature is switched from its value in `base` by a share in [0, 1].

    Args:
        base: [n, F].
        start: [n, F], where the search begins.
        columns: Which are binary, and their two values.
        bounds: The least and the most for the other columns. They broadcast to [n, F].
        budget: The most switches: of each row if `per_row`, and otherwise of all.
    """

    def __init__(
        self,
        base: np.ndarray,
        start: np.ndarray,
        columns: Columns,
        bounds: tuple[np.ndarray, np.ndarray],
        budget: int,
        *,
        per_row: bool,
        device: torch.device,
    ) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(np.ascontiguousarray(array), device=device)

        binary = columns.binary
        self._shape, self._budget, self._groups = base.shape, budget, len(base) if per_row else 1
        self._binary, self._real = tensor(np.flatnonzero(binary)), tensor(np.flatnonzero(~binary))
        self._base, self._other = tensor(base[:, binary]), tensor(columns.switched(base)[:, binary])
        self._shares = tensor((start != base)[:, binary]).float()
        self._sign = self._other - self._base
        self._values = tensor(start[:, ~binary])
        self._low, self._high = (tensor(bound[..., ~binary]) for bound in bounds)

    def _rows(self, shares: Tensor) -> Tensor:
        if not len(self._binary):
            return self._values.clone()
        rows = self._values.new_empty(self._shape).index_copy_(1, self._real, self._values)
        return rows.index_copy_(1, self._binary, self._base.lerp(self._other, shares))

    def relaxed(self) -> Tensor:
        """[n, F], for a gradient."""
        return self._rows(self._shares).requires_grad_()

    def rounded(self) -> np.ndarray:
        """[n, F], with the largest shares made whole."""
        shares = self._shares.view(self._groups, -1)
        top, places = shares.topk(min(self._budget, shares.shape[1]), 1, sorted=False)
        whole = torch.zeros_like(shares).scatter_(1, places, (top > 0).float())
        return self._rows(whole.view_as(self._shares)).cpu().numpy()

    def step(self, gradient: Tensor, size: float, done: float) -> None:
        """`done` is the part of the search that lies behind."""
        gradient = gradient.nan_to_num(0, 0, 0)
        if len(self._real):
            length = size * (1 + math.cos(math.pi * done)) / 2 * (self._high - self._low)
            moved = self._values.addcmul(length, gradient.index_select(1, self._real).sign())
            self._values = moved.clamp_(self._low, self._high)
        if len(self._binary) and self._budget:
            slopes = gradient.index_select(1, self._binary).mul_(self._sign).view(self._groups, -1)
            # In units of the last gradient that the budget could pay for, as for edges.
            paid = slopes.topk(min(self._budget, slopes.shape[1]), 1, sorted=False).values
            unit = paid.masked_fill(paid <= 0, torch.inf).amin(1, keepdim=True)
            shares = self._shares.view_as(slopes)
            steps = slopes.div_(unit).clamp_(-LONGEST_STEP, LONGEST_STEP)
            steps.add_(2 * shares - 1, alpha=COMMITMENT * done**2)
            self._shares = projected(shares.add(steps, alpha=size), self._budget).view_as(
                self._base
            )
