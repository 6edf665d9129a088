"""The loops of `edge_mlp`. Each array of floats is viewed as rows of sixteen."""

import numpy as np

from lfr.numerics.simd import compiled, exp, first, load, maximum, splat, store, swap

ZERO, ONE, LOWEST = np.float32(0), np.float32(1), np.float32(-80)


@compiled
def forward(
    halves: np.ndarray, weight: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    parts = len(weight)
    for pair in range(len(out)):
        left, right = 2 * parts * rows[pair], 2 * parts * columns[pair] + parts
        total = splat(ZERO)
        for part in range(parts):
            h = load(halves, left + part) + load(halves, right + part)
            positive = maximum(h, splat(ZERO))
            slope = exp(maximum(h - positive, splat(LOWEST)))
            total = total + (positive + (slope - splat(ONE))) * load(weight, part)
        total = total + swap(total, 8)
        total = total + swap(total, 4)
        total = total + swap(total, 2)
        out[pair] = first(total + swap(total, 1))


@compiled
def backward(
    halves: np.ndarray,
    weight: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    grad: np.ndarray,
    of_halves: np.ndarray,
    of_weight: np.ndarray,
) -> None:
    """Add the gradients to the last two."""
    parts = len(weight)
    for pair in range(len(grad)):
        if grad[pair] == 0:  # as for most of an attacker's candidates, which weigh nothing yet
            continue
        left, right = 2 * parts * rows[pair], 2 * parts * columns[pair] + parts
        scale = splat(grad[pair])
        for part in range(parts):
            h = load(halves, left + part) + load(halves, right + part)
            positive = maximum(h, splat(ZERO))
            slope = exp(maximum(h - positive, splat(LOWEST)))
            activation = positive + (slope - splat(ONE))
            store(of_weight, part, load(of_weight, part) + scale * activation)
            passed = scale * slope * load(weight, part)
            store(of_halves, left + part, load(of_halves, left + part) + passed)
            store(of_halves, right + part, load(of_halves, right + part) + passed)
