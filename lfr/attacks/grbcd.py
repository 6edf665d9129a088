"""Greedy randomised block coordinate descent (Geisler et al., 2021)."""

import numpy as np
import torch

from lfr.attacks.base import Scene
from lfr.attacks.block import Block, largest
from lfr.attacks.gradient import PAIR_BYTES, Goal, GradientAttack
from lfr.attacks.losses import Loss
from lfr.core.graph import Flips
from lfr.core.settings import Count
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator


def _apart(block: Block, ranked: np.ndarray, count: int) -> list[int]:
    """The first that share no end. Several flips at one node would all pay for the same gain."""
    chosen, taken = [], set[int]()
    for place, ends in zip(ranked.tolist(), block.pairs(ranked).tolist(), strict=True):
        if taken.isdisjoint(ends):
            chosen.append(place)
            taken.update(ends)
    return chosen[:count]


class GRBCD(GradientAttack):
    """Each epoch makes, for good, its part of the budget's flips: those of the steepest gradient.

    The gradient is always taken on a real graph, so nothing is lost in rounding.
    """

    block_size: Count = 20_000
    epochs: Count = 100
    loss: Loss = "tanh_margin"

    def memory_needed(self, scene: Scene, model: float) -> float:
        return super().memory_needed(scene, model) + PAIR_BYTES * self.block_size

    def perturb(self, scene: Scene) -> Flips:
        if not (budget := self.budget(scene.graph)):
            return Flips.of()
        goal, epochs = Goal(scene, self.loss), min(self.epochs, budget)
        block = Block(
            scene.graph,
            max(self.block_size, 8 * budget),
            goal.focus,
            generator(scene.seed, "grbcd"),
        )
        block.renew()
        for epoch in bar(range(epochs), "GRBCD"):
            edges, weights, shares = block.weighted(scene.device)
            harm = goal.remaining(edges, weights)
            (gradient,) = torch.autograd.grad(harm, shares, materialize_grads=True)
            slope = np.where(block.shares > 0, -np.inf, gradient.nan_to_num().cpu().numpy())
            count = budget * (epoch + 1) // epochs - int(block.shares.sum())
            block.shares[_apart(block, largest(slope, 20 * count), count)] = 1
            block.renew(slope, budget)
        return block.top(budget)
