"""Someone else's model, with its code unchanged, on a graph, a relaxed graph or an operator."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.adapters.convention import Convention
from lfr.adapters.edges import WEIGHT_NAMES, per_edge, with_edges
from lfr.adapters.inputs import Inputs
from lfr.adapters.matrices import VALUES_OF
from lfr.adapters.messages import aggregations, uncached
from lfr.adapters.outputs import Readout
from lfr.adapters.relaxing import Relaxing, best_relaxing, through_weights, weighed
from lfr.adapters.wrappers import device_of
from lfr.core.errors import InputError, first_line
from lfr.core.graph import adjacency_of, normalize
from lfr.runtime.randomness import seeded_torch


def differ(first: Tensor, second: Tensor) -> bool:
    return first.shape != second.shape or not torch.allclose(first, second, rtol=1e-4, atol=1e-5)


class ModelAdapter:
    """Gives any model one form: an edge list with its attributes in, logits [N, C] out.

    Args:
        model: It is left in eval mode.
        sample: A `Data` for trial calls, which find out how the model is called and what it does.
        widths: How many logits it is likely to have.
        inputs: Makes what the model reads from such a `Data`.
    """

    def __init__(
        self,
        model: nn.Module,
        sample: Any,
        widths: Collection[int] = (),
        inputs: Inputs | None = None,
    ) -> None:
        self.model, self._sample, self.inputs = model, sample, inputs or Inputs()
        given = self.inputs(self.sample)
        with uncached(model), self.trial():
            self.convention, outputs = self._first_call(given)
            self.readout = Readout.of(outputs, self._on_extremes(given), sample.num_nodes, widths)
        model.eval()

    def _first_call(self, data: Any) -> tuple[Convention, Any]:
        failures: list[tuple[Convention, Exception]] = []
        for convention in Convention.candidates(self.model, data):
            try:
                return convention, convention(self.model, data)
            except Exception as error:
                failures.append((convention, error))
        convention, cause = failures[0]
        if isinstance(cause, InputError):
            raise cause
        raise InputError(
            f"Calling {convention} failed with {first_line(cause)}. The model must take a Data, or "
            "x and edge_index [2, E]. If it takes a matrix, set data.adj to it, or give prepare=."
        ) from cause

    def _on_extremes(self, data: Any) -> Iterator[Any]:
        for factor in (100, -100) if data.x.is_floating_point() else ():
            extreme = copy.copy(data)
            extreme.x = factor * data.x
            yield self.convention(self.model, extreme)

    @property
    def sample(self) -> Any:
        return copy.copy(self._sample).to(device_of(self.model))

    @contextmanager
    def trial(self) -> Iterator[None]:
        """In eval mode, with no gradient, and with the same random numbers each time."""
        training = self.model.training
        self.model.eval()
        try:
            with torch.no_grad(), seeded_torch(0, "trial", device_of(self.model)):
                yield
        finally:
            self.model.train(training)

    def run(self, given: Any, convention: Convention | None = None) -> Tensor:
        """Logits [N, C], on a `Data` that has been through `inputs`."""
        with uncached(self.model):
            return self.readout((convention or self.convention)(self.model, given))

    def __call__(self, data: Any) -> Tensor:
        """Logits [N, C]."""
        return self.run(self.inputs(data))

    def tried(self, data: Any) -> Tensor:
        with self.trial():
            return self(data)

    def weighted(self, data: Any, weights: Tensor) -> Tensor:
        """With each edge's weight multiplied by `weights` [E]. It needs `uses_weights`."""
        return through_weights(self, data, weights)

    @cached_property
    def relaxing(self) -> Relaxing:
        """Raises `Unsupported` if the model gives no gradient in its edges."""
        return best_relaxing(self)

    def relaxed(self, data: Any, presence: Tensor) -> Tensor:
        """With each edge there by its share in `presence` [E], which has a gradient."""
        return self.relaxing(self, data, presence)

    def mixed(self, data: Any, mix: Callable[[Tensor, Any], Tensor]) -> Tensor:
        """Each node sends its message to itself, and `mix` spreads those [N, H] in its place.

        So all that a layer does to a message and to the aggregate still applies.
        """

        def change(messages: Tensor, layer_input: Any) -> Tensor:
            spread = mix(messages.flatten(1).float(), layer_input)
            return spread.view_as(messages).to(messages.dtype)

        with aggregations(self.model, change):
            return self(_unweighted(data, _self_loops(data)))

    def _aggregates(self, data: Any) -> list[Tensor]:
        seen: list[Tensor] = []

        def note(result: Tensor, _: Any) -> Tensor:
            seen.append(result.flatten(1).float())
            return result

        with aggregations(self.model, note):
            self.tried(data)
        return seen

    @cached_property
    def hops(self) -> int:
        """How often one pass aggregates. Where no layer shows it, once, or not at all."""
        return len(self._aggregates(self.sample)) or int(not self.ignores_edges)

    @cached_property
    def ignores_edges(self) -> bool:
        sample = self.sample
        fewer = with_edges(sample, sample.edge_index[:, ::3])
        return torch.equal(self.tried(sample), self.tried(fewer))

    @cached_property
    def uses_weights(self) -> bool:
        """Many models accept `edge_weight` and ignore it."""
        sample = self.sample
        factors = torch.linspace(0.1, 2, sample.edge_index.shape[1]).to(sample.edge_index.device)
        try:
            even, uneven = (self.tried(weighed(sample, own)) for own in (factors**0, factors))
        except Exception:  # `prepare` or the model cannot take weights
            return False
        return differ(even, uneven)

    @cached_property
    def can_be_mixed(self) -> bool:
        """False if the layers drop self-loops or pool, so that `mixed` would spread nothing."""
        sample = self.sample
        own = self._aggregates(_unweighted(sample, _self_loops(sample)))
        return all(len(rows) == sample.num_nodes for rows in own) and any(r.any() for r in own)

    @cached_property
    def is_convolution(self) -> bool:
        """Whether each aggregation is N(A + I) h, so that any operator can stand for its graph."""
        if not self.can_be_mixed:
            return not self.hops
        sample = self.sample
        size, device = sample.num_nodes, sample.edge_index.device
        later = np.arange(1, size)
        tree = adjacency_of(np.column_stack([np.sqrt(later - 1).astype(int), later]), size)
        a_hat, spread = normalize(tree, 1.0), list[Tensor]()

        def mix(messages: Tensor, _: Any) -> Tensor:
            spread.append(torch.as_tensor(a_hat @ messages.cpu().numpy()).to(messages))
            return spread[-1].clone()

        data = _unweighted(sample, torch.as_tensor(np.stack(tree.nonzero()), device=device).long())
        with self.trial():
            ours = [self.mixed(data, mix), *spread]
        theirs = [self.tried(data), *self._aggregates(data)]
        return len(ours) == len(theirs) and all(
            (a - b).abs().max() <= 1e-4 * b.abs().max() for a, b in zip(ours, theirs, strict=True)
        )


def _self_loops(data: Any) -> Tensor:
    nodes = torch.arange(data.num_nodes, device=data.edge_index.device)
    return nodes.expand(2, -1).contiguous()


def _unweighted(data: Any, edge_index: Tensor) -> Any:
    other = with_edges(data, edge_index)
    for name in per_edge(data):
        if name in WEIGHT_NAMES or name.startswith(VALUES_OF):
            other[name] = torch.ones_like(other[name])
    return other
