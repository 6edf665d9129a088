"""The meta-gradient of A-Meta-Self, kept in factors.

With the T steps side by side, Z = XW, O = Â²Z, G = ∂loss/∂O and d = degree + 1:

    grad_ij = (G_i·(ÂZ)_j + (ÂG)_i·Z_j + the same with i and j swapped) / √(d_i d_j) + r_i + r_j
    r_i = −(G_i·O_i + 2 (ÂG)_i·(ÂZ)_i + (Â²G)_i·Z_i) / (2 d_i)
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.attacks.meta import kernels
from lfr.attacks.meta.inner import Layout, inner_training, node_stakes
from lfr.attacks.meta.narrow import as_arrays, buffer, has_kernels
from lfr.core.graph import UNLABELLED, Graph, normalize
from lfr.core.metrics import Metric
from lfr.numerics.sparse import SparseMatrix, multiply

#: The steps are cut into this many stretches, and a trajectory's trend is its mean over each.
STRETCHES = 3
#: Added to the squared share of a row that its trend misses, to cover float32 rounding.
REST_MARGIN = 1e-4
#: A GPU pays for each launch, so it takes the blocks side by side, in so many products.
WIDE_PRODUCTS = 4


def partner(rows: Tensor) -> Tensor:
    """Reorders columns that hold (G, ÂG, ÂZ, Z) into (ÂZ, Z, G, ÂG)."""
    return rows.roll(rows.shape[1] // 2, 1)


@dataclass(frozen=True)
class Factors:
    """grad_ij = rows(i) · partner(rows(j)) + r_i + r_j. Valid until the next one is computed."""

    blocks: Tensor  # [4, blocks, N, width]: G, ÂG, ÂZ and Z
    scale: Tensor  # [N]: d^-½, and the square root of the 1/n in the mean loss
    norms: Tensor  # [N, 4]: the lengths of the four parts of rows(i)
    trend: Tensor  # [N, 4 · stretches · C]: each part, projected on stretchwise constants
    rest: Tensor  # [N, 4]: at least the lengths of what that projection leaves
    r: Tensor  # [N]

    def rows(self, nodes: Tensor) -> Tensor:
        """[len(nodes), 4 · blocks · width]."""
        lines = self.blocks.flatten(0, 2)
        wanted = nodes[:, None] + torch.arange(0, len(lines), len(self.r), device=nodes.device)
        rows = lines.index_select(0, wanted.flatten()).view(len(nodes), -1)
        return rows.mul_(self.scale[nodes, None])

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """The block [len(first), len(second)] of the gradient."""
        products = partner(self.rows(first)) @ self.rows(second).T
        return products + self.r[first, None] + self.r[second]

    def at(self, first: Tensor, second: Tensor) -> Tensor:
        """The gradient at each pair (first_i, second_i)."""
        products = (partner(self.rows(first)) * self.rows(second)).sum(1)
        return products + self.r[first] + self.r[second]


class MetaGradient:
    """Owns the buffers, so that an attack's memory does not move from flip to flip."""

    def __init__(
        self,
        graph: Graph,
        train: np.ndarray,
        pseudo_labels: np.ndarray,
        steps: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        metric: Metric = "accuracy",
    ) -> None:
        self._layout = layout = Layout(steps, graph.num_classes)
        size = (layout.blocks, graph.num_nodes, layout.width)
        self._blocks = buffer(torch.empty(0, dtype=dtype, device=device), 4, *size)
        self._sums = self._blocks.new_zeros(layout.blocks, 5, graph.num_nodes)
        self._inner = inner_training(graph, train, layout, self._blocks[3])
        self._unlabelled = graph.num_nodes - len(train)
        self._labels = torch.tensor(pseudo_labels, dtype=torch.int64, device=device)
        self._labels[train] = UNLABELLED
        stakes = torch.as_tensor(node_stakes(graph, train, pseudo_labels, metric)).to(self._blocks)
        self._stakes, self._train_stakes = stakes, stakes[train]
        one_hot = torch.eye(layout.classes, layout.group).repeat(1, layout.steps_per_block)
        self._one_hot = one_hot.to(self._blocks)  # [C, width]
        self._live = self._blocks.new_zeros(layout.blocks, 1, layout.width)  # 1 in lanes in use
        for block, lanes in map(layout.place, range(steps)):
            self._live[block, 0, lanes] = 1

    def __call__(
        self, adjacency: sp.csr_array, first: np.ndarray, second: np.ndarray, lr: float
    ) -> Factors:
        """The gradient at `adjacency`, summed along training from W₁ = `first`, W₂ = `second`."""
        a_hat = normalize(adjacency, 1.0)
        self._inner.use(a_hat)
        self._inner.run(first, second, lr, self._train_stakes)
        (self._fill_compiled if has_kernels(self._blocks) else self._fill_portably)(a_hat)
        sums = self._sums.sum(0)
        weight = 1 / torch.as_tensor((np.diff(adjacency.indptr) + 1.0) * self._unlabelled).to(sums)
        scale = weight.sqrt()
        squares = (sums[:4] * weight).T.contiguous()
        trend = self._trend().mul_(scale[:, None, None])
        rest = (squares * (1 + REST_MARGIN) - trend.square().sum(2)).clamp(min=0).sqrt()
        r = -sums[4] * weight / 2
        return Factors(self._blocks, scale, squares.sqrt(), trend.flatten(1), rest, r)

    def _trend(self) -> Tensor:
        """[N, 4, stretches · C], in an orthonormal basis over the steps."""
        length = -(-self._layout.blocks // STRETCHES)
        stretches = []
        for blocks, live in zip(
            self._blocks.split(length, 1), self._live.split(length), strict=True
        ):
            steps = live.sum() / self._layout.classes
            total = (blocks.new_ones(4, 1, len(live)) @ blocks.flatten(2)).view_as(blocks[:, 0])
            stretches.append(total @ (self._one_hot.T / steps.sqrt()))
        return torch.cat(stretches, 2).transpose(0, 1).contiguous()

    def _fill_portably(self, a_hat: sp.csr_array) -> None:
        """From each block's Z: G, ÂG, ÂZ, their squared row lengths, and the numerator of r."""
        matrix = SparseMatrix(a_hat, self._blocks.device, self._blocks.dtype).csr
        targets = self._one_hot[self._labels][:, None]
        counted = (self._stakes * (self._labels >= 0))[:, None, None]

        def times(h: Tensor) -> Tensor:
            return multiply(matrix, h.flatten(1)).view(h.shape)

        together = 1 if self._blocks.is_cpu else -(-self._layout.blocks // WIDE_PRODUCTS)
        for start in range(0, self._layout.blocks, together):
            some = slice(start, start + together)
            block, live = self._blocks[:, some], self._live[some, 0]
            g, a_g, a_z, z = block.transpose(1, 2)  # each [N, blocks, width]
            logits = times(a_z.copy_(times(z)))
            by_step = (logits + (live - 1) * 1e30).unflatten(2, (-1, self._layout.group))
            g.copy_((by_step.softmax(3).flatten(2) - targets) * live * counted)
            a_g.copy_(times(g))
            self._sums[some, :4] = block.square().sum(3).transpose(0, 1)
            self._sums[some, 4] = (g * logits + 2 * a_g * a_z + times(a_g) * z).sum(2).T

    def _fill_compiled(self, a_hat: sp.csr_array) -> None:
        matrix, blocks, sums = as_arrays(a_hat), self._blocks.numpy(), self._sums.numpy()
        labels, one_hot, live = self._labels.numpy(), self._one_hot.numpy(), self._live.numpy()
        stakes = self._stakes.numpy()

        def fill(index: int) -> None:
            block, group = tuple(blocks[:, index]), self._layout.group
            kernels.fill_block(
                matrix, block, labels, stakes, one_hot, live[index], group, sums[index]
            )

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(fill, range(self._layout.blocks)))
