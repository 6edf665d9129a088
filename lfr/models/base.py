"""What a backbone is: its settings, and the network they build."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from lfr.core.graph import Graph
from lfr.core.settings import EVERY_PROBLEM, Count, NonNegative, Positive
from lfr.core.spaces import Tunable
from lfr.core.work import ARITHMETIC, MS, NS, SERIAL, EpochRates, ModelWork, Size
from lfr.models.layers import Drop, Features, Initializer, Linear, Rule, no_dropout
from lfr.models.propagation import Propagation

DropoutRate = Annotated[float, Field(ge=0, lt=1)]


class Network(nn.Module, ABC):
    """A pass is cut in two at its first dropout, so validation and training share the first part.

    The first module that a network registers is its first layer.
    """

    #: How many of the propagations are in `stem`. A network that says so promises to mix rows in
    #: no other way, and to pass skip connections through `propagate.narrowed`; it then trains on
    #: only the rows that its loss depends on.
    stem_hops: int | None = None
    #: Whether `head` looks at all rows of the stem, and narrows them by itself.
    whole_stem: ClassVar[bool] = False
    #: [N], on a collection: each node's graph. A network that picks among nodes does so in each.
    batch: Tensor | None = None
    #: For noise other than dropout. A trainer seeds it, so that a resumed run draws the same.
    noise_rng: np.random.Generator

    def __init_subclass__(cls) -> None:
        if {"stem", "head"} & vars(cls).keys() and "stem_hops" not in vars(cls):
            cls.stem_hops = None  # the promise was made for other code

    @abstractmethod
    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        """Everything before the first dropout: [B, N, ·]."""

    @abstractmethod
    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        """The rest: logits [B, N, C]."""

    def forward(self, x: Features, propagate: Propagation, drop: Drop = no_dropout) -> Tensor:
        return propagate.finished(self.head(self.stem(x, propagate), propagate, drop))

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        """The last hidden layer [B, N, H], without dropout. None if it has none to show."""
        return None

    def without_ties(self) -> AbstractContextManager[None]:
        """While it lasts, the network makes no choice among nodes that rounding could turn."""
        return nullcontext()

    def further_loss(
        self, propagate: Propagation, loss: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        """A term from the latest training pass. `loss` is the objective's, on all rows' logits."""
        return None

    def first_layer(self) -> list[nn.Parameter]:
        owners = (list(module.parameters(recurse=False)) for module in self.modules())
        return next(parameters for parameters in owners if parameters)


class LayeredNetwork(Network, ABC):
    """`depth` layers that each aggregate once, with ReLU and dropout between them."""

    depth: int

    @abstractmethod
    def layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor: ...

    def activated_layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        return self.layer(h, propagate, hop).relu()

    def _step(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        return (self.layer if hop == self.depth - 1 else self.activated_layer)(h, propagate, hop)

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return self._step(x, propagate, 0)

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        for hop in range(1, self.depth):
            h = self._step(drop(h), propagate, hop)
        return h

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        h = None
        for hop in range(self.depth - 1):
            h = self.activated_layer(x if h is None else h, propagate, hop)
        return h


class Backbone(Tunable, ABC):
    """A network's settings, and how it is trained.

    Attributes:
        layers: How many, the output layer included.
        hidden: The width of each but the last.
        dropout: The share of the hidden units that each training step drops.
        lr: Adam's learning rate.
        weight_decay: Adam's.
        epochs: Steps on the whole graph. The one with the best validation score is kept.
    """

    layers: Count = 2
    hidden: Count = 128
    dropout: DropoutRate = 0.5
    lr: Positive = 0.01
    weight_decay: NonNegative = 5e-4
    epochs: Count = 200

    #: The weight of the self-loops that are added before normalising.
    self_loops: ClassVar[float] = 1.0
    #: Whether several replicas can train as one stacked model.
    stackable: ClassVar[bool] = True
    #: Whether it marks weights with `reweighting`.
    reweighs: ClassVar[bool] = False
    #: About so many tensors of a hidden layer's size are held for each one in a training step.
    activations_held: ClassVar[float] = 8
    #: These are for a model that has none of the built-in ones' fast paths.
    epoch_rates: ClassVar[EpochRates] = EpochRates(layer=1, feature=15, node=15, edge=5, hop=10)
    problems = EVERY_PROBLEM

    @property
    def hops(self) -> int:
        """How often one pass calls the propagation operator."""
        return self.layers

    @property
    def receptive_field(self) -> int | None:
        """The hops around a node that its logits depend on, or None for the whole graph.

        Normalising by degrees reads one hop further than the last propagation.
        """
        return self.hops + 1 if self.hops else 0

    def without_node_classes(self) -> Self:
        """Itself, for a problem in which its outputs are not each node's logits."""
        return self

    def propagated_width(self, outputs: int) -> int:
        """The width of what a pass propagates."""
        return self.hidden if "hidden" in self.effective() else outputs

    def memory_needed(self, graph: Graph) -> float:
        """Roughly the bytes that a training takes at its peak."""
        hidden = self.propagated_width(graph.num_classes)
        per_node = (
            self.activations_held * max(1, self.layers - 1) * hidden
            + 4 * self.hops * graph.num_classes
        )
        floats = graph.num_nodes * per_node + 8 * graph.num_features * hidden
        return 4 * floats + 40 * graph.features.nnz + 150 * graph.num_edges

    def estimate_time(self, size: Size) -> ModelWork:
        """Estimate its time without a defense."""
        rates, width, x = self.epoch_rates, self.propagated_width(size.outputs), size.graph.features
        rows = 1 if self.hops else 0.3  # without hops, only the labelled nodes are computed
        hidden = width * (rates.node * size.nodes * (1 + width / 256) + rates.edge * size.edges)
        ns = rows * x.nnz * (rates.feature + 0.07 * width) + 1.5 * x.shape[1] * width
        ns += max(1, self.layers - 1) * hidden
        ns += (rates.hop * self.hops + 1) * (size.nodes + size.edges) * size.outputs
        ns += 25 * size.trained_pairs * size.outputs
        epoch = rates.layer * MS * max(self.layers, self.hops) * SERIAL + ns * NS * ARITHMETIC
        return ModelWork(self.epochs, epoch, gradient=epoch, operator=2 * epoch)

    @abstractmethod
    def build(self, features: int, classes: int, init: Initializer) -> Network: ...


def convolve(layer: Linear, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
    """Â h W + b."""
    return propagate.transformed(h, layer.weight, hop) + layer.bias


def activation(layer: Linear, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
    """ReLU(Â h W + b)."""
    return propagate.activated(propagate.transformed(h, layer.weight, hop), layer.bias)


def layer_stack(sizes: list[int], init: Initializer, rule: Rule = "glorot") -> list[Linear]:
    return [Linear(inputs, outputs, init, rule) for inputs, outputs in pairwise(sizes)]
