"""Sparse matrices on a torch device, with products that autograd can follow."""

import copy
import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.core.graph import row_indices
from lfr.numerics import fused
from lfr.numerics.rows import linear

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
# Torch 2.11 says this even where `check_invariants` is given.
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")

#: Above this share of non-zeros a dense product is the faster one.
DENSE_ABOVE = 0.25
WIDE = 64


def density(matrix: sp.csr_array) -> float:
    return float(matrix.nnz / (matrix.shape[0] * matrix.shape[1]))


class Pattern:
    """Where a CSR matrix has entries. Matrices that differ only in their values share one."""

    def __init__(self, matrix: sp.csr_array, device: torch.device) -> None:
        self.entries = matrix
        self.device = device
        self.shape: tuple[int, int] = matrix.shape
        self._starts = self._tensor(matrix.indptr, torch.int32)
        self._indices = self._tensor(matrix.indices, torch.int32)

    def _tensor(self, array: np.ndarray, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.as_tensor(array, dtype=dtype, device=self.device)

    @cached_property
    def rows(self) -> Tensor:
        return self._tensor(row_indices(self.entries))

    @cached_property
    def columns(self) -> Tensor:
        return self._indices.long()

    @cached_property
    def transpose(self) -> tuple["Pattern", Tensor]:
        """The transposed pattern, and the entry of this one that each of its entries holds."""
        matrix = self.entries
        order = sp.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), self.shape)
        transposed = order.T.tocsr()
        return Pattern(transposed, self.device), self._tensor(transposed.data)

    def filled(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(
            self._starts, self._indices, values, self.shape, check_invariants=False
        )

    def sample(self, left: Tensor, right: Tensor) -> Tensor:
        """left_i · right_j at each entry (i, j), without forming the dense product."""
        left, right = left.flatten(0, -2), right.flatten(0, -2)
        tracked = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
        if not tracked and fused.pays(left, len(self._indices) * left.shape[1]):
            return fused.entry_dots(self._starts, self._indices, left, right)
        zeros = self.filled(left.new_zeros(len(self._indices)))
        return torch.sparse.sampled_addmm(zeros, left, right.T, beta=0).values()

    def row_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.shape[0]).index_add(0, self.rows, values)


class SparseMatrix:
    """`matrix @ dense` has derivatives of any order in `dense` and in `matrix.values`."""

    def __init__(
        self,
        matrix: sp.csr_array,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        *,
        symmetric: bool = False,
    ) -> None:
        self.pattern = Pattern(matrix, device)
        self.values = torch.as_tensor(matrix.data, dtype=dtype, device=device)
        self.symmetric = symmetric

    @classmethod
    def of_edges(cls, edge_index: Tensor, values: Tensor, size: int) -> "SparseMatrix":
        """From PyG's form. Repeated pairs add up, and the pattern includes the diagonal."""
        nodes = torch.arange(size, device=edge_index.device)
        codes = torch.cat([edge_index[0] * size + edge_index[1], nodes * (size + 1)])
        unique, position = codes.unique(return_inverse=True)
        rows, columns = np.divmod(unique.cpu().numpy(), size)
        starts = np.searchsorted(rows, np.arange(size + 1))
        entries = sp.csr_array((np.ones(len(rows), np.float32), columns, starts), (size, size))
        summed = values.new_zeros(len(unique)).index_add(0, position[:-size], values)
        return cls(entries, values.device).with_values(summed)

    def with_values(self, values: Tensor, *, symmetric: bool = False) -> "SparseMatrix":
        other = copy.copy(self)
        other.__dict__ = {"pattern": self.pattern, "values": values, "symmetric": symmetric}
        return other

    def on_host(self) -> sp.csr_array:
        entries = self.pattern.entries
        values = self.values.detach().cpu().numpy()
        return sp.csr_array((values, entries.indices, entries.indptr), entries.shape)

    @cached_property
    def csr(self) -> Tensor:
        return self.pattern.filled(self.values.detach())

    @cached_property
    def transposed_csr(self) -> Tensor:
        if self.symmetric:
            return self.csr
        pattern, order = self.pattern.transpose
        return pattern.filled(self.values.detach()[order])

    def transposed(self) -> "SparseMatrix":
        if self.symmetric and not self.values.requires_grad:
            return self
        pattern, order = self.pattern.transpose
        other = self.with_values(self.values[order])
        other.pattern = pattern
        return other

    def __matmul__(self, dense: Tensor) -> Tensor:
        """[K, H] → [M, H]; for B diagonal blocks, [B, K/B, H] → [B, M/B, H]."""
        return _Product.apply(self, self.values, dense)


def host_product(matrix: sp.csr_array | sp.csc_array, h: Tensor) -> Tensor:
    """For a matrix that is used once, on a CPU: SciPy turns it only if it has to."""

    def times(matrix: sp.csr_array | sp.csc_array, h: Tensor) -> Tensor:
        return multiply(SparseMatrix(matrix.tocsr(), h.device).csr, h)

    return linear(h, lambda h: times(matrix, h), lambda h: times(matrix.T, h))


def block_diagonal(blocks: list[sp.csr_array]) -> sp.csr_array:
    return blocks[0] if len(blocks) == 1 else sp.block_diag(blocks, format="csr")


def multiply(csr: Tensor, dense: Tensor) -> Tensor:
    *stack, _, width = dense.shape
    if dense.is_cpu and dense.dtype == torch.float32 and width >= WIDE:
        # A weighted sum of rows is what this does, in half the time of the sparse product.
        rows = torch.embedding_bag(
            dense.detach().contiguous().view(-1, width),  # with strides it takes five times as long
            csr.col_indices(),
            csr.crow_indices(),
            per_sample_weights=csr.values(),
            include_last_offset=True,
        )[0]
        return rows.view(*stack, -1, width).detach()  # autograd guards views more closely
    # `csr @ dense` would first fill its result with zeros and then copy it.
    result = dense.new_empty(*stack, csr.shape[0] // math.prod(stack), width)
    flat = result.view(-1, width)
    torch.addmm(flat, csr, dense.contiguous().view(-1, width), beta=0, out=flat)
    return result


class _Product(torch.autograd.Function):
    """Torch's own backward transposes the matrix on every call, and densifies its gradient."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, values: Tensor, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(dense)
        return multiply(matrix.csr, dense)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        grad, matrix = grads[0].contiguous(), ctx.matrix
        _, for_values, for_dense = ctx.needs_input_grad
        of_values = sampled(matrix, grad, ctx.saved_tensors[0]) if for_values else None
        if for_dense and torch.is_grad_enabled():  # this gradient is itself differentiated
            return None, of_values, matrix.transposed() @ grad
        return None, of_values, multiply(matrix.transposed_csr, grad) if for_dense else None


class _Sampled(torch.autograd.Function):
    """Gathering both ends' rows for autograd would take entries × width of memory."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(left, right)
        return matrix.pattern.sample(left, right).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        (left, right), weights = ctx.saved_tensors, ctx.matrix.with_values(grads[0].contiguous())
        _, for_left, for_right = ctx.needs_input_grad
        return (
            None,
            weights @ right if for_left else None,
            weights.transposed() @ left if for_right else None,
        )


def sampled(matrix: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
    """left_i · right_j at each of the matrix's entries (i, j), with derivatives of any order."""
    return _Sampled.apply(matrix, left, right)
