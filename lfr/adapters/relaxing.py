"""Ways to run a model on edges that are only partly there, and the choice of the truest."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lfr.adapters.convention import edge_values
from lfr.adapters.edges import WEIGHT_NAMES, places_in, with_edges
from lfr.adapters.matrices import VALUES_OF
from lfr.adapters.messages import partly_present, presence_in
from lfr.adapters.scatters import with_scaled_sums
from lfr.core.errors import Unsupported
from lfr.numerics.agreement import agree
from lfr.runtime.randomness import generator

if TYPE_CHECKING:
    from lfr.adapters.model import ModelAdapter

#: (the model, a `Data`, each edge's share [E]) → logits [N, C], with a gradient in the shares.
Relaxing = Callable[["ModelAdapter", Any, Tensor], Tensor]


def _scaled(data: Any, names: list[str], factors: Tensor) -> Any:
    data = copy.copy(data)
    for name in names:
        data[name] = data[name] * factors.view(-1, *[1] * (data[name].ndim - 1))
    return data


def weighed(data: Any, factors: Tensor) -> Any:
    """With the weights multiplied, in the edge list and in each matrix."""
    names = [name for name in data.to_dict() if name in WEIGHT_NAMES or name.startswith(VALUES_OF)]
    other = _scaled(data, names, factors)
    if not {*names} & {*WEIGHT_NAMES}:
        other.edge_weight = factors
    return other


def through_weights(adapter: "ModelAdapter", data: Any, presence: Tensor) -> Tensor:
    """The model gets the shares as weights, and a layer that it gives none to gets a mask."""
    lookup = presence_in(data.edge_index, presence, data.num_nodes)
    with partly_present(adapter.model, lookup, weighted=True):
        return adapter(weighed(data, presence))


def _through_layers(adapter: "ModelAdapter", data: Any, presence: Tensor) -> Tensor:
    lookup = presence_in(data.edge_index, presence, data.num_nodes)
    with partly_present(adapter.model, lookup, weighted=False):
        return adapter(data)


def _through_all_values(adapter: "ModelAdapter", data: Any, presence: Tensor) -> Tensor:
    """For weights under any name, which the model's own code applies."""
    return adapter(_scaled(data, edge_values(data), presence))


def _through_sums(adapter: "ModelAdapter", data: Any, presence: Tensor) -> Tensor:
    lookup = presence_in(data.edge_index, presence, data.num_nodes)
    return with_scaled_sums(lambda: adapter(data), data.edge_index, lookup)


def _with_absent_edges(data: Any) -> tuple[Any, Tensor, Any]:
    """A graph with more edges, a share of 0 or 1 for each, and the real graph that those make."""
    edges, size = data.edge_index, data.num_nodes
    drawn = torch.as_tensor(generator(0, "absent").integers(size, size=(2, size))).to(edges)
    drawn = torch.cat([drawn, drawn.flip(0)], 1).unique(dim=1)
    is_old = (places_in(edges, drawn, size) >= 0) | (places_in(edges, drawn.flip(0), size) >= 0)
    more = with_edges(data, torch.cat([edges, drawn[:, ~is_old & (drawn[0] != drawn[1])]], 1))
    ends = more.edge_index
    present = (ends.sum(0) % 5 > 0) | (ends[0] == ends[1])
    present[edges.shape[1] :] = ~present[edges.shape[1] :]
    return more, present.float(), with_edges(more, ends[:, present], present.nonzero()[:, 0])


def best_relaxing(adapter: "ModelAdapter") -> Relaxing:
    """The first that is exact where edges are absent; or else the first that is where none is."""
    sample, usable = adapter.sample, []
    more, present, real = _with_absent_edges(sample)
    ways = [through_weights] if adapter.uses_weights else []
    for relaxing in (*ways, _through_layers, _through_all_values, _through_sums):
        whole = torch.ones_like(sample.edge_index[0], dtype=torch.float32, requires_grad=True)
        try:
            with adapter.trial(), torch.enable_grad():
                logits = relaxing(adapter, sample, whole)
                (gradient,) = torch.autograd.grad(logits.square().sum(), whole)
                partly = relaxing(adapter, more, present)
        except torch.OutOfMemoryError:
            raise
        except Exception:  # the model's code, which may fail in any way, has no gradient this way
            continue
        if gradient.nan_to_num().any() and agree(logits, adapter.tried(sample)):
            if agree(partly, adapter.tried(real)):
                return relaxing
            usable.append(relaxing)
    if not usable:
        raise Unsupported("the model gives no gradient in its edges")
    return usable[0]
