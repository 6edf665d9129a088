"""GCN-LFR (Chang et al., 2021)."""

from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from lfr.core.graph import Graph
from lfr.core.settings import Auto, Fraction
from lfr.defenses.base import Defense, Relaxation, relaxed
from lfr.models.base import Network
from lfr.models.layers import Features, Initializer
from lfr.models.propagation import Adjacency, Part, Propagation
from lfr.numerics.dense import DenseMatrix
from lfr.numerics.rows import Rows
from lfr.runtime.randomness import generator
from lfr.spectrum.basis import component_count
from lfr.spectrum.source import spectrum_memory
from lfr.training import Channel, Fit, Task, train

Percent = Annotated[float, Field(gt=0, le=100)]


class SpectralPropagation(Propagation):
    """U diag(f) Uᵀ h for U [B, N, k], with one learned f per hop, or with f = 1."""

    divisible = True
    replaces_aggregation = True

    def __init__(
        self, vectors: Tensor, hops: int, init: Initializer | None, spatial: Propagation
    ) -> None:
        super().__init__()
        self._vectors = DenseMatrix(vectors)
        self._projected: DenseMatrix | None = None
        self._spatial = spatial
        self.filters = nn.ParameterList(
            [init.uniform(0.9, 1.1, vectors.shape[2], 1) for _ in range(hops)] if init else []
        )

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        return self._vectors @ self._filtered(self._vectors.transposed_times(h), hop)

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """As (UᵀX) W, when X has fewer columns than rows."""
        if not isinstance(h, Features) or weight.shape[1] > self._vectors.values.shape[1]:
            return super().transformed(h, weight, hop)
        if self._projected is None:
            self._projected = DenseMatrix(h.projected(self._vectors.values))
        return self._vectors @ self._filtered(self._projected @ weight, hop)

    def part(self, outputs: Rows, inputs: Rows) -> Part:
        onto = self._vectors.at(outputs)
        return Part(
            lambda h, hop, _: onto @ self._filtered(self._vectors.transposed_times(h), hop),
            onto.values.shape[2] * (len(inputs) + len(outputs)),
        )

    def _filtered(self, coefficients: Tensor, hop: int) -> Tensor:
        return coefficients * self.filters[hop] if self.filters else coefficients

    def adjacency(self) -> Adjacency:
        return self._spatial.adjacency()  # pooled levels have no spectrum of their own

    def first_layer(self) -> list[nn.Parameter]:
        return list(self.filters)[:1]


def _share_biases(source: Network, target: Network) -> None:
    for theirs, ours in zip(source.modules(), target.modules(), strict=True):
        if isinstance(getattr(theirs, "bias", None), nn.Parameter):
            ours.bias = theirs.bias


class LFR(Defense):
    """Co-train the backbone with a copy that sees `d` % of the frequencies; predict without it."""

    d: Percent | Auto = "auto"
    alpha: Fraction = 0.5  # the chance that an epoch trains the low-frequency channel
    training: Literal["alternating", "joint"] = "alternating"
    share: bool = True  # false is NoShare: the channels have only their biases in common
    band: Literal["low", "high", "random", "all"] = "low"
    filter: Literal["learned", "fixed"] = "learned"

    grid: ClassVar[dict[str, Any]] = {"d": tuple(map(float, range(5, 51, 5)))}
    switches = ("lfr_adjacency", "lfr_init")
    stackable = True
    predicts_by_propagation = True
    growth = 2

    def effective(self) -> dict[str, Any]:
        unused = {"alpha": self.training == "joint", "d": self.band == "all"}
        return self.model_dump(mode="json", exclude={name for name in unused if unused[name]})

    def memory(self, graph: Graph, targeted: bool) -> float:
        percent = float(self.d) if self.band == "low" else 100
        return spectrum_memory(graph, component_count(graph.num_nodes, percent), updated=targeted)

    def _vectors(self, task: Task, graph: Graph) -> Tensor:
        size = graph.num_nodes
        count = size if self.band == "all" else component_count(size, float(self.d))
        if self.band == "low":
            return task.spectra.lowest(graph, count).vectors
        vectors = task.spectra.lowest(graph, size).vectors
        if self.band == "random":
            return vectors[:, sorted(generator(task.seed, "band").permutation(size)[:count])]
        return vectors[:, -count:]

    def propagation(self, task: Task) -> Propagation:
        return task.propagation(weights=task.protocol.lfr_adjacency)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        return lambda graph: relaxed(task, graph.adjacency(), task.protocol.lfr_adjacency)

    def fit(self, task: Task) -> Fit:
        fan_out = task.protocol.lfr_init == "fan_out"
        network = twin = task.network(fan_out=fan_out)
        if not self.share:
            twin = task.network("second channel", fan_out=fan_out)
            _share_biases(network, twin)
        main = Channel(network, self.propagation(task))
        bases = [self._vectors(task, graph) for graph in task.graphs]
        spectral = SpectralPropagation(
            bases[0][None] if len(bases) == 1 else torch.stack(bases),
            task.backbone.hops,
            task.initializer("filter") if self.filter == "learned" else None,
            main.propagation,
        )
        channels = [main, Channel(twin, spectral)]
        if self.training == "joint":
            return train(task, channels)
        low = generator(task.seed, "turns").random(task.backbone.epochs) < self.alpha
        return train(task, channels, lambda epoch: [channels[int(low[epoch])]])
