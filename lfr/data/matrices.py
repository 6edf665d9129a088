"""Files of arrays, from NumPy, SciPy, torch and MATLAB. Nothing in them is ever run."""

import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io
import scipy.sparse as sp

from lfr.core.graph import Graph
from lfr.data.arrays import EDGE_LISTS
from lfr.data.limits import check_archive, check_size, reading
from lfr.data.named import CSR_PARTS, Named
from lfr.data.pickles import unpickled
from lfr.data.splits import is_of_a_split
from lfr.data.tensors import FIELDS, load_tensors
from lfr.data.text import suffix, utf8

#: The names of Nettack's and DeepRobust's format.
NATIVE = ("adj", "attr_matrix", "attr", "labels")


def _read_npz(path: Path) -> Any:
    """The matrix, if `scipy.sparse.save_npz` wrote this file. Other arrays are read when used."""
    check_archive(path)
    archive = np.load(path, allow_pickle=False)
    if not {"format", "shape"} <= {*archive}:
        return archive
    check_size(path, nodes=int(max(archive["shape"])))
    matrix = sp.csr_array(sp.load_npz(path))
    matrix.check_format()
    return matrix


def _read_npy(path: Path) -> Any:
    check_size(path, unpacked_bytes=path.stat().st_size)
    with path.open("rb") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            *_, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype.hasobject:
                return _from_objects(unpickled(file))
    return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def _from_objects(objects: list) -> Any:
    """Several dicts, as of ten splits, give the arrays `train_0`, `train_1` and so on."""
    if len(objects) == 1:
        return objects[0]
    if not all(isinstance(item, dict) for item in objects):
        return objects
    return {f"{key}_{n}": value for n, item in enumerate(objects) for key, value in item.items()}


def _read_mtx(path: Path) -> Any:
    # SciPy's parser reads past a last line with no end, or past a NUL, and crashes the process.
    content = utf8(path).replace(b"\0", b"?") + b"\n"
    rows, width, count, *_ = scipy.io.mminfo(io.BytesIO(content))
    check_size(path, nodes=max(rows, width), unpacked_bytes=8 * count)
    return scipy.io.mmread(io.BytesIO(content))


def _from_matlab(value: Any, path: Path) -> Any:
    if sp.issparse(value):
        check_size(path, nodes=max(value.shape))
        value.check_format()
    elif isinstance(value, np.ndarray) and value.dtype == object:  # a cell array, as of text
        return np.array(value.tolist()) if all(isinstance(v, str) for v in value.flat) else value
    return value


def _read_mat(path: Path) -> dict[str, Any]:
    shapes = [shape for _, shape, kind in scipy.io.whosmat(path) if kind != "sparse"]
    check_size(path, unpacked_bytes=sum(map(math.prod, shapes)))
    arrays: dict[str, Any] = {}
    for name, value in scipy.io.loadmat(path, simplify_cells=True).items():
        arrays |= value if isinstance(value, dict) else {name: value}  # a struct's fields count
    return {k: _from_matlab(v, path) for k, v in arrays.items() if not k.startswith("__")}


#: Each format's reader, and how a file that it cannot read should be saved.
_FORMATS: dict[str, tuple[Callable[[Path], Any], str]] = {
    ".npz": (_read_npz, "with numpy.savez, as plain numeric arrays"),
    ".npy": (_read_npy, "with numpy.save, as a plain numeric array"),
    ".mtx": (_read_mtx, "with scipy.io.mmwrite"),
    ".mat": (_read_mat, "in MATLAB with save -v7"),
    ".json": (lambda path: json.loads(utf8(path)), "as JSON"),
    ".pt": (load_tensors, "with torch.save"),
    ".pth": (load_tensors, "with torch.save"),
}


def is_arrays(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in _FORMATS.keys() - {".json"}


def read_arrays(path: Path, ignored: tuple[str, ...] = (), native: Sequence[str] = ()) -> Named:
    """The one array of a format that has no names is called `array`. JSON's lists are arrays."""
    read, how = _FORMATS.get(suffix(path), _FORMATS[".npz"])
    with reading(path, f"Save it again {how}"):
        content = read(path)
    content = content if isinstance(content, Mapping) else {"array": content}
    arrays = Named(content, str(path), native or (FIELDS if read is load_tensors else NATIVE))
    arrays.names = [name for name in arrays.names if name not in ignored]
    arrays.counts_from_one = read is _read_mat
    arrays.settle_counting(n for n in arrays.names if n.lower() in EDGE_LISTS or is_of_a_split(n))
    return arrays


def write_graph(graph: Graph, file: BinaryIO, *, compressed: bool = True, **others: Any) -> None:
    """In the format that `read_arrays` and DeepRobust's `Dataset.load_npz` read."""
    matrices = {"adj": graph.adjacency} | ({"attr": graph.features} if graph.has_features else {})
    parts = {
        f"{name}_{part}": getattr(m, part) for name, m in matrices.items() for part in CSR_PARTS
    }
    names: dict[str, Any] = {
        "labels": graph.labels,
        "node_ids": graph.node_ids,
        "class_names": graph.class_names,
    }
    save = np.savez_compressed if compressed else np.savez
    save(file, **parts, **names, **others)
