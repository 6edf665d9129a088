"""Dense products through oneDNN, where torch has it.

Torch's default, MKL, takes several times as long for a narrow result, and twice as long for any
result on AMD processors.
"""

from typing import Any

import torch
from torch import Tensor

from lfr.numerics.rows import Rows

#: The operator is private, so a build may have oneDNN and lack it.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
#: Below this many multiplications, oneDNN's own overhead is more than it saves.
SMALL = 2**19
NARROW = 32


def _suits_onednn(left: Tensor) -> bool:
    return _HAS_ONEDNN and left.is_cpu and left.dtype == torch.float32 and len(left) == 1


def _times(left: Tensor, right: Tensor) -> Tensor:
    """[1, M, K] @ [1, K, N]. oneDNN takes `right` by rows or by columns, `left` only by rows."""
    if left.is_contiguous():
        right = right if right.mT.is_contiguous() else right.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, right[0].T, None, "none", [], "")
    if right.shape[2] <= NARROW:
        return _times(right.mT.contiguous(), left.mT).mT.contiguous()
    return left @ right


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, transposed: Tensor) -> Tensor:
        for_left, for_right, _ = ctx.needs_input_grad
        transposed = left if for_left else transposed  # a copy would hide it from autograd
        ctx.save_for_backward(transposed if for_right else None, right if for_left else None)
        return _times(left, right).detach()  # autograd guards views more closely

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (transposed, right), grad = ctx.saved_tensors, grads[0].contiguous()
        if transposed is not None and right is not None:
            transposed = transposed.mT
        times = torch.matmul if torch.is_grad_enabled() else _times
        return (
            None if right is None else times(grad, right.mT),
            None if transposed is None else times(transposed, grad),
            None,
        )


def matmul(left: Tensor, right: Tensor, transposed: Tensor | None = None) -> Tensor:
    """`left @ right` for [B, M, K] and [B, K, N]. `transposed` may be a copy of `left.mT`."""
    if _suits_onednn(left) and left.numel() * right.shape[2] >= SMALL:
        return _Product.apply(left, right, left.detach().mT if transposed is None else transposed)
    return left @ right


class DenseMatrix:
    """A constant [B, M, K] that multiplies many times; on a CPU it is kept in both layouts."""

    def __init__(self, values: Tensor) -> None:
        self.values, self._transposed = values, values.mT
        if _suits_onednn(values):
            self.values, self._transposed = values.contiguous(), values.mT.contiguous()

    def at(self, rows: Rows) -> "DenseMatrix":
        return self if rows.whole else DenseMatrix(rows.take(self.values))

    def __matmul__(self, right: Tensor) -> Tensor:
        return matmul(self.values, right, self._transposed)

    def transposed_times(self, right: Tensor) -> Tensor:
        return matmul(self._transposed, right, self.values)
