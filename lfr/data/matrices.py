"""Reading and writing NumPy's files. Nothing in them is ever unpickled."""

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
from lfr.data.arrays import edges_among, found_among
from lfr.data.cleaning import checked, simple_adjacency
from lfr.data.limits import check_size
from lfr.data.named import CSR_PARTS, Named
from lfr.data.options import TableOptions

#: The names of Nettack's and DeepRobust's format.
NATIVE = ("adj", "attr_matrix", "attr", "labels")


class _Archive(Mapping[str, Any]):
    def __init__(self, path: Path, arrays: Mapping[str, Any]) -> None:
        self._path, self._arrays = path, arrays

    def __getitem__(self, key: str) -> Any:
        try:
            return self._arrays[key]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{self._path}: `{key}` is pickled, and unpickling can run code. Someone who "
                f"trusts the file can convert it: m = numpy.load(path, allow_pickle=True)['{key}'] "
                "(with .item() for a SciPy matrix), then numpy.savez with plain numeric arrays, as "
                "in edges=numpy.transpose(adj.nonzero()), features=x.toarray(), labels=y."
            ) from error

    def __contains__(self, key: object) -> bool:
        return key in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


@contextmanager
def opened_npz(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        with zipfile.ZipFile(path) as contents:
            check_size(path, unpacked_bytes=sum(item.file_size for item in contents.infolist()))
        with np.load(path, allow_pickle=False) as archive:
            yield _Archive(path, archive)
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Save it again with numpy.savez, as plain numeric arrays."
        ) from error


def read_npy(path: Path) -> np.ndarray:
    try:
        check_size(path, unpacked_bytes=path.stat().st_size)
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except InputError:
        raise
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Save it again with numpy.save, as a plain numeric array."
        ) from error


def scipy_matrix(path: Path, archive: Mapping[str, Any]) -> sp.csr_array | None:
    """The matrix, if `scipy.sparse.save_npz` wrote this file."""
    if not {"format", "shape"} <= {*archive}:
        return None
    check_size(path, nodes=int(max(archive["shape"])))
    matrix = sp.csr_array(sp.load_npz(path))
    matrix.check_format()
    return matrix


def read_graph(path: Path, name: str = "") -> Graph:
    """An `.npz` file, read with the default options and without its split."""
    options = TableOptions(random_split=True)
    with opened_npz(path) as archive:
        found = found_among(Named(archive, name or str(path), NATIVE), options)
    if name:  # a copy that this program made, whose arrays are of no interest
        found.notes.clear()
    return checked(found, options).reported()


def read_adjacency(path: Path) -> sp.csr_array:
    """From `scipy.sparse.save_npz`, or from a whole graph's file."""
    with opened_npz(path) as archive:
        if (matrix := scipy_matrix(path, archive)) is None:
            matrix = edges_among(Named(archive, str(path), NATIVE), 0)[0]
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{path} holds a matrix of shape {matrix.shape}. Give a square adjacency.")
    return simple_adjacency(matrix.tocoo(), str(path))


def write_graph(graph: Graph, file: BinaryIO) -> None:
    """In the format that `read_graph` and DeepRobust's `Dataset.load_npz` read."""
    matrices = {"adj": graph.adjacency} | ({"attr": graph.features} if graph.has_features else {})
    parts = {
        f"{name}_{part}": getattr(m, part) for name, m in matrices.items() for part in CSR_PARTS
    }
    names: dict[str, Any] = {
        "labels": graph.labels,
        "node_ids": graph.node_ids,
        "class_names": graph.class_names,
    }
    np.savez_compressed(file, **parts, **names)
