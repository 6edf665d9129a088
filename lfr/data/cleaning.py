"""Raw edges, features and labels → a `Graph`, with a log of what changed."""

import logging
from typing import Any

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Graph, adjacency_of

log = logging.getLogger(__name__)


def simple_adjacency(entries: sp.coo_array, source: str) -> sp.csr_array:
    """Drop weights, directions, duplicates and self-loops."""
    if not np.isfinite(entries.data).all():
        raise InputError(f"{source} has NaN or infinite edge weights. Remove those edges.")
    size = entries.shape[0]
    present = entries.data != 0
    rows, columns = entries.row[present].astype("i8"), entries.col[present].astype("i8")
    loops = rows == columns
    rows, columns = rows[~loops], columns[~loops]
    arcs = np.unique(rows * size + columns)
    edges = np.unique(np.minimum(rows, columns) * size + np.maximum(rows, columns))
    changes = {
        "self-loops dropped": loops.sum(),
        "duplicate edges dropped": len(rows) - len(arcs),
        "one-way edges made undirected": 2 * len(edges) - len(arcs),
        "weights set to 1": (entries.data[present] != 1).sum(),
    }
    changed = ", ".join(f"{count} {what}" for what, count in changes.items() if count)
    log.info("%s: %d nodes, %d edges; %s", source, size, len(edges), changed or "nothing to clean")
    return adjacency_of(np.column_stack(np.divmod(edges, size)), size)


def clean(
    entries: sp.coo_array,
    features: Any,
    labels: np.ndarray,
    *,
    source: str,
    node_ids: np.ndarray | None = None,
) -> Graph:
    """`features` is a dense or sparse matrix, or None. A negative, NaN or "" label means none."""
    size = entries.shape[0]
    if entries.shape[1] != size:
        raise InputError(f"{source}: the adjacency is {size} x {entries.shape[1]}, not square.")
    if labels.shape != (size,):
        raise InputError(
            f"{source} has {size} nodes but labels of shape {labels.shape}. Give one per node."
        )
    x = sp.eye_array(size, format="csr") if features is None else sp.csr_array(features)
    x = x.astype(np.float32)
    if x.ndim != 2 or x.shape[0] != size or not x.shape[1]:
        raise InputError(
            f"{source} has {size} nodes but features of shape {x.shape}. Give one row per node."
        )
    if not np.isfinite(x.data).all():
        raise InputError(f"{source} has NaN or infinite features. Replace them with numbers.")
    x.sum_duplicates()
    x.eliminate_zeros()
    known = labels != "" if labels.dtype.kind == "U" else labels >= 0
    classes, codes = np.unique(labels[known], return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"{source} has fewer than two classes. Label nodes of at least two.")
    encoded = np.full(size, UNLABELLED, np.int64)
    encoded[known] = codes
    return Graph(
        adjacency=simple_adjacency(entries, source),
        features=x,
        labels=encoded,
        class_names=classes.astype(str),
        node_ids=(np.arange(size) if node_ids is None else node_ids).astype(str),
        has_features=features is not None,
    )


def from_pyg(data: Any, source: str = "The graph") -> Graph:
    """From a PyG `Data` with `edge_index`, `y` and, optionally, `x` and `edge_weight`."""
    for key in ("edge_index", "y"):
        if getattr(data, key, None) is None:
            raise InputError(f"{source} has no `{key}`. It needs `edge_index` and `y`.")
    labels = data.y.cpu().numpy().squeeze()
    ends = data.edge_index.cpu().numpy()
    size = len(data.y)
    if ends.ndim != 2 or len(ends) != 2 or (ends.size and not 0 <= ends.min() <= ends.max() < size):
        raise InputError(f"{source}: `edge_index` must be [2, E] with indices below {size}.")
    weights = getattr(data, "edge_weight", None)
    values = np.ones(ends.shape[1]) if weights is None else weights.detach().cpu().numpy()
    x = getattr(data, "x", None)
    features = None if x is None else x.detach().cpu().to_dense().float().numpy()
    return clean(sp.coo_array((values, tuple(ends)), (size, size)), features, labels, source=source)
