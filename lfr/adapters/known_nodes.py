"""Finding the nodes that a model was trained with, in a graph that may list them in any order."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.graph import Graph

_LOST = (
    "This model predicts with its training nodes, and cannot find {} of them by their features. "
    "Give the {} nodes that it was trained with, in their order. New ones may follow."
)


def _mixed(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values.astype(np.uint64))


def _summed(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of each row's hashes, modulo 2⁶⁴, so that their order does not matter."""
    return np.diff(np.cumsum(np.append(np.uint64(0), values), dtype=np.uint64)[starts])


def feature_hashes(x: sp.csr_array) -> np.ndarray:
    """[N]."""
    entries = _mixed(x.indices.astype(np.uint64) << np.uint64(32) | x.data.view(np.uint32))
    return _mixed(_summed(entries, x.indptr)).view(np.int64)


def fingerprints(graph: Graph) -> Tensor:
    """[3, N]: hashes of each node's features, of its neighbours' as well, and of their indices."""
    own, edges = feature_hashes(graph.features).view(np.uint64), graph.adjacency
    around = own + _mixed(_summed(own[edges.indices], edges.indptr))
    indices = _summed(_mixed(edges.indices + 1), edges.indptr)
    return torch.as_tensor(np.stack([own, around, indices]).view(np.int64))


def _unique_matches(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each old value, its place among the new ones if it occurs once in each; or else -1."""
    places = pd.Series(np.arange(len(new)), new)
    places = places[~places.index.duplicated(keep=False)]
    found = places.reindex(old, fill_value=-1).to_numpy()
    return np.where(pd.Index(old).duplicated(keep=False), -1, found)


def places_of(known: Tensor, needed: np.ndarray, graph: Graph) -> np.ndarray:
    """Where each old node is in `graph`, or -1. `known` are their fingerprints.

    Raises `InputError` unless all the `needed` ones are found.
    """
    old, new = known.cpu().numpy(), fingerprints(graph).numpy()
    size, shared = old.shape[1], min(old.shape[1], graph.num_nodes)
    places = _unique_matches(old[0], new[0])
    places = np.where(places < 0, _unique_matches(old[1], new[1]), places)
    # Features and edges change with time, so a node is in its place if either is as it was.
    same_features, _, same_neighbours = old[:, :shared] == new[:, :shared]
    stayed = same_features | same_neighbours
    moved = (places[:shared] >= 0) & (places[:shared] != np.arange(shared)) & ~stayed
    if stayed.mean() > 0.5 and not moved.any():
        places = np.where(np.arange(size) < shared, np.arange(size), -1)
    if lost := int((places[needed] < 0).sum()):
        raise InputError(_LOST.format(lost, size))
    return places


def check_same_order(degrees: Tensor, graph: Graph) -> None:
    """Without features, a node is known to the model by its index alone."""
    old, new = degrees.cpu().numpy(), graph.degrees
    if old.std() and new.std() and np.corrcoef(old, new)[0, 1] < 0.2:
        raise InputError(
            "This model has no features, and so knows each node by its index. These edges seem to "
            "number the nodes in another way. Give them in the order that it was trained with."
        )


def check_predictions(old: Tensor, logits: Tensor) -> None:
    """For a file without fingerprints: reordered nodes agree with `old` only by chance."""
    before, now = old.cpu().numpy(), logits.argmax(1).numpy()[: len(old)]
    shares = [np.bincount(part, minlength=logits.shape[1]) / len(part) for part in (before, now)]
    chance = shares[0] @ shares[1]
    if len(now) < len(before) or (before == now).mean() < chance + 0.2 * (1 - chance):
        raise InputError(
            f"This model predicts with its training nodes. Give the {len(before)} nodes that it "
            "was trained with, in their order. New ones may follow."
        )
