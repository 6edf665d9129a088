"""Someone else's attack on a graph, as the flips that it makes."""

from collections.abc import Mapping, Sequence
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
from lfr.data.limits import MAX_NODES
from lfr.data.matrices import opened
from lfr.data.named import Named
from lfr.data.options import TableOptions, Unsettled, listed, override, short
from lfr.data.sheet import Sheet
from lfr.data.text import is_text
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


def _says_flips(name: str) -> bool:
    return any(word in name.lower() for word in _FLIPS)


def _among(content: Any, path: Path, array: str | None) -> _Pairs:
    """A list of pairs gives a matrix of `MAX_NODES` rows, as it does not say how many there are."""
    content = content if isinstance(content, Mapping) else {"edges": content}
    arrays = Named(content, str(path), ("edge_index", "adj"))
    if array and array not in arrays.names:
        raise InputError(f"{path} holds only {listed(arrays.names)}. Correct attack.array.")
    name = (
        array
        or arrays.find((*EDGE_LISTS, *ADJACENCIES), "edges")
        or arrays.find(_FLIPS, "flips")
        or (arrays.names[0] if len(arrays.names) == 1 else None)
    )
    if not name and (likely := list(filter(_says_flips, arrays.names))):
        raise _which_array(
            f"{path} holds {len(likely)} attack(s): {', '.join(likely[:20])}.", likely
        )
    # A whole Data says how many nodes it has.
    size = len(arrays.dense("y")) if "y" in arrays.names else MAX_NODES
    if name:
        return _Pairs(entries_of(arrays, name, size)[0], _says_flips(name))
    try:
        return _Pairs(edges_among(arrays, size)[0])
    except InputError as error:
        raise InputError(f"{error} Or name the attack's array with attack.array.") from None


def _which_array(cause: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"{cause} One of them is scored at a time.\nFor the first, add: "
        f"{override('attack.array', names[0])}"
    )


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


def _read(path: Path, graph: Graph, array: str | None) -> _Pairs:
    try:
        if is_text(path):
            return _listed(path, graph)
        with opened(path) as content:
            return _among(content, path, array)
    except Unsettled as question:  # its overrides are the dataset's, and would not reach this file
        fix = "Edit the file" if is_text(path) else "Name the array with attack.array"
        raise InputError(f"{question.cause} {fix} to leave no doubt.") from None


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
    pairs = _read(path, graph, array)
    if pairs.entries.shape[0] == MAX_NODES:
        size = max(graph.num_nodes, np.max(pairs.entries.coords, initial=0) + 1)
        pairs.entries.resize((size, size))
    _check_nodes(pairs.entries, path, graph)
    adjacency = simple_adjacency(pairs.entries, str(path))
    count, kept = adjacency.nnz // 2, (adjacency * graph.adjacency).nnz // 2
    if holds == "flips" or (holds == "auto" and pairs.are_flips):
        return Flips(np.column_stack(sp.triu(adjacency).nonzero()))
    if kept >= min_shared * graph.num_edges:
        opposed = np.column_stack(pairs.entries.coords)[pairs.entries.data < 0]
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
