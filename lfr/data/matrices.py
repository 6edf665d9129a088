"""Files of arrays, from NumPy, SciPy, torch and MATLAB. Nothing in them is ever unpickled."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.arrays import EDGE_LISTS, found_among
from lfr.data.cleaning import checked
from lfr.data.limits import check_archive, check_size
from lfr.data.named import CSR_PARTS, Named
from lfr.data.options import TableOptions, listed, short
from lfr.data.splits import PART_NAME
from lfr.data.tensors import FIELDS, load_tensors
from lfr.data.text import utf8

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
        check_archive(path)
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


def _read_npy(path: Path) -> np.ndarray:
    try:
        check_size(path, unpacked_bytes=path.stat().st_size)
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except InputError:
        raise
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Save it again with numpy.save, as a plain numeric array."
        ) from error


def _read_mtx(path: Path) -> Any:
    # SciPy's parser reads past a last line with no end, or past a NUL, and crashes the process.
    content = utf8(path).replace(b"\0", b"?") + b"\n"
    try:
        rows, width, count, *_ = scipy.io.mminfo(io.BytesIO(content))
        check_size(path, nodes=max(rows, width), unpacked_bytes=8 * count)
        return scipy.io.mmread(io.BytesIO(content))
    except InputError:
        raise
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"Cannot read {path}: {short(error, 120)}. Save it again with scipy.io.mmwrite."
        ) from error


def _from_matlab(value: Any, path: Path) -> Any:
    if sp.issparse(value):
        check_size(path, nodes=max(value.shape))
        value.check_format()
    elif isinstance(value, np.ndarray) and value.dtype == object:  # a cell array, as of text
        return np.array(value.tolist()) if all(isinstance(v, str) for v in value.flat) else value
    return value


def _read_mat(path: Path) -> dict[str, Any]:
    try:
        shapes = [shape for _, shape, kind in scipy.io.whosmat(path) if kind != "sparse"]
        check_size(path, unpacked_bytes=sum(map(math.prod, shapes)))
        content = scipy.io.loadmat(path, simplify_cells=True)
        arrays: dict[str, Any] = {}
        for name, value in content.items():  # a struct's fields count as variables
            arrays |= value if isinstance(value, dict) else {name: value}
        arrays = {k: _from_matlab(v, path) for k, v in arrays.items() if not k.startswith("__")}
    except InputError:
        raise
    except Exception as error:  # damage has no one type
        raise InputError(
            f"Cannot read {path}: {short(error, 120)}. Save it again in MATLAB with save -v7."
        ) from error
    # MATLAB counts from 1, but SciPy writes these files too. Only a node 0 tells them apart.
    nodes = {
        name: value
        for name, value in arrays.items()
        if (name.lower() in EDGE_LISTS or PART_NAME.fullmatch(name))
        and isinstance(value, np.ndarray)
        and value.dtype.kind in "iuf"
        and value.max(initial=0) > 1
    }
    if all(value.min() > 0 for value in nodes.values()):
        arrays |= {name: value - 1 for name, value in nodes.items()}
    return arrays


_READERS = {".npy": _read_npy, ".mtx": _read_mtx, ".mat": _read_mat}
_READERS |= dict.fromkeys((".pt", ".pth"), load_tensors)


def is_arrays(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".npz", *_READERS)


def _scipy_matrix(path: Path, archive: Mapping[str, Any]) -> sp.csr_array | None:
    """The matrix, if `scipy.sparse.save_npz` wrote this file."""
    if not {"format", "shape"} <= {*archive}:
        return None
    check_size(path, nodes=int(max(archive["shape"])))
    matrix = sp.csr_array(sp.load_npz(path))
    matrix.check_format()
    return matrix


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A file's arrays by name, or the one array of a format that has no names."""
    if read := _READERS.get(path.suffix.lower()):
        yield read(path)
        return
    with opened_npz(path) as archive:
        matrix = _scipy_matrix(path, archive)
        yield archive if matrix is None else matrix


def named(content: Mapping[str, Any], path: Path, ignored: tuple[str, ...] = ()) -> Named:
    native = FIELDS if _READERS.get(path.suffix.lower()) is load_tensors else NATIVE
    return Named(content, str(path), native, ignored)


def one_array(path: Path, usual: Sequence[str], what: str) -> Any:
    """A file's only array, or the one with a usual name."""
    with opened(path) as content:
        arrays = named(content if isinstance(content, Mapping) else {what: content}, path)
        if name := arrays.names[0] if len(arrays.names) == 1 else arrays.find(usual, what):
            return arrays[name]
    raise InputError(f"{path} holds {listed(arrays.names)}. Call the {what} `{usual[0]}`.")


def read_graph(path: Path, name: str = "") -> Graph:
    """An `.npz` file, read with the default options and without its split."""
    options = TableOptions(random_split=True)
    with opened_npz(path) as archive:
        found = found_among(Named(archive, name or str(path), NATIVE), options)
    if name:  # a copy that this program made, whose arrays are of no interest
        found.notes.clear()
    return checked(found, options, "published").reported()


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
