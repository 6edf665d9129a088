"""A table of edges, by their ends' ids."""

import math
import re
from array import array
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.data.arrays import SIGNS
from lfr.data.header import END_WORDS, WEIGHTS, Column, names, names_edges
from lfr.data.limits import check_size
from lfr.data.numerals import number
from lfr.data.options import TableOptions, short
from lfr.data.sheet import Sheet, not_numbers, tidy

_EDGE_IDS = re.compile(r"id|key|eid|(edge|link|rel|relationship)_?(id|idx|index|no|number|key)?")


def edge_sheet(path: Path, options: TableOptions) -> Sheet:
    def is_header(cells: list[str]) -> bool:
        return options.source_column in cells or names_edges(cells)

    sheet = Sheet(path, options, is_header, ("source", "target"))
    sheet.check_id_spaces()
    return sheet


def _named_ends(sheet: Sheet, option: str, possible: Sequence[Column]) -> list[Column]:
    if given := sheet.given(option):
        return [given]
    worded = [column for column in possible if END_WORDS[option] & {*column.key.split("_")}]
    usual = sheet.usual(option)
    return [column for column in usual if column in possible] or worded or usual[:1]


def _numbered_pair(columns: Sequence[Column]) -> list[Column]:
    """As in node_1 and node_2, or in id_a and id_b."""
    stems = [re.sub(r"\d|(?<=_)[ab]$", "", column.key) for column in columns]
    return [column for column, stem in zip(columns, stems, strict=True) if stems.count(stem) == 2]


def end_columns(sheet: Sheet, id_sets: Sequence[Collection[str]]) -> list[Column]:
    """Both ends are from one of `id_sets`, of which the likeliest comes first."""
    given = sheet.options.source_column and sheet.options.target_column
    like_an_edge = any(sum(name in ids for name in sheet.header[:3]) > 1 for ids in id_sets)
    if like_an_edge and sheet.headed and not given:
        raise sheet.error("the header reads like an edge. Make the first row source,target")
    named = [c for c in sheet.columns if not c.is_row_index and c.key not in (*WEIGHTS, ":type")]
    fitting = ([column for column in named if column.holds(ids)] for ids in id_sets)
    possible = next((some for some in fitting if len(some) > 1), named)
    unlike_ids = [c for c in possible if not (_EDGE_IDS.fullmatch(c.key) and c.is_unique)]
    possible = unlike_ids if len(unlike_ids) > 1 else possible
    sources, targets = (_named_ends(sheet, option, possible) for option in END_WORDS)
    rest = [column for column in possible if column not in sources + targets]
    if not (sources or targets) and len(pair := _numbered_pair(rest)) == 2:
        rest = pair
    if len(rest) > 2:  # ends vary more than ratings or years do
        rest.sort(key=lambda column: -len(column.distinct))
    found = [*dict.fromkeys([*sources, *([] if sources and targets else rest), *targets])]
    if len(found) == 2:
        return found
    if len(found) < 2:
        raise sheet.error(
            "two columns must hold the edges' ends. Set dataset.source_column and "
            "dataset.target_column"
        )
    source = (sources or rest or targets)[0]
    target = next(column for column in [*targets, *rest, *sources] if column != source)
    cause = f"any two of {names(c for c in sheet.columns if c in found)} could be the edges' ends"
    raise sheet.guess(cause, "ends", source_column=source, target_column=target)


def _weight_column(sheet: Sheet, ends: Collection[Column]) -> Column | None:
    """Or else that of the signs. In a list with no header, that is the third."""
    weights = [column for column in sheet.wanted if column.key in WEIGHTS]
    if len(weights) > 1:
        cause = f"each of {names(weights)} could be the weight. It could be the first"
        raise sheet.leaving_out(weights[1:], cause)
    others = (column for column in sheet.wanted if column not in ends)
    signs = [column for column in others if SIGNS.fullmatch(column.key) or column.key == "column_3"]
    return next(iter(weights or signs), None)


def _weight(sheet: Sheet, column: Column, cell: str, line: int) -> float:
    """A sign counts as -1 or 1."""
    value = number(cell.strip() or "1")
    if column.key in WEIGHTS:
        if math.isnan(value):
            raise not_numbers(sheet, {column: (line, tidy(cell))})
        return value
    # A third column without a name may be a weight, a time or a kind. Only a 0 makes it matter.
    if value == 0 and not sheet.headed and not any(number(other) < 0 for other in column.distinct):
        cause = (
            "the third column is 0. If it is a weight, add the first row 'source target weight'. "
            "Or else it could be left out"
        )
        raise sheet.leaving_out([column], cause, line)
    return -1 if value < 0 or cell == "-" else 1


def read_edges(
    sheet: Sheet, positions: dict[str, int], known_from: str | None, ends: Sequence[Column] = ()
) -> sp.coo_array:
    """An id that `known_from` lacks is an error. Without it, the id is added to `positions`."""

    def position(line: int, cell: str) -> int:
        if (node := tidy(cell)) not in positions and (known_from or not node):
            cause = f"the id '{short(node)}' is not in {known_from or 'the graph'}"
            raise sheet.error(f"{cause}. Add it, or remove the edge", line)
        return positions.setdefault(node, len(positions))

    sheet.used["ends"] = ends = ends or end_columns(sheet, [positions] if positions else [])
    if weight := _weight_column(sheet, ends):
        sheet.used["weights" if weight.key in WEIGHTS else "signs"] = [weight]
    (source, target), pairs, weights = (end.index for end in ends), array("i"), array("d")
    for line, cells in sheet.rows():
        try:
            pairs.fromlist([positions[cells[source]], positions[cells[target]]])
        except KeyError:  # a blank row, an untidy cell or a new id
            if not any(map(str.strip, cells)):
                continue
            pairs.fromlist([position(line, cells[source]), position(line, cells[target])])
        if weight:
            weights.append(_weight(sheet, weight, cells[weight.index], line))
    check_size(sheet.path, nodes=len(positions))
    values = np.asarray(weights) if weights else np.ones(len(pairs) // 2, np.float32)
    return sp.coo_array((values, tuple(np.reshape(pairs, (-1, 2)).T)), (len(positions),) * 2)
