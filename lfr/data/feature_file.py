"""Features in a file of their own: a table or JSON by id, or an array by position."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.data import columns
from lfr.data.arrays import FEATURES, rows_for
from lfr.data.cleaning import Found
from lfr.data.limits import check_size
from lfr.data.matrices import one_array
from lfr.data.numerals import number
from lfr.data.options import TableOptions, short
from lfr.data.sheet import Sheet, tidy
from lfr.data.tables import read_nodes
from lfr.data.text import is_table, suffix, utf8

_WITHOUT = "To do without this file, set dataset.features_file=none"


@dataclass
class _Features:
    matrix: Any
    ids: Sequence[str] | None = None  # of its rows, if the file has them
    names: Sequence[str] = ()
    are_words: bool = False


def _words(lists: list[list]) -> sp.csr_array | None:
    """Lists of the words that each node has, as SNAP publishes them; None for lists of values."""
    words = list(chain.from_iterable(lists))
    if not all(type(word) is int and word >= 0 for word in words):
        return None
    if len(set(map(len, lists))) == 1:
        ascending = all(row == sorted(set(row)) for row in lists)
        if not (ascending and len(lists[0]) > 1 and 2 * len(set(words)) > max(words)):
            return None
    check_size(Path("The list of words"), nodes=max(words))
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    counts = sp.csr_array((np.ones(len(words)), (rows, words)), (len(lists), max(words) + 1))
    return sp.csr_array(counts > 0)


def _from_json(path: Path, options: TableOptions) -> _Features:
    text = utf8(path, options.encoding)
    try:
        content = json.loads(text)
        ids = list(map(tidy, content)) if isinstance(content, dict) else None
        rows = list(content.values() if ids else content)
        if all(isinstance(row, dict) for row in rows) and ids:
            table = pd.DataFrame(rows)
            return _Features(table.to_numpy(float), ids, list(table.columns))
        if (words := _words(rows)) is not None:
            return _Features(words, ids, are_words=True)
        return _Features(np.array(rows, float), ids)
    except (ValueError, TypeError, RecursionError, OverflowError) as error:
        raise InputError(
            f"Cannot read features from {path}: {short(error, 120)}. It must give each id a list "
            f"of numbers. {_WITHOUT}."
        ) from error


def _from_table(path: Path, ids: Sequence[str], options: TableOptions) -> _Features:
    known = set(ids)

    def is_header(cells: list[str]) -> bool:
        counted = [cell for cell in cells if cell] == list(map(str, range(len(cells) - 1)))
        worded = any(cell not in known and np.isnan(number(cell or "0")) for cell in cells[1:])
        return worded or (counted and not cells[0]) or columns.names_nodes(cells[:1])

    sheet = Sheet(path, options, is_header, (), bare=True)
    id_at = columns.column_of_ids(sheet, known)
    if id_at is None and all(np.isnan(number(cell)) for cell in sheet.sample[0]):
        raise sheet.error(sheet.header_line, f"no column holds the graph's ids. {_WITHOUT}")
    nodes = read_nodes(sheet, id_at, None, [])
    if nodes.features is None:
        raise sheet.error(sheet.header_line, f"it has no feature. {_WITHOUT}")
    names = [sheet.header[column] for column in nodes.feature_columns]
    return _Features(nodes.features, None if id_at is None else list(nodes.lines), names)


def add_features(found: Found, path: Path, options: TableOptions) -> None:
    """They follow any features that `found` has. A node that the file lacks gets empty ones."""
    size = found.entries.shape[0]
    ids = (np.arange(size) if found.node_ids is None else found.node_ids).astype(str).tolist()
    if is_table(path):
        read = _from_table(path, ids, options)
    elif suffix(path) == ".json":
        read = _from_json(path, options)
    else:
        read = _Features(one_array(path, FEATURES, "features"))
    if read.matrix.ndim > 2 or read.matrix.dtype.kind in "US":
        raise InputError(f"{path} must hold a row of numbers for each node. Save it as [N, F].")
    x = sp.csr_array(read.matrix.reshape(-1, 1) if read.matrix.ndim == 1 else read.matrix)
    if read.ids is None:
        rows = rows_for(ids, x.shape[0], path, options, ordered=found.in_file_order)
    else:
        position = {node: row for row, node in enumerate(read.ids)}
        rows = np.array([position.get(node, -1) for node in ids])
        if 2 * (rows < 0).sum() > size:
            raise InputError(
                f"{path} lacks most of the graph's ids, such as '{short(ids[rows.argmin()])}'. Use "
                f"the same ids. {_WITHOUT}."
            )
        check_size(path, unpacked_bytes=12 * int((rows < 0).sum()) * x.shape[1])
        x = sp.vstack([x, sp.csr_array(np.full((1, x.shape[1]), np.nan))], "csr")
    found.notes.append(f"{path}: {x.shape[1]} features")
    own = [] if found.features is None else [sp.csr_array(found.features)]
    if read.names:
        numbered = (f"feature_{index}" for index in range(own[0].shape[1] if own else 0))
        found.feature_names = [*(found.feature_names or numbered), *read.names]
    found.features, found.questions = sp.hstack([*own, x[rows]], "csr"), []
    found.are_words, found.feature_file = read.are_words and not own, None if own else str(path)
