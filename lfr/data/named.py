"""Arrays under their usual names: the rules that `.npz` files, `.pt` files and `Data` share."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lfr.core.errors import InputError
from lfr.data.limits import check_size, reading
from lfr.data.options import Unsettled, listed

CSR_PARTS = ("data", "indices", "indptr", "shape")
_CSR_KEY = re.compile(rf"(.+)([._])({'|'.join(CSR_PARTS)})")
_MATRICES = ("adj", "adj_matrix", "attr", "attr_matrix")
_PICKLED = (
    "{source}: `{name}` is pickled, and unpickling can run code. Someone who trusts the file can "
    "convert it: m = numpy.load(path, allow_pickle=True)['{name}'] (with .item() for a SciPy "
    "matrix), then numpy.savez with plain numeric arrays, as in "
    "edges=numpy.transpose(adj.nonzero()), features=x.toarray(), labels=y."
)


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
        return sp.coo_array(
            (tensor._values().numpy(), tuple(tensor._indices().numpy())), tensor.shape
        )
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


class Named:
    """A file's arrays. It reads only those that are asked for, and knows which were not.

    The four arrays of a CSR matrix, such as `adj_data` or `adj.data`, count as one: `adj`.
    `native` are the format's own names.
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

    def _stored(self, name: str) -> Any:
        if name not in self._prefixes:
            return self._content[name]
        keys = [self._prefixes[name] + part for part in CSR_PARTS]
        if missing := [key for key in keys if key not in self._content]:
            raise InputError(
                f"{self.source} lacks {', '.join(missing)}. A CSR matrix needs all of "
                f"{', '.join(keys)}."
            )
        return _checked_csr(self.source, *(self._content[key] for key in keys))

    def __getitem__(self, name: str) -> Any:
        """A NumPy or SciPy array of numbers or text."""
        self._used.add(name)
        with reading(f"`{name}` in {self.source}", "Save it as a plain array"):
            try:
                value = self._stored(name)
            except ValueError as error:
                if "allow_pickle" in str(error):
                    raise InputError(_PICKLED.format(source=self.source, name=name)) from error
                raise
            if hasattr(value, "to_torch_sparse_coo_tensor"):  # torch_sparse's SparseTensor
                value = value.to_torch_sparse_coo_tensor()
            if isinstance(value, torch.Tensor):
                value = _from_tensor(value, self.source)
            value = value if sp.issparse(value) else np.asarray(value)
        if value.dtype.kind not in "biufUS" or not value.ndim:
            raise InputError(
                f"{self.source}: `{name}` is not an array of real numbers or of text. Save it as "
                "a plain array or tensor."
            )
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
            self.leave(name)

    def dense(self, name: str) -> np.ndarray:
        if not sp.issparse(value := self[name]):
            return np.asarray(value)
        check_size(self.source, unpacked_bytes=8 * int(np.prod(value.shape)))
        return np.asarray(value.toarray())

    def numbers(self, name: str) -> Any:
        if (value := self[name]).dtype.kind == "U":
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

    def chosen(self, name: str, setting: str) -> str:
        """A name that the user gave in `setting`."""
        if name not in self.names:
            raise InputError(f"{self.source} has only {listed(self.names)}. Correct {setting}.")
        return name

    def leave(self, *names: str) -> None:
        """Count arrays as unused, though they were looked at."""
        self._used -= {*names}

    @property
    def unused(self) -> list[str]:
        return [name for name in self.names if name not in self._used]

    @property
    def only(self) -> str | None:
        """A file's only array holds what the file is read for, whatever it is called."""
        is_alone = len(self.names) == 1 and not self.in_memory and not self._used
        return self.names[0] if is_alone else None
