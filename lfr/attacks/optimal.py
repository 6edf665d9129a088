"""The worst case itself, for a defense whose certificate knows it."""

import numpy as np
import torch

from lfr.attacks.base import AttackContext
from lfr.attacks.gradient import WhiteBoxAttack
from lfr.attacks.losses import stakes
from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.core.work import MS, SERIAL, Size, VictimWork, Work
from lfr.runtime.progress import bar
from lfr.threats import Mode


class Optimal(WhiteBoxAttack):
    """Turns the right nodes that take the fewest flips, until the budget is spent.

    Without local budgets no attack leaves a lower accuracy, as a flip acts on one node only. With
    them it is greedy, as the nodes compete for the same partners.
    """

    mode: Mode = "evasion"

    needs_edge_gradient = False

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        turned = min(self.budget(size.graph), size.test_nodes)
        return victim.at(size).operator + 2 * MS * turned * SERIAL

    def perturb(self, context: AttackContext) -> Flips:
        proof, problem = context.victim.proof(), context.problem
        if not (proof and (turning := proof.turning())):
            raise Skipped("this attack needs a defense whose worst case is known, as lfr_certified")
        logits = problem.logits(context.victim.logits(Flips.of()))
        labels = torch.as_tensor(problem.labels())
        right = (logits.argmax(1) == labels).numpy()
        nodes, room = context.split.test[right], context.room()
        costs = proof.radii(nodes, context.local_budgets) + 1
        order = np.argsort(
            costs / stakes(logits, labels, problem.metric).numpy()[right], kind="stable"
        )
        made, left = [Flips.of().pairs], self.budget(context.graph)
        for node, cost in zip(bar(nodes[order].tolist(), "turning"), costs[order], strict=True):
            if cost > min(left, room[node]):
                continue
            allowed = room
            if problem.joinable:
                others = np.arange(len(room))
                pairs = np.column_stack([np.full_like(others, node), others])
                allowed = room * context.may_flip(pairs)
                allowed[node] = room[node]
            if (flips := turning(node, allowed)) is not None and len(flips) <= left:
                made.append(flips)
                np.subtract.at(room, flips.ravel(), 1)
                left -= len(flips)
        return Flips(np.concatenate(made))
