from torch import Tensor

from lfr.defenses import Defense
from lfr.training import Step


class Entropy(Defense):
    """Also reward confident predictions, on all nodes."""

    weight: float = 0.2

    def loss(self, step: Step) -> Tensor:
        entropy = -(step.logits.softmax(1) * step.logits.log_softmax(1)).sum(1)
        return step.task_loss + self.weight * entropy.mean()
