"""Which reader a path needs, and what to say about a layout that has none."""

import re
from pathlib import Path

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits, Graph
from lfr.data.arrays import found_among
from lfr.data.cleaning import Found
from lfr.data.matrices import NATIVE, opened_npz
from lfr.data.named import Named
from lfr.data.ogb import found_in_ogb, raw_folder
from lfr.data.options import NO_LABELS, TableOptions, Unsettled, listed
from lfr.data.sheet import is_text
from lfr.data.splits import json_splits, splits_among
from lfr.data.tables import found_in_edges, found_in_tables
from lfr.data.tensors import named_tensors

TENSOR_SUFFIXES = (".pt", ".pth")
_WORDS = {
    "nodes": "label|node|vert|target|class|categor|group|communit",
    "edges": "edge|link|relat|rels",
}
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
    (r"\.mat$", "a MATLAB file", f"Load it with scipy.io.loadmat, and use {_AS_NPZ}"),
    (r"\.mtx$", "a Matrix Market file", f"Load it with scipy.io.mmread, and use {_AS_NPZ}"),
    (r"\.npy$", "single NumPy arrays", f"Put them in one file with {_AS_NPZ}"),
    (
        r"\.(graphml|gml|gexf|net|json)$",
        "a graph for NetworkX or Gephi",
        "Export its node table as nodes.csv, and its edge table as edges.csv",
    ),
    (r"\.(xlsx?|ods|parquet)$", "a workbook or a table", "Save nodes.csv and edges.csv from it"),
    (r"\.(zip|tar|tgz|tar\.gz|7z)$", "an archive", "Unpack it, and name the folder"),
)


def _unread(path: Path, files: list[Path]) -> InputError:
    for pattern, kind, advice in UNREAD:
        if any(re.search(pattern, file.name, re.IGNORECASE) for file in files):
            return InputError(f"dataset.path {path} looks like {kind}. {advice}.")
    held = f" It holds {listed(file.name for file in files) or 'nothing'}." if path.is_dir() else ""
    return InputError(
        f"dataset.path {path} must be an .npz or .pt file, or a folder with nodes.csv and "
        f"edges.csv, with an edge list and a label file, or in OGB's layout.{held}"
    )


def _table(folder: Path, texts: list[Path], kind: str, options: TableOptions) -> Path | None:
    """The file of nodes or of edges: as named, or the only one whose name says so."""
    if given := getattr(options, f"{kind}_file"):
        if not (folder / given).is_file():
            raise InputError(f"{folder / given} does not exist. Correct dataset.{kind}_file.")
        return Path(folder / given)
    if (folder / f"{kind}.csv").is_file():
        return folder / f"{kind}.csv"
    found = [file for file in texts if re.search(_WORDS[kind], file.name, re.IGNORECASE)]
    if kind == "nodes":
        found = [f for f in found if not re.search("edge", f.name, re.IGNORECASE)] or found
    if len(found) > 1:
        found.sort(key=lambda file: "label" not in file.name.lower())
        raise Unsettled(
            f"{folder}: each of {listed(file.name for file in found)} could list the {kind}. "
            f"They could be read from '{found[0].name}'.",
            **{f"{kind}_file": found[0].name},
        )
    return found[0] if found else None


def _in_folder(path: Path, options: TableOptions) -> Found:
    """`path` is a folder, or one of the two tables in it."""
    folder = path if path.is_dir() else path.parent
    files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    texts = [f for f in files if is_text(f) and not re.match("readme|licen", f.name, re.IGNORECASE)]
    if not (folder / "nodes.csv").exists() and (raw := raw_folder(folder)):
        return found_in_ogb(raw, options)
    if any(file.name.endswith("_graph_indicator.txt") for file in files):
        raise _unread(path, files)
    nodes = _table(folder, texts, "nodes", options)
    others = [file for file in texts if file != nodes]
    edges = path if path in others else _table(folder, others, "edges", options)
    edges = edges or (others[0] if nodes and len(others) == 1 else None)
    if nodes and edges:
        found = found_in_tables(nodes, edges, options)
        if unused := [file.name for file in others if file != edges]:
            found.warnings.append(f"{folder}: the files {listed(unused)} are left unused.")
        return found
    if edges and not options.labelled:
        return found_in_edges(edges, options)
    if nodes or edges:
        missing = "edges" if nodes else "nodes"
        raise InputError(
            f"{folder / missing}.csv is missing. The folder needs nodes.csv and edges.csv, or an "
            f"edge list and a label file. Name another file with dataset.{missing}_file."
            + (f" {NO_LABELS}." if edges else "")
        )
    if whole := [file for file in files if file.suffix.lower() in (".npz", *TENSOR_SUFFIXES)]:
        raise Unsettled(
            f"{folder} holds no tables. The graph could be read from '{whole[0].name}'.",
            path=str(whole[0]),
        )
    raise _unread(path, files)


def found_at(path: Path, options: TableOptions) -> Found:
    if not path.exists():
        raise InputError(f"dataset.path {path} does not exist. Check the path.")
    if path.is_dir() or is_text(path):
        return _in_folder(path, options)
    if path.suffix.lower() == ".npz":
        with opened_npz(path) as archive:
            return found_among(Named(archive, str(path), NATIVE, options.ignore_columns), options)
    if path.suffix.lower() in TENSOR_SUFFIXES:
        return found_among(named_tensors(path, options.ignore_columns), options)
    raise _unread(path, [path])


def split_file(path: Path, graph: Graph) -> GivenSplits:
    """From JSON, or from the masks or indices in an `.npz` or `.pt` file."""
    try:
        if path.suffix.lower() == ".npz":
            with opened_npz(path) as archive:
                splits = splits_among(Named(archive, str(path)), graph.num_nodes)
        elif path.suffix.lower() in TENSOR_SUFFIXES:
            splits = splits_among(named_tensors(path), graph.num_nodes)
        else:
            return json_splits(path, graph)
    except Unsettled as question:
        raise InputError(f"{question.cause} For that, leave out dataset.split.") from None
    if not splits:
        raise InputError(f"{path} holds no split. Save train_mask, val_mask and test_mask in it.")
    return GivenSplits(splits.masks, str(path), splits.targets)
