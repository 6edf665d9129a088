"""Products of a sparse matrix with a narrow dense one, written into a given tensor."""

import math

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.attacks.meta import kernels
from lfr.numerics.simd import LANES
from lfr.numerics.sparse import SparseMatrix

HUGE_PAGE = 2**21


def has_kernels(like: Tensor) -> bool:
    return like.is_cpu and like.dtype == torch.float32 and like.shape[-1] == LANES


def buffer(like: Tensor, *shape: int) -> Tensor:
    """Zeros on huge pages, where rows read at random stay in the cache twice as well."""
    if not like.is_cpu:
        return like.new_zeros(shape)
    # NumPy asks the kernel for huge pages for arrays of 4 MB and more; torch does not.
    size = math.prod(shape) * like.itemsize
    memory = np.zeros(size + 3 * HUGE_PAGE, np.uint8)
    start = -memory.ctypes.data % HUGE_PAGE
    return torch.from_numpy(memory[start : start + size]).view(like.dtype).view(shape)


def as_arrays(matrix: sp.csr_array) -> kernels.Csr:
    columns = np.uint16 if matrix.shape[1] <= 2**16 else np.uint32  # fewer bytes to stream
    return matrix.indptr.astype("i8"), matrix.indices.astype(columns), matrix.data.astype("f4")


class NarrowProduct:
    """For operands of the device, type and width of `like`."""

    def __init__(self, matrix: sp.csr_array, like: Tensor) -> None:
        self._arrays = None
        # The kernels use one core; torch's slower product overtakes them from three cores on.
        if has_kernels(like) and torch.get_num_threads() <= 2:
            self._arrays = as_arrays(matrix)
        else:
            self._matrix = SparseMatrix(matrix.sorted_indices(), like.device, like.dtype)

    def forward(self, h: Tensor, out: Tensor) -> Tensor:
        if self._arrays is None:
            return torch.addmm(out, self._matrix.csr, h, beta=0, out=out)
        kernels.product(self._arrays, h.numpy(), out.numpy())
        return out

    def transposed(self, h: Tensor, out: Tensor) -> Tensor:
        if self._arrays is None:
            return torch.addmm(out, self._matrix.transposed_csr, h, beta=0, out=out)
        kernels.transposed_product(self._arrays, h.numpy(), out.numpy())
        return out
