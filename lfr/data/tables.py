"""A graph from a table of nodes, and edges in a table or in an array."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits
from lfr.data import columns
from lfr.data.arrays import edges_among, rows_for
from lfr.data.edge_table import end_columns, read_edges
from lfr.data.found import Found
from lfr.data.header import Column, key, names
from lfr.data.labels import may_mean_none
from lfr.data.named import Named
from lfr.data.node_table import Nodes, read_nodes
from lfr.data.numerals import number
from lfr.data.options import Unsettled, override, short
from lfr.data.sheet import Sheet, tidy
from lfr.data.splits import PART_OF, PARTS, splits_among

_NO_PART = ("", "unused", "other")


def _splits(sheet: Sheet, nodes: Nodes, split: list[Column]) -> GivenSplits | None:
    masks: dict[str, list] = {}
    for count, column in enumerate(split):
        if not columns.names_parts(column):
            masks[column.key] = [number(cell or "0") for cell in nodes.cells[column]]
            continue
        words = [cell.lower() for cell in nodes.cells[column]]
        for line, word in zip(nodes.lines.values(), words, strict=True):
            if word not in PART_OF and word not in _NO_PART and not may_mean_none(word):
                cause = f"'{short(word)}' is no part of a split. Write train, val, test or nothing"
                raise sheet.error(cause, line)
        lacking = {0, 1} - {*map(PART_OF.get, words)}
        if lacking and all(map(columns.names_parts, split)):
            cause = f"'{column.name}' has no {PARTS[min(lacking)]} nodes. Mark some"
            cause = sheet.cause(f"{cause}, or else a random split could be drawn")
            raise Unsettled(cause, random_split=True)
        for part, name in enumerate(("train", "val", "test")):
            if any(mask := [PART_OF.get(word) == part for word in words]):
                masks[f"{name}_{count}"] = mask
    splits = splits_among(Named(masks, sheet.source), len(nodes.lines))
    return splits and replace(splits, source=names(split, 3))


def _numbered_splits(table: Sheet, others: Collection[Column | None]) -> list[Column]:
    """No convention says which number is which part, so they can only be left out."""
    trusted = set(map(tidy, table.options.trusted_columns))
    found = [
        column
        for column in filter(columns.numbers_parts, table.wanted)
        if column not in others and not {column.name, column.key} & trusted
    ]
    if found and not table.options.random_split:
        as_feature = override("dataset.trusted_columns", [column.name for column in found])
        raise Unsettled(
            table.cause(f"{names(found)} looks like a split in numbers, which could be left out"),
            f"To use it, write train, val and test there. For a feature, set {as_feature}.",
            ignore_columns=(*table.options.ignore_columns, *(column.name for column in found)),
        )
    return found


def _without_edges(table: Sheet, id_column: Column, label: Column | None) -> Found:
    split = [column for column in columns.split_columns(table) if column != label]
    split += _numbered_splits(table, [id_column, label])
    nodes = read_nodes(table, id_column, label, split)
    lines, size = list(nodes.lines.values()), len(nodes.lines)
    labels = nodes.cells[label] if label else [""] * size
    if label and label.key == ":label":  # Neo4j's is a set
        labels = [";".join(sorted({*map(str.strip, cell.split(";"))} - {""})) for cell in labels]
    found: Found = Found(
        str(table.path.parent),
        table.options,
        sp.coo_array((size, size)),
        nodes.features,
        np.array(labels, str),
        np.array(list(nodes.lines)),
        feature_names=[column.name for column in nodes.feature_columns],
        place=lambda n: f"{table.path}, row {lines[n]}" if n < size else f"Node {found.ids[n]}",
        id_spaces=table.id_spaces,
    )
    table.used = {"ids": [id_column], "labels": [label] if label else []}
    table.used["features"] = nodes.feature_columns
    if not table.options.random_split:
        found.splits, table.used["the split"] = _splits(table, nodes, split), split
    found.notes.append(table.note())
    return found


def found_in_tables(table: Sheet, edges: Sheet, *, features_apart: bool) -> Found:
    known = [*table.header, *edges.header]
    unknown = {*map(tidy, table.options.ignore_columns)} - {*known, *map(key, known)}
    if unknown and not features_apart:
        raise table.error(f"there is no column '{min(unknown)}'. Correct dataset.ignore_columns")
    edges.check_id_spaces(table.id_spaces)
    label = columns.label_column(table)
    possible = columns.possible_ids(table, label)
    ends = end_columns(edges, list(map(set, possible.values())))
    id_column = columns.id_column(table, possible, ends[0].distinct | ends[1].distinct)
    found = _without_edges(table, id_column, label)
    positions, size = {node: i for i, node in enumerate(found.ids.tolist())}, found.size
    # A label file need not list every node; a table of features must.
    partial = (table.plain or features_apart) and found.features is None
    found.entries = read_edges(edges, positions, None if partial else table.path.name, ends)
    found.notes.append(edges.note())
    if not (added := found.size - size):
        return found
    if np.min(found.entries.coords) >= size:
        raise InputError(
            f"{edges.path} has none of the ids in {table.path.name}. Use the same ids."
        )
    found.node_ids, found.in_file_order = np.array(list(positions)), False
    found.labels = np.pad(found.labels, (0, added), constant_values="")
    if splits := found.splits:
        found.splits = replace(splits, masks=np.pad(splits.masks, ((0, 0), (0, 0), (0, added))))
    found.warnings.append(
        f"{added} node(s) of the edges, such as '{short(found.ids[-1])}', are not in "
        f"{table.path.name}. They are kept, unlabelled."
    )
    return found


def found_beside_matrix(table: Sheet, edges: Named) -> Found:
    """A table of nodes, for edges that are in an array."""
    label = columns.label_column(table)
    id_column = columns.id_column(table, columns.possible_ids(table, label), ())
    found = _without_edges(table, id_column, label)
    if (entries := edges_among(edges, found.size)[0]).shape != found.entries.shape:
        raise InputError(
            f"{edges.source} has the shape {entries.shape}, but {table.path.name} has {found.size} "
            "nodes. List each node once."
        )
    node_of = np.argsort(rows_for(found, found.size, edges.source))
    ends = node_of[np.stack(entries.coords)]
    return replace(found, entries=sp.coo_array((entries.data, tuple(ends)), entries.shape))


def found_in_edges(edges: Sheet) -> Found:
    """A graph with no node table: its nodes are the ends of its edges."""
    positions: dict[str, int] = {}
    entries = read_edges(edges, positions, None)
    if not positions:
        raise edges.error("no edge follows the header. Add one row for each")
    labels, ids = np.full(len(positions), ""), np.array([*positions])
    found = Found(edges.source, edges.options, entries, None, labels, ids, notes=[edges.note()])
    return replace(found, in_file_order=False, id_spaces=edges.id_spaces)
