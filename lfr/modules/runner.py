"""Someone else's model on a graph, on a relaxed graph, or under an operator."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from lfr.core.errors import InputError, Unsupported, first_line
from lfr.core.graph import adjacency_of, normalize
from lfr.modules import relaxing
from lfr.modules.attributes import is_weight, most_edges, of_edges, with_edges, with_kept_edges
from lfr.modules.calling import ADVICE, DefaultCall, Forward
from lfr.modules.inputs import Inputs
from lfr.modules.messages import aggregations, uncached
from lfr.modules.outputs import (
    Output,
    Readout,
    check_output,
    default_output,
    place_of_scores,
    scores_at,
)
from lfr.modules.wrappers import device_of
from lfr.runtime.randomness import seeded_torch


def differ(first: Tensor, second: Tensor) -> bool:
    return first.shape != second.shape or not torch.allclose(first, second, rtol=1e-4, atol=1e-5)


@dataclass(frozen=True)
class Contract:
    """How a model is called, and what it returns. None stands for the default.

    Attributes:
        forward: The call.
        output: What its scores are.
        widths: How many scores a row is likely to have. That tells them from its other outputs.
        rows: How many rows of scores there are. By default, one for each node.
        node_type: The key of the scores, in a dict by node type.
    """

    forward: Forward | None = None
    output: Output | None = None
    widths: Collection[int] = ()
    rows: int | None = None
    node_type: str | None = None

    def __post_init__(self) -> None:
        if self.output not in (None, *get_args(Output)):
            raise InputError(f"output={self.output!r} is unknown. Use one of {get_args(Output)}.")
        if not (self.forward is None or callable(self.forward)):
            raise InputError(f"forward= is no function. {ADVICE}")


class ModuleRunner:
    """Gives any model one form: an edge list with its attributes in, logits [N, C] out.

    Its first run settles the defaults of the contract, as `forward` and `readout`.

    Args:
        model: It is put in eval mode.
        sample: The `Data` on which questions about the model are answered.
        contract: See `Contract`.
        inputs: Makes what the model reads from such a `Data`.
    """

    forward: Forward
    readout: Readout

    def __init__(
        self,
        model: nn.Module,
        sample: Any,
        contract: Contract,
        inputs: Inputs | None = None,
    ) -> None:
        self.model = model.eval()
        self.contract = contract
        self.inputs = inputs or Inputs()
        self._sample = sample

    @property
    def sample(self) -> Any:
        return copy.copy(self._sample).to(device_of(self.model))

    def on(self, sample: Any, model: nn.Module | None = None) -> "ModuleRunner":
        """A runner of the same call, with another sample or with other weights."""
        other = type(self)(
            self.model if model is None else model, sample, self.contract, self.inputs
        )
        if hasattr(self, "readout"):
            other.forward = self.forward
            other.readout = self.readout
        return other

    def _call(self, forward: Forward, given: Any) -> Any:
        """The inputs get the precision of the weights. In a caller's own call, only x does."""
        given = copy.copy(given)  # a model may write to it
        floats = (weight.dtype for weight in self.model.parameters() if weight.is_floating_point())
        precision = next(floats, None)
        for store in given.stores if precision else ():
            for name, value in store.items():
                is_cast = name == "x" or self.contract.forward is None
                if is_cast and isinstance(value, Tensor) and value.is_floating_point():
                    store[name] = value.to(precision)
        with uncached(self.model):
            return forward(self.model, given)

    def _first_call(self, given: Any) -> Any:
        declared = self.contract.forward
        errors: list[tuple[Forward, Exception]] = []
        for forward in [declared] if declared else DefaultCall.readings(self.model, given):
            self.forward = forward
            try:
                return self._call(forward, given)
            except Exception as error:
                errors.append((forward, error))
        forward, cause = errors[0]
        if isinstance(cause, InputError | torch.OutOfMemoryError):
            raise cause
        if declared:
            raise InputError(f"forward(model, data) failed with {first_line(cause)}.") from cause
        raise InputError(f"Calling {forward} failed with {first_line(cause)}. {ADVICE}") from cause

    def _on_extremes(self, given: Any) -> Iterator[Any]:
        """The outputs with far larger features."""
        for factor in (100, -100):
            extreme = copy.copy(given)
            for store in extreme.node_stores:
                if "x" in store and store.x.is_floating_point():
                    store.x = factor * store.x
            yield self._call(self.forward, extreme)

    def _first_run(self, given: Any, nodes: int) -> Tensor:
        contract = self.contract
        outputs = self._first_call(given)
        place = place_of_scores(
            outputs, contract.rows or nodes, contract.widths, contract.node_type
        )
        scores = scores_at(outputs, place).detach()
        on_extremes = (scores_at(other, place) for other in self._on_extremes(given))
        output = contract.output or default_output(scores, on_extremes)
        check_output(scores, output)
        self.readout = Readout(place, output)
        return self.readout(outputs)

    def run(self, given: Any, forward: Forward | None = None) -> Tensor:
        """Logits, on a `Data` that has been through `inputs`."""
        return self.readout(self._call(forward or self.forward, given))

    def __call__(self, data: Any) -> Tensor:
        given = self.inputs(data)
        if hasattr(self, "readout"):
            return self.run(given)
        return self._first_run(given, data.num_nodes)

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

    def tried(self, data: Any) -> Tensor:
        with self.trial():
            return self(data)

    @cached_property
    def sample_logits(self) -> Tensor:
        """With the weights that the model had when this was first asked."""
        return self.tried(self.sample)

    def does_otherwise_on(self, data: Any, *, prepared: bool = False) -> bool:
        """Whether it fails on `data`, or gives other logits than on the sample."""
        expected = self.sample_logits
        try:
            with self.trial():
                return differ(self.run(data) if prepared else self(data), expected)
        except Exception:
            return True

    @cached_property
    def ignores_edges(self) -> bool:
        sample = self.sample
        fewer = with_kept_edges(sample, most_edges(sample))
        return torch.equal(self.sample_logits, self.tried(fewer))

    @cached_property
    def uses_weights(self) -> bool:
        """Many models accept `edge_weight` and ignore it."""
        sample = self.sample
        uneven = torch.linspace(0.1, 2, sample.edge_index.shape[1]).to(sample.edge_index.device)
        try:
            logits = [self.tried(relaxing.weighted(sample, f)) for f in (uneven**0, uneven)]
        except Exception:  # `prepare` or the model cannot take weights
            return False
        return differ(*logits)

    def weighted(self, data: Any, weights: Tensor) -> Tensor:
        """Logits, with each edge's weight multiplied by `weights` [E]. It needs `uses_weights`."""
        return relaxing.through_weights(self.model, self, data, weights)

    def _ways(self) -> list[relaxing.Way]:
        ways = (relaxing.through_layers, relaxing.through_all_values, relaxing.through_sums)
        bound: list[relaxing.Way] = [partial(way, self.model, self) for way in ways]
        return [self.weighted, *bound] if self.uses_weights else bound

    @cached_property
    def edge_gradient(self) -> relaxing.EdgeGradient | None:
        with self.trial():
            return relaxing.checked_gradient(self._ways(), self, self.sample)

    def relaxed(self, data: Any, presence: Tensor) -> Tensor:
        """Logits, with each edge there by its `presence` [E], which has a gradient."""
        if not self.edge_gradient:
            raise Unsupported("the model gives no gradient in its edges")
        return self.edge_gradient.way(data, presence)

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
        aggregates: list[Tensor] = []

        def note(result: Tensor, _: Any) -> Tensor:
            aggregates.append(result.flatten(1).float())
            return result

        with aggregations(self.model, note):
            self.tried(data)
        return aggregates

    @cached_property
    def propagations(self) -> int:
        """How often one pass aggregates. Where no layer shows it, once, or not at all."""
        ignores_edges = self.ignores_edges  # it may be the first run, which is not to be counted
        return len(self._aggregates(self.sample)) or int(not ignores_edges)

    @cached_property
    def can_be_mixed(self) -> bool:
        """False if the layers drop self-loops or pool, so that `mixed` would spread nothing."""
        sample = self.sample
        self.sample_logits  # noqa: B018  The first run is on the real graph.
        try:
            aggregates = self._aggregates(_unweighted(sample, _self_loops(sample)))
        except Exception:  # as a model of typed nodes may on edges that no real one is like
            return False
        has_all_nodes = all(len(rows) == sample.num_nodes for rows in aggregates)
        return has_all_nodes and any(rows.any() for rows in aggregates)

    @cached_property
    def is_convolution(self) -> bool:
        """Whether each aggregation is N(A + I) h, so that any operator can stand for its graph."""
        if not self.can_be_mixed:
            return not self.propagations
        sample = self.sample
        children = np.arange(1, sample.num_nodes)
        parents = np.sqrt(children - 1).astype(int)  # a tree with many different degrees
        tree = adjacency_of(np.column_stack([parents, children]), sample.num_nodes)
        a_hat = normalize(tree, 1.0)
        spread: list[Tensor] = []

        def mix(messages: Tensor, _: Any) -> Tensor:
            spread.append(torch.as_tensor(a_hat @ messages.cpu().numpy()).to(messages))
            return spread[-1].clone()

        data = _unweighted(sample, torch.as_tensor(np.stack(tree.nonzero())).to(sample.edge_index))
        with self.trial():
            ours = [self.mixed(data, mix), *spread]
        try:
            theirs = [self.tried(data), *self._aggregates(data)]
        except Exception:  # as in `can_be_mixed`
            return False
        return len(ours) == len(theirs) and all(
            (a - b).abs().max() <= 1e-4 * b.abs().max() for a, b in zip(ours, theirs, strict=True)
        )


def _self_loops(data: Any) -> Tensor:
    nodes = torch.arange(data.num_nodes, device=data.edge_index.device)
    return nodes.expand(2, -1).contiguous()


def _unweighted(data: Any, edge_index: Tensor) -> Any:
    other = with_edges(data, edge_index)
    for name in filter(is_weight, of_edges(data)):
        other[name] = torch.ones_like(other[name])
    return other
