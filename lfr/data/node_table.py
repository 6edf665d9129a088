"""A table of nodes: their ids, labels and features."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.data import columns
from lfr.data.header import Column, names_nodes
from lfr.data.labels import are_not_classes
from lfr.data.limits import check_size
from lfr.data.numerals import COMMA, EITHER, MISSING, NOTHING, POINT, amount, parsed
from lfr.data.options import TableOptions, Unsettled, override, short
from lfr.data.sheet import Sheet, not_numbers

TOTALS = ("total", "totals", "grand total", "sum")


def node_sheet(path: Path, options: TableOptions) -> Sheet:
    def is_header(cells: list[str]) -> bool:
        return options.label_column in cells or names_nodes(cells)

    sheet = Sheet(path, options, is_header, ("id", "label"))
    if not sheet.headed and len(sheet.header) > 2:
        raise sheet.error(
            f"it has {len(sheet.header)} columns and no header. Add a first row that names them: "
            "id, label, and each feature"
        )
    return sheet


@dataclass
class Nodes:
    lines: dict[str, int]  # by id, in the file's order
    cells: dict[Column, list[str]]  # of the label and the split
    features: sp.csr_array | None
    feature_columns: list[Column]


def _check_labels(sheet: Sheet, column: Column, labels: list[str]) -> None:
    if not sheet.options.label_column and len(set(labels)) < 2 and len(sheet.header) > 2:
        raise columns.other_labels(sheet, f"'{column.name}' has fewer than two classes", column)
    # Numbers that repeat a little are measurements, which can be cut into classes.
    are_ids = len(set(labels)) == len(labels) and all(map(str.isdigit, labels))
    are_names = are_ids or any(math.isnan(amount(label)) for label in set(labels))
    if are_names and are_not_classes(labels) and not sheet.options.label_bins:
        cause = f"'{column.name}' holds names or measurements, not classes"
        raise columns.other_labels(sheet, f"{cause}: most of its values hardly repeat", column)


def _groups(
    sheet: Sheet, mark: str, own: set[int], table: set[int], has_hundreds: bool
) -> bool | None:
    """Whether the `mark` in 1.860 or 1,860 groups thousands; None if nothing decides it.

    `own` is what the cells of its column show, and `table` what all the cells show.
    """
    if sheet.options.thousands:
        return sheet.options.thousands == mark
    if sheet.options.decimal == ",":
        return mark == "."
    as_decimal = POINT if mark == "." else COMMA
    if len(decimals := own & {POINT, COMMA}) == 1:
        return as_decimal not in decimals
    if len(decimals := table & {POINT, COMMA}) == 1:
        groups = as_decimal not in decimals
    elif mark == "." and sheet.separator in ", |":
        groups = False  # where points group thousands, cells are not separated so
    else:
        return None
    return None if has_hundreds and not groups else groups  # 690 beside 1.860 needs more proof


def _settle_thousands(sheet: Sheet, x: sp.csr_array, shows: np.ndarray, lines: list[int]) -> None:
    """Correct in place the cells, such as 1.860, that were read a thousand times too small."""
    table = set(np.unique(shows).tolist())
    places = sp.csr_array((np.arange(x.nnz), x.indices, x.indptr), x.shape).tocsc()
    for mark, either in EITHER.items():
        for index in np.unique(x.indices[shows == either]):
            cells = places.data[places.indptr[index] : places.indptr[index + 1]]
            open_cells, own = cells[shows[cells] == either], set(np.unique(shows[cells]).tolist())
            has_hundreds = bool(((shows[cells] == NOTHING) & (abs(x.data[cells]) >= 100)).any())
            if groups := _groups(sheet, mark, own, table, has_hundreds):
                x.data[open_cells] = (1000 * x.data[open_cells]).round()
            elif groups is None:
                line = lines[np.searchsorted(x.indptr, open_cells[0], "right") - 1]
                value = x.data[open_cells[0]]
                text = f"{value:.3f}".replace(".", mark)
                readings = {mark: text.replace(mark, ""), "none": f"{value:g}"}
                likely_groups = has_hundreds or (mark == ",") == (sheet.separator != ";")
                likely, other = (mark, "none") if likely_groups else ("none", mark)
                cause = (
                    f"column '{short(sheet.header[index])}' holds '{text}', which is "
                    f"{' or '.join(readings.values())}. It could be {readings[likely]}"
                )
                otherwise = f"For {readings[other]}, set {override('dataset.thousands', other)}."
                raise Unsettled(sheet.cause(cause, line), otherwise, thousands=likely)


def read_nodes(
    sheet: Sheet, ids: Column | None, label: Column | None = None, split: Sequence[Column] = ()
) -> Nodes:
    """An empty feature is NaN. Without `ids`, a node goes by its line."""
    lines: dict[str, int] = {}
    kept: dict[Column, list[str]] = {column: [] for column in (label, *split) if column}
    wanted = columns.feature_columns(sheet, [ids, *kept])
    starts, indices, values, shows = array("q", [0]), array("i"), array("d"), array("b")
    faults: dict[Column, tuple[int, str]] = {}
    for line, cells in sheet:
        if not (node := cells[ids.index] if ids else str(line)):
            raise sheet.error("the id is empty. Give every node one", line)
        if node.lower().rstrip(":") in TOTALS and not (label and cells[label.index]):
            raise sheet.error(f"'{node}' reads like a row of sums. Remove it, or rename it", line)
        if (first := lines.setdefault(node, line)) != line:
            cause = f"the id '{short(node)}' is also in row {first}. List each node once"
            raise sheet.error(cause, line)
        check_size(sheet.path, nodes=len(lines))
        for column in kept:
            kept[column].append(cells[column.index])
        for column in wanted:
            if (cell := cells[column.index]) == "0":
                continue
            value, shown = parsed(cell)
            if math.isnan(value) and cell.lower() not in MISSING:
                faults.setdefault(column, (line, cell))
            elif value or shown:
                indices.append(column.index)
                values.append(value)
                shows.append(shown)
        starts.append(len(values))
    if not lines:
        raise sheet.error("no node follows the header. Add one row for each")
    if label:
        _check_labels(sheet, label, list(filter(None, kept[label])))
    if faults:
        raise not_numbers(sheet, faults)
    x = sp.csr_array((values, indices, starts), (len(lines), len(sheet.header)))
    _settle_thousands(sheet, x, np.asarray(shows), list(lines.values()))
    empty = np.bincount(x.indices[np.isnan(x.data)], minlength=x.shape[1])
    wanted = [column for column in wanted if empty[column.index] < len(lines)]
    return Nodes(lines, kept, x[:, [column.index for column in wanted]] if wanted else None, wanted)
