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
from lfr.data.arrays import FEATURES, rows_for
from lfr.data.features import column_names
from lfr.data.found import Found
from lfr.data.header import names_nodes
from lfr.data.limits import check_size, reading
from lfr.data.matrices import read_arrays, the_array
from lfr.data.node_table import read_nodes
from lfr.data.numerals import number
from lfr.data.options import short
from lfr.data.sheet import Sheet, tidy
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
    check_size("The list of words", nodes=max(words))
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    counts = sp.csr_array((np.ones(len(words)), (rows, words)), (len(lists), max(words) + 1))
    return sp.csr_array(counts > 0)


def _from_json(path: Path, encoding: str) -> _Features:
    with reading(f"features from {path}", f"It must give each id a list of numbers. {_WITHOUT}"):
        content = json.loads(utf8(path, encoding))
        ids = list(map(tidy, content)) if isinstance(content, dict) else None
        rows = list(content.values() if ids else content)
        if all(isinstance(row, dict) for row in rows) and ids:
            table = pd.DataFrame(rows)
            return _Features(table.to_numpy(float), ids, list(table.columns))
        if (words := _words(rows)) is not None:
            return _Features(words, ids, are_words=True)
        return _Features(np.array(rows, float), ids)


def _from_table(found: Found, path: Path) -> _Features:
    known = set(found.ids.tolist())

    def is_header(cells: list[str]) -> bool:
        counted = [cell for cell in cells if cell] == list(map(str, range(len(cells) - 1)))
        worded = any(cell not in known and np.isnan(number(cell or "0")) for cell in cells[1:])
        return worded or (counted and not cells[0]) or names_nodes(cells[:1])

    sheet = Sheet(path, found.options, is_header, bare=True)
    sheet.check_id_spaces(found.id_spaces)
    first = sheet.columns[0]  # without a header, only this one can hold the ids
    possible = [*(column for column in sheet.wanted if column.is_like_an_id), first]
    fitting = [column for column in possible if column.is_unique and column.holds(known)]
    ids = next(iter(fitting or sheet.usual("id_column")), None)
    if not ids and all(np.isnan(number(cell)) for cell in first.sample):
        raise sheet.error(f"no column holds the graph's ids. {_WITHOUT}")
    nodes = read_nodes(sheet, ids)
    if nodes.features is None:
        raise sheet.error(f"it has no feature. {_WITHOUT}")
    names = [column.name for column in nodes.feature_columns]
    return _Features(nodes.features, list(nodes.lines) if ids else None, names)


def add_features(found: Found, path: Path) -> None:
    """They follow any features that `found` has. A node that the file lacks gets empty ones."""
    ids = found.ids.tolist()
    if is_table(path):
        read = _from_table(found, path)
    elif suffix(path) == ".json":
        read = _from_json(path, found.options.encoding)
    else:
        arrays = read_arrays(path, "features")
        read = _Features(arrays[the_array(arrays, FEATURES, "features")])
    if read.matrix.ndim > 2 or read.matrix.dtype.kind in "US":
        raise InputError(f"{path} must hold a row of numbers for each node. Save it as [N, F].")
    x = sp.csr_array(read.matrix.reshape(-1, 1) if read.matrix.ndim == 1 else read.matrix)
    if read.ids is None:
        rows = rows_for(found, x.shape[0], path)
    else:
        position = {node: row for row, node in enumerate(read.ids)}
        rows = np.array([position.get(node, -1) for node in ids])
        if 2 * (rows < 0).sum() > len(ids):
            raise InputError(
                f"{path} lacks most of the graph's ids, such as '{short(ids[rows.argmin()])}'. Use "
                f"the same ids. {_WITHOUT}."
            )
        check_size(path, unpacked_bytes=12 * int((rows < 0).sum()) * x.shape[1])
        x = sp.vstack([x, sp.csr_array(np.full((1, x.shape[1]), np.nan))], "csr")
    found.notes.append(f"{path}: {x.shape[1]} features")
    if read.names:
        found.feature_names = [*column_names(found), *read.names]
    if found.features is None:
        found.features, found.are_words, found.feature_file = x[rows], read.are_words, str(path)
    else:
        found.features = sp.hstack([sp.csr_array(found.features), x[rows]], "csr")
