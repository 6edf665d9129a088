"""A graph's parts among named arrays."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.data.cleaning import Found
from lfr.data.limits import MAX_NODES, check_size
from lfr.data.named import Named
from lfr.data.options import NO_LABELS, TableOptions, Unsettled, listed
from lfr.data.splits import splits_among

ADJACENCIES = (
    *("adj", "adjacency", "adj_matrix", "adjacency_matrix", "adj_t", "a", "network"),
    *("modified_adj", "perturbed_adj", "poisoned_adj"),
)
EDGE_LISTS = ("edge_index", "edges", "edge_list", "edgelist", "edge")
END_PAIRS = (("source", "target"), ("sources", "targets"), ("src", "dst"), ("row", "col"))
WEIGHTS = ("edge_weight", "edge_weights", "weight", "weights")
FEATURES = (
    *("x", "features", "node_features", "feature", "feat", "feats", "node_feat", "node_feats"),
    *("attr_matrix", "attr", "attrs", "attributes", "node_attr", "node_attributes"),
)
LABELS = ("y", "labels", "label", "node_labels", "node_label", "target", "targets", "class")
IDS = ("node_ids", "node_id", "ids", "id")


def _positions(
    ends: np.ndarray, name: str, source: str, size: int, ids: np.ndarray | None
) -> np.ndarray:
    """`ends` as node positions. Outside PyG's `edge_index`, they may be written as ids."""
    numeric = ends.dtype.kind in "iuf"
    in_range = numeric and bool(((ends >= 0) & (ends < size) & (np.floor(ends) == ends)).all())
    if name != "edge_index" and ids is not None and numeric == (ids.dtype.kind in "iuf"):
        order = np.argsort(ids)
        by_id = order[np.searchsorted(ids, ends, sorter=order).clip(max=size - 1)]
        if (ids[by_id] == ends).all():
            if in_range and (by_id != ends).any():
                raise InputError(
                    f"{source}: `{name}` could hold the nodes' ids or their positions. Save "
                    "positions, under the name `edge_index`."
                )
            return by_id
    if not in_range:
        hint = " They seem to count from 1." if numeric and ends.max() == size else ""
        raise InputError(
            f"{source}: `{name}` must hold whole indices below {size}, the number of nodes, "
            f"counted from 0.{hint}"
        )
    return ends.astype(np.int64)


def _weights(arrays: Named, count: int) -> tuple[np.ndarray, str]:
    if name := arrays.find(WEIGHTS, "edge weights"):
        if (weights := arrays.numbers(name)).shape in ((count,), (count, 1)):
            return arrays.dense(name).ravel(), f" with the weights '{name}'"
        if name.lower().startswith("edge"):
            raise InputError(
                f"{arrays.source} has {count} edges but `{name}` of shape {weights.shape}. Give "
                "one weight per edge."
            )
        arrays.leave(name)
    return np.ones(count, np.float32), ""


def entries_of(
    arrays: Named, name: str, size: int, ids: np.ndarray | None = None
) -> tuple[sp.coo_array, str]:
    """An adjacency or an edge list as a matrix, and where it is from. `size` is for a list."""
    value = arrays[name]
    square = value.ndim == 2 and value.shape[0] == value.shape[1]
    if sp.issparse(value) or (square and len(value) > 2):
        return sp.coo_array(
            arrays.numbers(name) if value.dtype.kind in "US" else value
        ), f"'{name}'"
    if value.ndim != 2 or 2 not in value.shape:
        raise InputError(
            f"{arrays.source}: `{name}` has the shape {value.shape}. Edges are [2, E], [E, 2] or "
            "a square adjacency; save any weights apart, as `edge_weight`."
        )
    by_column = len(value) == 2 and (not square or name == "edge_index")
    return _listed_entries(arrays, value if by_column else value.T, name, size, ids)


def _listed_entries(
    arrays: Named, ends: np.ndarray, name: str, size: int, ids: np.ndarray | None
) -> tuple[sp.coo_array, str]:
    ends = _positions(ends, name, arrays.source, size, ids)
    weights, weighted = _weights(arrays, ends.shape[1])
    return sp.coo_array((weights, tuple(ends)), (size, size)), f"'{name}'{weighted}"


