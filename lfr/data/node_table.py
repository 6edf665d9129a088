"""A table with a row for each node. A column's position never decides what it is for."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from lfr.data.edge_table import edge_columns
from lfr.data.header import Column, names, names_nodes, share_in
from lfr.data.labels import are_not_classes
from lfr.data.numerals import amount, number
from lfr.data.options import Part, TableOptions, Unsettled, short
from lfr.data.parts import Parts, Values
from lfr.data.sheet import Sheet
from lfr.data.splits import PART_NAME, PART_OF

_TOTALS = ("total", "totals", "grand total", "sum")
_SPLIT = re.compile(r"(split|set|subset|partition|fold)s?_?\d*")


def _numbers_parts(column: Column) -> bool:
    """Whether it looks like a split in numbers. As a word of a bag of words it is mostly 0."""
    values = [number(cell) for cell in column.sample if cell]
    are_codes = len({*values}) > 1 and {*values} <= {*range(-1, 11)}
    return are_codes and values.count(0) <= 0.95 * len(column.sample)


def split_columns(sheet: Sheet) -> tuple[list[Column], list[Column]]:
    """The columns that mark each node's part, in words or numbers, and those that are masks."""
    marks = [
        column
        for column in sheet.unused
        if _SPLIT.fullmatch(column.key) and not column.is_among(sheet.options.trusted_columns)
        if _numbers_parts(column) or {*map(str.lower, column.distinct)} & {*PART_OF}
    ]
    masks = [c for c in sheet.unused if PART_NAME.fullmatch(c.key)]
    masks = [c for c in masks if {number(cell or "0") for cell in c.distinct} <= {0, 1}]
    # "train" and "test" may be two words of a bag of words.
    bare = [column for column in masks if column.key in PART_OF]
    rows = zip(*(column.sample for column in bare), strict=True)
    if len(bare) != 3 or any(sum(number(cell or "0") for cell in row) > 1 for row in rows):
        masks = [column for column in masks if column not in bare]
    return marks, masks


def _label_column(sheet: Sheet, name: str) -> Column:
    usual = [sheet.column(name)] if name else sheet.usual("label")
    if not name and any(column.key == "x" for column in sheet.wanted):  # `y` may be a coordinate
        others = [column for column in sheet.wanted if not _SPLIT.fullmatch(column.key)]
        if any(c.key in ("label", "class") or (c.is_text and c.has_classes) for c in others):
            usual = [column for column in usual if column.key != "y"]
    if len(usual) != 1:
        cause = f"each of {names(usual)} could be the label" if usual else "no column is the label"
        raise sheet.unclear(f"by its name, {cause}", "labels")
    return usual[0]


def _possible_ids(sheet: Sheet) -> list[Column]:
    """The likeliest first."""
    if sheet.options.id_column:
        return [sheet.column(sheet.options.id_column)]
    possible = [
        column
        for column in sheet.unused
        if column.is_like_an_id
        or (column.is_unique and not any(number(cell) % 1 > 0 for cell in column.sample))
    ]
    return sorted(possible or sheet.unused[:1], key=lambda c: (c.is_row_index, not c.is_like_an_id))


def _id_column(sheet: Sheet, possible: list[Column], ends: Collection[str]) -> Column:
    """`ends` are some of the ids that the edges use."""
    shares = {column: share_in(ends, set(sheet.cells(column))) for column in possible}
    usual = [column for column in sheet.usual("id") if column in possible]
    like_ids = [c for c in possible if c in usual or (c.is_like_an_id and not c.is_row_index)]
    best = [c for c in dict.fromkeys([*usual, *possible]) if shares[c] > 0.5 and not c.is_row_index]
    # Each step narrows the choice, unless that would leave nothing.
    best = [column for column in best if column in like_ids] or best
    best = [column for column in best if shares[column] == max(map(shares.__getitem__, best))]
    best = [column for column in best if column.is_unique] or best
    best = best or [column for column in possible if shares[column] == 1][:1]  # a row index
    if not best:
        if usual or len(like_ids) == 1 or len(possible) == 1:  # the edges will name an unknown id
            return (usual or like_ids or possible)[0]
        raise sheet.unclear("no column holds the edges' ids. Name it with dataset.id_column")
    expected = usual or (like_ids if best[0].is_row_index else []) or best
    if best[0] not in expected or any(sheet.cells(c) != sheet.cells(best[0]) for c in best):
        rivals = names(dict.fromkeys([*best, *expected]))
        cause = f"each of {rivals} could be the id. The edges fit '{best[0].name}'"
        raise Unsettled(sheet.cause(cause), id_column=best[0].name)
    return best[0]


