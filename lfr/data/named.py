"""Arrays under their usual names: the rules that `.npz` files, `.pt` files and `Data` share."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lfr.core.errors import InputError
from lfr.data.limits import check_size, reading
from lfr.data.options import Part, Unclear, left_unused, listed, short

CSR_PARTS = ("data", "indices", "indptr", "shape")
_CSR_KEY = re.compile(rf"(.+)([._])({'|'.join(CSR_PARTS)})")


def _from_tensor(tensor: torch.Tensor, source: str) -> Any:
    tensor = tensor.detach().cpu()
    if tensor.dtype in (torch.bfloat16, torch.float16):
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        tensor = tensor.as_subclass(torch.Tensor)
        if tensor.nbytes > tensor.untyped_storage().nbytes():  # a view can far exceed its file
            check_size(source, unpacked_bytes=tensor.nbytes)
        return tensor.numpy()
    check_size(source, nodes=max(tensor.shape))
    # SciPy checks the indices, where torch would follow them out of bounds.
    if tensor.layout == torch.sparse_coo:
        entries = tensor._values().numpy(), tuple(tensor._indices().numpy())
        return sp.coo_array(entries, tensor.shape)
    if tensor.layout == torch.sparse_csc:
        return _from_tensor(tensor.t(), source).T
    parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
    return _checked_csr(source, *(part.numpy() for part in parts), tensor.shape)


def _checked_csr(source: str, *parts: Any) -> sp.csr_array:
    """From the `CSR_PARTS`."""
    *arrays, shape = parts
    check_size(source, nodes=int(max(shape)))
    matrix = sp.csr_array(tuple(arrays), tuple(shape))
    matrix.check_format()
    return matrix


def dense(array: Any, source: str) -> np.ndarray:
    if sp.issparse(array):
        check_size(source, unpacked_bytes=8 * int(np.prod(array.shape)))
    return np.asarray(array.toarray() if sp.issparse(array) else array)


class Named:
    """A file's arrays. It reads only those that are asked for, and knows which were not.

    The four arrays of a CSR matrix, such as `adj_data` or `adj.data`, count as one: `adj`.
    `info/2` is column 2 of the array `info`. `native` are the format's own names.
    """

    def __init__(self, content: Mapping[str, Any], source: str, native: Iterable[str] = ()) -> None:
        self.source = source
        self.counts_from_one = False
        self.used: set[str] = set()
        self._content = content
        self._native = tuple(native)
        matches = {key: _CSR_KEY.fullmatch(key) for key in content if isinstance(key, str)}
        self._prefixes = {m[1]: m[1] + m[2] for m in matches.values() if m and m[3] == "indptr"}
        names = [m[1] if m and m[1] in self._prefixes else key for key, m in matches.items()]
        self.names = list(dict.fromkeys(names))

    def _stored(self, name: str) -> Any:
        if name not in self._prefixes:
            return self._content[name]
        prefix = self._prefixes[name]
        return _checked_csr(self.source, *(self._content[prefix + part] for part in CSR_PARTS))

    def _column(self, address: str) -> np.ndarray:
        name, _, number = address.rpartition("/")
        if not name and len(self.names) == 1:
            name = self.names[0]
        if name in self.names and number.isdecimal():
            array = self.dense(name)
            if array.ndim == 2 and int(number) < array.shape[1]:
                return array[:, int(number)]
        raise Unclear(f"{self.source} has no '{short(address)}'. Correct that name.")

    def __getitem__(self, name: str) -> Any:
        """A NumPy or SciPy array of numbers or text."""
        if name not in self.names:
            return self._column(name)
        self.used.add(name)
        with reading(f"`{name}` in {self.source}", "Save plain numeric arrays, with numpy.savez"):
            value = self._stored(name)
            if hasattr(value, "to_torch_sparse_coo_tensor"):  # torch_sparse's SparseTensor
                value = value.to_torch_sparse_coo_tensor()
            if isinstance(value, torch.Tensor):
                value = _from_tensor(value, self.source)
            value = value if sp.issparse(value) else np.asarray(value)
        if value.dtype.kind not in "biufUS" or not value.ndim:
            raise InputError(f"{self.source}: `{name}` must be an array of real numbers or text.")
        if value.dtype.kind == "S":
            return np.char.decode(value, errors="replace")
        return value.astype(np.float32) if value.dtype == np.float16 else value

    def peek(self, name: str) -> Any:
        """An unused array of numbers, which stays unused; None for anything else."""
        try:
            return self.numbers(name)
        except InputError:
            return None
        finally:
            self.used.discard(name)

    def dense(self, name: str) -> np.ndarray:
        return dense(self[name], self.source)

    def numbers(self, name: str) -> Any:
        if (value := self[name]).dtype.kind == "U":
            raise InputError(f"{self.source}: `{name}` holds text. Save it as numbers.")
        return value

    def settle_counting(self, names: Iterable[str]) -> None:
        """MATLAB counts from 1, but SciPy writes its files too. Only a node 0 tells them apart."""
        for name in names if self.counts_from_one else ():
            nodes = self.peek(name)
            if isinstance(nodes, np.ndarray) and nodes.max(initial=0) > 1 and nodes.min() < 1:
                self.counts_from_one = False

    def nodes(self, name: str) -> np.ndarray:
        """A mask, or a list of nodes counted from 0."""
        nodes = self.dense(name)
        is_shifted = self.counts_from_one and nodes.dtype.kind in "iuf" and nodes.max(initial=0) > 1
        return nodes - 1 if is_shifted else nodes

    def find(self, usual: Iterable[str], part: Part | None = None) -> str | None:
        """The array with a usual name. The format's own name goes before the others.

        Two that could be the same `part` are refused.
        """
        names = [name for kind in usual for name in self.names if name.lower() == kind]
        if native := [name for name in self._native if name in names]:
            return native[0]
        if part and len(names) > 1:
            raise Unclear(f"{self.source}: each of {listed(names)} could be the {part}.", part)
        return names[0] if names else None

    def note(self) -> str:
        """Which arrays were used, and which were not."""
        used = listed((name for name in self.names if name in self.used), 100)
        unused = [name for name in self.unused if name != "num_nodes"]
        return f"{self.source}: read {used}{left_unused(unused)}"

    @property
    def unused(self) -> list[str]:
        return [name for name in self.names if name not in self.used]

    @property
    def only(self) -> str | None:
        """A file's only array holds what the file is read for, whatever it is called."""
        return self.names[0] if len(self.names) == 1 and not self.used else None
