"""Reaching into the message passing of a PyG model, through the hooks that its layers offer."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lfr.modules.attributes import places_in
from lfr.numerics.sparse import SparseMatrix

#: edge_index [2, E] → how much of each edge is there, [E].
Presence = Callable[[Tensor], Tensor]
#: Their messages are a softmax's weights times a value.
_ATTENDING = ("GATConv", "GATv2Conv", "TransformerConv")
#: Their message is the sender's row as it is.
_COPYING = ("MessagePassing.message", "SAGEConv.message", "GINConv.message")


def layers_of(model: nn.Module) -> list[Any]:
    """Those that take hooks, which TorchScript's do not."""
    return [m for m in model.modules() if hasattr(m, "register_aggregate_forward_hook")]


def copies_rows(layer: Any) -> bool:
    """Whether it aggregates by a plain sum or mean of the senders' rows."""
    return layer.message.__qualname__ in _COPYING and layer.aggr in ("add", "sum", "mean")


def clear_caches(model: nn.Module) -> None:
    """Make layers with `cached=True` forget the graph that they saw."""
    for layer in (module.__dict__ for module in layers_of(model)):
        layer.update({name: None for name in layer if name.startswith("_cached_")})


@contextmanager
def uncached(model: nn.Module) -> Iterator[None]:
    """With `cached=True`, a layer would go on using the first graph that it saw."""
    layers = [module.__dict__ for module in layers_of(model)]
    before = [
        {k: v for k, v in layer.items() if k.lstrip("_").startswith("cached")} for layer in layers
    ]
    for layer, caches in zip(layers, before, strict=True):
        layer.update({name: False if name == "cached" else None for name in caches})
    try:
        yield
    finally:
        for layer, caches in zip(layers, before, strict=True):
            layer.update(caches)


def _as_edge_list(layer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """On a sparse `adj_t` a layer makes one fused product, which no hook can reach into."""
    signature = inspect.signature(layer.forward)
    call = signature.bind(*arguments, **named)
    matrix = call.arguments.get("edge_index")
    if not isinstance(matrix, Tensor) or matrix.layout == torch.strided:
        return None
    entries = matrix.to_sparse_coo().coalesce()
    call.arguments["edge_index"] = entries.indices().flip(0)
    if "edge_weight" in signature.parameters:
        call.arguments["edge_weight"] = entries.values()
    return call.args, call.kwargs


@contextmanager
def aggregations(model: nn.Module, change: Callable[[Tensor, Any], Tensor]) -> Iterator[None]:
    """Pass each aggregation's result [N, ...] through `change`, with its layer's input."""
    inputs: dict[nn.Module, Any] = {}

    def note(layer: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        inputs[layer] = next(iter((*arguments, *named.values())), None)

    with ExitStack() as hooks:
        for layer in layers_of(model):
            for hook in (_as_edge_list, note):
                hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
            hooks.enter_context(
                layer.register_aggregate_forward_hook(
                    lambda layer, _, result: change(result, inputs.get(layer))
                )
            )
        yield


def presence_in(edge_index: Tensor, weights: Tensor, size: int) -> Presence:
    """By looking edges up, since layers add and remove self-loops. Others are wholly there."""
    padded = torch.cat([weights, weights.new_ones(1)])
    return lambda edges: padded[places_in(edge_index, edges, size)]


class _Mask:
    """Scales one layer's messages. Means and attention are taken over what is there.

    A plain mask would let the many absent candidates of an attack dilute both.
    """

    def __init__(self, layer: Any, presence: Presence) -> None:
        self._presence = presence
        self._product: Tensor | None = None
        self._attends = any(kind.__name__ in _ATTENDING for kind in type(layer).__mro__)
        self._copies = copies_rows(layer)

    def _totals(self, values: Tensor) -> Tensor:
        """For each edge, the sum over the edges into its receiver."""
        sums = values.new_zeros(int(self._receivers.max()) + 1, *values.shape[1:])
        return sums.index_add(0, self._receivers, values)[self._receivers]

    def before(self, layer: Any, inputs: tuple[Any, Any, dict[str, Any]]) -> Any:
        edges, size, self._named = inputs
        self._weights = self._presence(edges)
        self._product = None
        self._receivers = edges[int(layer.flow == "source_to_target")]
        x = self._named.get("x")
        if isinstance(x, tuple) and x[0] is x[1]:  # otherwise the edges join two types of nodes
            x = x[0]
        if not (self._copies and isinstance(x, Tensor) and x.ndim == 2 and edges.shape[1]):
            return None
        # One sparse product, where the messages would take edges × width of memory.
        weights = self._weights.to(x.dtype)
        if layer.aggr == "mean":
            weights = weights / self._totals(weights).clamp(min=1)
        pairs = edges.flip(0) if layer.flow == "source_to_target" else edges
        self._product = SparseMatrix.of_edges(pairs, weights, len(x)) @ x
        return edges[:, :0], size, self._named

    def message(self, layer: Any, _: Any, messages: Tensor) -> Tensor:
        if self._product is not None or not len(self._weights):
            return messages
        factors = self._weights.to(messages.dtype)
        if self._attends:
            attention = self._named.get("alpha", vars(layer).get("_alpha"))
            remaining = self._totals(attention * factors[:, None]).clamp(min=1e-12)
            factors = (factors * self._totals(factors).clamp(max=1))[:, None] / remaining
        elif layer.aggr == "mean":
            factors = (
                factors
                * self._totals(torch.ones_like(factors))
                / self._totals(factors).clamp(min=1)
            )
        return messages * factors.view(*factors.shape, *[1] * (messages.ndim - factors.ndim))

    def aggregated(self, layer: Any, _: Any, result: Tensor) -> Tensor:
        return result if self._product is None else self._product


@contextmanager
def partly_present(model: nn.Module, presence: Presence, *, weighted: bool) -> Iterator[None]:
    """Give each layer `presence` as its `edge_weight`, or as a mask on its messages.

    `weighted` says that the model has been given it, and hands it to the layers that take it.
    """

    def weigh(layer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        call = inspect.signature(layer.forward).bind(*arguments, **named)
        given = call.arguments.get("edge_weight")
        edges = call.arguments.get("edge_index")
        if not isinstance(edges, Tensor) or (weighted and given is not None):
            return None
        weights = presence(edges).to(next(model.parameters()).dtype)
        call.arguments["edge_weight"] = weights if given is None else given.flatten() * weights
        return call.args, call.kwargs

    with ExitStack() as hooks:
        for layer in layers_of(model):
            hooks.enter_context(layer.register_forward_pre_hook(_as_edge_list, with_kwargs=True))
            if "edge_weight" in inspect.signature(layer.forward).parameters:
                hooks.enter_context(layer.register_forward_pre_hook(weigh, with_kwargs=True))
            elif not weighted or type(layer).__module__.startswith("torch_geometric"):
                mask = _Mask(layer, presence)
                hooks.enter_context(layer.register_propagate_forward_pre_hook(mask.before))
                hooks.enter_context(layer.register_message_forward_hook(mask.message))
                hooks.enter_context(layer.register_aggregate_forward_hook(mask.aggregated))
        yield
