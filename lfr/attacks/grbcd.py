"""Greedy randomised block coordinate descent (Geisler et al., 2021)."""

import numpy as np
import torch

from lfr.attacks.base import Scene
from lfr.attacks.gradient import Goal, GradientAttack, block_for
from lfr.attacks.losses import Loss
from lfr.core.graph import Flips
from lfr.core.settings import EVERY_PROBLEM, Count
from lfr.runtime.progress import bar


class GRBCD(GradientAttack):
    """Each epoch makes, for good, its part of the budget's flips: those of the steepest gradient.

    The gradient is always taken on a real graph, so nothing is lost in rounding.
    """

    block_size: Count = 20_000
    epochs: Count = 100
    loss: Loss = "tanh_margin"

    problems = EVERY_PROBLEM

    def perturb(self, scene: Scene) -> Flips:
        if not (budget := self.budget(scene.graph)):
            return Flips.of()
        goal, epochs = (
            Goal(scene, self.loss),
            min(self.epochs, int(self.budgets(scene.graph).max())),
        )
        block = block_for(self, scene, self.block_size, goal.focus, "grbcd")
        block.renew()
        for epoch in bar(range(epochs), "GRBCD"):
            edges, weights, shares = block.weighted(scene.device)
            harm = goal.remaining(edges, weights)
            (gradient,) = torch.autograd.grad(harm, shares, materialize_grads=True)
            slope = np.where(block.shares > 0, -np.inf, gradient.nan_to_num().cpu().numpy())
            block.commit(slope, budget, epoch + 1, epochs)
            block.renew(slope, budget)
        return block.top(budget)
