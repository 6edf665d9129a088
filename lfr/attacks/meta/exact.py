"""Metattack's true meta-gradient, in the kernel form.

The inner training sees the graph only through B = (Â²X)[train], and its updates are linear in the
gradient. So W₁ = W₁⁰ + Bᵀa, and a step needs only K = BBᵀ. With Z = XW₁W₂ and O = Â²Z,

    Q = ∂loss/∂(Â²) = ŌZᵀ + Eᵀ B̄Xᵀ, where E picks the training rows;   R = QÂ + ÂQ
    grad_ij = (R_ij + R_ji) / √(d_i d_j) + r_i + r_j,   r_i = −Σ_j (R_ij + R_ji) Â_ij / 2d_i
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from numba import njit
from torch import Tensor

from lfr.core.graph import Graph, PairTest, normalize
from lfr.numerics.sparse import SparseMatrix, multiply
from lfr.runtime.resources import CPU

MOMENTUM = 0.9
SCORES_AT_ONCE = 2**19


@njit(cache=True, nogil=True, fastmath=True)
def _train(
    kernel: np.ndarray,
    start: np.ndarray,
    second: np.ndarray,
    y: np.ndarray,
    steps: int,
    lr: np.float32,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each step's a, H = BW₁, W₂ and softmax. `start` is BW₁⁰."""
    size, momentum = len(kernel), np.float32(MOMENTUM)
    a, h = (
        np.zeros((steps + 1, *start.shape), np.float32),
        np.empty((steps, *start.shape), np.float32),
    )
    w, soft = (
        np.empty((steps + 1, *second.shape), np.float32),
        np.empty((steps, *y.shape), np.float32),
    )
    w[0], speed_a, speed_w = second, np.zeros_like(start), np.zeros_like(second)
    for t in range(steps):
        h[t] = start + kernel @ a[t]
        logits = h[t] @ w[t]
        for i in range(size):
            top, total = logits[i].max(), np.float32(0)
            for c in range(y.shape[1]):
                soft[t, i, c] = np.exp(max(logits[i, c] - top, np.float32(-30)))
                total += soft[t, i, c]
            soft[t, i] /= total
        error = (soft[t] - y) / np.float32(size)
        speed_a, speed_w = momentum * speed_a + error @ w[t].T, momentum * speed_w + h[t].T @ error
        a[t + 1], w[t + 1] = a[t] - lr * speed_a, w[t] - lr * speed_w
    return a, h, w, soft


@njit(cache=True, nogil=True, fastmath=True)
def _reverse(
    kernel: np.ndarray,
    h: np.ndarray,
    w: np.ndarray,
    soft: np.ndarray,
    y: np.ndarray,
    of_a: np.ndarray,
    of_w: np.ndarray,
    lr: np.float32,
) -> np.ndarray:
    """From the gradients of the last a and W₂ to that of each step's H."""
    size, momentum = np.float32(len(kernel)), np.float32(MOMENTUM)
    of_h, of_speed_a, of_speed_w = np.empty_like(h), np.zeros_like(of_a), np.zeros_like(of_w)
    for t in range(len(h) - 1, -1, -1):
        of_speed_a, of_speed_w = (
            momentum * of_speed_a - lr * of_a,
            momentum * of_speed_w - lr * of_w,
        )
        error, pushed = (soft[t] - y) / size, soft[t] * (of_speed_a @ w[t] + h[t] @ of_speed_w)
        of_logits = (pushed - soft[t] * pushed.sum(1).reshape(-1, 1)) / size
        of_h[t] = error @ of_speed_w.T + of_logits @ w[t].T
        of_w = of_w + of_speed_a.T @ error + h[t].T @ of_logits
        of_a = of_a + kernel @ of_h[t]
    return of_h


def _times(matrix: sp.csr_array, dense: Tensor) -> Tensor:
    return multiply(SparseMatrix(matrix, CPU).csr, dense.contiguous())


