"""Which reader a path needs, and what to say about a layout that has none."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits, Graph
from lfr.data.arrays import LABELS, found_among, has_labels
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.feature_file import add_features
from lfr.data.folders import Folder
from lfr.data.found import Found
from lfr.data.header import USUAL_NAMES, key
from lfr.data.matrices import is_arrays, read_arrays, the_array
from lfr.data.named import Named
from lfr.data.node_table import node_sheet
from lfr.data.numerals import number
from lfr.data.ogb import found_in_ogb, raw_folder
from lfr.data.options import NO_LABELS, TableOptions, Unsettled, listed, short
from lfr.data.sheet import Sheet
from lfr.data.splits import SPLIT_KEYS, TARGETS, is_of_a_split, json_splits, splits_among
from lfr.data.tables import found_beside_matrix, found_in_edges, found_in_tables
from lfr.data.text import is_table, is_text, is_workbook, utf8
from lfr.data.tu import INDICATOR

_AS_NPZ = "numpy.savez('graph.npz', edges=..., features=..., labels=...)"
#: A pattern for a file's name, what such a file is, and how to convert it.
UNREAD = (
    (
        r"\.(content|cites)$",
        "the LINQS layout",
        "Copy the .content file to nodes.csv and the .cites file to edges.csv, and give each a "
        "first row of tab-separated names: id, one name for each feature, and label; source and "
        "target",
    ),
    (
        r"^ind\..+\.(allx|graph)$",
        "Planetoid's pickles",
        "Use dataset=cora, citeseer or pubmed, or load them with PyG and save dataset[0]",
    ),
    (r"_graph_indicator\.txt$", "a TU collection of graphs", "Add dataset.format=tu problem=graph"),
    (
        r"\.(pkl|pickle|gpickle)$",
        "a pickle, which can run code",
        f"Someone who trusts it can load it and save its arrays with {_AS_NPZ}",
    ),
    (
        r"\.(graphml|gml|gexf|net|json)$",
        "a graph for NetworkX or Gephi",
        "Export its node table as nodes.csv, and its edge table as edges.csv",
    ),
    (r"\.(xls|ods|parquet)$", "a table in another format", "Save nodes.csv and edges.csv from it"),
    (r"\.(zip|tar|tgz|tar\.gz|7z)$", "an archive", "Unpack it, and name the folder"),
)


def _unread(path: Path, files: list[Path]) -> InputError:
    for pattern, kind, advice in UNREAD:
        if any(re.search(pattern, file.name, re.IGNORECASE) for file in files):
            return InputError(f"dataset.path {path} looks like {kind}. {advice}.")
    held = f" It holds {listed(file.name for file in files) or 'nothing'}." if path.is_dir() else ""
    return InputError(
        f"dataset.path {path} must be an .npz, .pt, .mat, .mtx or .xlsx file, or a folder with "
        f"nodes.csv and edges.csv, with an edge list and a label file, or in OGB's layout.{held}"
    )


def _lone_labels(file: Path, options: TableOptions) -> np.ndarray | None:
    """Labels by position: an array, or text with one to a line. None for a table."""
    if is_arrays(file):
        arrays, given = read_arrays(file, "labels"), options.label_column
        name = given and arrays.chosen(given, "dataset.label_column")
        return arrays.dense(name or the_array(arrays, LABELS, "labels"))
    content = utf8(file, options.encoding).strip()
    if not is_text(file) or not content or re.search(rb"[,;|\t ]|^sep=", content):
        return None
    first, *rest = content.decode("utf-8-sig").splitlines()
    if key(first) in USUAL_NAMES["id_column"]:
        return None
    if key(first) in LABELS or first == options.label_column:
        return np.array(rest, str)
    if first not in rest and np.isnan(number(first)):  # as a label, it would shift all the others
        raise Unsettled(
            f"{file}: no other row is '{short(first)}', as the first is. It could be a header.",
            otherwise="If it is a label, add the first row 'label'.",
            label_column=first,
        )
    return np.array([first, *rest])


def _not_shifted(found: Found, folder: Folder) -> Found:
    """pandas heads an unnamed column with 0. Read as a label, that adds a node with no edge."""
    file, entries, last = folder.nodes, found.entries, found.size - 1
    if not file or not is_text(file) or folder.features or found.features is not None:
        return found  # features have one row for each node, which settles it
    rows = utf8(file, found.options.encoding).decode("utf-8-sig").strip().splitlines()
    if rows[0] == "0" and len(rows) == found.size and last not in np.stack(entries.coords):
        raise Unsettled(
            f"{file}: the first row is 0, and the last row has no edge. The 0 could be a header.",
            otherwise="If it is a label, add the first row 'label'.",
            label_column="0",
        )
    return found


def _split_arrays(files: list[Path]) -> dict[str, np.ndarray]:
    """A lone array goes by the end of its file's name, as in `cora_train_idx.npy`."""
    parts: dict[str, np.ndarray] = {}
    for file in files:
        arrays, words = read_arrays(file, file.stem), re.split(r"[\W_]+", file.stem)
        endings = ("_".join(words[start:]) for start in range(len(words)))
        if only := arrays.only:
            if name := next(filter(is_of_a_split, endings), None):
                parts[name] = arrays.dense(only)
        else:
            parts |= {name: arrays.dense(name) for name in filter(is_of_a_split, arrays.names)}
    return parts


