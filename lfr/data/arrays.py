"""A graph's parts among named arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.data.cleaning import Found
from lfr.data.columns import SIGNS
from lfr.data.limits import MAX_NODES, check_size
from lfr.data.named import Named
from lfr.data.options import NO_LABELS, TableOptions, Unsettled, listed
from lfr.data.splits import PART_NAME, splits_among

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
                return np.where(
                    arrays.dense(name).ravel() < 0, -1.0, 1
                ), f" with the signs '{name}'"
    return np.ones(count, np.float32), ""


def entries_of(
    arrays: Named, name: str, size: int, ids: np.ndarray | None = None
) -> tuple[sp.coo_array, str]:
    """An adjacency or an edge list as a matrix, and where it is from. `size` is for a list."""
    value = arrays[name]
    value = value[0] if value.ndim == 3 and len(value) == 1 else value  # a batch of one graph
    square = value.ndim == 2 and value.shape[0] == value.shape[1]
    if sp.issparse(value) or (square and len(value) > 2):
        entries = sp.coo_array(arrays.numbers(name) if value.dtype.kind in "US" else value)
        return entries.T if name == "adj_t" else entries, f"'{name}'"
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


def _find(arrays: Named, usual: Sequence[str], what: str) -> str | None:
    return arrays.find(usual, what) or arrays.find(RARER[what], what)


def edges_among(
    arrays: Named, size: int, ids: np.ndarray | None = None
) -> tuple[sp.coo_array, str]:
    usual = (*EDGE_LISTS, *ADJACENCIES)
    if name := arrays.find(usual, "edges") if _end_pair(arrays) else _find(arrays, usual, "edges"):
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
    names = {name.lower() for name in arrays.names} - {*_end_pair(arrays)}
    return options.label_column in arrays.names or not names.isdisjoint((*LABELS, *RARER["labels"]))


def rows_for(
    ids: Sequence[str], count: int, path: Path, options: TableOptions, *, ordered: bool = True
) -> np.ndarray:
    """Each node's row in an array of `count` rows. `ordered`: a file lists the nodes as `ids`."""
    in_order = np.arange(count) if ordered and count == len(ids) else None
    by_id = None
    if all(node.isdecimal() and len(node) < 10 for node in ids):
        numbers = np.array(list(map(int, ids)))
        numbers -= numbers.min() > 0 and numbers.max() == count  # they count from 1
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


def _feature_name(arrays: Named, options: TableOptions) -> str | None:
    if not options.feature_array:
        return _find(arrays, FEATURES, "features")
    if options.feature_array not in arrays.names:
        raise InputError(
            f"{arrays.source} has only {listed(arrays.names)}. Correct dataset.feature_array."
        )
    return options.feature_array


def _unnamed_features(arrays: Named, size: int) -> list[tuple[Unsettled, str]]:
    for name in arrays.unused:
        value = None if name == "pos" or PART_NAME.fullmatch(name) else arrays.peek(name)
        if value is not None and value.ndim == 2 and value.shape[0] == size != value.shape[1] > 1:
            question = Unsettled(
                f"{arrays.source} has no `x` or `features`. They could be read from '{name}'.",
                otherwise="To do without, list it in dataset.ignore_columns.",
                python="Call it x, or delete it.",
                feature_array=name,
            )
            return [(question, f"The graph has no features, though '{name}' may hold them.")]
    return []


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
    if not arrays.in_memory:
        check_size(Path(source), nodes=size)
    ids = _names(arrays, IDS, size, size)
    entries, edge_source = edges_among(arrays, size, ids)
    features, used = None, [f"edges from {edge_source}", *used]
    if feature_name := _feature_name(arrays, options):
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
    if features is None:
        found.questions = _unnamed_features(arrays, size)
    return found
