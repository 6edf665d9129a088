"""Which reader a path needs, and what to say about a layout that has none."""

import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits, Graph
from lfr.data import columns
from lfr.data.arrays import LABELS, found_among, has_labels
from lfr.data.cleaning import Found
from lfr.data.edge_table import edge_sheet, read_edges
from lfr.data.feature_file import add_features
from lfr.data.folders import Chosen, Folder
from lfr.data.matrices import is_arrays, named, one_array, opened
from lfr.data.named import Named
from lfr.data.ogb import found_in_ogb, raw_folder
from lfr.data.options import NO_LABELS, TableOptions, Unsettled, listed
from lfr.data.splits import PART_NAME, SPLIT_KEYS, TARGETS, json_splits, splits_among
from lfr.data.tables import found_beside_matrix, found_in_edges, found_in_tables
from lfr.data.text import is_table, is_text, is_workbook, utf8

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
        return np.asarray(Named({"y": one_array(file, LABELS, "labels")}, str(file)).dense("y"))
    content = utf8(file, options.encoding).strip()
    if not is_text(file) or not content or re.search(rb"[,;|\t ]|^sep=", content):
        return None
    lines = content.decode().splitlines()
    if columns.key(lines[0]) in columns.USUAL_NAMES["id_column"]:
        return None
    return np.array(lines[1:] if columns.key(lines[0]) in LABELS else lines)


def _split_arrays(files: list[Path]) -> dict[str, Any]:
    """A lone array goes by the end of its file's name, as in `cora_train_idx.npy`."""
    arrays: dict[str, Any] = {}
    for file in files:
        with opened(file) as content:
            words = re.split(r"[\W_]+", file.stem)
            endings = ("_".join(words[start:]) for start in range(len(words)))
            name = next(filter(PART_NAME.fullmatch, endings), file.stem)
            if not isinstance(content, Mapping):
                arrays[name] = content
            else:
                arrays |= {name: content[next(iter(content))]} if len(content) == 1 else content
    return arrays


def _with_edges(content: Any) -> Mapping[str, Any]:
    """The only array in a file of edges is the edges, whatever it is called."""
    if not isinstance(content, Mapping):
        return {"edges": content}
    if len(content) == 1 and "edge_index" not in content:
        return {"edges": content[next(iter(content))]}
    return content


def _from_files(chosen: Chosen, edges: Path, options: TableOptions) -> Found:
    """The edges and the labels."""
    nodes, ignored = chosen.nodes, options.ignore_columns
    labels = _lone_labels(nodes, options) if nodes else None
    if is_table(edges):
        if not nodes:
            return found_in_edges(edges, options)
        if labels is None:
            return found_in_tables(nodes, edges, options, features_apart=bool(chosen.features))
        sheet, positions = edge_sheet(edges, options), {str(i): i for i in range(len(labels))}
        rows = f"{nodes.name}, whose rows count from 0"
        entries = read_edges(sheet, columns.end_columns(sheet, [positions]), positions, rows)
        return found_among(Named({"edges": entries, "labels": labels}, str(edges)), options)
    with opened(edges) as content:
        content = _with_edges(content)
        if nodes and labels is None:
            return found_beside_matrix(nodes, named(content, edges, ignored), options)
        more = {} if labels is None else {"labels": labels}
        found = found_among(named(ChainMap(more, content), edges, ignored), options)  # type: ignore[arg-type]
    if nodes:
        found.notes.append(f"{nodes}: the labels")
    return found


def _whole(file: Path, options: TableOptions) -> Found | None:
    """The graph, if this file of arrays needs no other for its labels."""
    with opened(file) as content:
        if isinstance(content, Mapping):
            arrays = named(content, file, options.ignore_columns)
            if has_labels(arrays, options) and len(arrays.names) > 1:
                return found_among(arrays, options)
    return None


def _in_folder(path: Path, options: TableOptions) -> Found:
    folder = Folder(path, options)
    if any(file.name.endswith("_graph_indicator.txt") for file in folder.files):
        raise _unread(path, folder.files)
    chosen = folder.chosen()
    if not (edges := chosen.edges) and not chosen.nodes:
        raise _unread(path, folder.files)
    if not edges or not (chosen.nodes or is_arrays(edges) or not options.labelled):
        missing = "nodes" if edges else "edges"
        raise InputError(
            f"{folder.folder / missing}.csv is missing. The folder needs nodes.csv and edges.csv, "
            f"or an edge list and its label file. Name another file with dataset.{missing}_file."
            + (f" {NO_LABELS}" if edges else "")
        )
    if is_arrays(edges) and (found := _whole(edges, options)):
        chosen.nodes = None
    else:
        found = _from_files(chosen, edges, options)
    if chosen.features:
        try:
            add_features(found, chosen.features, options)
        except InputError as error:
            if isinstance(error, Unsettled) or options.features_file or found.features is None:
                raise
            # Beside nodes that have features, it is likelier a description of them.
            found.notes.append(str(error))
            chosen.features = None
    # Positions in a split's arrays mean nothing for nodes that go by their ids.
    by_position = found.node_ids is None and not (found.splits or options.random_split)
    chosen.split = [file for file in chosen.split if by_position and is_arrays(file)]
    if arrays := _split_arrays(chosen.split):
        found.splits = splits_among(Named(arrays, str(folder.folder)), len(found.labels))
        chosen.split = chosen.split if found.splits else []
    found.doubts += chosen.doubts
    if unused := folder.unused(chosen):
        found.warnings.append(f"{folder.folder}: the files {listed(unused, 100)} are left unused.")
    return found


def found_at(path: Path, options: TableOptions) -> Found:
    if not path.exists():
        raise InputError(f"dataset.path {path} does not exist. Check the path.")
    if is_arrays(path):
        if found := _whole(path, options):
            if options.features_file not in (None, "none"):
                add_features(found, path.parent / str(options.features_file), options)
            return found
    elif not (path.is_dir() or is_text(path) or is_workbook(path)):
        raise _unread(path, [path])
    folder = path if path.is_dir() else path.parent
    if not ((folder / "nodes.csv").exists() or is_arrays(path)) and (raw := raw_folder(folder)):
        return found_in_ogb(raw, options)
    return _in_folder(path, options)


def split_file(path: Path, graph: Graph) -> GivenSplits:
    """From JSON, or from the masks or indices in a file of arrays."""
    if not is_arrays(path):
        return json_splits(path, graph)
    try:
        with opened(path) as content:
            arrays = named(content if isinstance(content, Mapping) else {}, path)
            splits = splits_among(arrays, graph.num_nodes)
    except Unsettled as question:
        raise InputError(f"{question.cause} For that, leave out dataset.split.") from None
    if not splits:
        raise InputError(
            f"{path} holds no split, which has three parts. Save {', '.join(SPLIT_KEYS)} in one "
            f"file with numpy.savez. If these are an attack's targets, add them as {TARGETS}."
        )
    return GivenSplits(splits.masks, str(path), splits.targets)
