"""Mettack's inner loops, compiled for the CPU. Dense arrays are contiguous float32 [·, 16]."""

from typing import Any

import numpy as np
from numba import njit

from lfr.numerics.simd import compiled, exp, first, load, maximum, splat, store, swap

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]  # row starts, columns, values

# Probabilities under e^-30 are lost in float32 sums anyway, and their squares would be denormal.
LOWEST_EXPONENT = -30.0

_inlined = njit(inline="always")


@_inlined
def _row_product(matrix: Csr, row: int, h: np.ndarray) -> Any:
    starts, columns, values = matrix
    entry, stop, one = np.uint64(starts[row]), np.uint64(starts[row + 1]), np.uint64(1)
    # Two running sums hide the latency of one multiply-add behind the other.
    even = odd = splat(0.0)
    while entry + one < stop:
        even = even + splat(values[entry]) * load(h, columns[entry])
        odd = odd + splat(values[entry + one]) * load(h, columns[entry + one])
        entry += one + one
    if entry < stop:
        even = even + splat(values[entry]) * load(h, columns[entry])
    return even + odd


@_inlined
def _group_sum(v: Any, group: int) -> Any:
    """Every lane gets the sum over its aligned group of 2, 4, 8 or 16 lanes."""
    v = v + swap(v, 1)
    if group > 2:
        v = v + swap(v, 2)
    if group > 4:
        v = v + swap(v, 4)
    if group > 8:
        v = v + swap(v, 8)
    return v


@_inlined
def _group_max(v: Any, group: int) -> Any:
    v = maximum(v, swap(v, 1))
    if group > 2:
        v = maximum(v, swap(v, 2))
    if group > 4:
        v = maximum(v, swap(v, 4))
    if group > 8:
        v = maximum(v, swap(v, 8))
    return v


@_inlined
def dot(left: Any, right: Any) -> Any:
    return first(_group_sum(left * right, 16))


@compiled
def product(matrix: Csr, h: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        store(out, row, _row_product(matrix, row, h))


@compiled
def transposed_product(matrix: Csr, h: np.ndarray, out: np.ndarray) -> None:
    starts, columns, values = matrix
    for row in range(len(out)):
        store(out, row, splat(0.0))
    for row in range(len(h)):
        source = load(h, row)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = columns[entry]
            store(out, column, load(out, column) + splat(values[entry]) * source)


@compiled
def fill_block(
    a_hat: Csr,
    block: tuple[np.ndarray, ...],
    labels: np.ndarray,
    stakes: np.ndarray,
    one_hot: np.ndarray,
    live: np.ndarray,
    group: int,
    sums: np.ndarray,
) -> None:
    """The compiled twin of `MetaGradient._fill_portably`; see there."""
    g, a_g, a_z, z = block[0], block[1], block[2], block[3]
    used = load(live, 0)
    hide_unused = (used - splat(1.0)) * splat(1e30)
    for i in range(len(labels)):
        mixed = _row_product(a_hat, i, z)
        store(a_z, i, mixed)
        sums[2, i] = dot(mixed, mixed)
    for i in range(len(labels)):
        gradient = logits = splat(0.0)
        if labels[i] >= 0:
            logits = _row_product(a_hat, i, a_z)
            shifted = logits + hide_unused
            odds = exp(maximum(shifted - _group_max(shifted, group), splat(LOWEST_EXPONENT)))
            gradient = (odds / _group_sum(odds, group) - load(one_hot, labels[i])) * used
            gradient = gradient * splat(stakes[i])
        store(g, i, gradient)
        sums[0, i] = dot(gradient, gradient)
        sums[4, i] = dot(gradient, logits)
    for i in range(len(labels)):
        mixed = _row_product(a_hat, i, g)
        store(a_g, i, mixed)
        sums[1, i] = dot(mixed, mixed)
        sums[4, i] += dot(mixed + mixed, load(a_z, i))
    for i in range(len(labels)):
        own = load(z, i)
        sums[3, i] = dot(own, own)
        sums[4, i] += dot(_row_product(a_hat, i, a_g), own)
