"""What an address holds, in any format: values that go by the nodes' ids, or by position."""

import json
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lfr.data.address import Address
from lfr.data.arrays import LABELS, name_of
from lfr.data.header import USUAL_NAMES, key, tidy
from lfr.data.limits import check_size
from lfr.data.matrices import is_arrays, read_arrays
from lfr.data.named import Named
from lfr.data.node_table import further_sheet
from lfr.data.ogb import read_ogb
from lfr.data.options import Part, TableOptions, Unclear, short
from lfr.data.parts import Parts, Values
from lfr.data.sheet import Sheet
from lfr.data.splits import is_of_a_split
from lfr.data.text import is_table, is_text, suffix, utf8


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


def _in_json(source: str, content: Any, part: Part) -> Values:
    """An object has a value for each id. A list has one for each node."""
    ids = list(map(tidy, content)) if isinstance(content, dict) else None
    rows = list(content.values() if ids else content)
    if part != "features":
        array = np.array(["" if row is None else row for row in rows])
        array = array.astype(str) if array.dtype == object else array
        if ids and {*ids} == {*map(str, range(len(ids)))}:  # the order of keys means nothing
            return Values(source, array[np.argsort(list(map(int, ids)))])
        return Values(source, array, ids)
    if ids and all(isinstance(row, dict) for row in rows):
        table = pd.DataFrame(rows)
        return Values(source, table.to_numpy(float), ids, list(table.columns))
    if (words := _words(rows)) is not None:
        return Values(source, words, ids, are_words=True)
    return Values(source, np.array(rows, float), ids)


class Reader:
    """Opens each file once, so that it knows which of its arrays or columns went unused."""

    def __init__(self, options: TableOptions) -> None:
        self.options = options
        self.opened: dict[Path, Any] = {}  # each a Named or a Sheet
        self._listed: set[Path] = set()  # the files of lines and of JSON that were read

    def arrays(self, file: Path) -> Named:
        """`file` may be OGB's folder."""
        if not (file.is_dir() or is_arrays(file) or suffix(file) == ".json"):
            raise Unclear(f"{file} is in no format of arrays.")
        if file not in self.opened:
            ignored = self.options.ignore_columns
            self.opened[file] = read_ogb(file) if file.is_dir() else read_arrays(file, ignored)
        return cast(Named, self.opened[file])

    def sheet(self, file: Path, parts: Parts, part: Part, named: Sequence[str]) -> Sheet:
        if file not in self.opened:
            self.opened[file] = further_sheet(parts, file, part, named)
        return cast(Sheet, self.opened[file])

    def lines(self, file: Path) -> list[str] | None:
        """Those of a text file with one value to a line; None for any other file."""
        content = utf8(file, self.options.encoding).rstrip() if is_text(file) else b""
        separators = rb"[,;|\t]|^sep=" if suffix(file) == ".csv" else rb"[,;|\t]|\S +\S|^sep="
        if not content or re.search(separators, content):
            return None
        return [tidy(line).strip('"') for line in content.decode("utf-8-sig").lstrip().splitlines()]

    def has_used(self, file: Path) -> bool:
        return file in self._listed or bool(file in self.opened and self.opened[file].used)

    def is_sheet(self, file: Path) -> bool:
        if file in self.opened:
            return isinstance(self.opened[file], Sheet)
        return is_table(file) and self.lines(file) is None

    def values(self, address: Address, part: Part) -> Values:
        """Of anything but a table of several columns."""
        file, name = address.file, address.name
        self._listed.add(file)
        if lines := self.lines(file):
            usual = key(lines[0]) in (*LABELS, *USUAL_NAMES["id"], "split")
            is_headed = usual or is_of_a_split(lines[0]) or lines[0] == name
            names = lines[:1] if is_headed else []
            return Values(str(file), np.array(lines[len(names) :], str), names=names)
        if suffix(file) == ".json" and not name:
            try:
                return _in_json(str(file), json.loads(utf8(file, self.options.encoding)), part)
            except (TypeError, ValueError) as error:
                cause = f"Cannot read {file} as the {part} of each id: {short(error, 200)}."
                raise Unclear(cause, part) from error
        arrays = self.arrays(file)
        if not name:
            name = arrays.names[0] if len(arrays.names) == 1 else name_of(arrays, part)[0]
        return Values(arrays.source, arrays[name])
