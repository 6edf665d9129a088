"""Greedy randomised block coordinate descent (Geisler et al., 2021)."""

import numpy as np
import torch

from lfr.attacks.base import AttackContext
from lfr.attacks.gradient import Goal, WhiteBoxAttack, block_for, step_work
from lfr.attacks.losses import Loss
from lfr.core.graph import Flips
from lfr.core.settings import EVERY_PROBLEM, Count
from lfr.core.work import Size, VictimWork, Work
from lfr.runtime.progress import bar


class GRBCD(WhiteBoxAttack):
    """Each epoch makes, for good, its part of the budget's flips: those of the steepest gradient.

    The gradient is always taken on a real graph, so nothing is lost in rounding.
    """

    block_size: Count = 20_000  # the pairs that are candidates for insertion at one time
    epochs: Count = 100  # each makes an equal part of the flips
    loss: Loss = "tanh_margin"  # the smooth stand-in for a wrong prediction

    problems = EVERY_PROBLEM

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return self.epochs * step_work(self, self.block_size, size, victim)

    def perturb(self, context: AttackContext) -> Flips:
        if not (budget := self.budget(context.graph)):
            return Flips.of()
        goal = Goal(context, self.loss)
        epochs = min(self.epochs, int(self.budgets(context.graph).max()))
        block = block_for(self, context, self.block_size, goal.focus, "grbcd")
        block.renew()
        for epoch in bar(range(epochs), "GRBCD"):
            edges, weights, shares = block.weighted(context.device)
            harm = goal.remaining(edges, weights)
            (tensor,) = torch.autograd.grad(harm, shares, materialize_grads=True)
            gradient = np.where(block.shares > 0, -np.inf, tensor.nan_to_num().cpu().numpy())
            block.commit(gradient, budget, epoch + 1, epochs)
            block.renew(gradient, budget)
        return block.top(budget)
