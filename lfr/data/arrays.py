"""A graph's parts among named arrays."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.data.limits import MAX_NODES, check_size
from lfr.data.named import Named
from lfr.data.options import Part, TableOptions, Unclear, listed
from lfr.data.parts import Parts, Use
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
USUAL = {"edges": (*EDGE_LISTS, *ADJACENCIES), "features": FEATURES, "labels": LABELS}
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
                cause = f"{source}: `{name}` could hold the nodes' ids or their positions."
                raise InputError(f"{cause} Save positions, under the name `edge_index`.")
            return by_id
    if not in_range:
        hint = " They seem to count from 1." if numeric and ends.max() == size else ""
        raise InputError(f"{source}: `{name}` must hold whole indices from 0 to {size - 1}.{hint}")
    return ends.astype(np.int64)


def _weights(arrays: Named, count: int, *, is_named: bool) -> np.ndarray:
    """Of `count` edges. If the user named the edges, the weights may be those of others."""
    shapes = (count,), (count, 1)
    if name := arrays.find(WEIGHTS):
        if arrays.numbers(name).shape in shapes:
            return arrays.dense(name).ravel()
        if name.lower().startswith("edge") and not is_named:
            raise InputError(
                f"{arrays.source}: `{name}` needs one weight per edge, {count} in all."
            )
        arrays.used.discard(name)
    for name in arrays.unused:
        if SIGNS.fullmatch(name.lower()) or name == "edge_attr":
            signs = arrays.peek(name)
            fits = signs is not None and signs.shape in shapes
            # Other attributes of edges are negative because they were standardized.
            if fits and (signs < 0).any() and (name != "edge_attr" or not (signs % 1).any()):
                return np.where(arrays.dense(name).ravel() < 0, -1.0, 1)
    return np.ones(count, np.float32)


def _end_pair(arrays: Named) -> tuple[str, ...]:
    return next((pair for pair in END_PAIRS if {*pair} <= {*arrays.names}), ())


def usual_names(arrays: Named, part: Part) -> tuple[str, ...]:
    """The array that holds a part by its name, or the two that hold the edges' ends; or none."""
    pair = _end_pair(arrays)
    name = arrays.find([name for name in USUAL[part] if name not in pair], part)
    if not name and pair and part == "edges":
        return pair
    name = name or arrays.find(RARER[part], part)
    return (name,) if name else ()


def name_of(arrays: Named, part: Part, *, alone: bool = True) -> tuple[str, ...]:
    """As `usual_names`, for a part that must be there. An array `alone` may have any name."""
    names = (arrays.only,) if alone and arrays.only else usual_names(arrays, part)
    if not names:
        raise Unclear(f"{arrays.source} lacks {part} under a usual name.", part)
    return names


def has_labels(arrays: Named, named: str | None) -> bool:
    names = {name.lower() for name in arrays.names} - {*_end_pair(arrays)}
    return named in arrays.names or not names.isdisjoint((*LABELS, *RARER["labels"]))


def edges_among(
    arrays: Named, size: int, ids: np.ndarray | None = None, named: Sequence[str] = ()
) -> sp.coo_array:
    """An adjacency or an edge list as a matrix. `size` is for a list.

    `named` is one array, or the two ends and any weights.
    """
    names = named or name_of(arrays, "edges")
    arrays.settle_counting(names[:2])
    if len(names) == 1:
        value = arrays[names[0]]
        value = value[0] if value.ndim == 3 and len(value) == 1 else value  # a batch of one graph
        square = value.ndim == 2 and value.shape[0] == value.shape[1]
        if (sp.issparse(value) or (square and len(value) > 2)) and value.dtype.kind != "U":
            return sp.coo_array(value.T if names[0] == "adj_t" else value)
        if value.ndim != 2 or 2 not in value.shape:
            cause = f"{arrays.source}: `{names[0]}` has the shape {value.shape}."
            raise Unclear(f"{cause} Edges are [2, E], [E, 2] or a square adjacency.", "edges")
        ends = arrays.nodes(*names).reshape(value.shape)
        ends = ends if len(ends) == 2 and (not square or names[0] == "edge_index") else ends.T
    else:
        shapes = {arrays[name].shape for name in names}
        if len(shapes) > 1 or len(shapes.pop()) > 1:
            raise Unclear(f"{arrays.source}: {listed(names)} must be lists of one length.")
        ends = np.stack([arrays.nodes(name) for name in names[:2]])
    ends = _positions(ends, " and ".join(names[:2]), arrays.source, size, ids)
    if names[2:]:
        return sp.coo_array((arrays.numbers(names[2]), tuple(ends)), (size, size))
    weights = _weights(arrays, ends.shape[1], is_named=bool(named))
    return sp.coo_array((weights, tuple(ends)), (size, size))


