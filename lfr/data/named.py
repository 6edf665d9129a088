"""Arrays under their usual names: the rules that `.npz` files, `.pt` files and `Data` share."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lfr.core.errors import InputError
from lfr.data.limits import check_size
from lfr.data.options import Unsettled, listed

CSR_PARTS = ("data", "indices", "indptr", "shape")
_CSR_KEY = re.compile(rf"(.+)([._])({'|'.join(CSR_PARTS)})")
_MATRICES = ("adj", "adj_matrix", "attr", "attr_matrix")


def _from_tensor(tensor: torch.Tensor, source: str) -> Any:
    tensor = tensor.detach().cpu().as_subclass(torch.Tensor) if not _is_sparse(tensor) else tensor
    if tensor.dtype in (torch.bfloat16, torch.float16):
        tensor = tensor.float()
    if not _is_sparse(tensor):
        # A view can be far larger than its file.
        if tensor.numel() * tensor.element_size() > tensor.untyped_storage().nbytes():
            check_size(Path(source), unpacked_bytes=tensor.numel() * tensor.element_size())
        return tensor.numpy()
    check_size(Path(source), nodes=max(tensor.shape))
    tensor = tensor.detach().cpu()
    # SciPy checks the indices, where torch would follow them out of bounds.
    if tensor.layout == torch.sparse_coo:
        return sp.coo_array(
            (tensor._values().numpy(), tuple(tensor._indices().numpy())), tensor.shape
        )
    if tensor.layout == torch.sparse_csc:
        return _from_tensor(tensor.t(), source).T
    parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
    matrix = sp.csr_array(tuple(part.numpy() for part in parts), tensor.shape)
    matrix.check_format()
    return matrix


def _is_sparse(tensor: torch.Tensor) -> bool:
    return tensor.layout != torch.strided


class Named:
    """A file's arrays. It reads only those that are asked for, and knows which were not.

    The four arrays of a CSR matrix, such as `adj_data` or `adj.data`, count as one: `adj`.
    """

    def __init__(
        self,
        content: Mapping[str, Any],
        source: str,
        native: Iterable[str] = (),
        ignored: tuple[str, ...] = (),
        *,
        in_memory: bool = False,
    ) -> None:
        self.in_memory = in_memory
        self.source, self._content, self._native = source, content, tuple(native)
        self._ignored, self._used = ignored, set[str]()
        self._prefixes: dict[str, str] = {}
        keys = [key for key in content if isinstance(key, str)]
        matches = {key: _CSR_KEY.fullmatch(key) for key in keys}
        for match in filter(None, matches.values()):
            if match[3] == "indptr" or match[1] in _MATRICES:
                self._prefixes[match[1]] = match[1] + match[2]
        names = [m[1] if m and m[1] in self._prefixes else key for key, m in matches.items()]
        self.names = [name for name in dict.fromkeys(names) if name not in ignored]

    def _csr(self, prefix: str) -> sp.csr_array:
        if missing := [prefix + part for part in CSR_PARTS if prefix + part not in self._content]:
            raise InputError(
                f"{self.source} lacks {', '.join(missing)}. A CSR matrix needs all of "
                f"{', '.join(prefix + part for part in CSR_PARTS)}."
            )
        data, indices, indptr, shape = (self._content[prefix + part] for part in CSR_PARTS)
        check_size(Path(self.source), nodes=int(max(shape)))
        matrix = sp.csr_array((data, indices, indptr), tuple(shape))
        matrix.check_format()
        return matrix

    def __getitem__(self, name: str) -> Any:
        """A NumPy or SciPy array of numbers or text."""
        self._used.add(name)
        try:
            value = (
                self._csr(self._prefixes[name]) if name in self._prefixes else self._content[name]
            )
            if hasattr(value, "to_torch_sparse_coo_tensor"):  # torch_sparse's SparseTensor
                value = value.to_torch_sparse_coo_tensor()
            if isinstance(value, torch.Tensor):
                value = _from_tensor(value, self.source)
            value = value if sp.issparse(value) else np.asarray(value)
        except InputError:
            raise
        except (ValueError, TypeError, RuntimeError, IndexError, OverflowError) as error:
            raise InputError(
                f"Cannot read `{name}` in {self.source}: {error}. Save it as a plain array."
            ) from error
        if value.dtype.kind not in "biufUS" or not value.ndim:
            raise InputError(
                f"{self.source}: `{name}` is not an array of real numbers or of text. Save it as "
                "a plain array or tensor."
            )
        return value.astype(np.float32) if value.dtype == np.float16 else value

    def peek(self, name: str) -> Any:
        """An unused array of numbers, which stays unused; None for anything else."""
        try:
            return self.numbers(name)
        except InputError:
            return None
        finally:
            self.leave(name)

    def dense(self, name: str) -> np.ndarray:
        if not sp.issparse(value := self[name]):
            return np.asarray(value)
        check_size(Path(self.source), unpacked_bytes=8 * int(np.prod(value.shape)))
        return np.asarray(value.toarray())

    def numbers(self, name: str) -> Any:
        if (value := self[name]).dtype.kind in "US":
            raise InputError(f"{self.source}: `{name}` holds text. Save it as numbers.")
        return value

    def find(self, usual: Iterable[str], what: str) -> str | None:
        """The one unread array with a usual name. The format's own name goes before the others."""
        found = [name for kind in usual for name in self.unused if name.lower() == kind]
        if native := [name for name in self._native if name in found]:
            return native[0]
        if len(found) > 1:
            raise Unsettled(
                f"{self.source}: each of {listed(found)} could be the {what}. They could be read "
                f"from '{found[0]}', leaving out the rest.",
                python="Delete the others.",
                ignore_columns=(*self._ignored, *found[1:]),
            )
        return found[0] if found else None

    def afresh(self) -> "Named":
        """The same arrays, to look at without their counting as used."""
        return Named(self._content, self.source, self._native, self._ignored)

    def leave(self, name: str) -> None:
        """Count an array as unused, though it was looked at."""
        self._used.discard(name)

    @property
    def unused(self) -> list[str]:
        return [name for name in self.names if name not in self._used]
