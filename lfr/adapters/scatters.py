"""A gradient in the edges for a model that offers no hook: TorchScript, or code by hand.

Such a model sums over the edges by a scatter, for its degrees and its messages alike. So one
pass is recorded, and replayed with each edge's term scaled by how much of that edge is there.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lfr.adapters.messages import Presence

_SUMS = ("scatter_add", "index_add")


class _Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.steps.append((func, args, kwargs or {}, result))
        return result


def _shares(index: Tensor, edge_index: Tensor, presence: Presence) -> Tensor | None:
    """For each place of `index`, if it lists one end of each edge, and then perhaps self-loops."""
    for edges in (edge_index, edge_index[:, edge_index[0] != edge_index[1]]):
        count = edges.shape[1]
        if 0 < count <= len(index) and any(torch.equal(index[:count], end) for end in edges):
            return torch.nn.functional.pad(presence(edges), (0, len(index) - count), value=1)
    return None


def _scaled(name: str, args: list[Any], edge_index: Tensor, presence: Presence) -> list[Any]:
    if name in _SUMS and args[3].is_floating_point() and args[3].numel():
        target, axis, index, terms, *rest = args
        if index.ndim > 1:
            index = index.movedim(axis, 0)[(slice(None), *[0] * (index.ndim - 1))]
        if (shares := _shares(index, edge_index, presence)) is not None:
            terms = (terms.movedim(axis, -1) * shares.to(terms)).movedim(-1, axis)
        return [target, axis, args[2], terms, *rest]
    if name == "index_put" and args[0].ndim == len(args[1]) == 2:  # it fills a dense adjacency
        target, ends, values, *rest = args
        if all(end is not None and end.ndim == 1 for end in ends) and target.is_floating_point():
            return [target, ends, values * presence(torch.stack(ends)).to(target), *rest]
    return args


def with_scaled_sums(run: Callable[[], Tensor], edge_index: Tensor, presence: Presence) -> Tensor:
    """What `run` gives on the graph `edge_index`, if its edges are only partly there."""
    with torch.no_grad(), torch.jit.optimized_execution(False), _Recording() as recording:
        result = run()
    replayed: dict[int, Tensor] = {}
    for func, args, kwargs, old in recording.steps:
        args, kwargs = tree_map_only(Tensor, lambda t: replayed.get(id(t), t), (args, kwargs))
        name = func.overloadpacket.__name__.strip("_")
        new = func(*_scaled(name, [*args], edge_index, presence), **kwargs)
        replayed.update(zip(map(id, tree_leaves(old)), tree_leaves(new), strict=True))
    return replayed[id(result)]
