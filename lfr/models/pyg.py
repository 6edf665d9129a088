"""Any PyG model as a backbone, with its code unchanged.

The model keeps its own aggregation, and is handed the defense's graph. An operator that is no
graph can stand in only where the aggregation is N(A + I) h anyway, as in `GCNConv`. LFR's
low-frequency channel is the one exception: it takes the place of any aggregation.
"""

import copy
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.adapters.edges import per_edge, pyg_data, with_edges
from lfr.adapters.model import ModelAdapter
from lfr.adapters.nodes import with_nodes
from lfr.core.errors import Unsupported
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation, SparsePropagation
from lfr.runtime.randomness import generator, seeded_torch
from lfr.runtime.resources import CPU

_SAMPLE_NODES = 12


def _sample(features: int) -> Any:
    """A small path, for trial calls. They also settle lazy layers."""
    x = torch.as_tensor(generator(0, "sample").random((_SAMPLE_NODES, features), "f4"))
    steps = torch.arange(_SAMPLE_NODES).unfold(0, 2, 1).T
    return pyg_data(x=x, edge_index=torch.cat([steps, steps.flip(0)], 1))


class PyGNetwork(Network):
    """`on_sample` says that the adapter's sample is the graph itself, with its other attributes.

    With `own_edges`, the sample's edges also stand for the plain graph. `parts` are the subgraphs
    of the sample that it may be given too.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        seed: int,
        *,
        on_sample: bool = False,
        own_edges: bool = False,
        parts: Sequence[Any] = (),
    ) -> None:
        super().__init__()
        self.model, self.adapter, self._parts = adapter.model, adapter, parts
        self._next_seed, self._on_sample, self._own_edges = seed, on_sample, own_edges

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        self._features = x
        return x.dense

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_features"}

    def _sample_with(self, x: Tensor) -> Any:
        """The one that `x` belongs to. An attacker may have changed it, or added nodes."""
        samples = [self.adapter.sample, *(copy.copy(part).to(x.device) for part in self._parts)]
        fitting = [one for one in samples if one.num_nodes == len(x)]
        fitting = fitting or [one for one in samples if torch.equal(one.x, x[: one.num_nodes])]
        sample = fitting[0]
        if len(added := x[sample.num_nodes :]):
            sample = with_nodes(sample, sp.csr_array(added.detach().cpu().numpy()))
        sample.x = x
        return sample

    def _data(self, x: Tensor, edge_index: Tensor | None = None) -> Any:
        if self._on_sample:
            sample = self.adapter.sample if self._own_edges else self._sample_with(x)
            return sample if edge_index is None else with_edges(sample, edge_index)
        edges = x.new_zeros(2, 0, dtype=torch.int64) if edge_index is None else edge_index
        return pyg_data(x=x, edge_index=edges)

    def _through(self, propagate: Propagation, x: Tensor) -> Tensor:
        hops = itertools.count()

        def mix(messages: Tensor, layer_input: Any) -> Tensor:
            hop, seen = next(hops), messages[None]
            if isinstance(layer_input, Tensor) and layer_input.shape[:1] == x.shape[:1]:
                seen = layer_input.flatten(1).float()[None]
            first = not hop and seen.shape[1:] == x.shape
            return propagate(messages[None], hop, self._features if first else seen)[0]

        return self.adapter.mixed(self._data(x), mix)

    def _logits(self, x: Tensor, propagate: Propagation) -> Tensor:
        adapter, graph = self.adapter, propagate.weighted_edges()
        is_sparse = isinstance(propagate, SparsePropagation)
        if graph and isinstance(propagate, SparsePropagation) and not propagate.weighs_edges:
            return adapter(self._data(x, None if self._own_edges else graph[0]))
        # An operator is quicker than the graph behind it, but loses the edges' attributes.
        needs_graph = graph and per_edge(adapter.sample) and (adapter.uses_weights or not is_sparse)
        if adapter.is_convolution and not needs_graph:
            return self._through(propagate, x)
        if propagate.replaces_aggregation and adapter.can_be_mixed:
            return self._through(propagate, x)
        if graph and not is_sparse:
            return adapter.relaxed(self._data(x, graph[0]), graph[1])
        if graph and adapter.uses_weights:
            return adapter.weighted(self._data(x, graph[0]), graph[1])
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


class PyGBackbone(Backbone, ABC):
    """Subclass it and return from `model` a module that takes `(x, edge_index)` or a `Data`."""

    stackable: ClassVar[bool] = False

    @abstractmethod
    def model(self, features: int, classes: int) -> nn.Module: ...

    def trial(self) -> ModelAdapter:
        """A small instance, to ask what the model does."""
        return _trial(self)

    @property
    def hops(self) -> int:
        return self.trial().hops

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        seed = int(init.rng.integers(2**31))
        with seeded_torch(seed, "weights", CPU):
            model = self.model(features, classes)
            return PyGNetwork(ModelAdapter(model, _sample(features), [classes]), seed)


@functools.cache
def _trial(backbone: PyGBackbone) -> ModelAdapter:
    with seeded_torch(0, "weights", CPU):
        return ModelAdapter(backbone.model(4, 3), _sample(4), [3])
