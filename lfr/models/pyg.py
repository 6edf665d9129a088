"""Any PyG model as a backbone, with its code unchanged.

The model keeps its own aggregation, and is handed the defense's graph. An operator that is no
graph can stand in only where the aggregation is N(A + I) h anyway, as in `GCNConv`. LFR's
low-frequency channel is the one exception: it takes the place of any aggregation.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lfr.core.errors import Unsupported
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation, SparsePropagation, WeightedEdges
from lfr.modules.attributes import of_edges, pyg_data
from lfr.modules.runner import Contract, ModuleRunner
from lfr.runtime.randomness import generator, seeded_torch
from lfr.runtime.resources import CPU

_SAMPLE_NODES = 12


def _runner(model: nn.Module, features: int, classes: int) -> ModuleRunner:
    """Its sample is a small path. The first run, on that, also settles lazy layers."""
    x = torch.as_tensor(generator(0, "sample").random((_SAMPLE_NODES, features), "f4"))
    steps = torch.arange(_SAMPLE_NODES).unfold(0, 2, 1).T
    sample = pyg_data(x=x, edge_index=torch.cat([steps, steps.flip(0)], 1))
    runner = ModuleRunner(model, sample, Contract(widths=[classes]))
    runner.tried(sample)
    return runner


class PyGNetwork(Network):
    def __init__(self, runner: ModuleRunner, seed: int) -> None:
        super().__init__()
        self.model = runner.model
        self.runner = runner
        self._next_seed = seed

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        self._features = x
        return x.dense

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_features"}

    def without_graph(self, x: Tensor) -> Any:
        """The `Data` for a pass in which an operator does the aggregating."""
        return pyg_data(x=x, edge_index=x.new_zeros(2, 0, dtype=torch.int64))

    def on_graph(self, x: Tensor, graph: WeightedEdges) -> tuple[Any, Tensor]:
        """The `Data` for a pass on the defense's graph, and that graph's weight for each edge."""
        return pyg_data(x=x, edge_index=graph[0]), graph[1]

    def accepts_operators(self) -> bool:
        """Whether a symmetric operator can stand for its graph."""
        return self.runner.is_convolution

    def _through(self, propagate: Propagation, x: Tensor) -> Tensor:
        hops = itertools.count()

        def mix(messages: Tensor, layer_input: Any) -> Tensor:
            hop, seen = next(hops), messages[None]
            if isinstance(layer_input, Tensor) and layer_input.shape[:1] == x.shape[:1]:
                seen = layer_input.flatten(1).float()[None]
            first = not hop and seen.shape[1:] == x.shape
            return propagate(messages[None], hop, self._features if first else seen)[0]

        return self.runner.mixed(self.without_graph(x), mix)

    def _logits(self, x: Tensor, propagate: Propagation) -> Tensor:
        runner, graph = self.runner, propagate.weighted_edges()
        is_sparse = isinstance(propagate, SparsePropagation)
        if graph and isinstance(propagate, SparsePropagation) and not propagate.weighs_edges:
            return runner(self.on_graph(x, graph)[0])
        # An operator is quicker than the graph behind it, but loses the edges' attributes.
        needs_graph = graph and of_edges(runner.sample) and (runner.uses_weights or not is_sparse)
        if self.accepts_operators() and not needs_graph:
            return self._through(propagate, x)
        if propagate.replaces_aggregation and runner.can_be_mixed:
            return self._through(propagate, x)
        if graph and not is_sparse:
            return runner.relaxed(*self.on_graph(x, graph))
        if graph and runner.uses_weights:
            return runner.weighted(*self.on_graph(x, graph))
        if propagate.replaces_aggregation:
            cause = "passes no message along a self-loop, or pools, so LFR has nothing to filter"
        elif graph:
            cause = "ignores edge_weight, and this defense weighs the edges"
        else:
            cause = (
                "has its own aggregation, and this defense is an operator, not a graph to give it"
            )
        raise Unsupported(f"{type(self.model).__name__} {cause}")

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        self.model.train(drop is not no_dropout)
        # The model's own dropout draws from torch's global state.
        seed = self._next_seed if self.model.training else 0
        self._next_seed += self.model.training
        with seeded_torch(seed, "model", h.device):
            return self._logits(h, propagate)[None]

    def last_hidden(self, x: Features, propagate: Propagation) -> Tensor | None:
        """What enters the last convolution or linear layer, unless that is also the first."""
        from torch_geometric.nn import Linear, MessagePassing  # noqa: PLC0415  It is slow to import.

        inputs: list[Any] = []

        def note(_: nn.Module, arguments: tuple, named: dict[str, Any], output: Any) -> None:
            inputs.append(arguments[0] if arguments else named.get("x"))

        with ExitStack() as hooks:  # a layer ends after those inside it
            for layer in self.model.modules():
                if isinstance(layer, MessagePassing | Linear | nn.Linear) and [*layer.parameters()]:
                    hooks.enter_context(layer.register_forward_hook(note, with_kwargs=True))
            self(x, propagate)
        hidden = inputs[-1] if inputs else None
        if not isinstance(hidden, Tensor) or hidden.shape[:-1] != x.dense.shape[:1]:
            return None
        return None if torch.equal(hidden, x.dense) else hidden[None]


class PyGBackbone(Backbone, ABC):
    """Subclass it and return from `model` a module that takes `(x, edge_index)` or a `Data`."""

    stackable: ClassVar[bool] = False

    @abstractmethod
    def model(self, features: int, classes: int) -> nn.Module: ...

    def trial(self) -> ModuleRunner:
        """A small instance, to ask what the model does."""
        return _trial(self)

    @property
    def hops(self) -> int:
        return self.trial().propagations

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        seed = int(init.rng.integers(2**31))
        with seeded_torch(seed, "weights", CPU):
            return PyGNetwork(_runner(self.model(features, classes), features, classes), seed)


@functools.cache
def _trial(backbone: PyGBackbone) -> ModuleRunner:
    with seeded_torch(0, "weights", CPU):
        return _runner(backbone.model(4, 3), 4, 3)
