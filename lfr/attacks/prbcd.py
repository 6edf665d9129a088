"""PyG's PRBCD (Geisler et al., 2021), against the defended model itself."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from lfr.attacks.base import AttackContext, RelaxedModel
from lfr.attacks.gradient import WhiteBoxAttack, step_work
from lfr.attacks.losses import Loss, harm, typical_margin
from lfr.core.graph import Flips, adjacency_of
from lfr.core.metrics import Metric
from lfr.core.settings import Count, Positive
from lfr.core.work import SERIAL, US, Size, VictimWork, Work
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.randomness import seeded_torch
from lfr.runtime.resources import CPU


def _within_rules(context: AttackContext, victim: RelaxedModel) -> RelaxedModel:
    """PyG draws any pair. One that may not be joined gets no weight, and so no gradient."""

    def logits(edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        pairs = edge_index.T.cpu().numpy()
        allowed = context.may_flip(pairs)
        return victim(edge_index, edge_weight * torch.as_tensor(allowed).to(edge_weight))

    return logits if context.insertable else victim


class PRBCD(WhiteBoxAttack):
    """Gradient ascent on the test nodes' loss, over a changing random block of pairs."""

    block_size: Count = 50_000  # the pairs that are candidates for insertion at one time
    epochs: Count = 100  # steps of ascent
    step_size: Positive = 1000.0  # PyG's `lr`
    #: The smooth stand-in for a wrong prediction.
    loss: Literal["tanh_margin", "prob_margin", "margin", "masked"] = "tanh_margin"

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        sampling = 0.7 * US * (size.edges + self.block_size) * SERIAL
        step = step_work(self, self.block_size, size, victim) + sampling
        return self.epochs * step + 2 * SERIAL  # for the import

    def _loss(self, metric: Metric) -> str | Callable[[Tensor, Tensor, Tensor], Tensor]:
        """PyG's own losses count every node alike, which serves only accuracy."""
        if metric == "accuracy":
            return self.loss
        loss: Loss = "prob_margin" if self.loss == "prob_margin" else "tanh_margin"

        def weighted(logits: Tensor, labels: Tensor, test: Tensor) -> Tensor:
            scale = typical_margin(logits[test].detach(), labels[test])
            return scale * harm(logits[test], labels[test], loss, scale, metric).mean()

        return weighted

    def perturb(self, context: AttackContext) -> Flips:
        from lfr.attacks.pyg_prbcd import ResumingPRBCD  # noqa: PLC0415  It is slow to import.

        graph, budget = context.graph, self.budget(context.graph)
        if not budget:
            return Flips.of()
        edges = graph.edge_index()
        labels, test = torch.tensor(graph.labels), torch.tensor(context.split.test)
        attack = ResumingPRBCD(
            _within_rules(context, context.victim.relaxed()),
            context,
            block_size=max(self.block_size, 4 * budget),
            epochs=self.epochs,
            epochs_resampling=max(1, 4 * self.epochs // 5),
            loss=self._loss(context.problem.metric),
            lr=self.step_size,
        )
        # Only the victim is on the device, so every device draws the same blocks.
        with seeded_torch(context.seed, "prbcd", CPU), reusing_memory():
            perturbed, _ = attack.attack(
                torch.empty(graph.num_nodes, 0), edges, labels, budget, test
            )
        pairs = perturbed[:, perturbed[0] < perturbed[1]].T.cpu().numpy()
        pairs = pairs[context.may_flip(pairs)]
        return Flips.between(graph.adjacency, adjacency_of(pairs, graph.num_nodes))
