"""The training loop's twin, whose result can be differentiated in the graph."""

from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call

from lfr.models.base import Network
from lfr.models.layers import Features
from lfr.models.propagation import Propagation
from lfr.training.step import Loss, Step
from lfr.training.task import Channel, Task

BETAS = 0.9, 0.999
#: Adam's 1e-8 would let the weights that hardly matter dominate the meta-gradient.
EPSILON = 1e-4


def unrolled(
    task: Task,
    network: Network,
    x: Features,
    propagation: Propagation,
    steps: int,
    own: Loss = lambda step: step.task_loss,
) -> Tensor:
    """Logits [N, C] after `steps` of Adam without dropout. Its step sizes count as constants."""
    backbone, objective = task.backbone, task.objective()
    channel = Channel(network, propagation)
    weights: dict[str, Tensor] = dict(network.named_parameters())
    means, squares = ({name: torch.zeros_like(w) for name, w in weights.items()} for _ in BETAS)
    for step in range(1, steps + 1):
        logits = functional_call(network, weights, (x, propagation))
        loss = objective.loss(objective.readout(objective.rows["train"].take(logits), "train"))
        loss = own(Step(loss, partial(torch.select, logits, 0, 0), channel, task, step - 1))
        gradients = torch.autograd.grad(
            loss, [*weights.values()], create_graph=True, materialize_grads=True
        )
        for (name, weight), gradient in zip([*weights.items()], gradients, strict=True):
            decayed = gradient.add(weight, alpha=backbone.weight_decay)
            means[name] = means[name].lerp(decayed, 1 - BETAS[0])
            squares[name] = squares[name].lerp(decayed.detach().square(), 1 - BETAS[1])
            size = (squares[name] / (1 - BETAS[1] ** step) + EPSILON**2).rsqrt()
            weights[name] = weight.addcmul(
                means[name], size, value=-backbone.lr / (1 - BETAS[0] ** step)
            )
    return functional_call(network, weights, (x, propagation))[0]
