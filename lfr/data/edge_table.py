"""A table of edges, by their ends' ids."""

import math
from array import array
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.data import columns
from lfr.data.limits import check_size
from lfr.data.numerals import number
from lfr.data.options import TableOptions, Unsettled, short
from lfr.data.sheet import Sheet, not_numbers, tidy


def edge_sheet(path: Path, options: TableOptions) -> Sheet:
    def is_header(cells: list[str]) -> bool:
        return options.source_column in cells or columns.names_edges(cells)

    return Sheet(path, options, is_header, ("source", "target"))


def _weights(sheet: Sheet, column: int, lines: Sequence[int], cells: list[str]) -> list[float]:
    values = {cell: number(cell.strip() or "1") for cell in set(cells)}
    if wrong := [cells.index(cell) for cell, value in values.items() if math.isnan(value)]:
        raise not_numbers(sheet, {column: (lines[min(wrong)], tidy(cells[min(wrong)]))})
    return list(map(values.__getitem__, cells))


def _check_unnamed(sheet: Sheet, lines: Sequence[int], cells: list[str]) -> None:
    """A third column without a name may be a weight, a time or a kind. Only a 0 makes it matter."""
    if zeros := [cells.index(cell) for cell in set(cells) if number(cell) == 0]:
        cause = (
            "the third column is 0. If it is a weight, add the first row 'source target weight'. "
            "Or else it could be left out"
        )
        ignored = (*sheet.options.ignore_columns, sheet.header[2])
        raise Unsettled(sheet.cause(lines[min(zeros)], cause), ignore_columns=ignored)


def read_edges(
    sheet: Sheet, ends: tuple[int, int], positions: dict[str, int], known_from: str | None
) -> sp.coo_array:
    """An id that `known_from` lacks is an error. Without it, the id is added to `positions`."""

    def position(line: int, cell: str) -> int:
        if (node := tidy(cell)) not in positions and (known_from or not node):
            raise sheet.error(
                line,
                f"the id '{short(node)}' is not in {known_from or 'the graph'}. Add it, or remove "
                "the edge",
            )
        return positions.setdefault(node, len(positions))

    weight_at, pair_of = columns.weight_column(sheet), itemgetter(*ends)
    sign_at = columns.sign_column(sheet, ends)
    signed = sign_at is not None and any(number(cell) < 0 for cell in sheet.sample[sign_at])
    pairs, weights = array("i"), array("d")
    for batch in sheet.batches():
        lines, rows = batch
        try:
            pairs.fromlist([*map(positions.__getitem__, chain.from_iterable(map(pair_of, rows)))])
        except KeyError:
            filled = [row for row in zip(*batch, strict=True) if any(map(str.strip, row[1]))]
            lines, rows = [line for line, _ in filled], [cells for _, cells in filled]
            pairs.extend(position(line, cell) for line, cells in filled for cell in pair_of(cells))
        if weight_at is not None:
            weights.fromlist(_weights(sheet, weight_at, lines, [row[weight_at] for row in rows]))
        elif sign_at is not None:
            cells = [row[sign_at] for row in rows]
            if not (sheet.headed or signed):
                _check_unnamed(sheet, lines, cells)
            signs = {
                cell: -1.0 if number(cell.strip()) < 0 or cell == "-" else 1.0 for cell in {*cells}
            }
            weights.fromlist(list(map(signs.__getitem__, cells)))
    check_size(sheet.path, nodes=len(positions))
    values = np.asarray(weights) if weights else np.ones(len(pairs) // 2, np.float32)
    return sp.coo_array((values, tuple(np.reshape(pairs, (-1, 2)).T)), (len(positions),) * 2)
