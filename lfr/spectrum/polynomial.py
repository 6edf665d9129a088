"""Filters as Chebyshev polynomials in L − I. Their time and memory are linear in the edges."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfr.numerics.sparse import multiply
from lfr.runtime.progress import bar

#: The response inside the band is linear between this many learned values.
KNOTS = 4
QUADRATURE = 4096
CPU_PANEL = 64  # columns filtered at a time: the fewest that get the faster product


def band_coefficients(cut: float, order: int) -> np.ndarray:
    """[KNOTS, order + 1]: of hat functions on [0, cut], which sum to the band's indicator."""
    angles = (np.arange(QUADRATURE) + 0.5) * np.pi / QUADRATURE
    values, degrees = 1 + np.cos(angles), np.arange(order + 1)
    knots = np.linspace(0, cut, KNOTS)
    hats = np.stack([np.interp(values, knots, one, right=0) for one in np.eye(KNOTS)])
    series = hats @ np.cos(np.outer(angles, degrees)) * (1 + (degrees > 0)) / QUADRATURE
    return series * np.sinc(degrees / (order + 1))  # Lanczos' factors damp the ringing


def _terms(matrix: Tensor, h: Tensor, order: int) -> Iterator[Tensor]:
    """T_k(matrix) h for k = 0 to `order`."""
    yield (previous := h.contiguous())
    yield (current := multiply(matrix, previous))
    for _ in range(order - 1):
        # 2 M T_k − T_(k−1), in one pass
        previous, current = current, multiply(matrix, current).lerp_(previous, -1.0)
        yield current


def _panels(h: Tensor) -> list[slice]:
    width = CPU_PANEL if h.is_cpu else h.shape[2]
    return [slice(start, start + width) for start in range(0, h.shape[2], width)]


def each_filtered(matrix: Tensor, coefficients: Tensor, x: Tensor) -> Tensor:
    """[B, N, M, F]: `x` [B, N, F] under each of M filters [B, M, K], with no gradient."""
    result = x.new_empty(*x.shape[:2], coefficients.shape[1], x.shape[2])
    for panel in bar(_panels(x), "filtering the features"):
        totals = x.new_zeros(coefficients.shape[1], *x[..., panel].shape)
        for k, term in enumerate(_terms(matrix, x[..., panel], coefficients.shape[2] - 1)):
            totals.addcmul_(term, coefficients[..., k].T[..., None, None])
        result[..., panel] = totals.permute(1, 2, 0, 3)
    return result


def _series(
    matrix: Tensor, coefficients: Tensor, h: Tensor, other: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Σ c_k T_k h; and each ⟨T_k h, other⟩ as [B, K], or zeros without `other`."""
    result, products = h.new_empty(h.shape), torch.zeros_like(coefficients)
    for panel in ((..., columns) for columns in _panels(h)):
        total = h.new_zeros(h[panel].shape)
        partner = None if other is None else other[panel].flatten(1)
        for k, term in enumerate(_terms(matrix, h[panel], coefficients.shape[1] - 1)):
            total.addcmul_(term, coefficients[:, k, None, None])
            if partner is not None:
                products[:, k] += torch.stack([*map(torch.dot, term.flatten(1), partner)])
        result[panel] = total
    return result, products


class _Filter(torch.autograd.Function):
    """Autograd would keep every term. The filter is symmetric, so one more series does instead."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, coefficients: Tensor, h: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(coefficients, h)
        return _series(matrix, coefficients, h)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor, Tensor]:
        coefficients, h = ctx.saved_tensors
        other = h if ctx.needs_input_grad[1] else None
        of_h, of_coefficients = _series(ctx.matrix, coefficients, grads[0], other)
        return None, of_coefficients, of_h


def filtered(matrix: Tensor, coefficients: Tensor, h: Tensor) -> Tensor:
    """Σ_k c_k T_k(matrix) h, for a symmetric CSR matrix of B blocks, c [B, K] and h [B, N, H]."""
    return _Filter.apply(matrix, coefficients, h)
