"""A graph from two tables: one of nodes, one of edges."""

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits
from lfr.data import columns
from lfr.data.arrays import edges_among, rows_for
from lfr.data.cleaning import Found
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.labels import are_not_classes, may_mean_none
from lfr.data.limits import check_size
from lfr.data.named import Named
from lfr.data.numerals import (
    EITHER_COMMA,
    EITHER_POINT,
    MISSING,
    groups_thousands,
    number,
    parsed,
)
from lfr.data.options import TableOptions, Unsettled, listed, override, short
from lfr.data.sheet import Sheet, not_numbers, tidy
from lfr.data.splits import PART_OF, splits_among

TOTALS = ("total", "totals", "grand total", "sum")
_NO_PART = ("", "unused", "other")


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
class Nodes:
    lines: dict[str, int] = field(default_factory=dict)  # by id, in the file's order
    kept: dict[int, list[str]] = field(default_factory=dict)  # the cells of some columns
    features: sp.csr_array | None = None
    feature_columns: list[int] = field(default_factory=list)


def _check_labels(sheet: Sheet, label_at: int, labels: list[str]) -> None:
    if not sheet.options.label_column and len(set(labels)) < 2 and len(sheet.header) > 2:
        cause = f"'{sheet.header[label_at]}' has fewer than two classes"
        raise columns.other_labels(sheet, cause, label_at)
    # Numbers that repeat a little are measurements, which can be cut into classes.
    are_names = any(math.isnan(number(label.strip("$€£% "))) for label in set(labels)) or (
        len(set(labels)) == len(labels) and all(map(str.isdigit, labels))
    )
    if are_names and are_not_classes(labels) and not sheet.options.label_bins:
        cause = f"'{sheet.header[label_at]}' holds names or measurements, not classes"
        raise columns.other_labels(sheet, f"{cause}: most of its values hardly repeat", label_at)


def _thousands(
    sheet: Sheet, cells: sp.coo_array, shows: np.ndarray, lines: list[int]
) -> np.ndarray:
    """Which of the `cells`, such as 1.860, were read a thousand times too small."""
    grouped, table = np.zeros(len(shows), bool), np.unique(shows).tolist()
    seen = np.zeros((cells.shape[1], EITHER_COMMA + 1), bool)
    seen[cells.col, shows] = True
    has_hundreds = np.isin(range(len(seen)), cells.col[(shows == 0) & (abs(cells.data) >= 100)])
    for kind, mark in ((EITHER_POINT, "."), (EITHER_COMMA, ",")):
        groups = np.zeros(len(seen), bool)
        for column in np.flatnonzero(seen[:, kind]):
            own = np.flatnonzero(seen[column]).tolist()
            answer = groups_thousands(kind, own, table, sheet.options)
            if answer is None and mark == "." and sheet.separator in ", |":
                answer = False  # where points group thousands, cells are not separated so
            if answer is False and has_hundreds[column]:  # 690 beside 1.860 needs more proof
                answer = groups_thousands(kind, own, (), sheet.options)
            if answer is None:
                first = int(((cells.col == column) & (shows == kind)).argmax())
                text = f"{cells.data[first]:.3f}".replace(".", mark)
                likely = has_hundreds[column] or (mark == ",") == (sheet.separator != ";")
                readings = [text.replace(mark, ""), f"{cells.data[first]:g}"]
                cause = (
                    f"column '{short(sheet.header[column])}' holds '{text}', which is "
                    f"{' or '.join(readings)}. It could be {readings[not likely]}"
                )
                other = override("dataset.thousands", "none" if likely else mark)
                raise Unsettled(
                    sheet.cause(lines[cells.row[first]], cause),
                    otherwise=f"For {readings[bool(likely)]}, set {other}.",
                    thousands=mark if likely else "none",
                )
            groups[column] = answer
        grouped |= (shows == kind) & groups[cells.col]
    return grouped


