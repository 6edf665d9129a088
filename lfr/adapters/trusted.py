"""Finding a certified model's trusted nodes in a graph. No edge counts, or flips could sway it."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.adapters.known_nodes import feature_hashes
from lfr.core.errors import InputError
from lfr.core.graph import Graph

NEW = -1
_ADVICE = (
    "Give n_id: each node's n_id in the graph that `defend` was given, or else its index there. "
    "Any other number marks a new node."
)


def ids_of(data: Any, size: int) -> np.ndarray:
    """[N]: `data.n_id`, or the indices."""
    if "n_id" not in data:
        return np.arange(size)
    ids = torch.as_tensor(data.n_id).cpu().numpy()
    if ids.shape != (size,) or ids.dtype.kind not in "iu":
        raise InputError(f"n_id must hold one integer for each node. {_ADVICE}")
    return ids.astype(np.int64)


def remembered(graph: Graph, trusted: np.ndarray, data: Any) -> Tensor:
    """[3, N]: each node's id, the hash of its features, and whether it is among the `trusted`."""
    ids = ids_of(data, graph.num_nodes)
    if pd.Index(ids).has_duplicates:
        raise InputError("data.n_id names a node twice. Give each its own, or delete n_id.")
    is_trusted = np.isin(np.arange(graph.num_nodes), trusted)
    return torch.as_tensor(np.stack([ids, feature_hashes(graph.features), is_trusted]))


def _places(known: Tensor, graph: Graph, data: Any) -> np.ndarray:
    """[n]: each node's index in the graph that `defend` was given, or `NEW`.

    Without `data.n_id` every trusted node must be there, in its place or with its features.
    """
    ids, old, is_trusted = known.cpu().numpy()
    new, is_trusted = feature_hashes(graph.features), is_trusted > 0
    was_seen = np.isin(new, old)
    if "n_id" in data:
        places = pd.Index(ids).get_indexer(pd.Index(ids_of(data, len(new))))
        fits = (places != NEW) & (old[places] == new)
        # Features may change, and a new node may copy some. Another numbering misplaces most.
        misplaced = was_seen & ~fits
        if misplaced.sum() > max(fits.sum(), len(new) // 2):
            raise InputError(f"n_id numbers the nodes in another way than before. {_ADVICE}")
    elif _stayed(old, new, was_seen, is_trusted):
        places = np.where(np.arange(len(new)) < len(old), np.arange(len(new)), NEW)
    else:
        once = ~pd.Index(old).duplicated(keep=False)
        places = pd.Series(np.flatnonzero(once), old[once]).reindex(new, fill_value=NEW).to_numpy()
        if (np.bincount(places[places != NEW], minlength=len(old))[is_trusted] != 1).any():
            raise InputError(f"This model cannot find all its trusted nodes here. {_ADVICE}")
    return places


def old_indices(known: Tensor, graph: Graph, data: Any) -> np.ndarray:
    """[n]: each trusted node's index in the graph that `defend` was given; `NEW` for the others."""
    places, is_trusted = _places(known, graph, data), known[2].cpu().numpy() > 0
    places = np.where((places != NEW) & is_trusted[places], places, NEW)
    if pd.Index(places[places != NEW]).has_duplicates:
        raise InputError(f"n_id names a trusted node twice. {_ADVICE}")
    return places


def old_ids(known: Tensor, graph: Graph, data: Any) -> Tensor:
    """[n]: an `n_id` for this graph."""
    ids = known[0].cpu()
    return torch.cat([ids, ids.min()[None] - 1])[_places(known, graph, data).copy()]


def _stayed(old: np.ndarray, new: np.ndarray, was_seen: np.ndarray, is_trusted: np.ndarray) -> bool:
    """Whether most trusted nodes are as they were, and none has given its place to another."""
    if len(new) < len(old):
        return False
    same = (old == new[: len(old)])[is_trusted]
    return bool(same.mean() > 0.5 and not (was_seen[: len(old)][is_trusted] & ~same).any())
