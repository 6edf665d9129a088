"""GCN-LFR (Chang et al., 2021)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from lfr.core.caveats import Caveat
from lfr.core.errors import Skipped
from lfr.core.graph import Graph
from lfr.core.settings import EVERY_PROBLEM, Auto, Count, Fraction
from lfr.core.work import ARITHMETIC, MS, NOTHING, NS, SERIAL, ModelWork, Size, eigh_work
from lfr.defenses.bands import (
    BandPropagation,
    CollectionPropagation,
    PolynomialPropagation,
    kept_bytes,
)
from lfr.defenses.base import Defense, PlainRelaxation, Relaxation
from lfr.defenses.traits import Inputs, Limits, Training, Traits, UnderAttack
from lfr.models import Backbone
from lfr.models.base import Network
from lfr.models.layers import Features, Initializer
from lfr.models.propagation import Propagation, RowSubsetOperator
from lfr.numerics.dense import DenseMatrix
from lfr.numerics.rows import Rows
from lfr.runtime.randomness import generator
from lfr.spectrum.basis import Basis, component_count
from lfr.spectrum.solve import lowest_eigenpairs, solver_memory
from lfr.spectrum.source import UPDATE_MARGIN, Spectrum, dense_rows, spectrum_memory, tier
from lfr.training import Channel, Fit, Task, replay, train

Percent = Annotated[float, Field(gt=0, le=100)]
POLYNOMIAL_BYTES = 1500  # for each node
ENTRY_BYTES = 60  # for each entry of a collection's sparse U


class SpectralPropagation(BandPropagation):
    """U diag(f) Uᵀ h for U [B, N, k], with one learned f per hop, or with f = 1."""

    divisible = True

    def __init__(
        self, vectors: Tensor, hops: int, init: Initializer | None, spatial: Propagation
    ) -> None:
        super().__init__(vectors.shape[2], hops, init, spatial)
        self._vectors = DenseMatrix(vectors)
        self._projected: DenseMatrix | None = None

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        return self._vectors @ self._filtered(self._vectors.transposed_times(h), hop)

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """As (UᵀX) W, when X has fewer columns than rows."""
        if not isinstance(h, Features) or weight.shape[1] > self._vectors.values.shape[1]:
            return super().transformed(h, weight, hop)
        if self._projected is None:
            self._projected = DenseMatrix(h.projected(self._vectors.values))
        return self._vectors @ self._filtered(self._projected @ weight, hop)

    def between(self, outputs: Rows, inputs: Rows) -> RowSubsetOperator:
        onto = self._vectors.at(outputs)
        return RowSubsetOperator(
            lambda h, hop, _: onto @ self._filtered(self._vectors.transposed_times(h), hop),
            onto.values.shape[2] * (len(inputs) + len(outputs)),
        )

    def _filtered(self, coefficients: Tensor, hop: int) -> Tensor:
        return coefficients * self.filters[hop] if self.filters else coefficients


def _share_biases(source: Network, target: Network) -> None:
    for theirs, ours in zip(source.modules(), target.modules(), strict=True):
        if isinstance(getattr(theirs, "bias", None), nn.Parameter):
            ours.bias = theirs.bias


class LFR(Defense):
    """Co-train the backbone with a copy that sees `d` % of the frequencies."""

    d: Percent | Auto = "auto"
    alpha: Fraction = 0.5  # the chance that an epoch trains the low-frequency channel
    training: Literal["alternating", "joint"] = "alternating"  # one channel an epoch, or both
    share: bool = True  # false is NoShare: the channels have only their biases in common
    band: Literal["low", "high", "random", "all"] = "low"  # which frequencies
    filter: Literal["learned", "fixed"] = "learned"  # a gain for each of them, or 1
    #: The channel that predicts. `main` is the paper's, and `both` the mean of their probabilities.
    predict: Literal["main", "low", "both"] = "main"
    #: `polynomial` is this project's approximation of the band, for graphs too large to decompose.
    basis: Literal["eigen", "polynomial"] = "eigen"
    order: Count = 16  # the polynomial's degree

    grid: ClassVar[dict[str, Any]] = {"d": tuple(map(float, range(5, 51, 5)))}
    problems = EVERY_PROBLEM

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        per_vector = self.predict != "main" and self.basis == "eigen" and self.filter == "learned"
        reason = "the low channel has a gain for each eigenvector of the graph that it trained on"
        return Traits(
            inputs=Inputs(ignores_features=True),
            training=Training(stackable=True, switches=("lfr_adjacency", "lfr_init")),
            under_attack=UnderAttack(grid_in_relaxation=False),
            limits=Limits(
                needs_all_nodes=reason if per_vector else "",
                cheaper="defense.basis=polynomial needs no eigenvectors"
                if self.basis == "eigen"
                else "",
            ),
        )

    @model_validator(mode="after")
    def _polynomial_is_low(self) -> Self:
        if self.basis == "polynomial" and self.band != "low":
            raise ValueError("basis=polynomial has only band=low. Use basis=eigen for the others")
        return self

    def effective(self) -> dict[str, Any]:
        unused = {"alpha": self.training == "joint", "d": self.band == "all"}
        unused["order"] = self.basis == "eigen"
        return self.model_dump(mode="json", exclude={name for name in unused if unused[name]})

    def receptive_field(self, backbone: Backbone) -> int | None:
        return backbone.receptive_field if self.predict == "main" else None

    @property
    def keeps_direction(self) -> bool:
        return self.predict == "main"

    def approximations(self) -> list[Caveat]:
        return [Caveat("polynomial")] if self.basis == "polynomial" else []

    def check(self, graph: Graph) -> None:
        if self.basis == "polynomial" and graph.batch is not None:
            raise Skipped("a collection's graphs each have their own band. Use defense.basis=eigen")

    def memory(self, graph: Graph, targeted: bool) -> float:
        if self.basis == "polynomial":
            return POLYNOMIAL_BYTES * (graph.num_nodes + graph.num_edges / 10) + kept_bytes(graph)
        percent = float(self.d) if self.band == "low" else 100
        if graph.batch is not None:
            sizes = np.bincount(graph.batch).astype(float)
            return (
                solver_memory(*[int(sizes.max())] * 2) + ENTRY_BYTES * percent / 100 * sizes @ sizes
            )
        return spectrum_memory(graph, component_count(graph.num_nodes, percent), updated=targeted)

    def estimate_time(self, backbone: Backbone, size: Size) -> ModelWork:
        plain, nodes, update = backbone.estimate_time(size), size.nodes, NOTHING
        width = backbone.propagated_width(size.outputs) * max(1, backbone.hops - 1) ** 0.5
        if self.basis == "polynomial":
            product = 0.5 * NS * (3 * nodes + size.edges) * width * ARITHMETIC
            band = self.order * (0.2 * MS * SERIAL + product)
        elif size.graph.batch is not None:
            band, plain = plain.epoch, plain.plus(operator=0.1 * MS * nodes * SERIAL)
        else:
            count = self._band_size(nodes)
            band = nodes * count * (1.5 + 0.06 * width) * NS * ARITHMETIC
            rows = min(1.3 * count + 300, nodes)
            update = 1.4 * eigh_work(rows) + 0.06 * NS * nodes * rows**2 * ARITHMETIC
        second = plain.epoch + band if self.training == "joint" else self.alpha * band
        return plain.plus(epoch=second, update=update)

    def stored_spectrum(self, graph: Graph, targeted: bool) -> Spectrum | None:
        if self.basis == "polynomial" or graph.batch is not None:
            return None
        return Spectrum("count", stored_count(self, graph.num_nodes, near=targeted))

    def dense_rows(self, graph: Graph, targeted: bool) -> int:
        if self.basis == "polynomial":
            return 0
        return dense_rows(graph, stored_count(self, graph.num_nodes, near=targeted))

    def _band_size(self, nodes: int) -> int:
        return nodes if self.band == "all" else component_count(nodes, float(self.d))

    def _in_band(self, lowest: Callable[[int], Basis], size: int, seed: int) -> Tensor:
        count = self._band_size(size)
        if self.band == "low":
            return lowest(count).vectors
        vectors = lowest(size).vectors
        if self.band == "random":
            return vectors[:, sorted(generator(seed, "band").permutation(size)[:count])]
        return vectors[:, -count:]

    def _vectors(self, task: Task, graph: Graph) -> Tensor:
        return self._in_band(partial(task.spectra.lowest, graph), graph.num_nodes, task.seed)

    def _second_operator(self, task: Task, spatial: Propagation) -> Propagation:
        init = task.initializer("filter") if self.filter == "learned" else None
        if self.basis == "polynomial":
            return PolynomialPropagation(task, float(self.d), self.order, init, spatial)
        if task.graphs[0].batch is not None:

            def vectors_of(part: sp.csr_array) -> Tensor:
                return self._in_band(partial(lowest_eigenpairs, part), part.shape[0], task.seed)

            return CollectionPropagation(task, vectors_of, init, spatial)
        bases = [self._vectors(task, graph) for graph in task.graphs]
        vectors = bases[0][None] if len(bases) == 1 else torch.stack(bases)
        return SpectralPropagation(vectors, task.backbone.hops, init, spatial)

    def propagation(self, task: Task) -> Propagation:
        return task.propagation(weights=task.protocol.lfr_adjacency)

    def relaxation(self, task: Task, fit: Fit) -> Relaxation:
        return PlainRelaxation(task, task.protocol.lfr_adjacency)

    def fit(self, task: Task) -> Fit:
        fan_out = task.protocol.lfr_init == "fan_out"
        network = twin = task.network(fan_out=fan_out)
        if not self.share:
            twin = task.network("second channel", fan_out=fan_out)
            _share_biases(network, twin)
        main = Channel(network, self.propagation(task))
        channels = [main, Channel(twin, self._second_operator(task, main.propagation))]
        low = generator(task.seed, "turns").random(task.backbone.epochs) < self.alpha

        def schedule(epoch: int) -> list[Channel]:
            return channels if self.training == "joint" else [channels[int(low[epoch])]]

        if self.predict == "main":
            return replay.through_propagation(train(task, channels, schedule, loss=self.loss), task)
        if self.predict == "both" and task.learning:
            raise Skipped("predict=both averages the probabilities of nodes' classes")
        fit = train(replace(task, keep_best_weights=True), channels, schedule, loss=self.loss)
        return self._with_second_channel(fit, channels[1], task)

    @torch.no_grad()
    def _with_second_channel(self, fit: Fit, second: Channel, task: Task) -> Fit:
        """At the main channel's best epoch, so that all three predictions are of one training."""
        logits = second(Features(task.graphs[0].features, len(task.graphs), task.device)).cpu()
        if self.predict == "both":
            logits = torch.logaddexp(fit.logits.log_softmax(2), logits.log_softmax(2))
        return replace(fit, logits=logits, val_accuracy=task.validation_score(logits))


def stored_count(defense: LFR, nodes: int, *, near: bool) -> int:
    """The eigenpairs that are computed for it. `near`: other graphs' will be updated from them."""
    count = component_count(nodes, float(defense.d) if defense.band == "low" else 100)
    return tier(nodes, UPDATE_MARGIN * count if near else count)
