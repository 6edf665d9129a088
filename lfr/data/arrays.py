"""A graph's parts among named arrays."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.data.found import Found, Use
from lfr.data.limits import MAX_NODES, check_size
from lfr.data.named import Named
from lfr.data.options import NO_LABELS, TableOptions, Unsettled, left_unused, listed
from lfr.data.splits import PART_NAME, splits_among

ADJACENCIES = (
    *("adj", "adjacency", "adj_matrix", "adjacency_matrix", "adj_t", "a", "network"),
    *("modified_adj", "perturbed_adj", "poisoned_adj"),
)
EDGE_LISTS = ("edge_index", "edges", "edge_list", "edgelist", "edge")
END_PAIRS = (("source", "target"), ("sources", "targets"), ("src", "dst"), ("row", "col"))
WEIGHTS = ("edge_weight", "edge_weights", "weight", "weights")
#: Not weights, but a negative one says that the two ends are opposed.
SIGNS = re.compile(r"(edge_)?(sign|polarity|rating|score|trust|vote|sentiment|value|corr\w*|w)s?")
FEATURES = (
    *("x", "features", "node_features", "feature", "feat", "feats", "node_feat", "node_feats"),
    *("attr_matrix", "attr", "attrs", "attributes", "node_attr", "node_attributes"),
)
LABELS = ("y", "labels", "label", "node_labels", "node_label", "target", "targets", "class")
#: Names from published `.mat` files. They count only where no usual name is found.
RARER = {"edges": ("homo", "w"), "features": ("fea",), "labels": ("gnd", "group")}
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
    """Of `count` edges, and where they are from."""
    if name := arrays.find(WEIGHTS, "edge weights"):
        if (weights := arrays.numbers(name)).shape in ((count,), (count, 1)):
            return arrays.dense(name).ravel(), f" with the weights '{name}'"
        if name.lower().startswith("edge"):
            raise InputError(
                f"{arrays.source} has {count} edges but `{name}` of shape {weights.shape}. Give "
                "one weight per edge."
            )
        arrays.leave(name)
    for name in arrays.unused:
        if SIGNS.fullmatch(name.lower()) or name == "edge_attr":
            signs = arrays.peek(name)
            fits = signs is not None and signs.shape in ((count,), (count, 1))
            # Other attributes of edges are negative because they were standardized.
            if fits and (signs < 0).any() and (name != "edge_attr" or not (signs % 1).any()):
                is_negative = arrays.dense(name).ravel() < 0
                return np.where(is_negative, -1.0, 1), f" with the signs '{name}'"
    return np.ones(count, np.float32), ""


def _find(arrays: Named, usual: Sequence[str], what: str) -> str | None:
    return arrays.find(usual, what) or arrays.find(RARER[what], what)


def edges_among(
    arrays: Named, size: int, ids: np.ndarray | None = None, name: str | None = None
) -> tuple[sp.coo_array, str]:
    """An adjacency or an edge list as a matrix, and where it is from. `size` is for a list."""
    pair, usual = _end_pair(arrays), (*EDGE_LISTS, *ADJACENCIES)
    name = name or arrays.only or arrays.find(usual, "edges")
    if name := name or (None if pair else arrays.find(RARER["edges"], "edges")):
        value = arrays[name]
        value = value[0] if value.ndim == 3 and len(value) == 1 else value  # a batch of one graph
        square = value.ndim == 2 and value.shape[0] == value.shape[1]
        if sp.issparse(value) or (square and len(value) > 2):
            entries = sp.coo_array(arrays.numbers(name) if value.dtype.kind == "U" else value)
            return entries.T if name == "adj_t" else entries, f"'{name}'"
        if value.ndim != 2 or 2 not in value.shape:
            raise InputError(
                f"{arrays.source}: `{name}` has the shape {value.shape}. Edges are [2, E], [E, 2] "
                "or a square adjacency; save any weights apart, as `edge_weight`."
            )
        ends = value if len(value) == 2 and (not square or name == "edge_index") else value.T
    elif pair:
        first, second = map(arrays.dense, pair)
        if first.ndim != 1 or first.shape != second.shape:
            raise InputError(f"{arrays.source}: {listed(pair)} must be two lists of one length.")
        ends, name = np.stack([first, second]), " and ".join(pair)
    else:
        raise InputError(
            f"{arrays.source} has no `edge_index`, `edges` or `adj`; it has "
            f"{listed(arrays.names)}. Save the edges under one of those names."
        )
    ends = _positions(ends, name, arrays.source, size, ids)
    weights, weighted = _weights(arrays, ends.shape[1])
    return sp.coo_array((weights, tuple(ends)), (size, size)), f"'{name}'{weighted}"


def _end_pair(arrays: Named) -> tuple[str, ...]:
    return next((pair for pair in END_PAIRS if {*pair} <= {*arrays.names}), ())


def _label_name(arrays: Named, options: TableOptions) -> str:
    if options.label_column:
        return arrays.chosen(options.label_column, "dataset.label_column")
    if name := _find(arrays, [n for n in LABELS if n not in _end_pair(arrays)], "labels"):
        return name
    cause = f"{arrays.source} lacks labels: it has no `y` or `labels`, only {listed(arrays.names)}."
    if likely := [n for n in arrays.names if "label" in n.lower() and "edge" not in n.lower()]:
        raise Unsettled(
            f"{cause} They could be read from '{likely[0]}'.",
            python="Call it y.",
            label_column=likely[0],
        )
    raise InputError(
        f"{cause} Save one label per node, or name them with dataset.label_column. {NO_LABELS}"
    )


def has_labels(arrays: Named, options: TableOptions) -> bool:
    if options.label_column:
        return options.label_column in arrays.names
    names = {name.lower() for name in arrays.names} - {*_end_pair(arrays)}
    return not names.isdisjoint((*LABELS, *RARER["labels"]))


def rows_for(found: Found, count: int, path: Path | str) -> np.ndarray:
    """Each node's row in an array of `count` rows, which has no ids."""
    ids, options = found.ids.tolist(), found.options
    in_order = np.arange(count) if found.in_file_order and count == len(ids) else None
    by_id = None
    if all(node.isdecimal() and len(node) < 10 for node in ids):
        numbers = np.array(list(map(int, ids)))
        if numbers.min() > 0 and numbers.max() == count:  # they count from 1
            numbers -= 1
        by_id = numbers if numbers.max() < count and len({*numbers}) == len(ids) else None
    if by_id is None and in_order is None:
        raise InputError(
            f"{path} has {count} rows, which fit neither the order nor the ids of the {len(ids)} "
            "nodes. List every node in the node table, in the order of those rows."
        )
    if by_id is None or (in_order is not None and options.array_rows == "in_order"):
        return np.arange(count)
    if in_order is not None and (by_id != in_order).any() and not options.array_rows:
        raise Unsettled(
            f"{path} has no ids, and the node table is not sorted by id. Its rows could go by id.",
            otherwise="For the table's order, set dataset.array_rows=in_order.",
            array_rows="by_id",
        )
    return by_id


