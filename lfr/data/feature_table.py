"""Features in a table: a column for each, or a row for each node, feature and value."""

import math
from array import array
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from lfr.data.arrays import SIGNS
from lfr.data.header import Column
from lfr.data.limits import check_size
from lfr.data.node_table import split_columns
from lfr.data.numerals import COMMA, EITHER, MISSING, NOTHING, POINT, number, parsed
from lfr.data.options import Unsettled, override, short
from lfr.data.parts import Parts, Values
from lfr.data.sheet import Sheet, not_numbers


def _groups(
    sheet: Sheet, mark: str, column: set[int], table: set[int], has_hundreds: bool
) -> bool | None:
    """Whether the `mark` in 1.860 or 1,860 groups thousands; None if nothing decides it.

    `column` is what the cells of its column show, and `table` what all the cells show.
    """
    if sheet.options.thousands:
        return sheet.options.thousands == mark
    if sheet.options.decimal == ",":
        return mark == "."
    as_decimal = POINT if mark == "." else COMMA
    if len(decimals := column & {POINT, COMMA}) == 1:
        return as_decimal not in decimals
    if len(decimals := table & {POINT, COMMA}) == 1:
        groups = as_decimal not in decimals
    elif mark == "." and sheet.separator in ", |":
        groups = False  # where points group thousands, cells are not separated so
    else:
        return None
    return None if has_hundreds and not groups else groups  # 690 beside 1.860 needs more proof


def _settle_thousands(sheet: Sheet, x: sp.csr_array, shows: np.ndarray) -> None:
    """Correct in place the cells, such as 1.860, that were read a thousand times too small."""
    table = set(np.unique(shows).tolist())
    places = sp.csr_array((np.arange(x.nnz), x.indices, x.indptr), x.shape).tocsc()
    for mark, either in EITHER.items():
        for index in np.unique(x.indices[shows == either]):
            cells = places.data[places.indptr[index] : places.indptr[index + 1]]
            open_cells = cells[shows[cells] == either]
            column = set(np.unique(shows[cells]).tolist())
            has_hundreds = bool(((shows[cells] == NOTHING) & (abs(x.data[cells]) >= 100)).any())
            if groups := _groups(sheet, mark, column, table, has_hundreds):
                x.data[open_cells] = (1000 * x.data[open_cells]).round()
            elif groups is None:
                sheet.read([])
                line = sheet.lines[np.searchsorted(x.indptr, open_cells[0], "right") - 1]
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


def _numbers(sheet: Sheet, columns: Sequence[Column]) -> sp.csr_array:
    """As wide as the table, with NaN for an empty cell."""
    starts, indices, values, shows = array("q", [0]), array("i"), array("d"), array("b")
    faults: dict[Column, tuple[int, str]] = {}
    for line, cells in sheet:
        for column in columns:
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
    if faults:
        raise not_numbers(sheet, faults)
    x = sp.csr_array((values, indices, starts), (len(starts) - 1, len(sheet.header)))
    _settle_thousands(sheet, x, np.asarray(shows))
    return x


def _long_features(parts: Parts, sheet: Sheet, columns: Sequence[Column]) -> Values:
    """A feature goes by its number or its name. Without a third column, each value is 1."""
    if len(columns) not in (2, 3) or not columns[0].sample:
        raise sheet.error("name its columns of nodes, features and values in dataset.features_from")
    sheet.used["features"] = columns
    nodes, features, *cells = map(sheet.cells, columns)
    positions = parts.positions
    entries: dict[tuple[int, str], float] = {}
    for row, (line, node, feature) in enumerate(zip(sheet.lines, nodes, features, strict=True)):
        value = number(cells[0][row]) if cells else 1
        if node not in positions or not feature or math.isnan(value):
            raise sheet.error("give one of the graph's ids, a feature, and a number", line)
        if entries.setdefault((positions[node], feature), value) != value:
            raise sheet.error("this node has another value for this feature. Keep one", line)
    rows, keys = zip(*entries, strict=True)
    names, indices = np.unique(keys, return_inverse=True)
    if np.char.isdecimal(names).all():
        check_size(sheet.path, nodes=max(map(int, names)))
        names, indices = names[:0], names.astype(np.int64)[indices]
    x = sp.csr_array(([*entries.values()], (rows, indices)), (parts.size, indices.max() + 1))
    return Values(sheet.source, x, parts.ids.tolist(), names.tolist(), are_words=True)


def features_in(parts: Parts, sheet: Sheet, named: Sequence[str]) -> Values | None:
    """Unless they are `named`, no split, row index, second id or empty column is among them."""
    marks, masks = split_columns(sheet)
    columns = list(map(sheet.column, named))
    others = [c for c in sheet.unused if not (c.is_row_index or c in marks or c in masks)]
    if sheet.options.long_features and not sheet.ids:
        others.sort(key=lambda c: (c not in sheet.usual("id"), bool(SIGNS.fullmatch(c.key))))
        return _long_features(parts, sheet, columns or others)
    columns = columns or [c for c in others if not (c.is_like_an_id and c.is_unique)]
    if not columns:
        return None
    x = _numbers(sheet, sorted({*columns}, key=lambda column: column.index))
    empty = np.bincount(x.indices[np.isnan(x.data)], minlength=x.shape[1])
    sheet.used["features"] = columns = [c for c in columns if empty[c.index] < x.shape[0]]
    x = x[:, [column.index for column in columns]]
    return Values(sheet.source, x, sheet.ids, [c.name for c in columns]) if columns else None
