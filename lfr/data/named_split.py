"""A split by its address: a file of one, a mark for each node, or three sets of nodes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits, Graph
from lfr.data.address import Address
from lfr.data.named import Named, dense
from lfr.data.node_table import split_columns
from lfr.data.numerals import number
from lfr.data.options import SplitValues, TableOptions, Unclear, Unsettled, listed, short
from lfr.data.parts import Parts, Values
from lfr.data.splits import SETS, is_of_a_split, marked_masks, masks_of, part_in, splits_among
from lfr.data.text import is_table
from lfr.data.values import Reader


def _read(parts: Parts, address: Address, reader: Reader) -> Values:
    if not reader.is_sheet(address.file):
        return reader.values(address, "split")
    sheet = reader.sheet(address.file, parts, "split", [address.name])
    is_the_only = not address.name and len(sheet.unused) == 1
    column = sheet.unused[0] if is_the_only else sheet.column(address.name or "split")
    sheet.used["the split"] = [*sheet.used.get("the split", ()), column]
    return Values(str(address), np.array(sheet.cells(column), str), sheet.ids)


def _marks(parts: Parts, values: Values) -> np.ndarray:
    """[S, N] text, in the graph's order."""
    array = dense(values.array, values.source)
    array = array if values.ids or len(array) == parts.size else array.T
    if array.ndim > 2 or not (values.ids or len(array) == parts.size):
        cause = f"{values.source} holds no split: it has no value for each of {parts.size} nodes."
        raise Unclear(cause, "split")
    rows = parts.rows_in(replace(values, array=array), "split")
    return np.where(rows >= 0, np.atleast_2d(array[rows].astype(str).T), "")


def _masks(parts: Parts, address: Address, reader: Reader) -> np.ndarray:
    """[S, N], from masks or lists. An array lists nodes by position, and text by id."""
    values = _read(parts, address, reader)
    if values.array.dtype.kind != "U" and not values.ids:
        arrays = reader.arrays(address.file)
        masks = masks_of(arrays, address.name or arrays.names[0], parts.size)
        return masks[:, parts.rows_in(replace(values, array=masks.T), "split")]
    cells = set(values.array.astype(str).tolist())
    if values.ids or (len(values.array) == parts.size and len(cells) <= 3):
        return np.array([[number(cell or "0") for cell in row] for row in _marks(parts, values)])
    if unknown := cells - {*parts.positions, ""}:
        raise InputError(f"{address}: the id '{short(min(unknown))}' is not in the graph.")
    return np.isin(parts.ids, values.array)[None]


def _splits(
    parts: Parts, sets: Mapping[str, Address], marks: Sequence[Address], reader: Reader
) -> GivenSplits | None:
    """`sets` go by usual names, such as `train_mask`."""
    addresses = [*marks, *sets.values()]
    if not addresses:
        return None
    file = addresses[0].file
    if file.suffix.lower() == ".mat":
        reader.arrays(file).settle_counting(address.name for address in sets.values())
    masks = {name: _masks(parts, address, reader) for name, address in sets.items()}
    columns = [(a, column) for a in marks for column in _marks(parts, _read(parts, a, reader))]
    for count, (address, column) in enumerate(columns):
        masks |= marked_masks(column, parts.options.split_values, str(address), count)
    splits = splits_among(Named(masks, str(file)), parts.size)
    source = listed((address.name or address.file.name for address in addresses), 3)
    return splits and replace(splits, source=source)


def usual_split(parts: Parts, files: Sequence[Path], reader: Reader) -> GivenSplits | None:
    """From the columns or arrays that have usual names."""
    sets: dict[str, Address] = {}
    marks: list[Address] = []
    for file in files:
        if reader.is_sheet(file):
            marking, masks = split_columns(reader.sheet(file, parts, "split", []))
            # Beside words or masks, numbers are folds.
            marking = [column for column in marking if column.is_text] or ([] if masks else marking)
            marks += [Address(file, column.name) for column in marking]
            sets |= {column.key: Address(file, column.name) for column in masks}
        elif len(names := [] if is_table(file) else reader.arrays(file).names) == 1:
            words = re.split(r"[\W_]+", file.stem)  # as in `cora_train_idx.npy`
            endings = ("_".join(words[start:]) for start in range(len(words)))
            sets |= dict(zip(filter(is_of_a_split, endings), [Address(file)], strict=False))
        else:
            sets |= {name: Address(file, name) for name in names if is_of_a_split(name)}
    return _splits(parts, sets, marks, reader)


def named_split(parts: Parts, addresses: Sequence[Address], reader: Reader) -> GivenSplits:
    first, *others = addresses
    splits = None if others or first.name else usual_split(parts, [first.file], reader)
    if not (splits or others or first.name or is_table(first.file)):
        names = {part_in(name): name for name in reader.arrays(first.file).names}
        if names.keys() >= {0, 1, 2}:  # as GraphSAINT's tr, va and te
            addresses = [Address(first.file, names[part]) for part in range(len(SETS))]
    if len(addresses) > 1:
        splits = _splits(parts, dict(zip(SETS, addresses, strict=False)), [], reader)
    elif not splits:
        splits = _splits(parts, {}, addresses, reader)
    if not splits or len(addresses) > len(SETS):
        raise Unclear(f"{first} holds no split into training, validation and test.", "split")
    return splits


def split_file(path: Path, meanings: SplitValues, graph: Graph) -> GivenSplits:
    """That of `dataset.split`, whose numbers are positions in the graph as it is used."""
    options = TableOptions(array_rows="in_order", split_values=meanings)
    parts = Parts("the graph", options, graph.labels, graph.node_ids)
    try:
        splits = named_split(parts, [Address.of(str(path), Path())], Reader(options))
    except Unclear as error:
        raise InputError(
            f"dataset.split: {error} A file of a split has idx_train, idx_val, idx_test and any "
            "attacked_test_nodes. For a part of the graph's own files, use dataset.split_from."
        ) from None
    except Unsettled as question:
        if "split_values" in question.changes:
            raise
        raise InputError(f"{question.cause} For that, leave out dataset.split.") from None
    return replace(splits, source=str(path))
