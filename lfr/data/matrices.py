"""Reading and writing `.npz` files of CSR matrices. Nothing in them is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.cleaning import clean, simple_adjacency
from lfr.data.limits import check_size

_PARTS = ("data", "indices", "indptr", "shape")


@contextmanager
def _archive(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as contents:
            check_size(path, unpacked_bytes=sum(item.file_size for item in contents.infolist()))
        with np.load(path, allow_pickle=False) as archive:
            yield archive
    except InputError:
        raise
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Save it again with numpy.savez, as plain numeric arrays."
        ) from error


def _require(archive: Mapping[str, np.ndarray], keys: list[str], path: Path) -> None:
    if missing := [key for key in keys if key not in archive]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}; it has {', '.join(archive)}. A graph needs "
            "adj_data, adj_indices, adj_indptr, adj_shape and labels."
        )


def _matrix(archive: Mapping[str, np.ndarray], prefix: str, path: Path) -> sp.csr_array:
    _require(archive, [prefix + part for part in _PARTS], path)
    data, indices, indptr, shape = (archive[prefix + part] for part in _PARTS)
    check_size(path, nodes=int(max(shape)))
    matrix = sp.csr_array((data, indices, indptr), tuple(shape))
    matrix.check_format()
    return matrix


def read_graph(path: Path, name: str = "") -> Graph:
    """The format of Nettack and DeepRobust: `adj_*`, optional `attr_*`, and `labels`."""
    with _archive(path) as archive:
        adjacency, features = _matrix(archive, "adj_", path), None
        if "attr_matrix" in archive:
            features = archive["attr_matrix"]
        elif any(f"attr_{part}" in archive for part in _PARTS):
            features = _matrix(archive, "attr_", path)
        _require(archive, ["labels"], path)
        labels = archive["labels"].squeeze()
        return clean(adjacency.tocoo(), features, labels, source=name or str(path))


def read_adjacency(path: Path) -> sp.csr_array:
    """From `scipy.sparse.save_npz`, or from a whole graph's file."""
    with _archive(path) as archive:
        if "format" in archive:
            check_size(path, nodes=int(max(archive["shape"])))
            matrix = sp.csr_array(sp.load_npz(path))
            matrix.check_format()
        else:
            matrix = _matrix(archive, "adj_", path)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{path} holds a matrix of shape {matrix.shape}. Give a square adjacency.")
    return simple_adjacency(matrix.tocoo(), str(path))


def write_graph(graph: Graph, file: BinaryIO) -> None:
    """In the format that `read_graph` and DeepRobust's `Dataset.load_npz` read."""
    matrices = {"adj": graph.adjacency} | ({"attr": graph.features} if graph.has_features else {})
    parts = {f"{name}_{part}": getattr(m, part) for name, m in matrices.items() for part in _PARTS}
    names: dict[str, Any] = {
        "labels": graph.labels,
        "node_ids": graph.node_ids,
        "class_names": graph.class_names,
    }
    np.savez_compressed(file, **parts, **names)
