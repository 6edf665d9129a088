"""Ways to run a model on edges that are only partly there, and the check of each.

An edge's presence is its relaxed weight: 1 for a real edge, and 0 for an absent one.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lfr.modules.attributes import (
    WEIGHT_NAMES,
    edge_values,
    is_weight,
    most_edges,
    with_kept_edges,
)
from lfr.modules.messages import partly_present, presence_in
from lfr.modules.scatters import presence_at, with_scaled_sums
from lfr.numerics.agreement import agree

#: A `Data` → logits.
Run = Callable[[Any], Tensor]
#: (a `Data`, each edge's presence [E]) → logits, with a gradient in the presence.
Way = Callable[[Any, Tensor], Tensor]


@dataclass(frozen=True)
class EdgeGradient:
    way: Way
    is_exact: bool  # whether an edge of presence 0 is as good as absent


def _scaled(data: Any, names: list[str], factors: Tensor) -> Any:
    data = copy.copy(data)
    for name in names:
        data[name] = data[name] * factors.view(-1, *[1] * (data[name].ndim - 1))
    return data


def weighted(data: Any, factors: Tensor) -> Any:
    """A shallow copy with the weights multiplied, in the edge list and in each matrix."""
    names = [name for name in data.to_dict() if is_weight(name)]
    other = _scaled(data, names, factors)
    if not {*names} & {*WEIGHT_NAMES}:
        other.edge_weight = factors
    return other


def through_weights(model: nn.Module, run: Run, data: Any, presence: Tensor) -> Tensor:
    """The model gets the presence as weights, and a layer that it gives none to gets a mask."""
    lookup = presence_in(data.edge_index, presence, data.num_nodes)
    with partly_present(model, lookup, weighted=True):
        return run(weighted(data, presence))


def through_layers(model: nn.Module, run: Run, data: Any, presence: Tensor) -> Tensor:
    """Each of PyG's layers gets the presence, as weights or as a mask."""
    lookup = presence_in(data.edge_index, presence, data.num_nodes)
    with partly_present(model, lookup, weighted=False):
        return run(data)


def through_all_values(model: nn.Module, run: Run, data: Any, presence: Tensor) -> Tensor:
    """Every real-valued attribute is scaled, for weights that go by any name."""
    return run(_scaled(data, edge_values(data), presence))


def through_sums(model: nn.Module, run: Run, data: Any, presence: Tensor) -> Tensor:
    """Each sum over the edges is scaled, for a model that offers no hook."""
    lookup = presence_in(data.edge_index, presence, data.num_nodes)
    at_ends = partial(presence_at, edge_index=data.edge_index, presence=presence)
    return with_scaled_sums(lambda: run(data), at_ends, lookup)


def _is_true(way: Way, data: Any, present: Tensor, real: Tensor) -> bool:
    """Whether it gives the `real` logits, and a gradient in the absent edges if there are any."""
    presence = present.float().requires_grad_()
    try:
        with torch.enable_grad():
            logits = way(data, presence)
            (gradient,) = torch.autograd.grad(logits.square().sum(), presence)
    except torch.OutOfMemoryError:
        raise
    except Exception:  # the model's code, which may fail in any way, has no gradient this way
        return False
    gradient = gradient if present.all() else gradient[~present]
    return bool(gradient.nan_to_num().any()) and agree(logits, real)


def checked_gradient(ways: Iterable[Way], run: Run, data: Any) -> EdgeGradient | None:
    """The first way that is exact; or else the first that is right while no edge is absent.

    An attack's graph holds candidate edges of presence 0. Here some real edges play that part, as
    the model is sure to accept them.
    """
    ways = list(ways)
    for present, is_exact in ((most_edges(data), True), (torch.ones_like(most_edges(data)), False)):
        real = run(with_kept_edges(data, present))
        for way in ways:
            if _is_true(way, data, present, real):
                return EdgeGradient(way, is_exact)
    return None
