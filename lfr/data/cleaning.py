"""`Parts` → a `Graph`. Every layout passes these checks, and is reported here."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, Graph, Origin, adjacency_of, distinct
from lfr.data.features import checked_features
from lfr.data.labels import encode_labels
from lfr.data.options import Part, TableOptions, Unclear, Unsettled, listed
from lfr.data.parts import Parts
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


def _unsigned(parts: Parts) -> sp.coo_array:
    """A negative weight says that two nodes are opposed, which no edge here can."""
    entries = parts.entries
    if not (count := ((entries.data < 0) & (entries.row != entries.col)).sum()):
        return entries
    if parts.options.negative_edges == "drop":
        parts.notes.append(f"{parts.source}: {count} edges of negative weight count as weight 0")
        return sp.coo_array((entries.data.clip(min=0), entries.coords), entries.shape)
    doubt = f"{count} edges of negative weight count as ordinary edges."
    if parts.options.negative_edges == "keep":
        parts.doubts.append(doubt)
        return entries
    question = Unsettled(
        f"{parts.source} has {count} edges of negative weight or sign, and every edge here joins "
        "like to like. They could be dropped.",
        otherwise="To count them as ordinary edges, set dataset.negative_edges=keep.",
        python="Remove those edges, or make their weights positive.",
        negative_edges="drop",
    )
    parts.ask(question, doubt)
    return entries


def _stand_in_features(parts: Parts) -> sp.csr_array:
    """One-hot. A collection gets a constant, as degrees would carry clean edges past an attack."""
    if parts.batch is None:
        return sp.eye_array(parts.size, format="csr", dtype=np.float32)
    return sp.csr_array(np.ones((parts.size, 1), np.float32))


def checked(parts: Parts) -> Reading:
    entries, source, size, options = parts.entries, parts.source, parts.size, parts.options
    if entries.shape != (size, size):
        cause = f"{source} has {size} labels, but an adjacency of shape {entries.shape}."
        part: Part = "labels" if entries.shape[0] == entries.shape[1] else "edges"
        raise Unclear(f"{cause} Give a square one, and of labels one per node.", part)
    labels, classes = encode_labels(parts)
    names = classes if parts.class_names is None else parts.class_names[classes]
    raw = checked_features(parts, labels)
    adjacency, changed = simplified(_unsigned(parts), source)
    if not adjacency.nnz:
        parts.doubts.append("The graph has no edge between two different nodes.")
    if parts.splits and (parts.splits.masks[:, 0] & parts.splits.masks[:, 1]).any():
        parts.doubts.append("Some training nodes also validate.")
    doubts = () if parts.use == "published" else tuple(parts.doubts)
    origin = Origin(classes, np.column_stack(entries.coords), parts.splits, doubts)
    if raw is None:
        x = _stand_in_features(parts)
    else:
        x = (scaling := Scaling.of(raw, options, source))(raw)
        if options.scale_features != "none" or np.isnan(raw.data).any():
            origin = ScaledOrigin(**vars(origin), raw=raw, scaling=scaling)
    graph = Graph(
        adjacency=adjacency,
        features=x,
        labels=labels,
        class_names=names.astype(str),
        node_ids=parts.ids,
        has_features=raw is not None,
        batch=parts.batch,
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
    return Reading(graph, [*parts.notes, summary], [*parts.warnings, *doubts], changed)


def clean(entries: sp.coo_array, x: Any, labels: np.ndarray, *, source: str) -> Graph:
    """`x` is a dense or sparse matrix, or None. A negative, NaN or "" label means none."""
    options = TableOptions(unlabelled=() if labels.dtype.kind == "U" else (-1,))
    return checked(Parts(source, options, labels, None, entries, x, "published")).reported()
