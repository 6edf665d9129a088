"""Mettack's inner training: T Adam steps of Â² X W₁ W₂ on the training labels."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.attacks.meta.narrow import NarrowProduct, buffer
from lfr.core.graph import Graph, row_indices
from lfr.core.metrics import Metric, loss_weights
from lfr.numerics.adam import Adam
from lfr.numerics.simd import LANES
from lfr.numerics.sparse import DENSE_ABOVE, density


def node_stakes(graph: Graph, train: np.ndarray, guesses: np.ndarray, metric: Metric) -> np.ndarray:
    """[N]: each training node's weight in the inner loss, and each other's in the outer one."""
    stakes, others = np.empty(graph.num_nodes, np.float32), np.ones(graph.num_nodes, bool)
    others[train] = False
    stakes[train] = loss_weights(metric, graph.labels[train])
    stakes[others] = loss_weights(metric, guesses[others])
    return stakes


class Layout:
    """How steps × classes are packed into blocks of equal width: a step fills `group` lanes."""

    def __init__(self, steps: int, classes: int) -> None:
        self.steps, self.classes = steps, classes
        self.group = classes if classes > LANES else 1 << (classes - 1).bit_length()
        self.width = max(LANES, self.group)
        self.steps_per_block = self.width // self.group
        self.blocks = -(-steps // self.steps_per_block)

    def place(self, step: int) -> tuple[int, slice]:
        block, slot = divmod(step, self.steps_per_block)
        return block, slice(slot * self.group, slot * self.group + self.classes)


class InnerTraining(ABC):
    """Fills `z` [blocks, N, width] with Z = X W₁ W₂ before each step, centred over classes."""

    def __init__(self, graph: Graph, train: np.ndarray, layout: Layout, z: Tensor) -> None:
        self._train, self._layout, self._z = train, layout, z
        self._weights = buffer(z, layout.blocks, graph.num_features, layout.width)
        labels = torch.as_tensor(graph.labels[train])
        self._one_hot = torch.nn.functional.one_hot(labels, layout.classes).T.contiguous().to(z)

    @abstractmethod
    def use(self, a_hat: sp.csr_array) -> None:
        """Train on this normalised adjacency from now on."""

    @abstractmethod
    def _logits(self, block: int, lanes: slice) -> Tensor:
        """[C, train], for the weights in these lanes."""

    @abstractmethod
    def _backward(self, gradient: Tensor) -> Tensor:
        """From the logits' gradient [C, train] to that of W₁W₂, [F, C]."""

    def run(self, first: np.ndarray, second: np.ndarray, lr: float, stakes: Tensor) -> None:
        """Train from W₁ = `first` [F, H] and W₂ = `second` [H, C]. `stakes` weigh the labels."""
        z = self._z
        # One flat tensor for both matrices halves the optimiser's overhead.
        flat = torch.as_tensor(np.concatenate([first.ravel(), second.ravel()])).to(z)
        flat.grad = gradient = torch.zeros_like(flat)
        w1, w2 = flat[: first.size].view(first.shape), flat[first.size :].view(second.shape)
        g1, g2 = gradient[: first.size].view_as(w1), gradient[first.size :].view_as(w2)
        optimizer = Adam([flat], lr, [0.0])
        for step in range(self._layout.steps):
            block, lanes = self._layout.place(step)
            torch.mm(w1, w2 - w2.mean(1, keepdim=True), out=self._weights[block, :, lanes])
            error = self._logits(block, lanes).softmax(0).sub_(self._one_hot).mul_(stakes)
            combined = self._backward(error.div_(len(self._train)))
            torch.mm(combined, w2.T, out=g1)
            torch.mm(w1.T, combined, out=g2)
            optimizer.step()


class _ThroughSparseFactors(InnerTraining):
    """Logits as Â²[train] (X W): best for very sparse X, and Z comes on the way."""

    def __init__(self, graph: Graph, train: np.ndarray, layout: Layout, z: Tensor) -> None:
        super().__init__(graph, train, layout, z)
        self._x = NarrowProduct(graph.features, z)
        self._on_train, self._error = z.new_zeros(2, len(train), layout.width)
        self._on_nodes = buffer(z, *z[0].shape)
        self._on_features = buffer(z, *self._weights[0].shape)

    def use(self, a_hat: sp.csr_array) -> None:
        self._two_hops = NarrowProduct(a_hat[self._train] @ a_hat, self._z)

    def _logits(self, block: int, lanes: slice) -> Tensor:
        z = self._x.forward(self._weights[block], self._z[block])
        return self._two_hops.forward(z, self._on_train)[:, lanes].T.contiguous()

    def _backward(self, gradient: Tensor) -> Tensor:
        self._error[:, : len(gradient)] = gradient.T
        on_nodes = self._two_hops.transposed(self._error, self._on_nodes)
        return self._x.transposed(on_nodes, self._on_features)[:, : len(gradient)]


class _ThroughDenseRows(InnerTraining):
    """Logits as (Â²X)[train] W: best when those rows hold fewer numbers than X."""

    def __init__(self, graph: Graph, train: np.ndarray, layout: Layout, z: Tensor) -> None:
        super().__init__(graph, train, layout, z)
        self._dense_x = graph.features.toarray().astype(str(z.dtype).removeprefix("torch."))
        self._x: Tensor | NarrowProduct
        if density(graph.features) > DENSE_ABOVE or not z.is_cpu:  # one launch for all blocks
            self._x = torch.as_tensor(self._dense_x).to(z)
            self._wide_z = buffer(z, graph.num_nodes, layout.blocks * layout.width)
        else:
            self._x = NarrowProduct(graph.features, z)
        self._a_hat = sp.csr_array(graph.adjacency.shape)
        self._a_x = np.zeros_like(self._dense_x)
        self._rows = buffer(z, len(train), graph.num_features)
        self._columns = buffer(z, graph.num_features, len(train))

    def use(self, a_hat: sp.csr_array) -> None:
        a_hat = a_hat.astype(self._a_x.dtype)
        changed = np.unique(row_indices(a_hat != self._a_hat))
        self._a_hat = a_hat
        self._a_x[changed] = a_hat[changed] @ self._dense_x
        self._rows.copy_(torch.as_tensor(a_hat[self._train] @ self._a_x))
        self._columns.copy_(self._rows.T)

    def _logits(self, block: int, lanes: slice) -> Tensor:
        return self._weights[block, :, lanes].T.contiguous() @ self._columns

    def _backward(self, gradient: Tensor) -> Tensor:
        return (gradient @ self._rows).T

    def run(self, first: np.ndarray, second: np.ndarray, lr: float, stakes: Tensor) -> None:
        super().run(first, second, lr, stakes)
        if isinstance(self._x, Tensor):
            torch.mm(self._x, self._weights.transpose(0, 1).flatten(1), out=self._wide_z)
            self._z.copy_(self._wide_z.unflatten(1, (len(self._z), -1)).transpose(0, 1))
        else:
            for weights, z in zip(self._weights, self._z, strict=True):
                self._x.forward(weights, z)


def inner_training(graph: Graph, train: np.ndarray, layout: Layout, z: Tensor) -> InnerTraining:
    dense_is_smaller = len(train) * graph.num_features < 2 * graph.features.nnz
    return (_ThroughDenseRows if dense_is_smaller else _ThroughSparseFactors)(
        graph, train, layout, z
    )
