"""The exact Mettack's inner training and its reverse, compiled for the CPU.

Arrays are contiguous float32. A row of the hidden layer is one run of 16 lanes, so `w` holds W₂ᵀ,
[C, 16]. With G = (softmax(HW₂) − Y) / n and H = BW₁⁰ + Ka, a step follows GW₂ᵀ in a and HᵀG in W₂.
"""

from typing import Any

import numpy as np
from numba import njit

from lfr.attacks.meta.kernels import LOWEST_EXPONENT, dot
from lfr.numerics.jit import kernel
from lfr.numerics.simd import LANES, compiled, exp, load, maximum, splat, store

MOMENTUM = 0.9

_inlined = njit(inline="always")


@compiled
def _add_product(kernel: np.ndarray, h: np.ndarray, out: np.ndarray) -> None:
    """out += K h. Four rows at a time share each load of `h`."""
    size = len(kernel)
    for i in range(0, size - 3, 4):
        a, b, c, d = load(out, i), load(out, i + 1), load(out, i + 2), load(out, i + 3)
        for j in range(size):
            row = load(h, j)
            a, b = a + splat(kernel[i, j]) * row, b + splat(kernel[i + 1, j]) * row
            c, d = c + splat(kernel[i + 2, j]) * row, d + splat(kernel[i + 3, j]) * row
        store(out, i, a)
        store(out, i + 1, b)
        store(out, i + 2, c)
        store(out, i + 3, d)
    for i in range(size - size % 4, size):
        store(out, i, load(out, i) + _mixed(kernel[i], h))


@_inlined
def _mixed(shares: np.ndarray, rows: np.ndarray) -> Any:
    total = splat(0.0)
    for k in range(len(shares)):
        total = total + splat(shares[k]) * load(rows, k)
    return total


@_inlined
def _add_outer(shares: np.ndarray, row: Any, out: np.ndarray) -> None:
    for k in range(len(shares)):
        store(out, k, load(out, k) + splat(shares[k]) * row)


@compiled
def _softmax(h: np.ndarray, w: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """Of HW₂, into `out` [n, C]. `scratch` is flat, and has room for it in whole runs."""
    size, classes = out.shape
    for i in range(size):
        top = np.float32(-np.inf)
        for c in range(classes):
            out[i, c] = dot(load(h, i), load(w, c))
            top = max(top, out[i, c])
        for c in range(classes):
            scratch[i * classes + c] = out[i, c] - top
    for run in range(len(scratch) // LANES):
        store(scratch, run, exp(maximum(load(scratch, run), splat(LOWEST_EXPONENT))))
    for i in range(size):
        total = np.float32(0)
        for c in range(classes):
            total += scratch[i * classes + c]
        for c in range(classes):
            out[i, c] = scratch[i * classes + c] / total


@kernel(error_model="numpy")
def train(
    kernel: np.ndarray,
    start: np.ndarray,
    first_w: np.ndarray,
    y: np.ndarray,
    divisors: np.ndarray,
    steps: int,
    lr: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each step's a, H, W₂ᵀ and softmax. `start` is BW₁⁰, and `divisors` each row's n / weight."""
    size, classes = y.shape
    a = np.zeros((steps + 1, size, LANES), np.float32)
    h = np.empty((steps, size, LANES), np.float32)
    w = np.empty((steps + 1, classes, LANES), np.float32)
    soft = np.empty((steps, size, classes), np.float32)
    scratch, error = np.zeros(y.size + LANES, np.float32), np.empty(classes, np.float32)
    w[0], speed_a, speed_w = first_w, np.zeros_like(start), np.zeros_like(first_w)
    for t in range(steps):
        a_now, a_next, h_now, w_now = a[t], a[t + 1], h[t], w[t]
        for i in range(size):
            store(h_now, i, load(start, i))
        _add_product(kernel, a_now, h_now)
        scratch[y.size :] = 0
        _softmax(h_now, w_now, scratch, soft[t])
        speed_w *= np.float32(MOMENTUM)
        for i in range(size):
            for c in range(classes):
                error[c] = (soft[t, i, c] - y[i, c]) / divisors[i]
            speed = splat(MOMENTUM) * load(speed_a, i) + _mixed(error, w_now)
            store(speed_a, i, speed)
            store(a_next, i, load(a_now, i) - splat(lr) * speed)
            _add_outer(error, load(h_now, i), speed_w)
        w[t + 1] = w_now - np.float32(lr) * speed_w
    return a, h, w, soft


@kernel(error_model="numpy")
def reverse(
    kernel: np.ndarray,
    h: np.ndarray,
    w: np.ndarray,
    soft: np.ndarray,
    y: np.ndarray,
    divisors: np.ndarray,
    of_a: np.ndarray,
    of_w: np.ndarray,
    lr: float,
) -> np.ndarray:
    """From the gradients of the last a and W₂ᵀ, which it overwrites, to that of each step's H."""
    size, classes = y.shape
    of_h, of_speed_a, of_speed_w = np.empty_like(h), np.zeros_like(of_a), np.zeros_like(of_w)
    error, of_logits = np.empty(classes, np.float32), np.empty(classes, np.float32)
    for t in range(len(h) - 1, -1, -1):
        h_now, w_now, of_h_now = h[t], w[t], of_h[t]
        of_speed_w = np.float32(MOMENTUM) * of_speed_w - np.float32(lr) * of_w
        for i in range(size):
            of_speed = splat(MOMENTUM) * load(of_speed_a, i) - splat(lr) * load(of_a, i)
            store(of_speed_a, i, of_speed)
            row, mean = load(h_now, i), np.float32(0)
            for c in range(classes):
                of_logits[c] = dot(of_speed, load(w_now, c)) + dot(row, load(of_speed_w, c))
                mean += soft[t, i, c] * of_logits[c]
            for c in range(classes):
                of_logits[c] = soft[t, i, c] * (of_logits[c] - mean) / divisors[i]
                error[c] = (soft[t, i, c] - y[i, c]) / divisors[i]
            store(of_h_now, i, _mixed(error, of_speed_w) + _mixed(of_logits, w_now))
            _add_outer(error, of_speed, of_w)
            _add_outer(of_logits, row, of_w)
        _add_product(kernel, of_h_now, of_a)
    return of_h
