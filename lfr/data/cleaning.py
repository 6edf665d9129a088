"""What a reader found → a `Graph`. Every layout passes these checks, and is reported here."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Graph, Origin, adjacency_of, distinct
from lfr.data.features import checked_features
from lfr.data.found import Found
from lfr.data.labels import encode_labels
from lfr.data.options import TableOptions, Unsettled, listed
from lfr.data.scaling import ScaledOrigin, Scaling

log = logging.getLogger(__name__)

UNCHANGED = "nothing to clean"


@dataclass(frozen=True)
class Reading:
    """A graph, and what there is to say about reading it."""

    graph: Graph
    notes: list[str]
    warnings: list[str]
    changed: str  # what was done to the edges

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


def _unsigned(found: Found) -> sp.coo_array:
    """A negative weight says that two nodes are opposed, which no edge here can."""
    entries = found.entries
    if not (count := ((entries.data < 0) & (entries.row != entries.col)).sum()):
        return entries
    if found.options.negative_edges == "drop":
        found.notes.append(f"{found.source}: {count} edges of negative weight count as weight 0")
        return sp.coo_array((entries.data.clip(min=0), entries.coords), entries.shape)
    doubt = f"{count} edges of negative weight count as ordinary edges."
    if found.options.negative_edges == "keep":
        found.doubts.append(doubt)
        return entries
    question = Unsettled(
        f"{found.source} has {count} edges of negative weight or sign, and every edge here joins "
        "like to like. They could be dropped.",
        otherwise="To count them as ordinary edges, set dataset.negative_edges=keep.",
        python="Remove those edges, or make their weights positive.",
        negative_edges="drop",
    )
    found.ask(question, doubt)
    return entries


def _stand_in_features(found: Found) -> sp.csr_array:
    """One-hot. A collection gets a constant, as degrees would carry clean edges past an attack."""
    if found.batch is None:
        return sp.eye_array(found.size, format="csr", dtype=np.float32)
    return sp.csr_array(np.ones((found.size, 1), np.float32))


def checked(found: Found) -> Reading:
    entries, source, size, options = found.entries, found.source, found.size, found.options
    if entries.shape[1] != size:
        raise InputError(f"{source}: the adjacency is {size} x {entries.shape[1]}, not square.")
    labels, classes = encode_labels(found)
    names = classes if found.class_names is None else found.class_names[classes]
    raw = checked_features(found, labels)
    adjacency, changed = simplified(_unsigned(found), source)
    if not adjacency.nnz:
        found.doubts.append("The graph has no edge between two different nodes.")
    if found.splits and (found.splits.masks[:, 0] & found.splits.masks[:, 1]).any():
        found.doubts.append("Some training nodes also validate.")
    doubts = () if found.use == "published" else tuple(found.doubts)
    origin = Origin(classes, np.column_stack(entries.coords), found.splits, doubts)
    if raw is None:
        x = _stand_in_features(found)
    else:
        x = (scaling := Scaling.of(raw, options, source))(raw)
        if options.scale_features != "none" or np.isnan(raw.data).any():
            origin = ScaledOrigin(**vars(origin), raw=raw, scaling=scaling)
    graph = Graph(
        adjacency=adjacency,
        features=x,
        labels=labels,
        class_names=names.astype(str),
        node_ids=found.ids,
        has_features=raw is not None,
        batch=found.batch,
        origin=origin,
    )
    width = f"{graph.num_features} features" if graph.has_features else "no features"
    if graph.has_features and options.scale_features != "none":
        width += f" (scaled: {options.scale_features})"
    # A stray word among the labels shows only if the classes are named.
    kinds = f"{len(classes)} classes" + (f" ({listed(names)})" if names.dtype.kind == "U" else "")
    summary = (
        f"{source}: {size} nodes, {graph.num_edges} edges, {width}, {kinds}, "
        f"{(labels == UNLABELLED).sum()} unlabelled nodes; {changed}"
    )
    return Reading(graph, [*found.notes, summary], [*found.warnings, *doubts], changed)


def clean(entries: sp.coo_array, x: Any, labels: np.ndarray, *, source: str) -> Graph:
    """`x` is a dense or sparse matrix, or None. A negative, NaN or "" label means none."""
    options = TableOptions(unlabelled=() if labels.dtype.kind == "U" else (-1,))
    return checked(Found(source, options, entries, x, labels, use="published")).reported()
