"""RUNG (Hou et al., 2024): smoothing in which an edge counts less, the more its ends differ."""

from typing import Literal

from torch import Tensor

from lfr.core.settings import Count, NonNegative, Positive
from lfr.core.work import EpochRates
from lfr.models.aggregating import AggregatingBackbone, AggregatingNetwork
from lfr.models.appnp import DecoupledNetwork, Perceptron, as_stem
from lfr.models.base import Network
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation
from lfr.models.reweighting import reweighting
from lfr.models.weighted import WeightedGraph

SMOOTHING = 0.01  # under the root, where the distance has no gradient at 0


class RUNGNetwork(DecoupledNetwork, AggregatingNetwork):
    def __init__(self, features: int, classes: int, settings: "RUNG", init: Initializer) -> None:
        super().__init__()
        self.mlp, self._settings = Perceptron(features, classes, settings, init), settings

    def prepare(self, graph: WeightedGraph) -> tuple[WeightedGraph, Tensor]:
        """The graph, and d^-½ [N, 1] with self-loops."""
        return graph, (graph.matrix.pattern.row_sums(graph.matrix.values) + 1).rsqrt()[:, None]

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return self.mlp.projected(as_stem(x), no_dropout)

    def _step(self, f: Tensor, start: Tensor, graph: WeightedGraph, scale: Tensor) -> Tensor:
        matrix, pattern, anchor = graph.matrix, graph.matrix.pattern, self._settings.anchor
        scaled = f * scale
        # Training takes the weights as constants, as the authors' does. An attacker need not.
        ends = reweighting(scaled) if matrix.values.requires_grad else scaled.detach()
        gaps = ends.index_select(0, pattern.rows) - ends.index_select(0, pattern.columns)
        apart = gaps.square().sum(1)
        if self._settings.under_root == "distance":
            apart = (apart + 1e-12).sqrt()
        trust = ((apart + SMOOTHING).rsqrt() - 1 / self._settings.gamma).relu() / 2
        weights = trust * matrix.values
        total = pattern.row_sums(weights)[:, None] * scale.square()
        return (scale * (matrix.with_values(weights) @ scaled) + anchor * start) / (total + anchor)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        f = start = self.mlp.rest(h, drop)
        prepared = self.prepared(propagate)
        teleport = self._settings.anchor / (1 + self._settings.anchor)
        for hop in range(self._settings.steps):
            if prepared:
                f = self._step(f[0], start[0], *prepared)[None]
            else:
                f = propagate(f, hop, f).lerp(start, teleport)
        return f


class RUNG(AggregatingBackbone):
    """F_i ← (Σ_j W_ij Â_ij F_j + λ F⁰_i) / (Σ_j W_ij A_ij / d_i + λ), from F⁰ = MLP(X).

    W_ij = max(0, 1 / 2y_ij − 1 / 2γ), where y_ij is the root of the distance ‖F_i/√d_i − F_j/√d_j‖,
    or of its square. The authors have released both, the second with γ = 36.
    """

    hidden: Count = 64
    lr: Positive = 0.05
    weight_decay: NonNegative = 5e-3  # it validates better than the released 5e-4
    epochs: Count = 300
    steps: Count = 10  # of smoothing
    anchor: Positive = 1 / 9  # λ
    gamma: Positive = 6.0  # an edge whose ends differ by more has no weight
    under_root: Literal["distance", "square"] = "distance"

    version = 2
    reweighs = True
    epoch_rates = EpochRates(layer=0.7, feature=17, node=7, edge=1.6, hop=17)

    @property
    def hops(self) -> int:
        return self.steps

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return RUNGNetwork(features, classes, self, init)