@dataclass(frozen=True)
class Gradient:
    """left_i · right_j + band_ij + band_ji. Only rows near the training nodes have a band."""

    left: Tensor
    right: Tensor
    near: np.ndarray  # [m], ascending
    band: Tensor  # [m, N]

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, Tensor]]:
        """Rows, columns and their scores, such that every pair is in some block."""
        size, near = len(self.left), self.near
        everyone, step = np.arange(size), max(1, SCORES_AT_ONCE // size)
        index, far = torch.as_tensor(near), np.setdiff1d(everyone, near, assume_unique=True)
        for start in range(0, len(near), step):
            rows = near[start : start + step]
            scores = torch.addmm(self.band[start : start + step], self.left[rows], self.right.T)
            # A pair of two near nodes is scored where both of its bands are at hand.
            yield rows, everyone, scores.index_add_(1, index, self.band[:, rows].T)
        left, right = self.left[far], self.right[far]
        for start in range(0, len(far), step):
            yield (
                far[start : start + step],
                far[start:],
                left[start : start + step] @ right[start:].T,
            )


class ExactGradient:
    def __init__(
        self, graph: Graph, train: np.ndarray, pseudo_labels: np.ndarray, steps: int, lr: float
    ) -> None:
        self._train, self._steps, self._lr = train, steps, np.float32(lr)
        self._x, self._one_hot = SparseMatrix(graph.features, CPU), torch.eye(graph.num_classes)
        self._features, self._y = graph.features, self._one_hot[graph.labels[train]].numpy()
        self._guesses = self._one_hot[pseudo_labels]

    def __call__(self, adjacency: sp.csr_array, first: np.ndarray, second: np.ndarray) -> Gradient:
        train, a_hat = self._train, normalize(adjacency, 1.0).astype(np.float32)
        spread, w1 = SparseMatrix(a_hat, CPU), torch.as_tensor(first, dtype=torch.float32)
        b = torch.as_tensor((a_hat[train] @ a_hat @ self._features).toarray())
        kernel = (b @ b.T).numpy()
        a, h, w, soft = _train(
            kernel, (b @ w1).numpy(), second.astype("f4"), self._y, self._steps, self._lr
        )
        last_a, w2 = torch.as_tensor(a[-1]), torch.as_tensor(w[-1])
        trained = w1 + b.T @ last_a
        z = self._x @ (trained @ w2)
        of_o = (spread @ (az := spread @ z)).softmax(1) - self._guesses
        of_o[train] = 0
        of_o /= len(z) - len(train)
        of_product = multiply(self._x.transposed_csr, spread @ (ao := spread @ of_o))
        of_w1 = of_product @ w2.T
        ends = (b @ of_w1).numpy(), (trained.T @ of_product).numpy()
        of_h = torch.as_tensor(_reverse(kernel, h, w, soft, self._y, *ends, self._lr))
        of_kernel = of_h.transpose(0, 1).flatten(1) @ torch.as_tensor(a[:-1]).mT.flatten(0, 1)
        of_b = torch.addmm(
            w1 @ of_h.sum(0).T + of_w1 @ last_a.T, b.T, of_kernel + of_kernel.T
        )  # [F, n]
        return self._assembled(
            a_hat, torch.cat([of_o, ao], 1), torch.cat([az, z], 1), self._x @ of_b
        )

    def _assembled(self, a_hat: sp.csr_array, first: Tensor, second: Tensor, t: Tensor) -> Gradient:
        """R = first · secondᵀ + Â Eᵀ tᵀ + Eᵀ (Â t)ᵀ."""
        train, size = self._train, a_hat.shape[0]
        scale = torch.as_tensor(np.diff(a_hat.indptr) ** -0.5, dtype=torch.float32)[:, None]
        picked = sp.eye_array(size, format="csr", dtype=np.float32)[train].T
        mixing = sp.hstack([a_hat[:, train], picked], format="csr")
        near = np.flatnonzero(np.diff(mixing.indptr))
        rows = (torch.cat([t, _times(a_hat, t)], 1) * scale).T
        band = _times(sp.csr_array(mixing[near] * scale[near].numpy()), rows)
        left, right = torch.cat([first, second], 1) * scale, torch.cat([second, first], 1) * scale
        # On the entries of A + I, (R_ij + R_ji) Â_ij is the score without r.
        entries, within = a_hat.tocoo(), a_hat[near].tocoo()
        totals = np.bincount(entries.row, (left[entries.row] * right[entries.col]).sum(1), size)
        banded = band.numpy()[within.row, within.col]
        totals += np.bincount(near[within.row], banded, size) + np.bincount(
            within.col, banded, size
        )
        r, ones = (
            -torch.as_tensor(totals).float()[:, None] * scale.square() / 2,
            torch.ones_like(scale),
        )
        return Gradient(torch.cat([left, r, ones], 1), torch.cat([right, ones, r], 1), near, band)


def best_flip(
    gradient: Gradient, adjacency: sp.csr_array, may_insert: PairTest, may_delete: PairTest
) -> tuple[int, int] | None:
    """The allowed pair with the largest grad · (1 − 2A), or None if none is allowed."""
    best, pair, entries = -np.inf, None, adjacency.tocoo()
    places = np.empty((2, adjacency.shape[0]), np.int64)
    for rows, columns, block in gradient.blocks():
        places[:] = -1
        places[0, rows], places[1, columns] = np.arange(len(rows)), np.arange(len(columns))
        i, j = places[0, entries.row], places[1, entries.col]
        scores, inside = block.numpy(), (i >= 0) & (j >= 0)
        scores[i[inside], j[inside]] *= -1
        peaks = scores.max(1)
        while peaks[row := peaks.argmax()] > best:
            others = np.flatnonzero(scores[row] > best)
            u, v = np.full(len(others), rows[row]), columns[others]
            if len(others := others[may_insert(u, v) | may_delete(u, v)]):
                column = others[scores[row, others].argmax()]
                best, pair = scores[row, column], (int(rows[row]), int(columns[column]))
            peaks[row] = -np.inf
    return pair
