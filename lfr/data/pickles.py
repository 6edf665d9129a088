"""Pickles of arrays, lists and dicts. They are read as data, and nothing that they name is run."""

import pickle
from collections import defaultdict
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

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


def _restored(stored: Any, depth: int = 4) -> Any:
    """`depth` bounds the work, as a pickle can hold itself."""
    if depth and isinstance(stored, dict):
        return {key: _restored(value, depth - 1) for key, value in stored.items()}
    if not (depth and isinstance(stored, _Stored)):
        return stored
    if isinstance(stored.state, dict):
        arrays = _restored(stored.state, 2)
        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        matrix = sp.csr_array(parts, arrays["_shape"])
        matrix.check_format()
        return matrix
    _, shape, dtype, by_columns, content = stored.state
    if isinstance(content, list) and len(shape) < 2:  # an array of objects
        return [_restored(item, depth - 1) for item in content]
    content = content.encode("latin1") if isinstance(content, str) else content
    values = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
    return values.reshape(shape, order="F" if by_columns else "C")


def unpickled(file: BinaryIO) -> Any:
    """An array of objects becomes a list."""
    return _restored(_Unpickler(file, encoding="latin1").load())
