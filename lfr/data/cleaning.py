"""What a reader found → a `Graph`. Every layout passes these checks, and is reported here."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, GivenSplits, Graph, Origin, adjacency_of, distinct
from lfr.data.labels import encode_labels
from lfr.data.options import TableOptions
from lfr.data.scaling import scale_warning, scaled

log = logging.getLogger(__name__)

UNCHANGED = "nothing to clean"


@dataclass
class Found:
    """A graph's parts as a file has them."""

    source: str
    entries: sp.coo_array  # [N, N], in the file's order
    features: Any  # a dense or sparse matrix, or None
    labels: np.ndarray  # [N] text or numbers, or [N, C] one-hot
    node_ids: np.ndarray | None = None
    class_names: np.ndarray | None = None  # by label
    feature_names: Sequence[str] | None = None
    splits: GivenSplits | None = None
    place: Callable[[int], str] | None = None  # where a node stands in the file
    notes: list[str] = field(default_factory=list)  # what was used, and what was not
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reading:
    """A graph, and what there is to say about reading it."""

    graph: Graph
    notes: list[str]
    warnings: list[str]
    changed: str = UNCHANGED  # what was done to the edges

    def reported(self) -> Graph:
        for note in self.notes:
            log.info("%s", note)
        for warning in self.warnings:
            log.warning("Warning: %s", warning)
        return self.graph


def simplified(entries: sp.coo_array, source: str) -> tuple[sp.csr_array, str]:
    """The undirected, simple graph, and what had to change, in words."""
    if not np.isfinite(entries.data).all():
        raise InputError(f"{source} has NaN or infinite edge weights. Remove those edges.")
    size = entries.shape[0]
    present = entries.data != 0
    rows, columns = entries.row[present].astype("i8"), entries.col[present].astype("i8")
    loops = rows == columns
    rows, columns = rows[~loops], columns[~loops]
    arcs = len(distinct(rows * size + columns))
    edges = distinct(np.minimum(rows, columns) * size + np.maximum(rows, columns))
    changes = {
        "edges of weight 0 dropped": (~present).sum(),
        "self-loops dropped": loops.sum(),
        "duplicate edges dropped": len(rows) - arcs,
        "one-way edges made undirected": 2 * len(edges) - arcs,
        "weights set to 1": (entries.data[present] != 1).sum(),
    }
    changed = ", ".join(f"{count} {what}" for what, count in changes.items() if count)
    return adjacency_of(np.column_stack(np.divmod(edges, size)), size), changed or UNCHANGED


def simple_adjacency(entries: sp.coo_array, source: str) -> sp.csr_array:
    """Drop weights, directions, duplicates and self-loops."""
    adjacency, changed = simplified(entries, source)
    log.info("%s: %d nodes, %d edges; %s", source, entries.shape[0], adjacency.nnz // 2, changed)
    return adjacency


def _features(found: Found, options: TableOptions, warnings: list[str]) -> sp.csr_array:
    size, source = found.entries.shape[0], found.source
    if found.features is None:
        return sp.eye_array(size, format="csr", dtype=np.float32)
    shape = np.shape(found.features)
    if len(shape) != 2 or shape[0] != size or not shape[1]:
        raise InputError(
            f"{source} has {size} nodes but features of shape {shape}. Give one row per node."
        )
    x = sp.csr_array(found.features)
    with np.errstate(over="ignore", invalid="ignore"):
        x = scaled(x, options.scale_features, source).astype(np.float32)
    if not np.isfinite(x.data).all():
        raise InputError(f"{source} has NaN or infinite features. Replace them with numbers.")
    x.sum_duplicates()
    x.eliminate_zeros()
    if options.scale_features == "none":
        warnings += filter(None, [scale_warning(x, found.feature_names, source)])
    return x


def checked(found: Found, options: TableOptions) -> Reading:
    entries, labels, source = found.entries, found.labels, found.source
    size, warnings = entries.shape[0], list(found.warnings)
    if entries.shape[1] != size:
        raise InputError(f"{source}: the adjacency is {size} x {entries.shape[1]}, not square.")
    if labels.shape[:1] != (size,) or labels.ndim > (1 if labels.dtype.kind in "US" else 2):
        raise InputError(
            f"{source} has {size} nodes but labels of shape {labels.shape}. Give one per node."
        )
    x = _features(found, options, warnings)
    encoded, classes = np.full(size, UNLABELLED, np.int64), np.zeros(0, np.int64)
    if options.labelled:
        encoded, classes = encode_labels(labels, source, options, warnings, found.place)
    adjacency, changed = simplified(entries, source)
    if not adjacency.nnz:
        warnings.append(f"{source} has no edge between two different nodes. Check its edges.")
    names = classes if found.class_names is None else found.class_names[classes]
    graph = Graph(
        adjacency=adjacency,
        features=x,
        labels=encoded,
        class_names=names.astype(str),
        node_ids=(np.arange(size) if found.node_ids is None else found.node_ids).astype(str),
        has_features=found.features is not None,
        origin=Origin(classes, np.column_stack([entries.row, entries.col]), found.splits),
    )
    features = f"{graph.num_features} features" if graph.has_features else "no features"
    if graph.has_features and options.scale_features != "none":
        features += f" (scaled: {options.scale_features})"
    summary = (
        f"{source}: {size} nodes, {graph.num_edges} edges, {features}, {len(classes)} classes, "
        f"{(encoded == UNLABELLED).sum()} unlabelled nodes; {changed}"
    )
    return Reading(graph, [*found.notes, summary], warnings, changed)


def clean(
    entries: sp.coo_array,
    features: Any,
    labels: np.ndarray,
    *,
    source: str,
    node_ids: np.ndarray | None = None,
) -> Graph:
    """`features` is a dense or sparse matrix, or None. A negative, NaN or "" label means none."""
    options = TableOptions(unlabelled=() if labels.dtype.kind == "U" else (-1,))
    return checked(Found(source, entries, features, labels, node_ids), options).reported()


def from_pyg(data: Any, source: str = "The graph") -> Graph:
    """From a PyG `Data`, by the rules for a `.pt` file, but without its split."""
    from lfr.data.tensors import read_data  # noqa: PLC0415  It imports this module.

    return read_data(data, source, TableOptions(random_split=True)).reported()
