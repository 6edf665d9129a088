"""A table of edges, by their ends' ids."""

import math
import re
from array import array
from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.data.arrays import SIGNS
from lfr.data.header import END_WORDS, WEIGHTS, Column, names, names_edges, tidy
from lfr.data.limits import check_size
from lfr.data.numerals import number
from lfr.data.options import TableOptions, short
from lfr.data.sheet import Sheet, not_numbers

_EDGE_IDS = re.compile(r"id|key|eid|(edge|link|rel|relationship)_?(id|idx|index|no|number|key)?")


def edge_sheet(path: Path, options: TableOptions, named: Sequence[str] = ()) -> Sheet:
    sheet = Sheet(path, options, names_edges, ("source", "target"), named=named)
    sheet.check_id_spaces()
    return sheet


def _usual_ends(sheet: Sheet, end: str, possible: Sequence[Column]) -> list[Column]:
    worded = [column for column in possible if END_WORDS[end] & {*column.key.split("_")}]
    usual = sheet.usual(end)
    return [column for column in usual if column in possible] or worded or usual[:1]


def _numbered_pair(columns: Sequence[Column]) -> list[Column]:
    """As in node_1 and node_2, or in id_a and id_b."""
    stems = [re.sub(r"\d|(?<=_)[ab]$", "", column.key) for column in columns]
    return [column for column, stem in zip(columns, stems, strict=True) if stems.count(stem) == 2]


def edge_columns(
    sheet: Sheet, id_sets: Sequence[Collection[str]], named: Sequence[str] = ()
) -> list[Column]:
    """The two ends, and any weight that is `named` after them. An empty name is one not given.

    Both ends are from one of `id_sets`, of which the likeliest comes first.
    """
    if named and all(named):
        return list(map(sheet.column, named))
    if sheet.headed and any(sum(name in ids for name in sheet.header[:3]) > 1 for ids in id_sets):
        raise sheet.error("the header reads like an edge. Make the first row source,target")
    others = [c for c in sheet.columns if not c.is_row_index and c.key not in (*WEIGHTS, ":type")]
    fitting = ([column for column in others if column.holds(ids)] for ids in id_sets)
    possible = next((some for some in fitting if len(some) > 1), others)
    unlike_ids = [c for c in possible if not (_EDGE_IDS.fullmatch(c.key) and c.is_unique)]
    possible = unlike_ids if len(unlike_ids) > 1 else possible
    sources, targets = (
        [sheet.column(name)] if name else _usual_ends(sheet, end, possible)
        for end, name in zip_longest(END_WORDS, named)
    )
    rest = [column for column in possible if column not in sources + targets]
    if sources and targets:
        rest = []
    elif not (sources or targets) and len(_numbered_pair(rest)) == 2:
        rest = _numbered_pair(rest)
    ends = [*dict.fromkeys([*sources, *rest, *targets])]
    if len(ends) != 2:
        raise sheet.unclear("no two columns stand out as the edges' ends", "edges")
    return ends


def _weight_column(sheet: Sheet) -> Column | None:
    """Or else that of the signs. In a list with no header, that is the third."""
    weights = [column for column in sheet.wanted if column.key in WEIGHTS]
    if len(weights) > 1:
        cause = f"each of {names(weights)} could be the weight. It could be the first"
        raise sheet.leaving_out(weights[1:], cause)
    signs = [c for c in sheet.unused if SIGNS.fullmatch(c.key) or c.key == "column_3"]
    return next(iter(weights or signs), None)


def _weight(sheet: Sheet, column: Column, cell: str, line: int) -> float:
    """A sign counts as -1 or 1."""
    value = number(cell.strip() or "1")
    if "weights" in sheet.used:
        if math.isnan(value):
            raise not_numbers(sheet, {column: (line, tidy(cell))})
        return value
    # A third column without a name may be a weight, a time or a kind. Only a 0 makes it matter.
    if value == 0 and not sheet.headed and not any(number(other) < 0 for other in column.distinct):
        cause = "the third column is 0. Unless you name it as the weight, it could be left out"
        raise sheet.leaving_out([column], cause, line)
    return -1 if value < 0 or cell == "-" else 1


def read_edges(
    sheet: Sheet, positions: dict[str, int], known_from: str | None, named: Sequence[str] = ()
) -> sp.coo_array:
    """An id that `known_from` lacks is an error. Without it, the id is added to `positions`."""

    def position(line: int, cell: str) -> int:
        if (node := tidy(cell)) not in positions and (known_from or not node):
            cause = f"the id '{short(node)}' is not in {known_from or 'the graph'}"
            raise sheet.error(f"{cause}. Add it, or remove the edge", line)
        return positions.setdefault(node, len(positions))

    columns = edge_columns(sheet, [positions] if positions else [], named)
    sheet.used["ends"] = columns[:2]
    weight = columns[2] if columns[2:] else _weight_column(sheet)
    if weight:
        sheet.used["weights" if columns[2:] or weight.key in WEIGHTS else "signs"] = [weight]
    source, target = (end.index for end in columns[:2])
    pairs, weights = array("i"), array("d")
    for line, cells in sheet.rows():
        try:
            pairs.fromlist([positions[cells[source]], positions[cells[target]]])
        except KeyError:  # a blank row, an untidy cell or a new id
            if not any(map(str.strip, cells)):
                continue
            pairs.fromlist([position(line, cells[source]), position(line, cells[target])])
        if weight:
            weights.append(_weight(sheet, weight, cells[weight.index], line))
    if not positions:
        raise sheet.error("no edge follows the header. Add one row for each")
    check_size(sheet.path, nodes=len(positions))
    values = np.asarray(weights) if weights else np.ones(len(pairs) // 2, np.float32)
    return sp.coo_array((values, tuple(np.reshape(pairs, (-1, 2)).T)), (len(positions),) * 2)
