"""The linear model that Nettack and Mettack attack in place of the victim."""

import numpy as np
from torch import Tensor

from lfr.attacks.base import AttackContext
from lfr.core.graph import Graph
from lfr.core.work import SERIAL, Size, Work
from lfr.models import GCN
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, Linear
from lfr.models.propagation import Propagation
from lfr.problems.node import NodeInstance
from lfr.training import Channel, train

HIDDEN = 16


class _Network(Network):
    def __init__(self, features: int, classes: int, init: Initializer) -> None:
        super().__init__()
        self.first = Linear(features, HIDDEN, init, bias=False)
        self.second = Linear(HIDDEN, classes, init, bias=False)

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return propagate(propagate(x @ (self.first.weight @ self.second.weight), 0, x), 1, x)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        return h


class _Linearised(Backbone):
    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return _Network(features, classes, init)


def surrogate_work(size: Size) -> Work:
    return GCN(hidden=HIDDEN).estimate_time(size).training.sum() * SERIAL


class Surrogate:
    """Â² X W₁ W₂, trained on the clean graph and kept at its best validation epoch.

    It always trains on the CPU, so that every device attacks the same weights.
    """

    def __init__(self, context: AttackContext) -> None:
        whole = NodeInstance(context.graph, context.split, context.problem.metric)  # new nodes too
        task = whole.task(_Linearised(), seed=context.seed, keep_best_weights=True)
        fit = train(task, [Channel(task.network("surrogate"), task.propagation())])
        first, second = (p[0].detach().cpu().numpy() for p in fit.channel.parameters())
        self.first: np.ndarray = first  # W₁ [F, 16]
        self.second: np.ndarray = second  # W₂ [16, C]
        self.predictions: np.ndarray = fit.predictions[0]  # [N]

    def unpropagated(self, graph: Graph) -> np.ndarray:
        """Z = X W₁ W₂ [N, C], in float64."""
        return graph.features @ (self.first.astype(np.float64) @ self.second)
