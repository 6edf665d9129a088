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

from lfr.modules.messages import Presence

#: The index of a scatter → each term's presence; None if it is no sum over the edges.
AtEnds = Callable[[Tensor], Tensor | None]
_SUMS = ("scatter_add", "index_add")


class _Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.steps.append((func, args, kwargs or {}, result))
        return result


def presence_at(index: Tensor, edge_index: Tensor, presence: Tensor) -> Tensor | None:
    """The presence at each place of `index`; None unless it lists one end of each edge.

    A layer may take the self-loops out, and may put its own at the end.
    """
    for kept in (slice(None), edge_index[0] != edge_index[1]):
        edges = edge_index[:, kept]
        count = edges.shape[1]
        if 0 < count <= len(index) and any(torch.equal(index[:count], end) for end in edges):
            return torch.nn.functional.pad(presence[kept], (0, len(index) - count), value=1)
    return None


def _scaled(name: str, args: list[Any], at_ends: AtEnds, presence: Presence) -> list[Any]:
    if name in _SUMS and args[3].is_floating_point() and args[3].numel():
        target, axis, index, terms, *rest = args
        if index.ndim > 1:
            index = index.movedim(axis, 0)[(slice(None), *[0] * (index.ndim - 1))]
        factors = at_ends(index)
        if factors is not None:
            terms = (terms.movedim(axis, -1) * factors.to(terms)).movedim(-1, axis)
        return [target, axis, args[2], terms, *rest]
    if name == "index_put" and args[0].ndim == len(args[1]) == 2:  # it fills a dense adjacency
        target, ends, values, *rest = args
        if all(end is not None and end.ndim == 1 for end in ends) and target.is_floating_point():
            return [target, ends, values * presence(torch.stack(ends)).to(target), *rest]
    return args


def with_scaled_sums(run: Callable[[], Tensor], at_ends: AtEnds, presence: Presence) -> Tensor:
    """What `run` gives if the edges are only partly there."""
    with torch.no_grad(), torch.jit.optimized_execution(False), _Recording() as recording:
        result = run()
    replayed: dict[int, Tensor] = {}
    for func, args, kwargs, old in recording.steps:
        args, kwargs = tree_map_only(Tensor, lambda t: replayed.get(id(t), t), (args, kwargs))
        name = func.overloadpacket.__name__.strip("_")
        new = func(*_scaled(name, [*args], at_ends, presence), **kwargs)
        replayed.update(zip(map(id, tree_leaves(old)), tree_leaves(new), strict=True))
    return replayed[id(result)]
