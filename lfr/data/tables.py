"""A graph from two tables: one of nodes, one of edges."""

import logging
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits, Graph
from lfr.data import columns
from lfr.data.cleaning import Found, checked
from lfr.data.columns import USUAL_NAMES
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.labels import AMBIGUOUS_LABELS, are_not_classes
from lfr.data.limits import check_size
from lfr.data.named import Named
from lfr.data.options import TableOptions, listed, short
from lfr.data.sheet import Sheet, not_numbers, number, tidy
from lfr.data.splits import PART_OF, splits_among

__all__ = ["AMBIGUOUS_LABELS", "USUAL_NAMES", "TableOptions", "found_in_tables", "read_tables"]

log = logging.getLogger(__name__)

TOTALS = ("total", "totals", "grand total", "sum")
_NO_PART = ("", "unlabelled", "unlabeled", "unused", "none", "other", *AMBIGUOUS_LABELS)


def node_sheet(path: Path, options: TableOptions) -> Sheet:
    def is_header(cells: list[str]) -> bool:
        return options.label_column in cells or columns.names_nodes(cells)

    sheet = Sheet(path, options, is_header, ("id", "label"))
    if not sheet.headed and len(sheet.header) > 2:
        raise sheet.error(
            sheet.header_line,
            f"it has {len(sheet.header)} columns and no header. Add a first row that names them: "
            "id, label, and each feature",
        )
    return sheet


@dataclass
class _Nodes:
    lines: dict[str, int] = field(default_factory=dict)  # by id, in the file's order
    kept: dict[int, list[str]] = field(default_factory=dict)  # the cells of some columns
    features: sp.csr_array | None = None
    feature_columns: list[int] = field(default_factory=list)


def _check_labels(sheet: Sheet, label_at: int, labels: list[str]) -> None:
    if not sheet.options.label_column and len(set(labels)) < 2 and len(sheet.header) > 2:
        cause = f"'{sheet.header[label_at]}' has fewer than two classes"
        raise columns.other_labels(sheet, cause, label_at)
    if are_not_classes(labels):
        cause = f"'{sheet.header[label_at]}' holds names or measurements, not classes"
        raise columns.other_labels(sheet, f"{cause}: most of its values hardly repeat", label_at)


def _read_nodes(sheet: Sheet, id_at: int, label_at: int | None, split_at: Sequence[int]) -> _Nodes:
    nodes = _Nodes(kept={column: [] for column in (label_at, *split_at) if column is not None})
    wanted = columns.feature_columns(sheet, [id_at, *nodes.kept])
    starts, indices, values = array("q", [0]), array("i"), array("d")
    faults: dict[int, tuple[int, str]] = {}
    empty, decimal = [0] * len(sheet.header), sheet.options.decimal
    for line, cells in sheet:
        if not (node := cells[id_at]):
            raise sheet.error(line, "the id is empty. Give every node one")
        if node.lower().rstrip(":") in TOTALS and (label_at is None or not cells[label_at]):
            raise sheet.error(line, f"'{node}' reads like a row of sums. Remove it, or rename it")
        if (first := nodes.lines.setdefault(node, line)) != line:
            raise sheet.error(
                line, f"the id '{short(node)}' is also in row {first}. List each node once"
            )
        check_size(sheet.path, nodes=len(nodes.lines))
        for column, kept in nodes.kept.items():
            kept.append(cells[column])
        for column in wanted:
            if (cell := cells[column]) == "0":
                continue
            if math.isnan(value := number(cell, decimal)):
                faults.setdefault(column, (line, cell))
                empty[column] += not cell
            elif value:
                indices.append(column)
                values.append(value)
        starts.append(len(values))
    if not nodes.lines:
        raise sheet.error(sheet.header_line, "no node follows the header. Add one row for each")
    if label_at is not None:
        _check_labels(sheet, label_at, list(filter(None, nodes.kept[label_at])))
    nodes.feature_columns = [column for column in wanted if empty[column] < len(nodes.lines)]
    if faults := {c: fault for c, fault in faults.items() if empty[c] < len(nodes.lines)}:
        raise not_numbers(sheet, faults)
    if nodes.feature_columns:
        matrix = sp.csr_array((values, indices, starts), (len(nodes.lines), len(sheet.header)))
        nodes.features = matrix[:, nodes.feature_columns]
    return nodes


