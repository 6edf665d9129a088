"""Someone else's attack on a graph, as the pairs that it flips and the features that it holds."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph
from lfr.data.arrays import FEATURES, edges_among, name_of, usual_names
from lfr.data.cleaning import simplified
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.limits import MAX_NODES
from lfr.data.matrices import read_arrays
from lfr.data.named import Named
from lfr.data.options import TableOptions, Unclear, Unsettled, override, short
from lfr.data.text import is_text
from lfr.runtime.files import inert

log = logging.getLogger(__name__)

Holds = Literal["auto", "graph", "flips"]
EDGES_ALONE = "To score its edges alone, add: attack.features_file=none"
_FLIPS = ("flips", "perturbations", "structure_perturbations", "flipped_edges")
_CHANGES = ("change", "action", "op", "operation", "flip")
_WAS_AN_EDGE = dict.fromkeys(("insert", "add", "added", "+", "1", "+1"), False)
_WAS_AN_EDGE |= dict.fromkeys(("delete", "remove", "removed", "del", "-", "-1"), True)


@dataclass(frozen=True, eq=False)
class Poisoned:
    flips: Flips  # new nodes are numbered after the graph's own
    nodes: int  # with the new ones
    x: sp.csr_array | None  # as the file has them: of all nodes, or of the new ones alone


def _says_flips(name: str) -> bool:
    return any(word in name.lower() for word in _FLIPS)


def _features(arrays: Named, name: str | None) -> sp.csr_array | None:
    if not name:
        return None
    try:
        x = arrays.numbers(name)
        return sp.csr_array(x.reshape(x.shape[0], -1))
    except (InputError, ValueError) as error:
        raise InputError(f"{error}\n{EDGES_ALONE}") from None


def _below(rows: sp.coo_array, graph: Graph) -> sp.coo_array:
    """GRB keeps only the new nodes' rows [K, N + K] of the adjacency."""
    size = rows.shape[1]
    return sp.coo_array((rows.data, (rows.row + graph.num_nodes, rows.col)), (size, size))


def _unnamed(arrays: Named) -> InputError:
    """What a file holds that has no one attack under a usual name."""
    shapes = {name: getattr(arrays.peek(name), "shape", ()) for name in arrays.names[:40]}
    lines = [f"{arrays.source} has no one attack under a usual name. It holds:"]
    lines += [f"  {name}  {' x '.join(map(str, shape))}" for name, shape in shapes.items()]
    possible = [
        n for n, shape in shapes.items() if shape[1:] and (2 in shape or len({*shape}) == 1)
    ]
    if possible:
        likeliest = min(possible, key=lambda name: not re.search("flip|pert|poison|att|mod", name))
        lines.append(f"If '{likeliest}' is the attack, add: {override('attack.array', likeliest)}")
    return InputError("\n".join(lines))


def _in_arrays(
    arrays: Named, graph: Graph, array: str | None, x: sp.csr_array | None
) -> tuple[sp.coo_array, bool]:
    """The pairs by the nodes' positions, and whether the file itself calls them flips."""
    names: Sequence[str] = [array] if array else []
    with suppress(Unclear):
        flips = arrays.find(_FLIPS, "edges") or arrays.only
        names = names or usual_names(arrays, "edges") or ([flips] if flips else [])
    if not names or names[0] not in arrays.names:
        raise _unnamed(arrays)
    name = names[0]
    # A whole Data says how many nodes it has, though new ones may lack a label. A list does not.
    size = len(arrays.dense("y")) if "y" in arrays.names else MAX_NODES
    size = MAX_NODES if size == graph.num_nodes else size
    shape = arrays[name].shape
    if len(shape) == 2 and shape[1] - shape[0] == graph.num_nodes:
        rows = sp.coo_array(arrays.numbers(name))
        if rows.data.max(initial=0) <= 1:  # and so no list of edges [2, N + 2]
            return _below(rows, graph), False
    arrays.counts_from_one &= not _says_flips(name)  # few flips touch node 0
    entries = edges_among(arrays, size, named=names)
    if entries.shape[0] == MAX_NODES:
        # The last new nodes may have no edge.
        size, count = graph.num_nodes, 0 if x is None else x.shape[0]
        joined = np.max(entries.coords, initial=0) + 1
        size = max(joined, size + count if joined > size > count else max(size, count))
        entries.resize((size, size))
    return entries, _says_flips(name)


