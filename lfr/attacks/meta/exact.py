"""Metattack's true meta-gradient, in the kernel form.

The inner training sees the graph only through B = (Â²X)[train], and its updates are linear in the
gradient. So W₁ = W₁⁰ + Bᵀa, and a step needs only K = BBᵀ. With Z = XW₁W₂ and O = Â²Z,

    Q = ∂loss/∂(Â²) = ŌZᵀ + Eᵀ B̄Xᵀ, where E picks the training rows;   R = QÂ + ÂQ
    grad_ij = (R_ij + R_ji) / √(d_i d_j) + r_i + r_j,   r_i = −Σ_j (R_ij + R_ji) Â_ij / 2d_i
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.attacks.meta import momentum
from lfr.attacks.meta.inner import node_stakes
from lfr.core.graph import Graph, PairTest, normalize
from lfr.core.metrics import Metric
from lfr.numerics.sparse import SparseMatrix, multiply
from lfr.runtime.resources import CPU

SCORES_AT_ONCE = 2**19


def _times(matrix: sp.csr_array, dense: Tensor) -> Tensor:
    return multiply(SparseMatrix(matrix, CPU).csr, dense.contiguous())


@dataclass(frozen=True)
class Gradient:
    """left_i · right_j + band_ij + band_ji, with the nodes in `order`.

    Only the first m, which are near the training nodes, have a band.
    """

    left: Tensor
    right: Tensor
    order: np.ndarray  # [N]
    band: Tensor  # [m, N]

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, Tensor]]:
        """Rows, columns and their scores, such that every pair is in some block."""
        size, near = len(self.left), len(self.band)
        step = max(1, SCORES_AT_ONCE // size)
        for start, stop in pairwise([*range(0, near, step), *range(near, size, step), size]):
            scores = self.left[start:stop] @ self.right[start:].T
            if start < near:
                scores += self.band[start:stop, start:]
                scores[:, : near - start] += self.band[start:, start:stop].T
            yield self.order[start:stop], self.order[start:], scores


class ExactGradient:
    def __init__(
        self,
        graph: Graph,
        train: np.ndarray,
        pseudo_labels: np.ndarray,
        steps: int,
        lr: float,
        metric: Metric = "accuracy",
    ) -> None:
        self._train, self._steps, self._lr = train, steps, lr
        self._x, self._one_hot = SparseMatrix(graph.features, CPU), torch.eye(graph.num_classes)
        self._features, self._y = graph.features, self._one_hot[graph.labels[train]].numpy()
        self._guesses = self._one_hot[pseudo_labels]
        stakes = node_stakes(graph, train, pseudo_labels, metric)
        self._stakes, self._divisors = torch.as_tensor(stakes)[:, None], len(train) / stakes[train]

    def __call__(self, adjacency: sp.csr_array, first: np.ndarray, second: np.ndarray) -> Gradient:
        train, a_hat = self._train, normalize(adjacency, 1.0).astype(np.float32)
        spread, w1 = SparseMatrix(a_hat, CPU), torch.as_tensor(first, dtype=torch.float32)
        b = torch.as_tensor((a_hat[train] @ a_hat @ self._features).toarray())
        kernel = (b @ b.T).numpy()
        a, h, w, soft = momentum.train(
            kernel,
            (b @ w1).numpy(),
            second.T.astype("f4", "C"),
            self._y,
            self._divisors,
            self._steps,
            self._lr,
        )
        last_a, w2 = torch.as_tensor(a[-1]), torch.as_tensor(w[-1]).T
        trained = w1 + b.T @ last_a
        z = self._x @ (trained @ w2)
        of_o = ((spread @ (az := spread @ z)).softmax(1) - self._guesses) * self._stakes
        of_o[train] = 0
        of_o /= len(z) - len(train)
        of_product = multiply(self._x.transposed_csr, spread @ (ao := spread @ of_o))
        of_w1 = of_product @ w2.T
        ends = (b @ of_w1).numpy(), (of_product.T @ trained).numpy()
        of_h = torch.as_tensor(
            momentum.reverse(kernel, h, w, soft, self._y, self._divisors, *ends, self._lr)
        )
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
        far = np.diff(mixing.indptr) == 0
        order, near = np.argsort(far, kind="stable"), size - int(far.sum())
        first, second, scale, a_hat = first[order], second[order], scale[order], a_hat[order]
        rows = t.new_empty(2 * len(train), size)  # in halves, since each copy is large
        rows[: len(train)] = t.index_select(0, torch.as_tensor(order)).T
        rows[len(train) :] = _times(a_hat, t).T
        mixing = sp.csr_array(mixing[order[:near]] * scale[:near].numpy())
        band = _times(mixing, rows.mul_(scale.T))
        left, right = torch.cat([first, second], 1) * scale, torch.cat([second, first], 1) * scale
        # On the entries of A + I, (R_ij + R_ji) Â_ij is the score without r.
        entries = a_hat[:, order].astype(bool).astype(np.float32)
        within = entries[:near].tocoo()
        banded = band.numpy()[within.row, within.col]
        totals = (left * _times(entries, right)).sum(1) + torch.as_tensor(
            np.bincount(within.row, banded, size) + np.bincount(within.col, banded, size)
        )
        r, ones = -totals.float()[:, None] * scale.square() / 2, torch.ones_like(scale)
        return Gradient(torch.cat([left, r, ones], 1), torch.cat([right, ones, r], 1), order, band)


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