def read_nodes(
    sheet: Sheet, id_at: int | None, label_at: int | None, split_at: Sequence[int]
) -> Nodes:
    """An empty feature is NaN. Without `id_at`, a node goes by its line."""
    nodes = Nodes(kept={column: [] for column in (label_at, *split_at) if column is not None})
    wanted = columns.feature_columns(sheet, [*nodes.kept, *([] if id_at is None else [id_at])])
    starts, indices, values, shows = array("q", [0]), array("i"), array("d"), array("b")
    faults: dict[int, tuple[int, str]] = {}
    empty = [0] * len(sheet.header)
    for line, cells in sheet:
        if not (node := str(line) if id_at is None else cells[id_at]):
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
            value, shown = parsed(cell)
            if math.isnan(value) and cell.lower() not in MISSING:
                faults.setdefault(column, (line, cell))
            elif value or shown:
                empty[column] += math.isnan(value)
                indices.append(column)
                values.append(value)
                shows.append(shown)
        starts.append(len(values))
    if not nodes.lines:
        raise sheet.error(sheet.header_line, "no node follows the header. Add one row for each")
    if label_at is not None:
        _check_labels(sheet, label_at, list(filter(None, nodes.kept[label_at])))
    nodes.feature_columns = [column for column in wanted if empty[column] < len(nodes.lines)]
    if faults:
        raise not_numbers(sheet, faults)
    if nodes.feature_columns:
        matrix = sp.csr_array((values, indices, starts), (len(nodes.lines), len(sheet.header)))
        lines = list(nodes.lines.values())
        grouped = _thousands(sheet, matrix.tocoo(), np.asarray(shows), lines)
        matrix.data[grouped] = (1000 * matrix.data[grouped]).round()
        nodes.features = matrix[:, nodes.feature_columns]
    return nodes


def _splits(
    sheet: Sheet, nodes: Nodes, worded: Sequence[int], masks: Sequence[int], size: int
) -> GivenSplits | None:
    lines, arrays = list(nodes.lines.values()), dict[str, np.ndarray]()
    for column in masks:
        values = np.array([number(cell or "0") for cell in nodes.kept[column]])
        arrays[columns.key(sheet.header[column])] = np.pad(values, (0, size - len(lines)))
    for count, column in enumerate(worded):
        words = [cell.lower() for cell in nodes.kept[column]]
        for line, word in zip(lines, words, strict=True):
            if word not in PART_OF and word not in _NO_PART and not may_mean_none(word):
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
    title = f"; skipped the title '{short(sheet.title)}'" if sheet.title else ""
    return f"{sheet.path}: {', '.join(parts)}{left}{title}"


def _edge_note(edges: Sheet, ends: tuple[int, int]) -> str:
    weight_at, sign_at = columns.weight_column(edges), columns.sign_column(edges, ends)
    what, column = ("signs", sign_at) if weight_at is None else ("weights", weight_at)
    return _note(edges, {"ends": ends, what: [] if column is None else [column]})


def _check_id_spaces(table: Sheet, edges: Sheet) -> None:
    """Node 1 of one space is not node 1 of another."""
    names = [name for sheet in (table, edges) for name in sheet.header]
    if len(spaces := sorted(set(filter(None, map(columns.id_space, names))))) > 1:
        raise edges.error(
            edges.header_line,
            f"the ids are from the spaces {listed(spaces)}, which may use the same ones. List all "
            "the nodes in one table, put each id's space before it in both tables, as in "
            f"{spaces[0]}-1, and take the brackets out of the headers",
        )