def _in_table(path: Path, graph: Graph) -> tuple[sp.coo_array, bool]:
    """The same by the nodes' ids, as `flips.csv` has them."""
    sheet, ids = edge_sheet(path, TableOptions()), graph.node_ids.tolist()
    columns = {column.key: column for column in sheet.columns}
    if "attacked" in columns and len(columns["attacked"].distinct) > 1:
        raise InputError(
            f"{path} holds a separate attack for each node under 'attacked'. Keep the rows of one, "
            "or remove that column to apply them all at once."
        )
    if "change" in columns and "feature" in columns["change"].distinct:
        raise InputError(
            f"{path} also changes features, which a table cannot give here. Use the poisoned.npz "
            "that was written beside it."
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
    if rows < size:
        raise InputError(f"{cause}. Use the graph that it was made for, with nodes counted from 0.")
    if 2 * (shared := graph.has_edges(inside).sum()) < len(inside):
        raise InputError(
            f"attack.path {path} adds {rows - size} nodes, but the order of its nodes differs from "
            f"the dataset's: of {len(inside)} edges among its first {size}, the dataset has "
            f"{shared}. Use the graph that it was made for, with the new nodes last."
        )


def read_attack(
    path: Path,
    graph: Graph,
    holds: Holds = "auto",
    min_shared: float = 0.5,
    array: str | None = None,
    features_file: Path | Literal["none"] | None = None,
) -> Poisoned:
    """`min_shared` is the least share of the clean edges that a poisoned graph must keep."""
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(
            f"attack.path {path} is a pickle, which can run code. Someone who trusts it can load "
            "it and save the matrix with scipy.sparse.save_npz."
        )
    x = None
    try:
        if isinstance(features_file, Path):
            apart = read_arrays(features_file)
            x = _features(apart, *name_of(apart, "features"))
        if is_text(path):
            entries, are_flips = _in_table(path, graph)
        else:
            arrays = read_arrays(path, native=("edge_index", "adj", "x", "attr"))
            if not features_file and graph.has_features:
                x = _features(arrays, arrays.find(FEATURES, "features"))
            entries, are_flips = _in_arrays(arrays, graph, array, x)
    except Unsettled as question:  # its overrides are the dataset's, and would not reach this file
        raise InputError(f"{question.cause} Edit the file to leave no doubt.") from None
    _check_nodes(entries, path, graph)
    holds = "flips" if holds == "auto" and are_flips else holds
    return Poisoned(_flips(entries, path, graph, holds, min_shared), entries.shape[0], x)


def _flips(
    entries: sp.coo_array, path: Path, graph: Graph, holds: Holds, min_shared: float
) -> Flips:
    (adjacency, changed), clean = simplified(entries, str(path)), graph.adjacency.copy()
    clean.resize(adjacency.shape)
    count, kept = adjacency.nnz // 2, (adjacency * clean).nnz // 2
    log.info("%s: %d nodes, %d edges; %s", path, adjacency.shape[0], count, changed)
    size = graph.num_nodes
    only_new_edges = adjacency.shape[0] > size and not adjacency[:size, :size].nnz
    if holds == "flips" or only_new_edges:
        return Flips(np.column_stack(sp.triu(adjacency).nonzero()))
    if kept >= min_shared * graph.num_edges:
        opposed = np.column_stack(entries.coords)[entries.data < 0]
        if not graph.has_edges(opposed[opposed[:, 0] != opposed[:, 1]]).all():
            raise InputError(
                f"attack.path {path} has edges of negative weight, which would count as inserted. "
                "Remove them, or make their weights positive."
            )
        return Flips.between(clean, adjacency)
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