def _names(arrays: Named, usual: tuple[str, ...], fewest: int, most: float) -> np.ndarray | None:
    """Distinct names for nodes or classes. A graph can do without, so odd ones are left unused."""
    for name in (name for name in arrays.unused if name in usual):
        with suppress(InputError):
            names = arrays.dense(name)
            if names.ndim == 1 and fewest <= len(np.unique(names)) == len(names) <= most:
                return names
        arrays.used.discard(name)
    return None


def node_count(arrays: Named, edges: Sequence[str] = ()) -> int:
    """The number of nodes, where no labels give it. Every array stays unused."""
    name = None if arrays.only else arrays.find(FEATURES) or arrays.find(IDS)
    if name:
        size = arrays[name].shape[0]
    else:
        entries = edges_among(arrays, MAX_NODES, named=edges)
        is_a_list = entries.shape[0] == MAX_NODES
        size = np.max(entries.coords, initial=0) + 1 if is_a_list else entries.shape[0]
    arrays.used.clear()
    check_size(arrays.source, nodes=size)
    return int(size)


def nodes_among(arrays: Named, labels: np.ndarray, options: TableOptions) -> Parts:
    """Nodes with these labels, and with any ids and names of classes that `arrays` has."""
    labels = np.atleast_1d(labels.squeeze())
    size = len(labels)
    parts = Parts(arrays.source, options, labels, _names(arrays, IDS, size, size))
    are_numbered = labels.dtype.kind == "i" and labels.ndim == 1 and options.unlabelled != ()
    if are_numbered and not options.label_bins:
        parts.class_names = _names(arrays, ("class_names",), labels.max(initial=0) + 1, np.inf)
    return parts


def check_for_features(parts: Parts, arrays: Named) -> None:
    """A graph without features may have them in an unused array."""
    for name in arrays.unused if parts.features is None else ():
        value = None if name == "pos" or PART_NAME.fullmatch(name) else arrays.peek(name)
        shape: tuple[int, ...] = () if value is None else value.shape
        if len(shape) == 2 and shape[0] == parts.size != shape[1] > 1:
            doubt = f"The graph has no features, though '{name}' may hold them."
            return parts.ask(Unclear(f"{arrays.source}: {doubt}", "features"), doubt)


def parts_among(arrays: Named, options: TableOptions, use: Use = "training") -> Parts:
    """Of a graph whose parts all have their usual names."""
    if options.labelled:
        labels = arrays.dense(*name_of(arrays, "labels", alone=False))
    else:
        labels = np.full(node_count(arrays), np.nan)
    parts = nodes_among(arrays, labels, options)
    parts.use = use
    parts.entries = edges_among(arrays, parts.size, parts.node_ids)
    for name in usual_names(arrays, "features"):
        features = arrays.numbers(name)
        parts.features = features.reshape(-1, 1) if features.ndim == 1 else features
    if not options.random_split and parts.entries.shape[0] == parts.size:
        parts.splits = splits_among(arrays, parts.size)
    check_for_features(parts, arrays)
    parts.notes.append(arrays.note())
    return parts
