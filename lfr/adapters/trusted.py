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
    "Set data.n_id to each node's index in the graph that `defend` was given, and −1 if it is new."
)


def remembered(graph: Graph, trusted: np.ndarray) -> Tensor:
    """[2, N]: the hashes of all nodes' features, and whether each is among the `trusted`."""
    return torch.as_tensor(
        np.stack([feature_hashes(graph.features), np.isin(np.arange(graph.num_nodes), trusted)])
    )


def old_indices(known: Tensor, graph: Graph, data: Any) -> np.ndarray:
    """[n]: each node's index in the graph of the training, if it is trusted; and otherwise `NEW`.

    They come from `data.n_id`; or else from the nodes' order, or from their features.
    """
    old, is_trusted = known.cpu().numpy()
    new, is_trusted = feature_hashes(graph.features), np.append(is_trusted > 0, False)

    def trusted(indices: np.ndarray) -> np.ndarray:
        return np.where(
            is_trusted[np.where((indices >= 0) & (indices < len(old)), indices, NEW)], indices, NEW
        )

    def fit(indices: np.ndarray) -> bool:
        found = indices != NEW
        return bool(2 * (old[indices[found]] == new[found]).sum() >= found.sum())

    if "n_id" in data:
        given = torch.as_tensor(data.n_id).cpu().numpy()
        if (
            given.shape != new.shape
            or given.dtype.kind not in "iu"
            or not fit(indices := trusted(given.astype(np.int64)))
        ):
            raise InputError(f"data.n_id names nodes that had other features. {_ADVICE}")
        return indices
    if len(new) >= len(old) and fit(indices := trusted(np.arange(len(new)))):
        return indices
    places = pd.Series(np.arange(len(old)), old)
    twice = places.index.duplicated(keep=False)
    indices = trusted(places[~twice].reindex(new, fill_value=NEW).to_numpy())
    is_ambiguous = (
        np.isin(new, old[twice & is_trusted[:-1]]).any()
        or pd.Index(indices[indices != NEW]).has_duplicates
    )
    if is_ambiguous or (len(new) >= len(old) and (indices == NEW).all()):
        raise InputError(
            f"This model cannot tell its trusted nodes by their order or features. {_ADVICE}"
        )
    return indices
