"""What a folder or a file holds, and the likeliest addresses of each part there.

No graph is read on these guesses. They are only printed, as overrides.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.data.address import Address
from lfr.data.folders import Folder, is_header
from lfr.data.labels import repeats_as_classes
from lfr.data.options import Part, listed
from lfr.data.sheet import Sheet
from lfr.data.splits import part_in
from lfr.data.text import is_table, suffix

_MOST_ITEMS = 40
_FEW = 16  # columns of an array, or keys of a JSON object, that are looked at one by one
_NAMING = (
    "Name a part as FILE, FILE/ARRAY or FILE/COLUMN, in dataset.edges_from, labels_from, "
    "features_from or split_from. dataset.features_from=none does without features, "
    "and dataset.labelled=false problem=link without labels."
)
_HINTS = {
    "edges": "edge|adj|link|cites",
    "labels": "class|label|target|categor|communit|cluster|group|topic|type",
    "features": "feat|attr|embed",
    "split": "split|role|fold|partition",
}


@dataclass(eq=False)
class Item:
    """An array, a table, or a column of either."""

    address: Address
    shape: tuple[int, ...] = ()  # empty if it cannot be read
    array: Any = None  # None for a table; of its column, the first rows
    columns: list["Item"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.address.name or self.address.file.name

    @property
    def distinct(self) -> int:
        return len(np.unique(self.array))

    @property
    def is_of_a_split(self) -> bool:
        in_such_a_file = self.address.file.stem.lower() in ("split", "splits")
        return in_such_a_file or self.hints_at("split") or part_in(self.name) is not None

    def hints_at(self, part: Part) -> bool:
        return bool(re.search(_HINTS[part], self.name.lower()))

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.shape))
        if not shape:
            return "not read. Save it as CSV, or with numpy.savez; no pickle's code is run"
        if sp.issparse(self.array):
            return f"{shape}, sparse, with {self.array.nnz} entries"
        if self.array is None:
            return f"{shape}: {listed((column.name for column in self.columns), 12)}"
        if len(self.shape) > 1 and not self.columns:
            return shape
        counts = ", ".join(str(item.distinct) for item in self.columns or [self])
        return f"{shape}, with {counts} distinct values" + (" by column" if self.columns else "")


def _array_item(address: Address, array: Any) -> Item:
    item = Item(address, array.shape, array)
    if array.ndim == 2 and not sp.issparse(array) and 1 < array.shape[1] <= _FEW:
        for index, column in enumerate(array.T):
            name = f"{address.name}/{index}".lstrip("/")
            item.columns.append(Item(Address(address.file, name), column.shape, column))
    return item


def _items_in(file: Path, folder: Folder) -> Iterator[Item]:
    reader = folder.reader
    if reader.is_sheet(file):
        sheet = Sheet(file, folder.options, is_header)
        table = Item(Address(file), (sum(1 for _ in sheet), len(sheet.header)))
        for column in sheet.wanted:
            address = Address(file, column.name if sheet.headed else str(column.index))
            table.columns.append(Item(address, table.shape[:1], np.array(column.sample, str)))
        yield table
        return
    names = [] if is_table(file) else reader.arrays(file).names
    if len(names) < 2 or (suffix(file) == ".json" and len(names) > _FEW):  # an entry for each id
        part: Part = "features" if re.search(_HINTS["features"], file.name) else "labels"
        yield _array_item(Address(file), reader.values(Address(file), part).array)
        return
    for name in names[:_MOST_ITEMS]:
        item = Item(Address(file, name))
        with suppress(InputError):
            item = _array_item(item.address, reader.arrays(file)[name])
        yield item


def items_of(folder: Folder) -> list[Item]:
    """Beside a file of several arrays, only the files whose names say what they hold count."""
    files = folder.files[:_MOST_ITEMS]
    if folder.whole or folder.is_bundle(folder.path) or suffix(folder.path) == ".json":
        files = [folder.whole or folder.path, *filter(folder.roles.get, files)]
    items: list[Item] = []
    for file in dict.fromkeys(files):
        try:
            items += _items_in(file, folder)
        except InputError:
            items.append(Item(Address(file)))
    return items


def _likeliest_ends(table: Item) -> list[Item]:
    """Ends repeat, and share more of their values than any other two columns."""

    def fit(pair: tuple[Item, Item]) -> tuple[int, int, int]:
        repeating = sum(column.distinct < len(column.array) for column in pair)
        shared = len(np.intersect1d(pair[0].array, pair[1].array))
        return repeating, shared, min(column.distinct for column in pair)

    return list(max(combinations(table.columns[:_FEW], 2), key=fit))


def listing(items: list[Item], folder: Folder) -> str:
    names = [item.address.seen_from(folder.folder) for item in items]
    width = max(map(len, names), default=0)
    lines = [f"\n  {name:{width}}  {item}" for name, item in zip(names, items, strict=True)]
    return f"{folder.path} holds:{''.join(lines) or ' nothing'}\n{_NAMING}"


def _edges(items: list[Item], folder: Folder) -> Iterator[list[Item]]:
    def rank(item: Item) -> tuple[bool, bool, int]:
        is_square = item.array is not None and len({*item.shape}) == 1
        count = int((item.array != 0).sum()) if is_square else max(item.shape)
        has_other_role = folder.roles.get(item.address.file) not in (None, "edges")
        return has_other_role, not item.hints_at("edges"), -count

    for item in sorted((item for item in items if len(item.shape) == 2), key=rank):
        if item.array is None or 2 in item.shape or len({*item.shape}) == 1:
            yield [item]
        if len(item.columns) == 3 or (item.array is None and len(item.columns) > 1):
            yield _likeliest_ends(item)


def _is_binary(column: Item) -> bool:
    return {*column.array.tolist()} <= {"0", "1", "0.0", "1.0"}


def _could_be_labels(array: np.ndarray) -> bool:
    if array.ndim == 2 and array.dtype.kind != "U":  # one-hot
        return bool(((array != 0).sum(1) == 1).all() and array.max() == 1)
    return array.ndim == 1 and repeats_as_classes(array)


def _labels(items: list[Item]) -> list[Item]:
    """Text is likelier than numbers. In a wide table, 0 and 1 are a word of a bag of words."""

    def rank(item: Item) -> tuple[int, ...]:
        is_text = any(map(str.isalpha, "".join(item.array.astype(str).flat[:_FEW])))
        hint = item.hints_at("labels")
        return not hint, not is_text, item not in items, item.distinct == 2, item.distinct

    columns = [
        column
        for item in items
        for column in reversed(item.columns)
        if len(item.columns) <= _FEW or column.hints_at("labels") or not _is_binary(column)
    ]
    dense = [item for item in items + columns if isinstance(item.array, np.ndarray)]
    dense = [item for item in dense if not item.is_of_a_split]
    return sorted((item for item in dense if _could_be_labels(item.array.squeeze())), key=rank)


def readings(items: list[Item], part: Part, folder: Folder) -> list[list[Item]]:
    """The likeliest first. `folder` has the parts that are settled."""
    items = [item for item in items if item.shape]
    if part == "edges":
        return list(_edges(items, folder))
    taken = [*folder.edges, *([folder.labels] if part != "labels" and folder.labels else [])]
    items = [item for item in items if folder.belongs(item.address.file, taken[0].file)]
    items = [item for item in items if not any(a.is_within(item.address) for a in taken)]
    items = [item for item in items if not item.hints_at("edges")]
    if part == "labels":
        return [[item] for item in _labels(items)]
    if part == "split":
        lists = [item for item in items if len(item.shape) == 1]
        sets = [[item for item in lists if part_in(item.name) == number] for number in range(3)]
        marks = [[item] for item in items if item.hints_at("split")]
        return [[members[0] for members in sets], *marks] if all(sets) else marks
    matrices = [item for item in items if len({*item.shape} - {1}) == 2 and item.name != "pos"]
    matrices = [m for m in matrices if not m.is_of_a_split]
    return [[m] for m in sorted(matrices, key=lambda m: (not m.hints_at(part), -m.shape[1]))]
