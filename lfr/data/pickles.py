"""Pickles of arrays, lists and dicts. They are read as data, and nothing that they name is run."""

import functools
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

_STORED = {"numpy": ("dtype", "ndarray", "_reconstruct"), "scipy": ("csr_matrix",)}
_CONTAINERS = {"list": list, "defaultdict": defaultdict}
#: By package, what another library's loader may unpickle. Each only builds data.
_DATA = {
    "builtins": ("list", "dict", "set", "object"),
    "__builtin__": ("list", "dict", "set", "object"),
    "copy_reg": ("_reconstructor",),
    "_codecs": ("encode",),
    "collections": ("defaultdict", "OrderedDict"),
    "numpy": ("dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"),
    "scipy": ("csr_matrix", "csc_matrix", "coo_matrix", "lil_matrix"),
    "torch": ("_rebuild_tensor_v2", "Size"),
    "torch_geometric": ("Data", "DataEdgeAttr", "DataTensorAttr", "GlobalStorage"),
}
_is_guarded = ContextVar("is_guarded", default=False)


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


def _refuse_code(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "pickle.find_class" and _is_guarded.get():
        module, name = arguments
        if name not in _DATA.get(module.partition(".")[0], ()):
            raise pickle.UnpicklingError(f"a file asks to run {module}.{name}")


@functools.cache
def _watch_unpickling() -> None:
    sys.addaudithook(_refuse_code)  # a hook cannot be removed, so it is added once


@contextmanager
def only_data_unpickled() -> Iterator[None]:
    """Around another library's loader, whose pickles then may build arrays but run nothing else."""
    _watch_unpickling()
    token = _is_guarded.set(True)
    try:
        yield
    finally:
        _is_guarded.reset(token)