def edges_among(
    arrays: Named, size: int, ids: np.ndarray | None = None
) -> tuple[sp.coo_array, str]:
    if name := arrays.find((*EDGE_LISTS, *ADJACENCIES), "edges"):
        return entries_of(arrays, name, size, ids)
    if pair := _end_pair(arrays):
        first, second = map(arrays.dense, pair)
        if first.ndim != 1 or first.shape != second.shape:
            raise InputError(f"{arrays.source}: {listed(pair)} must be two lists of one length.")
        return _listed_entries(arrays, np.stack([first, second]), " and ".join(pair), size, ids)
    raise InputError(
        f"{arrays.source} has no `edge_index`, `edges` or `adj`; it has {listed(arrays.names)}. "
        "Save the edges under one of those names."
    )


def _end_pair(arrays: Named) -> tuple[str, ...]:
    return next((pair for pair in END_PAIRS if {*pair} <= {*arrays.names}), ())


def _label_name(arrays: Named, options: TableOptions) -> str:
    if options.label_column in arrays.names:
        return str(options.label_column)
    if name := arrays.find([n for n in LABELS if n not in _end_pair(arrays)], "labels"):
        return name
    if "indptr" in arrays.names or "format" in arrays.names:
        raise InputError(
            f"{arrays.source} is one SciPy matrix, and lacks labels. A poisoned adjacency goes in "
            "attack.path. For a dataset, use numpy.savez with edges, features and labels."
        )
    cause = f"{arrays.source} lacks labels: it has no `y` or `labels`, only {listed(arrays.names)}."
    if likely := [n for n in arrays.names if "label" in n.lower() and "edge" not in n.lower()]:
        raise Unsettled(f"{cause} They could be read from '{likely[0]}'.", label_column=likely[0])
    raise InputError(
        f"{cause} Save one label per node, or name them with dataset.label_column. {NO_LABELS}."
    )


def _names(arrays: Named, usual: tuple[str, ...], fewest: int, most: float) -> np.ndarray | None:
    """Distinct names for nodes or classes. A graph can do without, so odd ones are left unused."""
    for name in (name for name in arrays.unused if name in usual):
        try:
            names = arrays.dense(name)
            if names.ndim == 1 and fewest <= len(np.unique(names)) == len(names) <= most:
                return np.char.decode(names, errors="replace") if names.dtype.kind == "S" else names
        except InputError:
            pass
        arrays.leave(name)
    return None


def _size(arrays: Named) -> int:
    """The number of nodes, where no labels give it."""
    arrays = arrays.afresh()
    if name := arrays.find(FEATURES, "features") or arrays.find(IDS, "ids"):
        return int(arrays[name].shape[0])
    entries = edges_among(arrays, MAX_NODES)[0]
    is_a_list = entries.shape[0] == MAX_NODES
    return int(np.max(entries.coords, initial=0) + 1 if is_a_list else entries.shape[0])


def found_among(arrays: Named, options: TableOptions) -> Found:
    source, used = arrays.source, []
    if options.labelled:
        label_name = _label_name(arrays, options)
        labels = np.atleast_1d(arrays.dense(label_name).squeeze())
        used.append(f"labels from '{label_name}'")
    else:
        check_size(Path(source), nodes=(count := _size(arrays)))
        labels = np.full(count, np.nan)
    size = len(labels)
    ids = _names(arrays, IDS, size, size)
    entries, edge_source = edges_among(arrays, size, ids)
    features, used = None, [f"edges from {edge_source}", *used]
    if feature_name := arrays.find(FEATURES, "features"):
        features = arrays.numbers(feature_name)
        features = features.reshape(-1, 1) if features.ndim == 1 else features
        used.append(f"features from '{feature_name}'")
    found = Found(source, entries, features, labels, ids)
    if labels.dtype.kind == "i" and labels.ndim == 1 and options.unlabelled != ():
        found.class_names = _names(arrays, ("class_names",), labels.max(initial=0) + 1, np.inf)
    if not options.random_split and entries.shape[0] == size:
        found.splits = splits_among(arrays, size)
    unused = [name for name in arrays.unused if name != "num_nodes"]
    left = f"; left unused: {listed(unused, 30)}" if unused else ""
    found.notes.append(f"{source}: {', '.join(used)}{left}")
    if unused and features is None:
        found.warnings.append(
            f"{source} has no `x` or `features`. If one of {listed(unused)} holds them, rename it."
        )
    return found
