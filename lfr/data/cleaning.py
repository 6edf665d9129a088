"""What a reader found → a `Graph`. Every layout passes these checks, and is reported here."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import (
    UNLABELLED,
    GivenSplits,
    Graph,
    Origin,
    adjacency_of,
    distinct,
    row_indices,
)
from lfr.data import features
from lfr.data.labels import encode_labels
from lfr.data.options import Doubts, TableOptions, Unsettled, listed, override

log = logging.getLogger(__name__)

UNCHANGED = "nothing to clean"
#: An audited model is already trained, so nothing stops it. A published graph is taken as it is.
Use = Literal["training", "audit", "published"]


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
    #: Raised only for training; otherwise the sentence becomes a doubt.
    questions: list[tuple[Unsettled, str]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    #: The features are words, of which one may well name a class. That is then only a doubt.
    are_words: bool = False
    graph_starts: np.ndarray | None = None  # of a collection: the first node of each graph
    feature_file: str | None = None  # if the features are not beside the labels
    in_file_order: bool = True  # false if some nodes are known only from the edges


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


def _array_column(index: int) -> str:
    return f"feature_{index}"


class _Columns:
    """The features that are not ignored, by name."""

    def __init__(self, found: Found, options: TableOptions) -> None:
        size, shape = found.entries.shape[0], np.shape(found.features)
        if len(shape) != 2 or shape[0] != size or not shape[1]:
            raise InputError(
                f"{found.source} has {size} nodes but features of shape {shape}. Give one row per "
                "node."
            )
        self._found, self._options = found, options
        self.x, self._kept = sp.csr_array(found.features), np.arange(shape[1])
        if options.ignore_columns:
            ignored = np.isin(self.names(self._kept), options.ignore_columns)
            self.x, self._kept = self.x[:, ~ignored], self._kept[~ignored]

    def names(self, columns: Any) -> list[str]:
        given = self._found.feature_names or ()
        return [given[i] if i < len(given) else _array_column(i) for i in self._kept[columns]]

    def _untrusted(self, columns: Any) -> list[int]:
        trusted = self._options.trusted_columns
        names = self.names(columns)
        return [int(c) for c, name in zip(columns, names, strict=True) if name not in trusted]

    def _trust(self, columns: list[int]) -> tuple[str, str]:
        """How to keep them as they are: on the command line, and in Python."""
        names = (*self._options.trusted_columns, *self.names(columns))
        return (
            f"To use it as it is, set {override('dataset.trusted_columns', names)}.",
            f"To use it as it is, set data.trusted_columns = {list(names)}.",
        )

    def fill(self) -> None:
        source, fill = self._found.source, self._options.fill_empty
        if np.isinf(self.x.data).any():
            raise InputError(f"{source} has infinite features. Replace them with numbers.")
        if not (empty := np.isnan(self.x.data)).any():
            return
        if fill == "none":
            found, node = self._found, int(row_indices(self.x)[empty][0])
            name = node if found.node_ids is None else found.node_ids[node]
            where = f"{found.feature_file or source}, node {name}"
            where = found.place(node) if found.place and not found.feature_file else where
            raise Unsettled(
                f"{where}: column "
                f"{listed(self.names(self.x.indices[empty][:1]))} is empty or NaN. {empty.sum()} "
                "cell(s) like it could each get their column's mean.",
                otherwise="For 0, set dataset.fill_empty=zero.",
                python="Fill them, as with x = torch.where(x.isnan(), x.nanmean(0), x).",
                fill_empty="mean",
            )
        self.x = features.filled(self.x, fill)
        self._found.notes.append(f"{source}: {empty.sum()} empty feature cells filled: {fill}")

    def check_leaks(self, labels: np.ndarray, doubts: Doubts) -> None:
        x, starts = self.x, self._found.graph_starts
        if starts is not None:  # a graph's nodes share its label, and count as one
            x, labels = x[starts], labels[starts]
        if not (leaking := features.leaking(x, labels)):
            return
        sentence = f"The feature {listed(self.names(leaking), 4)} gives the label away."
        if self._found.are_words or not (asked := self._untrusted(leaking)):
            doubts.add(sentence)
            return
        otherwise, in_python = self._trust(asked)
        question = Unsettled(
            f"{self._found.source}: the feature {listed(self.names(asked))} gives the label away, "
            "so a model would not need the graph. It could be left out.",
            otherwise=otherwise,
            python=f"Drop the columns {asked} of x. {in_python}",
            ignore_columns=(*self._options.ignore_columns, *self.names(asked)),
        )
        doubts.ask(question, sentence)

    def check_scale(self, doubts: Doubts) -> None:
        x, source, scale = self.x, self._found.source, self._options.scale_features
        largest = float(abs(x.data.astype(float)).max(initial=0))
        if not largest:
            doubts.add("Every feature is 0.")
        elif largest <= features.TINY and scale in ("none", "outsized"):
            raise Unsettled(
                f"{source}: no feature exceeds {largest:.3g}, which is too little to train on. "
                "The columns could be standardized.",
                python="Do so, or use x = x / x.abs().max(), wherever the model is called.",
                scale_features="standardize",
            )
        if scale in ("standardize", "outsized"):
            return
        ruinous = features.dwarfing(x, features.RUINOUS)
        if scale == "none":
            ruinous = np.union1d(ruinous, np.flatnonzero(features.sizes(x) >= features.HUGE))
        if asked := self._untrusted(ruinous):
            otherwise, in_python = self._trust(asked)
            all_large = features.typical_size(x) > features.OUTSIZED
            raise Unsettled(
                f"{source}: the feature {listed(self.names(asked))} reaches "
                f"{abs(x[:, asked]).max():.3g}, which ruins training. It could be rescaled.",
                otherwise=otherwise,
                python=f"Standardize the columns {asked} of x, here and wherever the model is "
                f"called, or drop them. {in_python}",
                scale_features="standardize" if all_large else "outsized",
            )
        if len(large := np.union1d(ruinous, features.dwarfing(x, features.OUTSIZED))):
            doubts.add(f"The feature {listed(self.names(large), 4)} dwarfs the others.")


def _features(
    found: Found, options: TableOptions, labels: np.ndarray, doubts: Doubts, use: Use
) -> sp.csr_array | None:
    if found.features is None or not (columns := _Columns(found, options)).x.shape[1]:
        return None
    columns.fill()
    if use != "published" and options.labelled:
        columns.check_leaks(labels, doubts)
    if use == "training":
        columns.check_scale(doubts)
    with np.errstate(over="ignore", invalid="ignore"):
        x = features.scaled(columns.x, options.scale_features, found.source).astype(np.float32)
    if not np.isfinite(x.data).all():
        raise InputError(f"{found.source} has features too large for float32. Rescale them.")
    x.sum_duplicates()
    x.eliminate_zeros()
    return x


def _unsigned(found: Found, options: TableOptions, doubts: Doubts) -> sp.coo_array:
    """A negative weight says that two nodes are opposed, which no edge here can."""
    entries = found.entries
    if not (count := ((entries.data < 0) & (entries.row != entries.col)).sum()):
        return entries
    if options.negative_edges == "drop":
        found.notes.append(f"{found.source}: {count} edges of negative weight count as weight 0")
        return sp.coo_array((entries.data.clip(min=0), entries.coords), entries.shape)
    sentence = f"{count} edges of negative weight count as ordinary edges."
    if options.negative_edges == "keep":
        doubts.add(sentence)
        return entries
    question = Unsettled(
        f"{found.source} has {count} edges of negative weight or sign, and every edge here joins "
        "like to like. They could be dropped.",
        otherwise="To count them as ordinary edges, set dataset.negative_edges=keep.",
        python="Remove those edges, or make their weights positive.",
        negative_edges="drop",
    )
    doubts.ask(question, sentence)
    return entries


def checked(found: Found, options: TableOptions, use: Use = "training") -> Reading:
    entries, labels, source = found.entries, found.labels, found.source
    size, doubts = entries.shape[0], Doubts(use == "training", list(found.doubts))
    if entries.shape[1] != size:
        raise InputError(f"{source}: the adjacency is {size} x {entries.shape[1]}, not square.")
    if labels.shape[:1] != (size,) or labels.ndim > (1 if labels.dtype.kind in "US" else 2):
        raise InputError(
            f"{source} has {size} nodes but labels of shape {labels.shape}. Give one per node."
        )
    for question, sentence in found.questions:
        doubts.ask(question, sentence)
    encoded, classes = np.full(size, UNLABELLED, np.int64), np.zeros(0, np.int64)
    class_names = None if options.label_bins else found.class_names
    if options.labelled:
        encoded, classes = encode_labels(labels, source, options, doubts, found.place, class_names)
    x = _features(found, options, encoded, doubts, use)
    adjacency, changed = simplified(_unsigned(found, options, doubts), source)
    if not adjacency.nnz:
        doubts.add("The graph has no edge between two different nodes.")
    if found.splits and (found.splits.masks[:, 0] & found.splits.masks[:, 1]).any():
        doubts.add("Some training nodes also validate.")
    sentences = () if use == "published" else tuple(doubts.sentences)
    graph = Graph(
        adjacency=adjacency,
        features=sp.eye_array(size, format="csr", dtype=np.float32) if x is None else x,
        labels=encoded,
        class_names=(classes if class_names is None else class_names[classes]).astype(str),
        node_ids=(np.arange(size) if found.node_ids is None else found.node_ids).astype(str),
        has_features=x is not None,
        origin=Origin(classes, np.column_stack(entries.coords), found.splits, sentences),
    )
    width = f"{graph.num_features} features" if graph.has_features else "no features"
    if graph.has_features and options.scale_features != "none":
        width += f" (scaled: {options.scale_features})"
    summary = (
        f"{source}: {size} nodes, {graph.num_edges} edges, {width}, {len(classes)} classes, "
        f"{(encoded == UNLABELLED).sum()} unlabelled nodes; {changed}"
    )
    warnings = [*found.warnings, *doubts.notices, *sentences]
    return Reading(graph, [*found.notes, summary], warnings, changed)


def clean(
    entries: sp.coo_array,
    x: Any,
    labels: np.ndarray,
    *,
    source: str,
    node_ids: np.ndarray | None = None,
) -> Graph:
    """`x` is a dense or sparse matrix, or None. A negative, NaN or "" label means none."""
    options = TableOptions(unlabelled=() if labels.dtype.kind == "U" else (-1,))
    found = Found(source, entries, x, labels, node_ids)
    return checked(found, options, "published").reported()