def _with_edge_table(edges: Sheet, folder: Folder, options: TableOptions) -> Found:
    if not (nodes := folder.nodes):
        return found_in_edges(edges)
    if (labels := _lone_labels(nodes, options)) is None:
        table = node_sheet(nodes, options)
        return found_in_tables(table, edges, features_apart=bool(folder.features))
    positions = {str(row): row for row in range(len(labels))}
    entries = read_edges(edges, positions, f"{nodes.name}, whose rows count from 0")
    found = found_among(Named({"edges": entries}, edges.source), options, labels=labels)
    return _not_shifted(replace(found, notes=[edges.note(), f"{nodes}: the labels"]), folder)


def _with_edge_array(edges: Named, folder: Folder, options: TableOptions) -> Found:
    if _is_whole(edges, options) or not (nodes := folder.nodes):
        folder.nodes = None
        return found_among(edges, options)
    if (labels := _lone_labels(nodes, options)) is None:
        return found_beside_matrix(node_sheet(nodes, options), edges)
    found = found_among(edges, options, labels=labels)
    found.notes.append(f"{nodes}: the labels")
    return _not_shifted(found, folder)


def _is_whole(arrays: Named, options: TableOptions) -> bool:
    """Whether this file needs no other for its labels."""
    return has_labels(arrays, options) and len(arrays.names) > 1


def _in_folder(path: Path, options: TableOptions) -> Found:
    folder = Folder(path, options)
    if not (edges := folder.edges) and not folder.nodes:
        raise _unread(path, folder.files)
    if not edges or not (folder.nodes or is_arrays(edges) or not options.labelled):
        missing = "nodes" if edges else "edges"
        raise InputError(
            f"{folder.folder / missing}.csv is missing. The folder needs nodes.csv and edges.csv, "
            f"or an edge list and its label file. Name another file with dataset.{missing}_file."
            + (f" {NO_LABELS}" if edges else "")
        )
    if is_table(edges):
        found = _with_edge_table(edge_sheet(edges, options), folder, options)
    else:
        arrays = read_arrays(edges, ignored=options.ignore_columns)
        found = _with_edge_array(arrays, folder, options)
    if folder.features:
        try:
            add_features(found, folder.features)
        except InputError as error:
            if isinstance(error, Unsettled) or options.features_file or found.features is None:
                raise
            # Beside nodes that have features, it is likelier a description of them.
            found.notes.append(str(error))
            folder.features = None
    # Positions in a split's arrays mean nothing for nodes that go by their ids.
    by_position = found.node_ids is None and not (found.splits or options.random_split)
    folder.split = [file for file in folder.split if by_position and is_arrays(file)]
    if parts := _split_arrays(folder.split):
        found.splits = splits_among(Named(parts, str(folder.folder)), len(found.labels))
        folder.split = folder.split if found.splits else []
    found.doubts += folder.doubts(edges)
    if unused := folder.unused():
        found.warnings.append(f"{folder.folder}: the files {listed(unused, 100)} are left unused.")
    return found


def found_at(path: Path, options: TableOptions) -> Found:
    if not path.exists():
        raise InputError(f"dataset.path {path} does not exist. Check the path.")
    if is_arrays(path):
        if _is_whole(arrays := read_arrays(path, ignored=options.ignore_columns), options):
            found = found_among(arrays, options)
            if options.features_file not in (None, "none"):
                add_features(found, path.parent / str(options.features_file))
            return found
    elif not (path.is_dir() or is_text(path) or is_workbook(path)):
        raise _unread(path, [path])
    folder = path if path.is_dir() else path.parent
    if not ((folder / "nodes.csv").exists() or is_arrays(path)) and (raw := raw_folder(folder)):
        return found_in_ogb(raw, options)
    if collections := list(folder.glob(f"[!.]*{INDICATOR}")):
        raise _unread(path, collections)
    return _in_folder(path, options)


def split_file(path: Path, graph: Graph) -> GivenSplits:
    """From JSON, or from the masks or indices in a file of arrays."""
    if not is_arrays(path):
        return json_splits(path, graph)
    try:
        splits = splits_among(read_arrays(path), graph.num_nodes)
    except Unsettled as question:
        raise InputError(f"{question.cause} For that, leave out dataset.split.") from None
    if not splits:
        raise InputError(
            f"{path} holds no split, which has three parts. Save {', '.join(SPLIT_KEYS)} in one "
            f"file with numpy.savez. If these are an attack's targets, add them as {TARGETS}."
        )
    return GivenSplits(splits.masks, str(path), splits.targets)
