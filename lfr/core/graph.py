"""Graphs, splits and flips: immutable values."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components

from lfr.core.errors import InputError

UNLABELLED = -1

#: Takes two equally long arrays of nodes, and says yes or no for each pair.
PairTest = Callable[[np.ndarray, np.ndarray], np.ndarray]


def digest(*arrays: np.ndarray) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        canonical = np.ascontiguousarray(array, "<f4" if array.dtype.kind == "f" else "<i8")
        hasher.update(str(canonical.shape).encode())
        hasher.update(canonical.tobytes())
    return hasher.hexdigest()[:24]


def adjacency_of(pairs: np.ndarray, num_nodes: int) -> sp.csr_array:
    """The symmetric 0/1 matrix of `pairs` [P, 2], which lists each pair once."""
    ends = np.concatenate([pairs, pairs[:, ::-1]]).astype(np.int32)
    ones = np.ones(len(ends), np.float32)
    return sp.csr_array((ones, (ends[:, 0], ends[:, 1])), shape=(num_nodes, num_nodes))


def distinct(keys: np.ndarray) -> np.ndarray:
    """`np.unique` hashes integers, which on millions is many times slower than sorting them."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def row_indices(matrix: sp.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def normalize(matrix: sp.csr_array, self_loops: float = 0.0) -> sp.csr_array:
    """N(M + sI) in float64, where N(M) = D^-½ M D^-½ and D^-½ is 0 for an empty row."""
    result = matrix.astype(np.float64)
    if self_loops:
        result = result + self_loops * sp.eye_array(matrix.shape[0], format="csr")
    degree = result.sum(axis=1)
    scale = np.divide(1, np.sqrt(degree), out=np.zeros_like(degree), where=degree > 0)
    result.data *= scale[row_indices(result)] * scale[result.indices]
    return result


