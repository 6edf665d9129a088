"""Meta-PGD (Mujkanovic et al., 2022): PGD on the loss after the victim's own training, unrolled."""

from typing import Literal

import torch
from torch import Tensor

from lfr.attacks.base import AttackContext, RatedAttack
from lfr.attacks.gradient import PAIR_BYTES, block_for, step_work
from lfr.attacks.losses import Loss, errors, harm, typical_margin
from lfr.attacks.pgd import ascend
from lfr.core.graph import Flips
from lfr.core.settings import Count, Positive
from lfr.core.work import Size, VictimWork, Work


class MetaPGD(RatedAttack):
    """A poisoning attack that knows the test labels. It keeps `steps` of training in memory."""

    adaptive: bool = True  # false attacks the undefended backbone, and transfers the flips
    block_size: Count = 10_000  # the pairs that are candidates for insertion at one time
    epochs: Count = 50  # steps of ascent
    steps: Count = 6  # of Adam, for each epoch
    step_size: Positive = 0.6  # of the candidates' shares
    loss: Loss = "tanh_margin"  # the smooth stand-in for a wrong prediction

    @property
    def victim(self) -> Literal["defended", "undefended"]:
        return "defended" if self.adaptive else "undefended"

    def memory_needed(self, context: AttackContext, model: float) -> float:
        pairs = context.graph.num_edges + max(self.block_size, 8 * self.budget(context.graph))
        return model * (1 + self.steps) + PAIR_BYTES * pairs

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        ascent = 2.5 * self.epochs * self.steps * step_work(self, self.block_size, size, victim)
        count = len(victim.candidates)
        return ascent if count == 1 else 2 * ascent + count * victim.at(size).training

    def perturb(self, context: AttackContext) -> Flips:
        graph, test, unrolled = context.graph, context.split.test, context.victim.unrolled
        candidates = context.victim.profile.unrolled_candidates
        if not (budget := self.budget(graph)):
            return Flips.of()
        labels, metric = torch.as_tensor(graph.labels[test]), context.problem.metric
        # A defense that tunes itself flees from flips that are aimed at one of its candidates. So
        # the epochs take them in turn, with more and shorter steps that average over them.
        stretch = 2 if candidates > 1 else 1
        epochs, step_size = stretch * self.epochs, self.step_size / stretch

        def objective(edges: Tensor, weights: Tensor, done: float) -> Tensor:
            # New initial weights in each epoch, so that the flips harm any run of the training.
            logits = unrolled(edges, weights, self.steps, round(done * epochs)).cpu()[test]
            scale = typical_margin(logits.detach(), labels)
            return harm(logits, labels, self.loss, scale, metric).sum()

        def merit(flips: Flips) -> float:
            edges = graph.flip(flips).edge_index().to(context.device)
            weights = torch.ones_like(edges[0]).float()
            draws = range(epochs, epochs + candidates)
            trained = (unrolled(edges, weights, self.steps, draw).detach() for draw in draws)
            return min(errors(logits.cpu()[test], labels, metric) for logits in trained)

        block = block_for(self, context, self.block_size, context.split.train, "meta pgd")
        return ascend(context, block, budget, objective, merit, epochs, step_size)