def _splits(
    sheet: Sheet, nodes: _Nodes, worded: Sequence[int], masks: Sequence[int], size: int
) -> GivenSplits | None:
    lines, arrays = list(nodes.lines.values()), dict[str, np.ndarray]()
    for column in masks:
        values = np.array([number(cell or "0") for cell in nodes.kept[column]])
        arrays[columns.key(sheet.header[column])] = np.pad(values, (0, size - len(lines)))
    for count, column in enumerate(worded):
        words = [cell.lower() for cell in nodes.kept[column]]
        for line, word in zip(lines, words, strict=True):
            if word not in PART_OF and word not in _NO_PART:
                raise sheet.error(
                    line,
                    f"'{short(word)}' is no part of a split. Write train, val, test or nothing",
                )
        parts = np.array([PART_OF.get(word, -1) for word in words])
        for part, name in enumerate(("train", "val", "test")):
            if (parts == part).any():
                arrays[f"{name}_{count}"] = np.pad(parts == part, (0, size - len(lines)))
    splits = splits_among(Named(arrays, str(sheet.path)), size)
    names = listed((sheet.header[column] for column in (*worded, *masks)), 3)
    return splits and replace(splits, source=names)


def _note(sheet: Sheet, used: dict[str, Sequence[int]]) -> str:
    taken = {column for some in used.values() for column in some}
    unused = [name for column, name in enumerate(sheet.header) if column not in taken]
    parts = [
        f"{what} from {listed((sheet.header[c] for c in some), 4)}"
        for what, some in used.items()
        if some
    ]
    left = f"; left unused: {listed(unused, 30)}" if unused else ""
    return f"{sheet.path}: {', '.join(parts)}{left}"


def found_in_tables(nodes_file: Path, edges_file: Path, options: TableOptions) -> Found:
    table, edges = node_sheet(nodes_file, options), edge_sheet(edges_file, options)
    names = [name for sheet in (table, edges) for name in sheet.header]
    if unknown := {*map(tidy, options.ignore_columns)} - {*names, *map(columns.key, names)}:
        raise table.error(
            table.header_line,
            f"there is no column '{min(unknown)}'. Correct dataset.ignore_columns",
        )
    label_at = columns.label_column(table) if options.labelled else None
    possible = columns.possible_ids(table, label_at)
    ends = columns.end_columns(edges, list(map(set, possible.values())))
    id_at = columns.id_column(table, possible, {*edges.sample[ends[0]], *edges.sample[ends[1]]})
    del possible
    worded, masks = ([c for c in kind if c != label_at] for kind in columns.split_columns(table))
    nodes = _read_nodes(table, id_at, label_at, [*worded, *masks])

    # A label file need not list every node; a table of features must.
    positions, lines = {node: i for i, node in enumerate(nodes.lines)}, [*nodes.lines.values()]
    partial = table.plain and nodes.features is None
    entries = read_edges(edges, ends, positions, None if partial else nodes_file.name)
    added = len(positions) - len(lines)
    if added and min(entries.row.min(), entries.col.min()) >= len(lines):
        raise InputError(
            f"{edges_file} has none of the ids in {nodes_file.name}. Use the same ids."
        )
    labels = [""] * len(lines) if label_at is None else nodes.kept[label_at]
    found = Found(
        str(nodes_file.parent),
        entries,
        nodes.features,
        np.array(labels + [""] * added, str),
        np.array(list(positions)),
        feature_names=[table.header[column] for column in nodes.feature_columns],
        place=lambda node: f"{nodes_file}, row {lines[node]}",
    )
    used = {
        "ids": [id_at],
        "labels": [] if label_at is None else [label_at],
        "features": nodes.feature_columns,
    }
    if not options.random_split:
        found.splits = _splits(table, nodes, worded, masks, len(positions))
        used["the split"] = [*worded, *masks]
    weights = [] if (weight_at := columns.weight_column(edges)) is None else [weight_at]
    found.notes += [_note(table, {**used}), _note(edges, {"ends": ends, "weights": weights})]
    if added:
        found.warnings.append(
            f"{added} node(s) of {edges_file.name}, such as '{short(list(positions)[-1])}', are "
            f"not in {nodes_file.name}. They are kept, unlabelled."
        )
    return found


def found_in_edges(edges_file: Path, options: TableOptions) -> Found:
    """A graph with no node table: its nodes are the ends of its edges."""
    edges, positions = edge_sheet(edges_file, options), dict[str, int]()
    ends = columns.end_columns(edges, [])
    entries = read_edges(edges, ends, positions, None)
    if not positions:
        raise edges.error(edges.header_line, "no edge follows the header. Add one row for each")
    found = Found(
        str(edges_file), entries, None, np.full(len(positions), ""), np.array([*positions])
    )
    weights = [] if (weight_at := columns.weight_column(edges)) is None else [weight_at]
    found.notes.append(_note(edges, {"ends": ends, "weights": weights}))
    return found


def read_tables(folder: Path, options: TableOptions) -> Graph:
    """From `nodes.csv` and `edges.csv`."""
    found = found_in_tables(folder / "nodes.csv", folder / "edges.csv", options)
    return checked(found, options).reported()
