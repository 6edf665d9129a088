"""Planetoid's raw files (Yang et al., 2016). They are pickles, and are read without running any."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
VALIDATION_NODES = 500
_STORED = {"numpy": ("dtype", "ndarray", "_reconstruct"), "scipy": ("csr_matrix",)}
_CONTAINERS = {"list": list, "defaultdict": defaultdict}


class _Stored:
    """Takes the place of an array, a type or a matrix, and only keeps what the file says of it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _STORED.get(module.partition(".")[0], ()):
            return type(name, (_Stored,), {})  # a class of its own, as a pickle can alter one
        if name in _CONTAINERS:
            return _CONTAINERS[name]
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _array(stored: _Stored) -> np.ndarray:
    _, shape, dtype, by_columns, content = stored.state
    content = content.encode("latin1") if isinstance(content, str) else content
    values = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
    return values.reshape(shape, order="F" if by_columns else "C")


def _matrix(stored: _Stored) -> sp.csr_array:
    parts = tuple(_array(stored.state[name]) for name in ("data", "indices", "indptr"))
    matrix = sp.csr_array(parts, stored.state["_shape"])
    matrix.check_format()
    return matrix


def read_planetoid(raw: Path, name: str) -> dict[str, Any]:
    """The arrays that PyG's `Planetoid` gives, with its public split."""

    def path(part: str) -> Path:
        return raw / f"ind.{name.lower()}.{part}"

    def load(part: str) -> Any:
        with path(part).open("rb") as file:
            return _Unpickler(file, encoding="latin1").load()

    known, tested = _matrix(load("allx")), _matrix(load("tx"))
    test = np.loadtxt(path("test.index"), np.int64, ndmin=1)
    # Citeseer has nodes that no file has a row for. As in PyG, they get the last row: all zeros.
    rows = np.full(test.max() + 1, -1)
    rows[np.append(np.arange(known.shape[0]), test)] = np.arange(known.shape[0] + len(test))
    x = sp.vstack([known, tested, sp.csr_array((1, known.shape[1]))], "csr")
    y = np.append(np.vstack([_array(load("ally")), _array(load("ty"))]).argmax(1), 0)
    ends = np.unique(
        [(u, v) for u, others in load("graph").items() for v in others if u != v], axis=0
    )
    nodes, trained = np.arange(len(rows)), len(_array(load("y")))
    return {
        "x": sp.csr_array(x[rows], dtype=np.float32),
        "y": y[rows],
        "edge_index": ends.T,
        "train_mask": nodes < trained,
        "val_mask": (nodes >= trained) & (nodes < trained + VALIDATION_NODES),
        "test_mask": np.isin(nodes, test),
    }
