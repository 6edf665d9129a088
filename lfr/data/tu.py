"""A collection of graphs in the raw layout of the TU datasets: text files that count from 1."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from lfr.core.errors import InputError
from lfr.data.cleaning import Reading, checked
from lfr.data.limits import check_size, reading
from lfr.data.options import TableOptions, in_python, left_unused, listed, short
from lfr.data.parts import Parts, Use
from lfr.data.text import utf8

INDICATOR = "_graph_indicator.txt"


def _prefix(path: Path) -> Path:
    """What the files' names begin with. `path` is one of them, their folder, or the one above."""
    folder = path.parent if path.is_file() else path
    files = sorted(folder.glob(f"[!.]*{INDICATOR}")) or sorted(folder.glob(f"*/[!.]*{INDICATOR}"))
    prefixes = [file.with_name(file.name.removesuffix(INDICATOR)) for file in files]
    named = [prefix for prefix in prefixes if path.name == prefix.name + INDICATOR] or prefixes
    if len(named) != 1:
        held = f"the collections {listed(p.name for p in named)}" if named else "no collection"
        raise InputError(f"{folder} holds {held}. Set dataset.path to one's NAME{INDICATOR}.")
    return named[0]


class _Files:
    def __init__(self, prefix: Path, encoding: str) -> None:
        self._prefix, self._encoding, self.used = prefix, encoding, list[Path]()

    def path(self, part: str) -> Path:
        return self._prefix.with_name(f"{self._prefix.name}_{part}.txt")

    def error(self, part: str, row: int, cause: str) -> InputError:
        return InputError(f"{self.path(part)}, row {row + 1}: {cause}.")

    def cells(self, part: str, rows: int | None = None, width: int | None = None) -> pd.DataFrame:
        if not (path := self.path(part)).is_file():
            raise InputError(f"{path} is missing. A collection in TU's layout needs it.")
        text = io.BytesIO(utf8(path, self._encoding))
        with reading(path, "Put commas between its values"):
            table = pd.read_csv(text, header=None, skipinitialspace=True, na_filter=False)
        filled = table != ""
        if table.shape[1] > 1:  # a spreadsheet leaves empty rows and columns
            table = table.loc[filled.any(axis=1), filled.any()]
        if width and table.shape[1] != width:
            raise InputError(f"{path} needs {width} value(s) in a row, with commas between them.")
        if rows is not None and len(table) != rows:
            unit = part.partition("_")[0]
            cause = f"{path} has {len(table)} rows for {rows} {unit}s."
            raise InputError(f"{cause} Give one row for each {unit}, with no header.")
        self.used.append(path)
        return table

    def numbers(self, part: str, table: pd.DataFrame, largest: int | None = None) -> np.ndarray:
        """With `largest`, they are ids, and are returned counted from 0."""
        values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        fit, wanted = np.isfinite(values), "a number"
        if largest is not None:
            fit &= (values >= 1) & (values <= largest) & (values == values.round())
            wanted = f"a whole number from 1 to {largest}, as TU's layout counts from 1"
        if not fit.all():
            row, column = np.argwhere(~fit)[0]
            cause = f"'{short(table.iat[row, column])}' should be {wanted}"
            raise self.error(part, row, f"{cause}. Correct it, and leave out any header")
        return values if largest is None else values.astype(np.int64) - 1

    def categories(self, part: str, rows: int, width: int | None = None) -> pd.DataFrame:
        """A word among numbers is likelier a slip than one more category."""
        table = self.cells(part, rows, width)
        for _, column in table.items():
            numeric = np.isfinite(pd.to_numeric(column, errors="coerce"))
            if numeric.any() and (words := ~numeric & (column != "")).any():
                row = int(words.argmax())
                cause = f"'{short(column.iloc[row])}' stands among numbers"
                raise self.error(part, row, f"{cause}. Correct it, or leave its cell empty")
        return table


