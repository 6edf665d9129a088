"""Someone else's attack on a graph, as the flips that it makes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph
from lfr.data import columns
from lfr.data.arrays import ADJACENCIES, EDGE_LISTS, edges_among, entries_of
from lfr.data.cleaning import simple_adjacency
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.layouts import TENSOR_SUFFIXES
from lfr.data.matrices import opened_npz, read_npy, scipy_matrix
from lfr.data.named import Named
from lfr.data.options import TableOptions, Unsettled, short
from lfr.data.sheet import Sheet, is_text
from lfr.data.tensors import load_tensors
from lfr.runtime.files import inert

Holds = Literal["auto", "graph", "flips"]
_FLIPS = ("flips", "perturbations", "structure_perturbations", "flipped_edges")
_CHANGES = ("change", "action", "op", "operation", "flip")
_WAS_AN_EDGE = dict.fromkeys(("insert", "add", "added", "+", "1", "+1"), False)
_WAS_AN_EDGE |= dict.fromkeys(("delete", "remove", "removed", "del", "-", "-1"), True)


@dataclass(frozen=True)
class _Pairs:
    entries: sp.coo_array
    are_flips: bool = False  # the file itself says so


def _among(content: Any, path: Path, size: int) -> _Pairs:
    if not hasattr(content, "keys"):
        return _Pairs(entries_of(Named({"edges": content}, str(path)), "edges", size)[0])
    arrays = Named(content, str(path), ("edge_index", "adj"))
    if not arrays.find((*EDGE_LISTS, *ADJACENCIES), "edges"):
        if name := arrays.find(_FLIPS, "flips"):
            return _Pairs(entries_of(arrays, name, size)[0], are_flips=True)
        if len(arrays.names) == 1:
            return _Pairs(entries_of(arrays, arrays.names[0], size)[0])
    if "y" in arrays.names:  # a whole Data says how many nodes it has
        size = len(arrays.dense("y"))
    return _Pairs(edges_among(arrays, size)[0])


def _check_changes(sheet: Sheet, column: int, were_edges: np.ndarray) -> None:
    for (line, cells), was_an_edge in zip(sheet, were_edges, strict=True):
        if _WAS_AN_EDGE.get(cells[column].lower()) != was_an_edge:
            raise sheet.error(
                line,
                f"the change is '{short(cells[column])}', but the clean graph "
                f"{'has' if was_an_edge else 'lacks'} this edge. Write insert or delete, and use "
                "the graph that the flips were made for",
            )


def _listed(path: Path, graph: Graph) -> _Pairs:
    """By the nodes' ids, as `flips.csv` has them."""
    sheet, ids = edge_sheet(path, TableOptions()), graph.node_ids.tolist()
    keys = list(map(columns.key, sheet.header))
    if "attacked" in keys and len(set(sheet.sample[keys.index("attacked")])) > 1:
        raise InputError(
            f"{path} holds a separate attack for each node under 'attacked'. Keep the rows of one, "
            "or remove that column to apply them all at once."
        )
    # Our own CSV files put an apostrophe before an id that reads like a formula.
    positions = {inert(node): i for i, node in enumerate(ids)} | {n: i for i, n in enumerate(ids)}
    change_at = next((keys.index(name) for name in _CHANGES if name in keys), None)
    entries = read_edges(sheet, columns.end_columns(sheet, [positions]), positions, "the dataset")
    entries.resize((len(ids), len(ids)))
    if change_at is not None:
        _check_changes(sheet, change_at, graph.has_edges(np.column_stack(entries.coords)))
    return _Pairs(entries, change_at is not None)


def _read(path: Path, graph: Graph) -> _Pairs:
    suffix = path.suffix.lower()
    if suffix in TENSOR_SUFFIXES:
        return _among(load_tensors(path), path, graph.num_nodes)
    if suffix == ".npy":
        return _among(read_npy(path), path, graph.num_nodes)
    if is_text(path):
        return _listed(path, graph)
    with opened_npz(path) as archive:
        matrix = scipy_matrix(path, archive)
        return _among(archive, path, graph.num_nodes) if matrix is None else _Pairs(matrix.tocoo())


def read_flips(path: Path, graph: Graph, holds: Holds = "auto", min_shared: float = 0.5) -> Flips:
    """`min_shared` is the least share of the clean edges that a poisoned graph must keep."""
    try:
        pairs = _read(path, graph)
    except Unsettled as question:  # its overrides are the dataset's, and would not reach this file
        raise InputError(f"{question.cause} Edit the file to leave no doubt.") from None
    if pairs.entries.shape != graph.adjacency.shape:
        rows, width = pairs.entries.shape
        if rows != width:
            raise InputError(
                f"{path} holds a matrix of shape {rows, width}. Give a square adjacency."
            )
        raise InputError(
            f"attack.path {path} has {rows} nodes, but the dataset has {graph.num_nodes}. Use the "
            "graph that it was made for; published poisoned graphs usually need "
            "dataset.largest_component=true."
        )
    adjacency = simple_adjacency(pairs.entries, str(path))
    count, kept = adjacency.nnz // 2, (adjacency * graph.adjacency).nnz // 2
    if holds == "flips" or (holds == "auto" and pairs.are_flips):
        return Flips(np.column_stack(sp.triu(adjacency).nonzero()))
    if kept >= min_shared * graph.num_edges:
        return Flips.between(graph.adjacency, adjacency)
    cause = f"attack.path {path} has only {kept} of the clean graph's {graph.num_edges} edges"
    if holds == "auto" and count < graph.num_edges / 2:
        raise InputError(
            f"{cause}, among {count} pairs. It could be a list of flips, not a whole graph.\n"
            "If that is right, add: attack.holds=flips"
        )
    raise InputError(
        f"{cause}. Its nodes are probably in another order: use the file that it was made for as "
        "the dataset.\nIf the node order is right, add: attack.min_shared=0"
    )
