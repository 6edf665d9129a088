"""The nodes within some hops of others, and the check that so many hops are enough."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.adapters.graph import InputGraph
from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.modules.attributes import with_edges, with_kept_edges
from lfr.runtime.randomness import generator

#: Logits are the same if they differ by this share of the largest, a little over their rounding.
TOLERANCE = 1e-5
TRIED_NODES = 8
#: Of the thinned graphs. The first has long paths. The second falls into small pieces, in which
#: any statistic differs from the whole graph's.
MEAN_DEGREES = (2.5, 0.7)


def positions(nodes: Any, size: int) -> np.ndarray:
    """From one index, several, or a mask."""
    values = np.atleast_1d(torch.as_tensor(nodes).cpu().numpy())
    if values.dtype == bool and values.shape == (size,):
        values = np.flatnonzero(values)
    is_a_list = values.ndim == 1 and values.size and values.dtype.kind in "iu"
    if not (is_a_list and values.min() >= 0 and values.max() < size):
        raise InputError(f"Give the nodes as indices below {size}, or as a mask of that length.")
    return values.astype(np.int64)


def within(ends: np.ndarray, size: int, nodes: np.ndarray, hops: int) -> np.ndarray:
    """[N] bool: the nodes at most `hops` of the edges `ends` [2, E] away, in either direction."""
    u, v = ends
    reached = np.zeros(size, bool)
    reached[nodes] = True
    for _ in range(hops):
        leaving = np.flatnonzero(reached.take(u) != reached.take(v))
        if not len(leaving):
            break
        reached[ends[:, leaving]] = True
    return reached


def check_complete(graph: Graph, nodes: np.ndarray, hops: int, degrees: Any) -> None:
    """Each node short of the last hop must have its `degrees` [N] of the whole graph."""
    whole = torch.as_tensor(degrees).cpu().numpy()
    if whole.shape != (graph.num_nodes,):
        raise InputError(f"Give one degree for each of the subgraph's {graph.num_nodes} nodes.")
    is_short = within(graph.edges.T, graph.num_nodes, nodes, hops - 1) & (graph.degrees != whole)
    if hops and is_short.any():
        node = is_short.argmax()
        raise InputError(
            f"Node {node} has {graph.degrees[node]} of its {whole[node]:g} neighbours in this "
            f"subgraph. Fetch all the nodes within {hops} hops, in both directions, unsampled."
        )


def checked_hops(hops: Any) -> int | None:
    if hops is not None and (not isinstance(hops, int | np.integer) or hops < 0):
        raise InputError(f"hops={hops!r} is not valid. Give a whole number, 0 or more.")
    return None if hops is None else int(hops)


def too_few(hops: int) -> InputError:
    return InputError(
        f"hops={hops} is too few: a node's logits depend on nodes that are further away. A layer "
        "that normalises by degrees, as GCNConv does, reads one hop more. If the model reads the "
        "whole graph, or knows nodes by their indices, leave hops= out."
    )


def same_logits(part: Tensor, whole: Tensor, scale: Tensor) -> bool:
    """Up to rounding. `scale` holds logits of the usual size."""
    return bool((part.cpu() - whole.cpu()).abs().max() <= TOLERANCE * scale.abs().max().cpu())


def _trial_graphs(given: InputGraph, rng: np.random.Generator) -> Iterator[Any]:
    """A few hops may cover all of a real graph, and so prove nothing. The others are deeper."""
    data = given.data
    size = given.graph.num_nodes
    yield data
    pairs, position = np.unique(given.edge_codes, return_inverse=True)
    for degree in MEAN_DEGREES:
        keep = rng.random(len(pairs)) < degree * size / 2 / max(1, len(pairs))
        yield with_kept_edges(data, torch.as_tensor(keep[position]))
    if given.joinable is None:
        path = torch.arange(size).unfold(0, 2, 1).T.to(data.edge_index)
        yield with_edges(data, torch.cat([path, path.flip(0)], 1))


def are_enough(
    given: InputGraph, on_whole: Callable[[Any], Tensor], on_part: Callable[[int, Any], Tensor]
) -> bool:
    """Whether `on_part(node, data)` gives that node's row of `on_whole(data)`, for some nodes."""
    rng = generator(0, "hops")
    for data in _trial_graphs(given, rng):
        ends = data.edge_index.flatten().cpu().numpy()
        try:
            logits = on_whole(data)
            for node in rng.choice(ends if len(ends) else [0], TRIED_NODES):
                if not same_logits(on_part(node, data)[0], logits[node], logits):
                    return False
        except Exception:  # what needs the whole graph may fail in any way on a part
            return False
    return True
