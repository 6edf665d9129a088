"""What the attacks that follow a trained model's gradient have in common."""

from abc import ABC
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import AttackContext, RatedAttack
from lfr.attacks.block import Block
from lfr.attacks.collection_block import CollectionBlock
from lfr.attacks.local_block import LocalBlock
from lfr.attacks.losses import Loss, errors, harm, metric_margins, stakes, typical_margin
from lfr.core.graph import Flips
from lfr.core.work import SERIAL, US, Size, VictimWork, Work
from lfr.runtime.randomness import generator
from lfr.threats import Mode, Perturbation

#: The loss sharpens until its scale is this share of the typical margin.
FINAL_SCALE = 0.2
#: `far_reaching` starts at this share, and the other objectives at 1.
FIRST_FAR_SCALE = 0.5
#: What an edge or a candidate takes in a pass with a gradient.
PAIR_BYTES = 500


class WhiteBoxAttack(RatedAttack, ABC):
    """The victim is the defended model, trained on the clean graph. The test labels are known.

    Under `evasion` that model is scored on the perturbed graph; under `poisoning` the defense
    trains afresh on the same flips.
    """

    mode: Mode = "poisoning"
    adaptive: bool = True  # false attacks the undefended backbone, and transfers the flips

    @property
    def victim(self) -> Literal["defended", "undefended"]:
        return "defended" if self.adaptive else "undefended"

    def memory_needed(self, context: AttackContext, model: float) -> float:
        """For its `block_size`, if it has one, and up to eight candidates for each flip."""
        candidates = getattr(self, "block_size", 0) + 8 * self.budget(context.graph)
        return model + PAIR_BYTES * (context.graph.num_edges + candidates)


def step_work(attack: RatedAttack, block_size: int, size: Size, victim: VictimWork) -> Work:
    """Estimate one gradient in the pairs of `block_for`, and the step that follows it."""
    tried = size.with_more(max(block_size, 8 * attack.budget(size.graph)))
    return 1.5 * victim.at(tried).gradient + 0.25 * US * tried.edges * SERIAL


def block_for(
    attack: RatedAttack, context: AttackContext, size: int, focus: np.ndarray, stage: str
) -> Block:
    """With room for at least `size` insertions, and for eight for each flip."""
    graph, rng = context.graph, generator(context.seed, stage)
    size = max(size, 8 * attack.budget(graph))
    if context.problem.attacked_metric != "accuracy":
        focus = _balanced(focus, graph.labels[focus])
    if graph.batch is not None:
        return CollectionBlock(
            graph, size, focus, rng, attack.budgets(graph), context.local_budgets
        )
    if context.local_budgets is None:
        return Block(graph, size, focus, rng, context.may_insert)
    return LocalBlock(graph, size, focus, rng, context.may_insert, context.local_budgets)


def _balanced(nodes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Repeated, so that a uniform draw meets each class equally often."""
    sizes = np.bincount(labels)
    return np.repeat(nodes, sizes.max() // sizes[labels])


def gradients(harm: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Zero for an input that does not matter."""
    followed = [one for one in inputs if one.requires_grad and harm.requires_grad]
    found = iter(torch.autograd.grad(harm, followed, materialize_grads=True) if followed else ())
    return [
        next(found) if followed and one.requires_grad else torch.zeros_like(one) for one in inputs
    ]


class Goal:
    """Lowering the victim's metric on the test items: nodes, pairs or graphs."""

    def __init__(self, context: AttackContext, loss: Loss = "tanh_margin") -> None:
        self._victim, self._loss = context.victim, loss
        self._logits = context.problem.logits
        self._labels = torch.as_tensor(context.problem.labels())
        self._metric = context.problem.attacked_metric
        clean = self._logits(self._victim.logits(Flips.of()))
        self._typical = typical_margin(clean, self._labels)
        right = (self._margins(clean) > 0).any(1).numpy()
        #: The nodes that there is something to gain on.
        self.focus = context.problem.nodes(right if right.any() else ~right)

    def _margins(self, logits: Tensor) -> Tensor:
        return metric_margins(logits, self._labels, self._metric)

    def _harm(self, logits: Tensor, scale: float) -> Tensor:
        return harm(logits, self._labels, self._loss, scale, self._metric)

    def on(self, outputs: Tensor, done: float) -> Tensor:
        """The smooth count of errors, when that part of the search is `done`."""
        return self._harm(self._logits(outputs.cpu()), self._typical * FINAL_SCALE**done).sum()

    def relaxed(self, edge_index: Tensor, edge_weight: Tensor, done: float) -> Tensor:
        return self.on(self._victim.relaxed()(edge_index, edge_weight), done)

    def far_reaching(self, edge_index: Tensor, edge_weight: Tensor, done: float) -> Tensor:
        """An objective for a budget that reaches items of a large margin m.

        The slope of `relaxed` falls exponentially on both sides of 0, so it would rather make a
        wrong item more wrong. This one falls as 1/m, like what an item gives for each flip that it
        needs, and ends just below 0.
        """
        logits = self._logits(self._victim.relaxed()(edge_index, edge_weight).cpu())
        scale = FIRST_FAR_SCALE ** (1 - done) * FINAL_SCALE**done
        margins = self._margins(logits) / (self._typical * scale)
        slope = (5 * margins + 0.75).sigmoid() / (1 + margins.clamp(min=0))
        return -(slope.detach() * margins).mean(1) @ stakes(logits, self._labels, self._metric)

    def remaining(self, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        """Only over the items that are still right: a greedy attack never gives one back."""
        logits = self._logits(self._victim.relaxed()(edge_index, edge_weight).cpu())
        return self._harm(logits, self._typical)[(self._margins(logits) >= 0).any(1)].sum()

    def real(self, flips: Perturbation) -> float:
        """The real model's `errors`, plus a fraction that breaks ties."""
        logits = self._logits(self._victim.logits(flips))
        closeness = -(self._margins(logits) / self._typical).tanh().double().mean()
        return errors(logits, self._labels, self._metric) + float(closeness) / 3
