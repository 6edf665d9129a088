"""Projected gradient ascent (Xu et al., 2019), on a block of pairs that follows the gradient."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from lfr.attacks.base import AttackContext
from lfr.attacks.block import Block
from lfr.attacks.gradient import Goal, WhiteBoxAttack, block_for, gradients, step_work
from lfr.attacks.losses import Loss
from lfr.core.graph import Flips
from lfr.core.settings import EVERY_PROBLEM, Count, Positive, Settings
from lfr.core.work import Size, VictimWork, Work
from lfr.models.reweighting import holding_reweighting
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar

#: A share moves by at most this many steps at once.
LONGEST_STEP = 3
#: How hard shares are pushed towards 0 or 1 at the end. Rounding then loses little.
COMMITMENT = 0.6
#: In the second ascent: the same, and the range by which each pair's gradient is varied.
FIRM_COMMITMENT, JITTER = 2.0, 0.4
#: From this part of the run on, the block is rounded every few epochs, and the best is kept.
ROUNDING_FROM, ROUNDING_EVERY = 0.7, 4
RENEWING_UNTIL = 0.9

#: (edge_index, edge_weight, the part of the run that is done) → what to maximise.
Objective = Callable[[Tensor, Tensor, float], Tensor]


def ascend(
    context: AttackContext,
    block: Block,
    budget: int,
    objective: Objective,
    merit: Callable[[Flips], float],
    epochs: int,
    step_size: float,
    commitment: float = COMMITMENT,
    jitter: float = 0.0,
) -> Flips:
    """The rounding of `block` with the highest `merit`. It resumes from a checkpoint.

    Pairs with equal gradients would share the budget evenly, and rounding would lose it. `jitter`
    tells them apart, by a factor that is fixed for each pair.
    """
    if state := context.checkpoint.load():
        block.resume(state["block"])
    else:
        state = {"epoch": 0, "merit": -np.inf, "flips": []}
        block.renew()
    first = state["epoch"]
    for epoch in bar(range(first, epochs), "PGD", done=first, total=epochs):
        done, (edges, weights, shares) = epoch / epochs, block.weighted(context.device)
        (tensor,) = gradients(objective(edges, weights, done), shares)
        gradient = tensor.nan_to_num(0, 0, 0).cpu().numpy()
        if jitter:
            scattered = block.codes % 65521 * 40503 % 65521 / 65521  # a multiplicative hash
            gradient = gradient * (1 + jitter * (scattered - 0.5)).astype(np.float32)
        # In units of the last gradient that the budget could pay for, so no model needs tuning.
        steps = (gradient / block.unit(gradient, budget)).clip(-LONGEST_STEP, LONGEST_STEP)
        push = commitment * done**2 * (2 * block.shares - 1)
        block.move(block.shares + step_size * (steps + push), budget)
        if (epochs - 1 - epoch) % ROUNDING_EVERY == 0 and (epoch + 1) / epochs > ROUNDING_FROM:
            flips = block.top(budget)
            if (score := merit(flips)) > state["merit"]:
                state |= {"merit": score, "flips": flips.pairs.tolist()}
        if done < RENEWING_UNTIL:
            block.renew(gradient, budget)
        if context.checkpoint.due():
            context.checkpoint.save(state | {"epoch": epoch + 1, "block": block.state()})
    return Flips.of(state["flips"])


class PGD(WhiteBoxAttack):
    """Each candidate flip is made by a share in [0, 1], and the shares sum to the budget.

    Under evasion a second ascent, made for large budgets and tied gradients, competes with the
    first. It holds all edges and `block_size` other pairs, so its memory is linear in the graph.
    """

    block_size: Count = 20_000  # the pairs that are candidates for insertion at one time
    epochs: Count = 100  # steps of ascent
    step_size: Positive = 0.3  # of the candidates' shares
    loss: Loss = "tanh_margin"  # the smooth stand-in for a wrong prediction
    #: Whether gradients pass through the weights that a model gives the edges by its own state.
    through_reweighting: bool = True

    problems = EVERY_PROBLEM

    def identity(self) -> dict[str, Any]:
        return super().identity() | ({"ascents": 2} if self.evasion else {})

    def revision_against(self, defense: Settings | None) -> int:
        return 2 if self.evasion else 1

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return (1 + self.evasion) * self.epochs * step_work(self, self.block_size, size, victim)

    def perturb(self, context: AttackContext) -> Flips:
        if not (budget := self.budget(context.graph)):
            return Flips.of()
        goal = Goal(context, self.loss)
        block = block_for(self, context, self.block_size, goal.focus, "pgd")
        steps = self.epochs, self.step_size
        with holding_reweighting(not self.through_reweighting), reusing_memory():
            flips = ascend(context, block, budget, goal.relaxed, goal.real, *steps)
            if not self.evasion:
                return flips
            second = replace(context, checkpoint=context.checkpoint.child("second"))
            block = block_for(self, context, self.block_size, goal.focus, "far pgd")
            far = ascend(
                second, block, budget, goal.far_reaching, goal.real, *steps, FIRM_COMMITMENT, JITTER
            )
            return max(flips, far, key=goal.real)