def _one_hot(column: pd.Series) -> sp.csr_array:
    numbers = pd.to_numeric(column, errors="coerce")
    values = numbers if numbers.notna().all() else column.astype(str).str.strip()
    codes = pd.factorize(values, sort=True)[0]
    return sp.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _parts(
    source: str, edges: np.ndarray, x: Any, batch: np.ndarray, y: np.ndarray, options: TableOptions
) -> Parts:
    """From `edges` [M, 2], any features [N, F], each node's graph [N] and each graph's label."""
    size, order = len(batch), np.argsort(batch, kind="stable")
    entries = sp.coo_array((np.ones(len(edges)), tuple(np.argsort(order)[edges].T)), (size, size))
    x, batch = None if x is None else x[order], batch[order]
    # Collections often have the classes -1 and 1.
    options = options.model_copy(update={"unlabelled": options.unlabelled or (), "labelled": True})
    parts = Parts(source, options, y[batch], order + 1, entries, x, batch=batch)
    parts.place = lambda node: f"{source}, graph {batch[node] + 1}"
    parts.notes.append(f"{source}: a collection of {len(y)} graphs")
    return parts


def collection(graphs: Iterable[Any], source: str, options: TableOptions) -> Reading:
    """A caller's graphs, under the rules of `read_data`."""
    with in_python():
        return checked(parts_of_graphs(graphs, source, options))


def parts_of_graphs(graphs: Iterable[Any], source: str, options: TableOptions) -> Parts:
    """Of PyG's `Data`, each with one label."""
    edges, features, labels, sizes = [], [], [], [0]
    for number, data in enumerate(graphs):
        y, ends, x = (getattr(data, name, None) for name in ("y", "edge_index", "x"))
        if y is None or ends is None or torch.as_tensor(y).numel() != 1 or not data.num_nodes:
            raise InputError(
                "problem='graph' takes a list or a dataset of graphs, each with nodes, an "
                f"edge_index and one label y. Correct item {number}."
            )
        if not ((ends >= 0) & (ends < data.num_nodes)).all():
            raise InputError(f"Graph {number} has an edge to a node that it lacks. Correct it.")
        edges.append(ends.cpu().numpy().T + sizes[-1])
        if x is not None:
            features.append(sp.csr_array(x.detach().cpu().to_dense().float().view(len(x), -1)))
        labels.append(torch.as_tensor(y).item())
        sizes.append(sizes[-1] + data.num_nodes)
    widths = {x.shape[1] for x in features}
    rows = sum(x.shape[0] for x in features)
    if not labels or len(widths) > 1 or rows not in (0, sizes[-1]):
        raise InputError("Give some graphs, all with x of one width for each node, or all without.")
    x = sp.vstack(features, format="csr") if features else None
    batch = np.repeat(np.arange(len(labels)), np.diff(sizes))
    return _parts(source, np.concatenate(edges), x, batch, np.array(labels), options)


def parts_in_tu(path: Path, options: TableOptions, use: Use = "training") -> Parts:
    """The features are the nodes' attributes, and then their labels, one-hot.

    A published collection is read without attributes, as PyG reads it.
    """
    if options.edges_from or options.labels_from or options.features_from or options.split_from:
        raise InputError("The files of dataset.format=tu have fixed names. Name no part.")
    files = _Files(prefix := _prefix(path), options.encoding)
    indicator = files.cells("graph_indicator", width=1)
    check_size(files.path("graph_indicator"), nodes=(size := len(indicator)))
    batch = files.numbers("graph_indicator", indicator, size)[:, 0]
    if not (sizes := np.bincount(batch)).all():
        cause = f"{files.path('graph_indicator')} has no node in graph {sizes.argmin() + 1}."
        raise InputError(f"{cause} Number the graphs from 1, with no gap.")
    labels = files.categories("graph_labels", len(sizes), 1).iloc[:, 0].to_numpy().astype(str)
    edges = files.numbers("A", files.cells("A", width=2), size)
    if (across := batch[edges[:, 0]] != batch[edges[:, 1]]).any():
        cause = "the edge joins two graphs. Number the nodes through the whole collection"
        raise files.error("A", int(across.argmax()), cause)
    columns = []
    if use != "published" and files.path("node_attributes").exists():
        table = files.cells("node_attributes", size)
        columns.append(sp.csr_array(files.numbers("node_attributes", table)))
    if files.path("node_labels").exists():
        columns += [_one_hot(column) for _, column in files.categories("node_labels", size).items()]
    features = sp.hstack(columns, format="csr") if columns else None
    parts = _parts(str(prefix), edges, features, batch, labels, options)
    parts.use = use
    held = [file for file in prefix.parent.iterdir() if file.name.startswith(f"{prefix.name}_")]
    parts.notes[-1] += left_unused(sorted(file.name for file in held if file not in files.used))
    return parts