def _found(
    table: Sheet,
    id_at: int,
    label_at: int | None,
    entries_for: Callable[[dict[str, int], bool], sp.coo_array],
) -> Found:
    """`entries_for` takes the nodes' positions, to which it may add, and if they have features."""
    worded, masks = ([c for c in kind if c != label_at] for kind in columns.split_columns(table))
    nodes = read_nodes(table, id_at, label_at, [*worded, *masks])
    positions, lines = {node: i for i, node in enumerate(nodes.lines)}, [*nodes.lines.values()]
    entries = entries_for(positions, nodes.features is not None)
    labels = [""] * len(lines) if label_at is None else nodes.kept[label_at]
    if label_at is not None and columns.key(table.header[label_at]) == ":label":  # a set
        labels = [";".join(sorted({*map(str.strip, cell.split(";"))} - {""})) for cell in labels]
    ids, added = list(positions), len(positions) - len(lines)
    found = Found(
        str(table.path.parent),
        entries,
        nodes.features,
        np.array(labels + [""] * added, str),
        np.array(ids),
        feature_names=[table.header[column] for column in nodes.feature_columns],
        place=lambda n: f"{table.path}, row {lines[n]}" if n < len(lines) else f"Node {ids[n]}",
        in_file_order=not added,
    )
    used = {
        "ids": [id_at],
        "labels": [] if label_at is None else [label_at],
        "features": nodes.feature_columns,
    }
    if not table.options.random_split:
        found.splits = _splits(table, nodes, worded, masks, len(positions))
        used["the split"] = [*worded, *masks]
    found.notes.append(_note(table, {**used}))
    if added:
        found.warnings.append(
            f"{added} node(s) of the edges, such as '{short(ids[-1])}', are not in "
            f"{table.path.name}. They are kept, unlabelled."
        )
    return found


def found_in_tables(
    nodes_file: Path, edges_file: Path, options: TableOptions, *, features_apart: bool = False
) -> Found:
    table, edges = node_sheet(nodes_file, options), edge_sheet(edges_file, options)
    names = [name for sheet in (table, edges) for name in sheet.header]
    unknown = {*map(tidy, options.ignore_columns)} - {*names, *map(columns.key, names)}
    if unknown and not features_apart:
        raise table.error(
            table.header_line,
            f"there is no column '{min(unknown)}'. Correct dataset.ignore_columns",
        )
    _check_id_spaces(table, edges)
    label_at = columns.label_column(table) if options.labelled else None
    possible = columns.possible_ids(table, label_at)
    ends = columns.end_columns(edges, list(map(set, possible.values())))
    id_at = columns.id_column(table, possible, {*edges.sample[ends[0]], *edges.sample[ends[1]]})
    del possible

    def entries_for(positions: dict[str, int], has_features: bool) -> sp.coo_array:
        # A label file need not list every node; a table of features must.
        partial, count = (table.plain or features_apart) and not has_features, len(positions)
        entries = read_edges(edges, ends, positions, None if partial else nodes_file.name)
        if len(positions) > count and min(entries.row.min(), entries.col.min()) >= count:
            raise InputError(
                f"{edges_file} has none of the ids in {nodes_file.name}. Use the same ids."
            )
        return entries

    found = _found(table, id_at, label_at, entries_for)
    found.notes.append(_edge_note(edges, ends))
    return found


def found_beside_matrix(nodes_file: Path, edges: Named, options: TableOptions) -> Found:
    """A table of nodes, for edges that are in an array."""
    table = node_sheet(nodes_file, options)
    label_at = columns.label_column(table) if options.labelled else None
    id_at = columns.id_column(table, columns.possible_ids(table, label_at), ())

    def entries_for(positions: dict[str, int], _: bool) -> sp.coo_array:
        entries, size = edges_among(edges, len(positions))[0], len(positions)
        if entries.shape != (size, size):
            raise InputError(
                f"{edges.source} has the shape {entries.shape}, but {nodes_file.name} has {size} "
                "nodes. List each node once."
            )
        node_of = np.argsort(rows_for(list(positions), size, Path(edges.source), options))
        return sp.coo_array((entries.data, tuple(node_of[np.stack(entries.coords)])), entries.shape)

    return _found(table, id_at, label_at, entries_for)


def found_in_edges(edges_file: Path, options: TableOptions) -> Found:
    """A graph with no node table: its nodes are the ends of its edges."""
    edges, positions = edge_sheet(edges_file, options), dict[str, int]()
    ends = columns.end_columns(edges, [])
    entries = read_edges(edges, ends, positions, None)
    if not positions:
        raise edges.error(edges.header_line, "no edge follows the header. Add one row for each")
    labels, ids = np.full(len(positions), ""), np.array([*positions])
    notes = [_edge_note(edges, ends)]
    return Found(str(edges_file), entries, None, labels, ids, notes=notes, in_file_order=False)
