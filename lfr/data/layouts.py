"""A graph from the files that hold its parts: first its nodes, then all that refers to them."""

from dataclasses import replace
from itertools import filterfalse, groupby
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits
from lfr.data.address import Address
from lfr.data.arrays import check_for_features, edges_among, node_count, nodes_among, usual_names
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.feature_table import features_in
from lfr.data.features import column_names
from lfr.data.folders import Folder
from lfr.data.limits import check_size
from lfr.data.matrices import is_arrays
from lfr.data.named import Named, dense
from lfr.data.named_split import named_split, usual_split
from lfr.data.node_table import label_sheet, labels_in
from lfr.data.numerals import number
from lfr.data.options import Unclear, Unsettled, listed, short
from lfr.data.parts import Parts, Values
from lfr.data.sheet import Sheet
from lfr.data.text import PLAIN_SUFFIXES, is_table, suffix
from lfr.data.tu import INDICATOR, parts_in_tu


def _edge_source(folder: Folder) -> tuple[Sheet | Named, list[str]]:
    """The table or the arrays that hold the edges, and any names that the user gave them there."""
    addresses, reader, options = folder.edges, folder.reader, folder.options
    file = addresses[0].file
    names = [address.name for address in addresses if address.name]
    if len(addresses) > 3 or (is_table(file) and len(names) == 1):
        raise Unclear("Name the edges as a file, an array, or two ends and any weight.", "edges")
    if any(address.file != file for address in addresses):
        lists = {str(address): reader.values(address, "edges").array for address in addresses}
        return Named(lists, " and ".join(lists)), list(lists)
    if not is_table(file):
        return reader.arrays(file), names
    names = names or [options.source_column or "", options.target_column or ""]
    reader.opened[file] = sheet = edge_sheet(file, options, names)
    return sheet, names


def _labels(folder: Folder, edges: Sheet | Named, names: list[str]) -> Values:
    address, reader = folder.labels, folder.reader
    if address and reader.is_sheet(address.file):
        sheet = label_sheet(address.file, folder.options, address.name)
        reader.opened[address.file] = sheet
        return labels_in(sheet, address.name, edges if isinstance(edges, Sheet) else None, names)
    if not folder.options.labelled and isinstance(edges, Named):
        return Values(edges.source, np.full(node_count(edges, names), np.nan))
    if address:
        values = reader.values(address, "labels")
        return replace(values, array=dense(values.array, values.source))
    if folder.options.labelled:
        raise Unclear(f"{edges.source} lacks labels, and no file is named as theirs.", "labels")
    return Values(edges.source, np.zeros(0, str), ids=[])


def _nodes(folder: Folder, labels: Values, edges: Sheet | Named) -> Parts:
    if labels.ids is None:
        arrays = edges if isinstance(edges, Named) else Named({}, labels.source)
        return nodes_among(arrays, labels.array, folder.options)
    parts = Parts(str(folder.folder), folder.options, labels.array, np.array(labels.ids, str))
    sheet = folder.reader.opened.get(Path(labels.source))
    if isinstance(sheet, Sheet):
        parts.id_spaces = sheet.id_spaces
        parts.place = sheet.place
    return parts


def _listed_in(folder: Folder, labels: Values) -> str | None:
    """The file that must have every node. A plain list, or one without features, need not."""
    file = Path(labels.source)
    if labels.ids is None:
        return f"{file.name}, whose rows count from 0"
    is_partial = not labels.ids or folder.features or suffix(file) in PLAIN_SUFFIXES
    return None if is_partial and labels.array.dtype.kind == "U" else file.name


def _add_edge_table(parts: Parts, edges: Sheet, names: list[str], known_from: str | None) -> None:
    """An id that `known_from` lacks is an error. Without it, that node is added, unlabelled."""
    positions, size = parts.positions, parts.size
    parts.entries = read_edges(edges, positions, known_from, names)
    parts.id_spaces |= edges.id_spaces
    if len(positions) == size:
        return
    parts.node_ids = np.array(list(positions))
    parts.in_file_order = False
    parts.labels = np.pad(parts.labels, (0, len(positions) - size), constant_values="")
    if size and np.min(parts.entries.coords) >= size:
        raise InputError(f"{edges.path} has none of the labelled nodes' ids. Use the same ids.")
    if size:
        added = f"{parts.size - size} node(s) of the edges, such as '{short(parts.ids[-1])}',"
        parts.warnings.append(f"{added} are not in the file of labels. They are kept, unlabelled.")


def _add_edge_array(parts: Parts, edges: Named, names: list[str]) -> None:
    has_ids = edges.source == parts.source
    parts.entries = edges_among(edges, parts.size, parts.node_ids if has_ids else None, names)
    if not has_ids and parts.entries.shape == (parts.size, parts.size):
        node_of = np.argsort(parts.rows_in(Values(edges.source, parts.entries), "edges"))
        ends = node_of[np.stack(parts.entries.coords)]
        parts.entries = sp.coo_array((parts.entries.data, tuple(ends)), parts.entries.shape)