def _spare_array(arrays: Named, size: int) -> str | None:
    """An unused array with the shape of features."""
    for name in arrays.unused:
        value = None if name == "pos" or PART_NAME.fullmatch(name) else arrays.peek(name)
        if value is not None and value.ndim == 2 and value.shape[0] == size != value.shape[1] > 1:
            return name
    return None


def _names(arrays: Named, usual: tuple[str, ...], fewest: int, most: float) -> np.ndarray | None:
    """Distinct names for nodes or classes. A graph can do without, so odd ones are left unused."""
    for name in (name for name in arrays.unused if name in usual):
        try:
            names = arrays.dense(name)
            if names.ndim == 1 and fewest <= len(np.unique(names)) == len(names) <= most:
                return names
        except InputError:
            pass
        arrays.leave(name)
    return None


def _size(arrays: Named) -> int:
    """The number of nodes, where no labels give it. Every array stays unused."""
    if not arrays.only and (name := arrays.find(FEATURES, "features") or arrays.find(IDS, "ids")):
        size = arrays[name].shape[0]
    else:
        entries = edges_among(arrays, MAX_NODES)[0]
        is_a_list = entries.shape[0] == MAX_NODES
        size = np.max(entries.coords, initial=0) + 1 if is_a_list else entries.shape[0]
    arrays.leave(*arrays.names)
    check_size(arrays.source, nodes=size)
    return int(size)


def found_among(
    arrays: Named, options: TableOptions, use: Use = "training", labels: np.ndarray | None = None
) -> Found:
    """`labels` are given if they came in another file."""
    source, used = arrays.source, []
    if not options.labelled:
        labels = np.full(_size(arrays), np.nan)
    elif labels is None:
        labels = arrays.dense(name := _label_name(arrays, options))
        used.append(f"labels from '{name}'")
    labels = np.atleast_1d(labels.squeeze())
    size = len(labels)
    if not arrays.in_memory:
        check_size(source, nodes=size)
    ids = _names(arrays, IDS, size, size)
    entries, edge_source = edges_among(arrays, size, ids)
    found = Found(source, options, entries, None, labels, ids, use)
    given = options.feature_array and arrays.chosen(options.feature_array, "dataset.feature_array")
    if feature_name := given or _find(arrays, FEATURES, "features"):
        features = arrays.numbers(feature_name)
        found.features = features.reshape(-1, 1) if features.ndim == 1 else features
        used.append(f"features from '{feature_name}'")
    are_numbered = labels.dtype.kind == "i" and labels.ndim == 1 and options.unlabelled != ()
    if are_numbered and not options.label_bins:
        found.class_names = _names(arrays, ("class_names",), labels.max(initial=0) + 1, np.inf)
    if not options.random_split and found.size == size:
        found.splits = splits_among(arrays, size)
    if found.features is None:
        found.spare_array = _spare_array(arrays, size)
    unused = left_unused([name for name in arrays.unused if name != "num_nodes"])
    found.notes.append(f"{source}: {', '.join([f'edges from {edge_source}', *used])}{unused}")
    return found