@dataclass(frozen=True, eq=False)
class Flips:
    """Distinct node pairs whose edge is inserted or deleted, in the order they were chosen."""

    pairs: np.ndarray  # [P, 2], the smaller index first
    #: [Q, 2]: a node, and one of its features to switch: 0 becomes 1, and any other value 0.
    features: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))

    def __post_init__(self) -> None:
        pairs = np.sort(np.asarray(self.pairs, np.int64).reshape(-1, 2), axis=1)
        if (pairs[:, 0] == pairs[:, 1]).any() or len(np.unique(pairs, axis=0)) < len(pairs):
            raise InputError("Flips must be distinct pairs of two different nodes.")
        object.__setattr__(self, "pairs", pairs)
        features = np.asarray(self.features, np.int64).reshape(-1, 2)
        if len(np.unique(features, axis=0)) < len(features):
            raise InputError("Flips must switch each feature of a node at most once.")
        object.__setattr__(self, "features", features)

    @classmethod
    def of(cls, pairs: object = ()) -> "Flips":
        return cls(np.asarray(pairs))

    @classmethod
    def unchecked(cls, pairs: np.ndarray) -> "Flips":
        """For a search whose pairs [P, 2] are sure to be distinct, the smaller index first."""
        flips = object.__new__(cls)
        vars(flips).update(pairs=pairs, features=np.zeros((0, 2), np.int64))
        return flips

    @classmethod
    def between(cls, before: sp.csr_array, after: sp.csr_array) -> "Flips":
        return cls(np.column_stack(sp.triu(before != after, 1).nonzero()))

    @classmethod
    def scrambling(cls, graph: "Graph") -> "Flips":
        """Many of any kind, to try whether two computations agree on another graph."""
        drawn = np.random.default_rng(0).integers(graph.num_nodes, size=(graph.num_edges // 3, 2))
        pairs = np.sort(np.concatenate([drawn, graph.edges[::7]]))
        batch = np.zeros(graph.num_nodes) if graph.batch is None else graph.batch
        allowed = (pairs[:, 0] != pairs[:, 1]) & (batch[pairs[:, 0]] == batch[pairs[:, 1]])
        return cls(np.unique(pairs[allowed], axis=0))

    @property
    def changes(self) -> str:
        return "features" if len(self.features) and not len(self.pairs) else "edges"

    def apply(self, graph: "Graph") -> "Graph":
        return graph.flip(self)

    def __len__(self) -> int:
        return len(self.pairs) + len(self.features)

    def as_table(self, graph: "Graph") -> pd.DataFrame:
        return change_table(graph, self.apply(graph), self.pairs, self.features)


@dataclass(frozen=True, eq=False)
class Split:
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @cached_property
    def digest(self) -> str:
        return digest(self.train, self.val, self.test)


@dataclass(frozen=True, eq=False)
class GivenSplits:
    """The splits that came with a graph."""

    masks: np.ndarray  # [S, 3, N] bool: each split's training, validation and test nodes
    source: str  # the arrays, columns or files that held them
    targets: np.ndarray | None = None  # [N] bool: the only nodes to score


@dataclass(frozen=True, eq=False)
class Origin:
    """What a reader found beside the graph. No hash covers it."""

    classes: np.ndarray  # [C]: each class as the source has it, in the source's type
    ends: np.ndarray  # [M, 2]: the source's edges in its own order; -1 for a node left out
    splits: GivenSplits | None = None
    #: What may make any figure on this data misleading. Every such figure is marked.
    doubts: tuple[str, ...] = ()

    def of_nodes(self, nodes: np.ndarray, num_nodes: int) -> "Origin":
        position = np.full(num_nodes + 1, -1, np.int32)
        position[nodes] = np.arange(len(nodes))
        if splits := self.splits:
            targets = None if splits.targets is None else splits.targets[nodes]
            splits = GivenSplits(splits.masks[..., nodes], splits.source, targets)
        return replace(self, ends=position[self.ends], splits=splits)


@dataclass(frozen=True, eq=False)
class Graph:
    """Undirected, simple and unweighted. `lfr.data.cleaning.clean` makes one from raw parts."""

    adjacency: sp.csr_array  # [N, N] float32, symmetric, 0/1, empty diagonal, sorted indices
    features: sp.csr_array  # [N, F] float32; the identity when the source has none
    labels: np.ndarray  # [N] int64 in [0, C), or UNLABELLED
    class_names: np.ndarray  # [C] str
    node_ids: np.ndarray  # [N] str: what the source calls each node
    has_features: bool = True
    origin: Origin | None = None
    #: [N], ascending, for a collection of graphs: each node's graph, whose label the node has.
    batch: np.ndarray | None = None

    @property
    def num_nodes(self) -> int:
        return len(self.labels)

    @property
    def num_edges(self) -> int:
        return int(self.adjacency.nnz // 2)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def num_features(self) -> int:
        return int(self.features.shape[1])

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.adjacency.indptr)

    @cached_property
    def edges(self) -> np.ndarray:
        """[E, 2], each edge once, the smaller index first."""
        rows, columns = row_indices(self.adjacency), self.adjacency.indices
        return np.column_stack([rows, columns])[rows < columns]

    @cached_property
    def structure_digest(self) -> str:
        return digest(self.adjacency.indptr, self.adjacency.indices)

    @cached_property
    def digest(self) -> str:
        x = self.features
        sizes = np.array([self.num_features, self.num_classes, self.has_features])
        structure = self.adjacency.indptr, self.adjacency.indices
        batch = [] if self.batch is None else [self.batch]
        return digest(*structure, x.indptr, x.indices, x.data, self.labels, sizes, *batch)

    @cached_property
    def ids_digest(self) -> str:
        return hashlib.sha256(repr(self.node_ids.tolist()).encode()).hexdigest()[:24]

    @cached_property
    def starts(self) -> np.ndarray:
        """[G + 1]: where each graph of a collection begins, and where the last one ends."""
        sizes = [self.num_nodes] if self.batch is None else np.bincount(self.batch)
        return np.cumsum([0, *sizes])

    def parts(self) -> list[sp.csr_array]:
        """The adjacency of each graph of a collection."""
        return [self.adjacency[a:b, a:b] for a, b in pairwise(self.starts)]

    def edge_index(self) -> torch.Tensor:
        """[2, 2E]: PyG's form, with both directions."""
        return torch.as_tensor(np.stack(self.adjacency.nonzero()), dtype=torch.int64)

    def neighbours(self, node: int) -> np.ndarray:
        start, stop = self.adjacency.indptr[node : node + 2]
        return self.adjacency.indices[start:stop]

    def has_edges(self, pairs: np.ndarray) -> np.ndarray:
        """[P] bool for `pairs` [P, 2]. A node past the last, as an injected one, has none."""
        found = (
            np.maximum(pairs[:, 0], pairs[:, 1]) < self.num_nodes
            if len(pairs)
            else np.zeros(0, bool)
        )
        if found.any():
            found[found] = self.adjacency[pairs[found, 0], pairs[found, 1]] != 0
        return found

    def flip(self, flips: Flips) -> "Graph":
        if not len(flips):
            return self
        toggled = self.adjacency != adjacency_of(flips.pairs, self.num_nodes)
        x = self.features
        if len(flips.features):
            old = x[tuple(flips.features.T)]
            change = np.where(old == 0, 1, -old)
            x = x + sp.csr_array((change, tuple(flips.features.T)), x.shape, x.dtype)
        return replace(self, adjacency=toggled.astype(np.float32), features=x)

    def with_labels_of(self, nodes: np.ndarray) -> "Graph":
        """The same graph with every other label hidden, and no trace of its unattacked source."""
        labels = np.full_like(self.labels, UNLABELLED)
        labels[nodes] = self.labels[nodes]
        return replace(self, labels=labels, origin=None)

    def subgraph(self, nodes: np.ndarray) -> "Graph":
        """The graph on `nodes`, renumbered in their order."""
        return replace(
            self,
            adjacency=self.adjacency[nodes][:, nodes].sorted_indices(),
            features=self.features[nodes],
            labels=self.labels[nodes],
            node_ids=self.node_ids[nodes],
            origin=self.origin and self.origin.of_nodes(nodes, self.num_nodes),
            batch=None if self.batch is None else self.batch[nodes],
        )

    def largest_component(self) -> "Graph":
        _, component = connected_components(self.adjacency, directed=False)
        graph = self.subgraph(np.flatnonzero(component == np.bincount(component).argmax()))
        if self.has_features:
            return graph
        return replace(graph, features=sp.eye_array(graph.num_nodes, dtype="f4", format="csr"))


def change_table(
    before: Graph, after: Graph, pairs: np.ndarray, entries: np.ndarray
) -> pd.DataFrame:
    """The flipped `pairs` [P, 2], then the changed `entries` [Q, 2] of X, in the user's names.

    A feature's line has its node as `source`, its column as `target`, and its new `value`.
    """
    source, target = after.node_ids[pairs.T]
    change = np.where(before.has_edges(pairs), "delete", "insert")
    edges = pd.DataFrame({"source": source, "target": target, "change": change})
    if not len(entries):
        return edges
    nodes, columns = entries.T
    features = pd.DataFrame({"source": after.node_ids[nodes], "target": columns.astype(str)})
    features = features.assign(change="feature", value=after.features[nodes, columns])
    return pd.concat([edges, features]) if len(edges) else features
