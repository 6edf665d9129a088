"""Torch's view of the compiled kernels, and when they pay."""

import importlib
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.numerics.rows import Rows, linear

#: With fewer values than this, a whole training saves less than importing Numba costs.
SMALLEST = 2**16
#: Sparser than this, a tile's rows have too few entries to be worth gathering it for.
TILED_ABOVE = 0.04


@cache
def _kernels() -> Any:
    return importlib.import_module("lfr.numerics.kernels")


def pays(like: Tensor, values: int) -> bool:
    """The kernels use one core; torch's operators overtake them from three cores on."""
    fits = like.is_cpu and like.dtype == torch.float32
    return fits and values >= SMALLEST and torch.get_num_threads() <= 2


def suits(h: Tensor, multiple: int = 16) -> bool:
    return len(h) == 1 and h.shape[2] % multiple == 0 and pays(h, h.numel())


def _array(h: Tensor) -> np.ndarray:
    return h.detach().contiguous().numpy()[0]


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, bias: Tensor) -> Tensor:
        _kernels().activate(_array(h), _array(bias))
        ctx.mark_dirty(h)
        ctx.save_for_backward(h)
        return h

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        (h,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # this gradient is itself differentiated
            passed = grads[0] * (h > 0)
            return passed, passed.sum(1, keepdim=True)
        out, total = torch.empty_like(h), h.new_zeros(1, 1, h.shape[2])
        _kernels().activate_backward(*map(_array, (grads[0], h, out, total)))
        return out, total


def activated(h: Tensor, bias: Tensor) -> Tensor:
    """ReLU(h + bias), in place."""
    if suits(h) and h.is_contiguous():
        return _Activation.apply(h, bias)
    return h.contiguous().add_(bias).relu_()


def masked(h: Tensor, bits: np.ndarray, rows: Rows, scale: float) -> Tensor:
    """`h` times `scale` or 0, by those `rows` of a mask in the form of `numpy.packbits`."""

    def apply(values: Tensor) -> Tensor:
        out = values.new_empty(values.shape)
        _kernels().mask(_array(values), bits.view(np.uint16), rows.nodes, scale, _array(out))
        return out

    return linear(h, apply, apply)


def cosines(h: Tensor, pairs: np.ndarray) -> Tensor:
    """[P], without a gradient, between the rows that `pairs` [2, P] names."""
    out = h.new_empty(pairs.shape[1])
    _kernels().pair_dots(_array(h), *pairs, out.numpy())
    scale = 1 / h.detach()[0].norm(dim=1).clamp(min=1e-12).numpy()
    return out.mul_(torch.from_numpy(scale[pairs[0]] * scale[pairs[1]]))


def entry_dots(starts: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """left_i · right_j at each entry (i, j) of a CSR pattern, without a gradient."""
    out = left.new_empty(len(columns))
    _kernels().entry_dots(*(_array(part[None]) for part in (starts, columns, left, right, out)))
    return out


class _Tiles:
    def __init__(self, matrix: sp.csr_array) -> None:
        kernels, self._height = _kernels(), matrix.shape[0]
        matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        parts = matrix.indptr.astype("i8"), matrix.indices.astype("i4"), matrix.data.astype("f4")
        self._tiles = kernels.tiles_of(*parts, matrix.shape[1])
        self._scratch = [
            torch.empty(n, 64).numpy() for n in (kernels.TILE_COLUMNS, kernels.TILE_ROWS)
        ]

    def __call__(self, h: Tensor) -> Tensor:
        out = h.new_empty(1, self._height, h.shape[2])
        _kernels().tiled_product(self._tiles, _array(h), _array(out), *self._scratch)
        return out


class TiledMatrix:
    """A constant sparse matrix, multiplied in pieces that stay in the processor's cache."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self._matrix = matrix

    def suits(self, h: Tensor) -> bool:
        height, width = self._matrix.shape
        crowded = self._matrix.nnz >= TILED_ABOVE * height * width
        return crowded and suits(h[:, :1].expand(-1, height, -1), 64)

    @cached_property
    def _forward(self) -> _Tiles:
        return _Tiles(self._matrix)

    @cached_property
    def _adjoint(self) -> _Tiles:
        return _Tiles(self._matrix.T.tocsr())

    def __matmul__(self, h: Tensor) -> Tensor:
        return linear(h, self._forward, self._adjoint)

    def transposed_times(self, h: Tensor) -> Tensor:
        return linear(h, self._adjoint, self._forward)
