"""The part of a caller's `Data` around some nodes."""

import copy
from collections.abc import Container
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.adapters.edges import per_edge, with_edges
from lfr.core.errors import InputError
from lfr.core.graph import Graph

_ROWS_AT_ONCE = 4096


def positions(nodes: Any, size: int) -> np.ndarray:
    """From one index, several, or a mask."""
    values = np.atleast_1d(torch.as_tensor(nodes).cpu().numpy())
    if values.dtype == bool and values.shape == (size,):
        values = np.flatnonzero(values)
    is_a_list = values.ndim == 1 and values.size and values.dtype.kind in "iu"
    if not (is_a_list and values.min() >= 0 and values.max() < size):
        raise InputError(f"Give the nodes as indices below {size}, or as a mask of that length.")
    return values.astype(np.int64)


def within(data: Any, nodes: np.ndarray, hops: int) -> np.ndarray:
    """[N] bool: the nodes at most `hops` edges away, in either direction."""
    return _reached(data.edge_index.cpu().numpy(), data.num_nodes, nodes, hops)


def _reached(ends: np.ndarray, size: int, nodes: np.ndarray, hops: int) -> np.ndarray:
    (u, v), reached = ends, np.zeros(size, bool)
    reached[nodes] = True
    for _ in range(hops):
        if not (leaving := reached[u] != reached[v]).any():
            break
        reached[u[leaving]] = reached[v[leaving]] = True
    return reached


def _rows(value: Any, rows: np.ndarray) -> Any:
    if isinstance(value, Tensor):
        value = value if value.layout == torch.strided else value.to_sparse_coo()
        return value.index_select(0, torch.as_tensor(rows, device=value.device))
    return value[rows] if isinstance(value, np.ndarray) else [value[row] for row in rows]


def _with_nodes(data: Any, nodes: np.ndarray, on_edges: Container[str]) -> Any:
    size, other = data.num_nodes, copy.copy(data)
    for name, value in data.to_dict().items():
        is_array = isinstance(value, Tensor | np.ndarray) and value.ndim > 0
        on_nodes = (is_array or isinstance(value, list)) and len(value) == size
        if on_nodes and name != "edge_index" and name not in on_edges:
            other[name] = _rows(value, nodes)
    other.num_nodes = len(nodes)
    return other


def unambiguous(data: Any, on_edges: Container[str]) -> Any:
    """With a spare node if nodes and edges are as many, so that a length says which it counts."""
    if data.num_nodes != data.edge_index.shape[1]:
        return data
    return _with_nodes(data, np.append(np.arange(data.num_nodes), 0), on_edges)


def copied(data: Any, nodes: np.ndarray, ends: np.ndarray, edges: np.ndarray) -> Any:
    """Its node i is a copy of `nodes[i]`, and its edge `ends[:, j]` a copy of `edges[j]`."""
    on_edges = per_edge(data)
    other = with_edges(data, torch.as_tensor(ends).to(data.edge_index), torch.as_tensor(edges))
    return unambiguous(_with_nodes(other, nodes, on_edges), on_edges)


def around(data: Any, nodes: np.ndarray, hops: int) -> tuple[Any, np.ndarray]:
    """The nodes within `hops`, in their order, with all their edges; and the places of `nodes`."""
    reached, ends = within(data, nodes, hops), data.edge_index.cpu().numpy()
    places, edges = np.cumsum(reached) - 1, np.flatnonzero(reached[ends].all(0))
    return copied(data, np.flatnonzero(reached), places[ends[:, edges]], edges), places[nodes]


def check_complete(graph: Graph, nodes: np.ndarray, hops: int, degrees: Any) -> None:
    """Each node short of the last hop must have its `degrees` [N] of the whole graph."""
    whole = torch.as_tensor(degrees).cpu().numpy()
    if whole.shape != (graph.num_nodes,):
        raise InputError(f"Give one degree for each of the subgraph's {graph.num_nodes} nodes.")
    inner = _reached(graph.edges.T, graph.num_nodes, nodes, hops - 1)
    if hops and (short := inner & (graph.degrees != whole)).any():
        node = short.argmax()
        raise InputError(
            f"Node {node} has {graph.degrees[node]} of its {whole[node]:g} neighbours in this "
            f"subgraph. Fetch all the nodes within {hops} hops, in both directions, unsampled."
        )


def is_binary(x: Tensor) -> bool:
    values = x if x.layout == torch.strided else x.to_sparse_coo().coalesce().values()
    return all(((rows == 0) | (rows == 1)).all() for rows in values.split(_ROWS_AT_ONCE))


def with_real_features(data: Any) -> Any:
    """With one more node, which has no edge, and whose features are neither 0 nor 1.

    A defense may choose its measure by whether all features are binary, as Jaccard does.
    """
    ends = data.edge_index.cpu().numpy()
    nodes = np.append(np.arange(data.num_nodes), 0)
    other = copied(data, nodes, ends, np.arange(ends.shape[1]))
    other.x = other.x.to_dense().float()
    other.x[-1] = 0.5
    return other