def _take_ids(sheet: Sheet, column: Column, labels: Sequence[str] = ()) -> None:
    sheet.used["ids"] = [column]
    first_lines: dict[str, int] = {}
    for row, (node, line) in enumerate(zip(sheet.cells(column), sheet.lines, strict=True)):
        if not node:
            raise sheet.error("the id is empty. Give every node one", line)
        if node.lower().rstrip(":") in _TOTALS and not (labels and labels[row]):
            raise sheet.error(f"'{node}' reads like a row of sums. Remove it, or rename it", line)
        if first_lines.setdefault(node, line) != line:
            cause = f"the id '{short(node)}' is also in row {first_lines[node]}"
            raise sheet.error(f"{cause}. List each node once", line)


def _check_labels(sheet: Sheet, column: Column) -> None:
    labels = list(filter(None, sheet.cells(column)))
    distinct = set(labels)
    # Numbers that repeat a little are measurements, which can be cut into classes.
    are_ids = len(distinct) == len(labels) and all(map(str.isdigit, labels))
    are_names = are_ids or any(np.isnan(amount(label)) for label in distinct)
    if len(distinct) < 2 or (are_names and are_not_classes(labels)):
        cause = f"'{column.name}' has fewer than two classes, or values that hardly repeat"
        raise sheet.unclear(cause, "labels")


def label_sheet(path: Path, options: TableOptions, label: str = "") -> Sheet:
    sheet = Sheet(path, options, names_nodes, ("id",), named=[label])
    if not sheet.headed and len(sheet.header) == 2:
        sheet.header[1] = "label"
    if not sheet.columns[0].sample:
        raise sheet.error("no node follows the header. Add one row for each")
    if len(sheet.header) > 2 and not sheet.headed and all(c.is_text for c in sheet.columns):
        raise sheet.error("its first row has no usual name. Call its columns id, label and so on")
    return sheet


def labels_in(sheet: Sheet, name: str, edges: Sheet | None, ends: Sequence[str]) -> Values:
    """By the ids that the `edges` use, in any columns that `ends` names."""
    sheet.used["labels"] = label = [_label_column(sheet, name)] if sheet.options.labelled else []
    possible = _possible_ids(sheet)
    marks, masks = split_columns(sheet)
    sheet.read([*possible, *label, *marks, *masks])
    used_ids: set[str] = set()
    if edges:
        edges.check_id_spaces(sheet.id_spaces)
        source, target, *_ = edge_columns(edges, [set(sheet.cells(c)) for c in possible], ends)
        used_ids = source.distinct | target.distinct
    labels = sheet.cells(*label) if label else [""] * len(sheet.lines)
    _take_ids(sheet, _id_column(sheet, possible, used_ids), labels)
    if label and not sheet.options.label_bins:
        _check_labels(sheet, *label)
    if label and label[0].key == ":label":  # Neo4j's is a set
        labels = [";".join(sorted({*map(str.strip, cell.split(";"))} - {""})) for cell in labels]
    return Values(sheet.source, np.array(labels, str), sheet.ids)


def further_sheet(parts: Parts, path: Path, part: Part, named: Sequence[str]) -> Sheet:
    """Another table about the nodes. Without a column of their ids, it goes by position."""
    known = parts.positions

    def is_header(cells: list[str]) -> bool:
        filled = list(filter(None, cells))
        counted = filled == list(map(str, range(len(filled)))) and (len(cells) > 2 or not cells[0])
        worded = any(cell not in known and np.isnan(number(cell or "0")) for cell in cells[1:])
        return worded or counted or names_nodes(cells[:1])

    sheet = Sheet(path, parts.options, is_header, named=named, bare=True)
    sheet.check_id_spaces(parts.id_spaces)
    first = sheet.columns[0]  # without a header, only this one can hold the ids
    possible = [*(column for column in sheet.wanted if column.is_like_an_id), first]
    ids = [column for column in possible if column.is_unique and column.holds(known)]
    ids += sheet.usual("id") + ([first] if np.isnan([*map(number, first.sample)]).all() else [])
    nodes = (ids or [first])[0]
    if part == "features" and parts.options.long_features:
        return sheet
    is_narrow = sum(not column.is_row_index for column in sheet.wanted) <= 3
    repeats = is_narrow and nodes.holds(known) and not (nodes.is_unique or any(named))
    if part == "features" and repeats and (ids or len(sheet.cells(nodes)) > parts.size + 1):
        cause = "its ids repeat. Each row could be a node, a feature and a value"
        raise Unsettled(sheet.cause(cause), long_features=True)
    if ids and 2 * len(known.keys() & sheet.cells(nodes)) < min(len(known), len(sheet.lines)):
        raise sheet.unclear("it shares too few ids with the graph. Use the same", part)
    if ids:
        _take_ids(sheet, nodes)
    return sheet
