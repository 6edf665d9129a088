"""Any PyG message-passing model as a backbone, with its code unchanged.

On a plain graph the model runs as it is. Under any other operator, each of its `propagate` calls
is answered by that operator instead, so attention and aggregation rules do not apply there.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lfr.core.errors import InputError
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer, no_dropout
from lfr.models.propagation import Propagation, SparsePropagation
from lfr.runtime.randomness import seeded_torch
from lfr.runtime.resources import CPU


@contextmanager
def _running(model: nn.Module, answer: Callable[[Tensor], Tensor] | None = None) -> Iterator[None]:
    """Switch off the layers' caches, which hold another graph; let `answer` propagate."""

    def propagate(edge_index: Any, size: Any = None, **messages: Any) -> Tensor:
        if answer is None or "x" not in messages:
            raise InputError("Only layers that call propagate(edge_index, x=...) can be defended.")
        x = messages["x"][0] if isinstance(messages["x"], tuple) else messages["x"]
        return answer(x.flatten(1)[None])[0].view_as(x)

    layers = [vars(module) for module in model.modules() if hasattr(module, "propagate")]
    changes = [
        {name: None for name in layer if name.startswith("_cached_")}
        | ({"cached": False} if "cached" in layer else {})
        | ({"propagate": propagate} if answer else {})
        for layer in layers
    ]
    originals = [
        {name: layer[name] for name in change if name in layer}
        for layer, change in zip(layers, changes, strict=True)
    ]
    for layer, change in zip(layers, changes, strict=True):
        layer.update(change)
    try:
        yield
    finally:
        for layer, original in zip(layers, originals, strict=True):
            layer.pop("propagate", None)
            layer.update(original)


def clear_caches(model: nn.Module) -> None:
    """Make layers with `cached=True` forget the graph that they saw."""
    for layer in (vars(module) for module in model.modules() if hasattr(module, "propagate")):
        layer.update({name: None for name in layer if name.startswith("_cached_")})


def count_hops(model: nn.Module, features: int) -> int:
    """By a dry run on two nodes, which also settles lazy layers."""
    calls: list[Tensor] = []
    device = next(model.parameters()).device
    x, edges = torch.ones(2, features, device=device), torch.tensor([[0, 1], [1, 0]], device=device)

    def note(h: Tensor) -> Tensor:
        calls.append(h)
        return h

    with torch.no_grad(), _running(model.eval(), note):
        model(x, edges)
    return len(calls)


class PyGNetwork(Network):
    def __init__(self, model: nn.Module, features: int, seed: int) -> None:
        super().__init__()
        self.model = model
        self._seeds = itertools.count(seed)
        count_hops(model, features)

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        return x.dense

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        hops = itertools.count()
        edges = propagate.edge_index() if isinstance(propagate, SparsePropagation) else None
        answer = None if edges is not None else lambda rows: propagate(rows, next(hops), rows)
        if edges is None:
            edges = torch.zeros(2, 0, dtype=torch.int64, device=h.device)
        self.model.train(drop is not no_dropout)
        # The model's own dropout draws from torch's global state.
        seed = next(self._seeds) if self.model.training else 0
        with _running(self.model, answer), seeded_torch(seed, "model", h.device):
            return self.model(h, edges)[None]


class PyGBackbone(Backbone, ABC):
    """Subclass it and return from `model` a module that is called as `model(x, edge_index)`."""

    stackable: ClassVar[bool] = False

    @abstractmethod
    def model(self, features: int, classes: int) -> nn.Module: ...

    @property
    def hops(self) -> int:
        return _hops(self)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        seed = int(init.rng.integers(2**31))
        with seeded_torch(seed, "weights", CPU):
            return PyGNetwork(self.model(features, classes), features, seed)


@functools.cache
def _hops(backbone: PyGBackbone) -> int:
    with seeded_torch(0, "weights", CPU):
        return count_hops(backbone.model(4, 2), 4)
