"""Graphs whose nodes or edges have types. A new edge must be of a kind that the graph has."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components

from lfr.adapters.edges import per_edge, typical_edge
from lfr.core.graph import PairTest

NODE_TYPE_NAMES = ("node_type", "node_types", "ntype", "bipartite", "type", "kind")
EDGE_TYPE_NAMES = ("edge_type", "edge_types", "etype", "relation", "type", "kind")


def _codes(value: Any) -> np.ndarray:
    values = value.cpu().numpy() if torch.is_tensor(value) else np.asarray(value)
    return np.unique(values, axis=0, return_inverse=True)[1].ravel()


def _node_kinds(data: Any) -> np.ndarray:
    """[N]. Without node types, nodes at the same end of one type of edge are of one kind."""
    size, on_edges = data.num_nodes, per_edge(data)
    for name in NODE_TYPE_NAMES:
        if name in data and name not in on_edges and np.shape(data[name])[:1] == (size,):
            return _codes(data[name])
    types = [on_edges[name] for name in EDGE_TYPE_NAMES if name in on_edges]
    if not types:
        return np.zeros(size, np.int64)
    ends = data.edge_index.cpu().numpy()
    between = ends[0] != ends[1]
    roles = size + 2 * _codes(types[0])[between] + np.array([[0], [1]])
    shape = [roles.max(initial=size) + 1] * 2
    links = sp.coo_array((np.ones(roles.size), (ends[:, between].ravel(), roles.ravel())), shape)
    groups = connected_components(links, directed=False)[1][:size]
    kinds = np.unique(groups[ends[:, between]])
    if len(kinds) <= 1:
        return np.zeros(size, np.int64)
    # A node without an edge is of no known kind.
    return np.where(np.isin(groups, kinds), np.searchsorted(kinds, groups), len(kinds))


class Kinds:
    """An edge's kind is the pair of its ends' kinds, in its direction."""

    def __init__(self, data: Any) -> None:
        self._data, self._nodes = data, _node_kinds(data)
        self._count = int(self._nodes.max()) + 1
        ends = data.edge_index.cpu().numpy()
        self._edges = np.where(ends[0] != ends[1], self._of(*ends), -1)
        self._known = np.unique(self._edges)
        self._typical: dict[int, int] = {}

    def _of(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """An injected node is of the last node's kind. It comes only where there is one kind."""
        return self._nodes.take(u, mode="clip") * self._count + self._nodes.take(v, mode="clip")

    def has(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each pair: whether the graph has an edge like one from u to v."""
        return np.isin(self._of(u, v), self._known) | (self._count == 1)

    def insertable(self) -> PairTest | None:
        """Which pairs a new edge may join. None: any."""
        return (lambda u, v: self.has(u, v) | self.has(v, u)) if self._count > 1 else None

    def typical(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """For each new edge from u to v, the real edge of its kind whose attributes it takes."""
        kinds, position = np.unique(self._of(u, v), return_inverse=True)
        for kind in {*kinds.tolist()} - self._typical.keys():
            self._typical[kind] = typical_edge(self._data, torch.as_tensor(self._edges == kind))
        return np.array([self._typical[kind] for kind in kinds.tolist()], np.int64)[position]