def _check_first_line(parts: Parts, labels: Values, folder: Folder) -> None:
    """In a list of labels, a header or a stray row would shift all the others."""
    first, *rest = labels.array.tolist()
    # pandas heads an unnamed column with 0. Features have a row for each node, which settles it.
    has_spare_row = not folder.features and len(rest) not in np.stack(parts.entries.coords)
    if has_spare_row and "" in rest:
        cause = f"{labels.source} has a blank row, and its last row has no edge."
        raise InputError(f"{cause} Remove the blank row, or give each label its id.")
    is_lone_word = first not in rest and np.isnan(number(first))
    if is_lone_word or (has_spare_row and first == "0"):
        raise Unsettled(
            f"{labels.source}: its first row, '{short(first)}', could be a header.",
            otherwise="If it is a label, add the first row 'label'.",
            labels_from=Address(Path(labels.source), first).seen_from(folder.folder),
        )


def _append(parts: Parts, values: Values) -> None:
    """Features, after any others. A node that has no row gets empty ones."""
    array = values.array
    if array.ndim > 2 or array.dtype.kind in "US":
        raise Unclear(f"{values.source} lacks a row of numbers for each node.", "features")
    x = sp.csr_array(array.reshape(-1, 1) if array.ndim == 1 else array)
    rows = parts.rows_in(values, "features")
    if missing := int((rows < 0).sum()):
        check_size(values.source, unpacked_bytes=12 * missing * x.shape[1])
        x = sp.vstack([x, sp.csr_array(np.full((1, x.shape[1]), np.nan))], "csr")
    if values.names:
        parts.feature_names = [*column_names(parts), *values.names]
    if parts.features is None:
        parts.features = x[rows]
        parts.are_words = values.are_words
        parts.feature_file = values.source
    else:
        parts.features = sp.hstack([parts.features, x[rows]], "csr")


def _add_features(parts: Parts, addresses: list[Address], folder: Folder) -> None:
    for file, group in groupby(addresses, lambda address: address.file):
        if not is_table(file):
            for address in group:
                _append(parts, folder.reader.values(address, "features"))
            continue
        names = [address.name for address in group if address.name]
        sheet = folder.reader.sheet(file, parts, "features", names)
        # A column that was named as the split is no feature, even if a split is drawn.
        split = [sheet.column(a.name) for a in folder.named("split") if a.file == file and a.name]
        sheet.used.setdefault("the split", split)
        if values := features_in(parts, sheet, names):
            _append(parts, values)
        elif "labels" not in sheet.used:
            raise sheet.unclear("it has no feature", "features")


def _add_usual_features(parts: Parts, folder: Folder) -> None:
    """Those beside the other parts, and then those in a file of their own."""
    given = folder.options.feature_array
    if given and not folder.homes:
        raise Unclear(f"No file beside the edges has the array '{given}'. Correct that name.")
    for home in folder.homes:
        if is_table(home):
            _add_features(parts, [Address(home)], folder)
        else:
            names = [given] if given else usual_names(folder.reader.arrays(home), "features")
            _add_features(parts, [Address(home, name) for name in names], folder)
    try:
        _add_features(parts, folder.features, folder)
    except Unclear as error:
        if parts.features is None or folder.options.features_file:
            raise
        # Beside nodes that have features, a file that does not fit them may describe them.
        parts.warnings.append(f"{error} It is left unused.")


def _split(parts: Parts, folder: Folder) -> GivenSplits | None:
    if folder.named("split"):
        return named_split(parts, folder.named("split"), folder.reader)
    splits = usual_split(parts, folder.homes, folder.reader)
    if splits or parts.node_ids is not None:  # positions may not fit nodes that have ids
        return splits
    return usual_split(parts, [*filter(is_arrays, folder.holding("split"))], folder.reader)


def _check_ignored(folder: Folder) -> None:
    """A mistyped name would leave its column among the features."""
    tables = list(folder.reader.opened.values())
    if folder.homes and not folder.features and all(isinstance(t, Sheet) for t in tables):
        for name in folder.options.ignore_columns:
            if not any(column.is_among([name]) for table in tables for column in table.columns):
                raise Unclear(f"There is no column '{name}'. Correct dataset.ignore_columns.")


def parts_in(folder: Folder) -> Parts:
    options, reader = folder.options, folder.reader
    if options.format == "tu":
        return parts_in_tu(folder.path, options)
    if any(file.name.endswith(INDICATOR) for file in folder.files):
        cause = f"{folder.folder} has the layout of a TU collection of graphs."
        raise InputError(f"{cause}\nIf that is right, add: dataset.format=tu problem=graph")
    edges, names = _edge_source(folder)
    labels = _labels(folder, edges, names)
    check_size(labels.source, nodes=max(labels.array.shape))
    parts = _nodes(folder, labels, edges)
    if isinstance(edges, Named):
        _add_edge_array(parts, edges, names)
    else:
        _add_edge_table(parts, edges, names, _listed_in(folder, labels))
    if parts.entries.shape != (parts.size, parts.size):
        return parts  # `checked` refuses it
    if is_table(Path(labels.source)) and labels.ids is None and not labels.names:
        _check_first_line(parts, labels, folder)
    if options.features_from:
        _add_features(parts, folder.features, folder)
    else:
        _add_usual_features(parts, folder)
    parts.splits = None if options.random_split else _split(parts, folder)
    for home in [] if options.features_from else filterfalse(is_table, folder.homes):
        check_for_features(parts, reader.arrays(home))
    _check_ignored(folder)
    parts.notes += [source.note() for source in reader.opened.values() if source.used]
    parts.doubts += folder.doubts()
    if unused := [f.relative_to(folder.folder) for f in folder.files if not reader.has_used(f)]:
        parts.warnings.append(f"{folder.folder}: the files {listed(unused, 100)} are left unused.")
    return parts
