"""Recognising the nodes that a model was trained with, in a graph that may have changed.

A node claims to be an old one by its `n_id`, or else by its place. The claim holds if the node has
that one's features, or that one's neighbours. Without a claim that holds, nodes are matched by
their features alone. Whatever is left over is a new node.
"""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.graph import Graph

log = logging.getLogger(__name__)

NEW = -1
_ADVICE = (
    "Give n_id: each node's n_id in the graph that `defend` was given, or else its index there. "
    "Any other number marks a new node."
)


def _mixed(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values.astype(np.uint64))


def _summed(hashes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each row's sum, modulo 2⁶⁴, so that the order within a row does not matter."""
    return np.diff(np.cumsum(np.append(np.uint64(0), hashes), dtype=np.uint64)[starts])


def _feature_hashes(x: sp.csr_array) -> np.ndarray:
    entries = _mixed(x.indices.astype(np.uint64) << np.uint64(32) | x.data.view(np.uint32))
    return _mixed(_summed(entries, x.indptr)).view(np.int64)


def _context_hashes(graph: Graph, features: np.ndarray) -> np.ndarray:
    """Of each node's features together with its neighbours' features."""
    edges = graph.adjacency
    hashes = features.view(np.uint64)
    return (hashes + _mixed(_summed(hashes[edges.indices], edges.indptr))).view(np.int64)


def _neighbour_hashes(graph: Graph, old_indices: np.ndarray) -> np.ndarray:
    """Of the old indices of each node's neighbours. It is 0 for a node that has no old one."""
    hashes = _mixed(old_indices + 1) * (old_indices != NEW)
    return _summed(hashes[graph.adjacency.indices], graph.adjacency.indptr).view(np.int64)


def _is_unique(values: np.ndarray) -> np.ndarray:
    return ~pd.Index(values).duplicated(keep=False)


def _matches(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each new value, its place among the old ones if it occurs once in each; or else NEW."""
    places = pd.Series(np.arange(len(old)), old)[_is_unique(old)]
    return np.where(_is_unique(new), places.reindex(new, fill_value=NEW), NEW)


def ids_of(data: Any, size: int) -> np.ndarray | None:
    """[N]: `data.n_id`, if it has one."""
    if "n_id" not in data:
        return None
    ids = torch.as_tensor(data.n_id).cpu().numpy()
    if ids.shape != (size,) or ids.dtype.kind not in "iu":
        raise InputError(f"n_id must hold one integer for each node. {_ADVICE}")
    return ids.astype(np.int64)


@dataclass(frozen=True)
class Recognised:
    old_indices: np.ndarray  # [n]: each node's index in the graph that `defend` was given, or NEW
    #: [n] bool: the nodes that only their edges tell from others. A flip may change who they are.
    by_edges: np.ndarray

    @classmethod
    def surely(cls, old_indices: np.ndarray) -> "Recognised":
        return cls(old_indices, np.zeros(len(old_indices), bool))


@dataclass(frozen=True)
class KnownNodes:
    """The nodes of the graph that `defend` was given. Each array is [N].

    Attributes:
        ids: Their `n_id`, or else their indices.
        features, contexts, neighbours: Hashes. See the functions above.
        needed: The nodes that the model predicts with: its trusted or its labelled ones.
        frozen: Whether the needed nodes get frozen predictions and votes. Then no claim may fail,
            and a place counts only with the old features.
    """

    ids: np.ndarray
    features: np.ndarray
    contexts: np.ndarray
    neighbours: np.ndarray
    needed: np.ndarray
    frozen: bool

    @staticmethod
    def table(graph: Graph, ids: np.ndarray | None, needed: np.ndarray) -> Tensor:
        """[5, N], as a saved model holds it. `needed` are indices."""
        indices = np.arange(graph.num_nodes)
        if ids is not None and not _is_unique(ids).all():
            raise InputError("data.n_id names a node twice. Give each its own, or delete n_id.")
        features = _feature_hashes(graph.features)
        hashes = features, _context_hashes(graph, features), _neighbour_hashes(graph, indices)
        rows = [indices if ids is None else ids, *hashes, np.isin(indices, needed)]
        return torch.as_tensor(np.stack(rows))

    @classmethod
    def from_table(cls, table: Tensor, *, frozen: bool) -> "KnownNodes":
        ids, features, contexts, neighbours, needed = table.cpu().numpy()
        return cls(ids, features, contexts, neighbours, needed > 0, frozen)

    @cached_property
    def _by_id(self) -> pd.Index:
        return pd.Index(self.ids)

    @cached_property
    def _has_unique_features(self) -> np.ndarray:
        return _is_unique(self.features)

    def is_needed(self, old_indices: np.ndarray) -> np.ndarray:
        return (old_indices != NEW) & self.needed[old_indices]

    def _claims(self, ids: np.ndarray | None, places: np.ndarray) -> np.ndarray:
        if ids is None:
            return np.where(places < len(self.ids), places, NEW)
        claims = self._by_id.get_indexer(pd.Index(ids))
        if not _is_unique(claims[self.is_needed(claims)]).all():
            raise InputError(f"n_id names an old node twice. {_ADVICE}")
        return claims

    def _confirmed(
        self, claims: np.ndarray, graph: Graph, features: np.ndarray, *, by_edges: bool
    ) -> np.ndarray | None:
        """The claims that hold, and NEW for the others. None if this is not the old numbering."""
        matters = self.is_needed(claims)
        same_features = (claims != NEW) & (self.features[claims] == features)
        is_misplaced = ~same_features & np.isin(features, self.features[self._has_unique_features])
        if is_misplaced.sum() > max(same_features.sum(), len(claims) // 2):
            return None
        if same_features[matters].all():
            return np.where(same_features, claims, NEW)
        neighbours = _neighbour_hashes(graph, claims)
        same_neighbours = (neighbours != 0) & (self.neighbours[claims] == neighbours)
        holds = same_features | (same_neighbours & ~is_misplaced & by_edges)
        failed = int((matters & ~holds).sum())
        have_moved = (matters & is_misplaced).any() or 2 * failed >= matters.sum()
        if failed and (self.frozen or have_moved):
            return None
        if failed:  # some nodes have gone, so features that several share prove nothing
            holds &= self._has_unique_features[claims] | same_neighbours
            log.warning("%d training nodes have changed too much to be known again.", failed)
        return np.where(holds, claims, NEW)

    def _by_features(self, graph: Graph, features: np.ndarray) -> Recognised:
        """Equal rows are told apart by their neighbours' features, or else count as new."""
        by_features = _matches(self.features, features)
        by_context = _matches(self.contexts, _context_hashes(graph, features))
        old_indices = np.where(by_features != NEW, by_features, by_context)
        wanted = self.features[self.needed]
        lacking = Counter(wanted.tolist()) - Counter(features.tolist())
        if lacking or 2 * self.is_needed(old_indices).sum() < len(wanted):
            if self.frozen:
                raise InputError(f"This model cannot find all its trusted nodes here. {_ADVICE}")
            raise InputError(
                "This model predicts with its training nodes, and cannot find them all by their "
                f"features. Give the {len(self.ids)} nodes that it was trained with, in their "
                "order. New ones may follow."
            )
        return Recognised(old_indices, (by_features == NEW) & np.isin(features, wanted))

    def recognise(self, graph: Graph, ids: np.ndarray | None) -> Recognised:
        """Stops unless all the needed nodes are there. With `ids`, trusted ones may be absent."""
        features = _feature_hashes(graph.features)
        places = np.arange(graph.num_nodes)
        if self.frozen and ids is not None:
            claims = self._claims(ids, places)
            old_indices = self._confirmed(claims, graph, features, by_edges=True)
            if old_indices is None:
                raise InputError(
                    "n_id numbers the nodes in another way than before, or gives an old node's "
                    f"number to one that has neither its features nor its neighbours. {_ADVICE}"
                )
            return Recognised.surely(old_indices)
        for numbering in [None] if ids is None else [ids, None]:
            claims = self._claims(numbering, places)
            if self.is_needed(claims).sum() == self.needed.sum():
                old_indices = self._confirmed(claims, graph, features, by_edges=not self.frozen)
                if old_indices is not None:
                    return Recognised.surely(old_indices)
        return self._by_features(graph, features)

    def in_part(
        self, graph: Graph, ids: np.ndarray | None, places: np.ndarray
    ) -> np.ndarray | None:
        """The old indices of a subgraph's nodes, which have these `places` in the whole graph.

        None if only the whole graph can tell.
        """
        claims = self._claims(ids, places)
        features = _feature_hashes(graph.features)
        is_old = (claims != NEW) & (self.features[claims] == features)
        is_doubtful = self.is_needed(claims) | pd.Index(features).isin(self.features[self.needed])
        return None if (is_doubtful & ~is_old).any() else np.where(is_old, claims, NEW)


def check_degrees(old: np.ndarray, graph: Graph) -> None:
    """Without features, a node is known by its index alone. In another order, degrees differ."""
    new = graph.degrees
    if len(old) == len(new) and old.std() and new.std() and np.corrcoef(old, new)[0, 1] < 0.2:
        raise InputError(
            "This model has no features, and so knows each node by its index. These edges seem to "
            "number the nodes in another way. Give them in the order that it was trained with."
        )


def check_predictions(old: np.ndarray, logits: Tensor) -> None:
    """For nodes that are known by their index: in another order, classes agree only by chance."""
    new = logits.argmax(1).numpy()[: len(old)]
    shares = [np.bincount(part, minlength=logits.shape[1]) / len(part) for part in (old, new)]
    chance = shares[0] @ shares[1]
    if len(new) < len(old) or (old == new).mean() < chance + 0.2 * (1 - chance):
        raise InputError(
            f"This model predicts with its training nodes. Give the {len(old)} nodes that it "
            "was trained with, in their order. New ones may follow."
        )
