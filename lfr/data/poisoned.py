"""Someone else's attack on a graph, as the flips that it makes."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph
from lfr.data.arrays import ADJACENCIES, EDGE_LISTS, edges_among
from lfr.data.cleaning import simplified
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.limits import MAX_NODES
from lfr.data.matrices import read_arrays
from lfr.data.options import TableOptions, Unsettled, override, short
from lfr.data.text import is_text
from lfr.runtime.files import inert

log = logging.getLogger(__name__)

Holds = Literal["auto", "graph", "flips"]
_FLIPS = ("flips", "perturbations", "structure_perturbations", "flipped_edges")
_CHANGES = ("change", "action", "op", "operation", "flip")
_WAS_AN_EDGE = dict.fromkeys(("insert", "add", "added", "+", "1", "+1"), False)
_WAS_AN_EDGE |= dict.fromkeys(("delete", "remove", "removed", "del", "-", "-1"), True)


def _says_flips(name: str) -> bool:
    return any(word in name.lower() for word in _FLIPS)


def _in_arrays(path: Path, graph: Graph, array: str | None) -> tuple[sp.coo_array, bool]:
    """The pairs by the nodes' positions, and whether the file itself calls them flips."""
    arrays = read_arrays(path, native=("edge_index", "adj"))
    name = (
        (array and arrays.chosen(array, "attack.array"))
        or arrays.find((*EDGE_LISTS, *ADJACENCIES), "edges")
        or arrays.find(_FLIPS, "flips")
        or arrays.only
    )
    if not name and (likely := list(filter(_says_flips, arrays.names))):
        raise InputError(
            f"{path} holds {len(likely)} attack(s): {', '.join(likely[:20])}. One of them is "
            f"scored at a time.\nFor the first, add: {override('attack.array', likely[0])}"
        )
    # A whole Data says how many nodes it has. A list of pairs does not.
    size = len(arrays.dense("y")) if "y" in arrays.names else MAX_NODES
    try:
        entries = edges_among(arrays, size, name=name)[0]
    except InputError as error:
        if name:
            raise
        raise InputError(f"{error} Or name the attack's array with attack.array.") from None
    if entries.shape[0] == MAX_NODES:
        size = max(graph.num_nodes, np.max(entries.coords, initial=0) + 1)
        entries.resize((size, size))
    return entries, _says_flips(name or "")


def _in_table(path: Path, graph: Graph) -> tuple[sp.coo_array, bool]:
    """The same by the nodes' ids, as `flips.csv` has them."""
    sheet, ids = edge_sheet(path, TableOptions()), graph.node_ids.tolist()
    columns = {column.key: column for column in sheet.columns}
    if "attacked" in columns and len(columns["attacked"].distinct) > 1:
        raise InputError(
            f"{path} holds a separate attack for each node under 'attacked'. Keep the rows of one, "
            "or remove that column to apply them all at once."
        )
    # Our own CSV files put an apostrophe before an id that reads like a formula.
    positions = {inert(node): i for i, node in enumerate(ids)} | {n: i for i, n in enumerate(ids)}
    entries = read_edges(sheet, positions, "the dataset")
    entries.resize((len(ids), len(ids)))
    if not (changes := [columns[name] for name in _CHANGES if name in columns]):
        return entries, False
    were_edges = graph.has_edges(np.column_stack(entries.coords))
    for (line, cells), was_an_edge in zip(sheet, were_edges, strict=True):
        if _WAS_AN_EDGE.get((change := cells[changes[0].index]).lower()) != was_an_edge:
            raise sheet.error(
                f"the change is '{short(change)}', but the clean graph "
                f"{'has' if was_an_edge else 'lacks'} this edge. Write insert or delete, and use "
                "the graph that the flips were made for",
                line,
            )
    return entries, True


def _check_nodes(entries: sp.coo_array, path: Path, graph: Graph) -> None:
    (rows, width), size = entries.shape, graph.num_nodes
    if rows != width:
        raise InputError(f"{path} holds a matrix of shape {rows, width}. Give a square adjacency.")
    if rows == size:
        return
    cause = f"attack.path {path} has {rows} nodes, but the dataset has {size}"
    if rows == graph.largest_component().num_nodes:
        raise InputError(
            f"{cause}. It fits the largest component.\nIf that is right, add: "
            "dataset.largest_component=true"
        )
    inside = np.column_stack(entries.coords)[np.maximum(*entries.coords) < size]
    if rows > size and 2 * graph.has_edges(inside).sum() > len(inside):
        raise InputError(
            f"{cause}: {rows - size} nodes were added. Only flips between the dataset's own nodes "
            "can be scored, so use an attack that injects none."
        )
    raise InputError(f"{cause}. Use the graph that it was made for, with nodes counted from 0.")


def read_flips(
    path: Path,
    graph: Graph,
    holds: Holds = "auto",
    min_shared: float = 0.5,
    array: str | None = None,
) -> Flips:
    """`min_shared` is the least share of the clean edges that a poisoned graph must keep."""
    try:
        if is_text(path):
            entries, are_flips = _in_table(path, graph)
        else:
            entries, are_flips = _in_arrays(path, graph, array)
    except Unsettled as question:  # its overrides are the dataset's, and would not reach this file
        fix = "Edit the file" if is_text(path) else "Name the array with attack.array"
        raise InputError(f"{question.cause} {fix} to leave no doubt.") from None
    _check_nodes(entries, path, graph)
    adjacency, changed = simplified(entries, str(path))
    count, kept = adjacency.nnz // 2, (adjacency * graph.adjacency).nnz // 2
    log.info("%s: %d nodes, %d edges; %s", path, graph.num_nodes, count, changed)
    if holds == "flips" or (holds == "auto" and are_flips):
        return Flips(np.column_stack(sp.triu(adjacency).nonzero()))
    if kept >= min_shared * graph.num_edges:
        opposed = np.column_stack(entries.coords)[entries.data < 0]
        if not graph.has_edges(opposed[opposed[:, 0] != opposed[:, 1]]).all():
            raise InputError(
                f"attack.path {path} has edges of negative weight, which would count as inserted. "
                "Remove them, or make their weights positive."
            )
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
