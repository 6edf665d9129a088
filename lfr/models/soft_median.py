"""Soft-Median-GDC (Geisler et al., 2021): a soft median over each node's PageRank neighbours."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor, nn

from lfr.core.graph import Graph
from lfr.core.settings import Count, NonNegative, Positive
from lfr.core.work import ARITHMETIC, NS, EpochRates, ModelWork, Size
from lfr.models.aggregating import AggregatingBackbone, AggregatingNetwork
from lfr.models.base import LayeredNetwork, Network, layer_stack
from lfr.models.layers import Features, Initializer, transform
from lfr.models.propagation import Propagation
from lfr.models.reweighting import reweighting
from lfr.models.weighted import WeightedGraph
from lfr.numerics import fused
from lfr.numerics.selection import largest_columns
from lfr.numerics.sparse import SparseMatrix, multiply, sampled
from lfr.runtime.resources import require_memory

DENSE_MATRICES = 4
#: With more entries than this in a mean row, sparse factors fill in too much to pay.
SPARSE_UP_TO = 8


def _inverse(a_hat: SparseMatrix, damping: float) -> Tensor:
    """(I − cÂ)⁻¹, without a gradient."""
    pattern, values, size = a_hat.pattern, a_hat.values.detach(), a_hat.pattern.shape[0]
    if fused.pays(values, size**2) and values.count_nonzero() <= SPARSE_UP_TO * size:
        from lfr.numerics.inverse import inverse_of  # noqa: PLC0415  Numba is slow to import.

        return torch.from_numpy(inverse_of(sp.eye_array(size) - damping * a_hat.on_host()))
    system = torch.eye(size, dtype=values.dtype, device=values.device)
    system[pattern.rows, pattern.columns] -= damping * values
    return torch.cholesky_inverse(torch.linalg.cholesky(system)).mT.contiguous()


class _TopOfInverse(torch.autograd.Function):
    """The `count` largest entries in each row of R = (I − cÂ)⁻¹, and their columns.

    With the sparse gradient G, that of Â is c R G R, which is needed on Â's pattern only.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, a_hat: SparseMatrix, damping: float, count: int) -> Any:
        pattern = a_hat.pattern
        inverse = _inverse(a_hat, damping)
        columns = largest_columns(inverse, count)
        ctx.known = pattern, damping, inverse, columns
        ctx.mark_non_differentiable(columns)
        return inverse.gather(1, columns), columns

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        pattern, damping, inverse, columns = ctx.known
        turned = multiply(_rows_of(grads[0], columns).transposed_csr, inverse)  # Gᵀ R
        return damping * pattern.sample(turned.T.contiguous(), inverse), None, None, None


def _rows_of(values: Tensor, columns: Tensor) -> SparseMatrix:
    size, count = columns.shape
    parts = np.ones(size * count), columns.flatten().cpu().numpy(), np.arange(size + 1) * count
    matrix = SparseMatrix(sp.csr_array(parts, (size, size)), values.device)
    return matrix.with_values(values.flatten())


@dataclass(frozen=True)
class Diffusion:
    matrix: SparseMatrix  # S, whose rows sum to 1
    transposed: sp.csr_array


def soft_median(h: Tensor, diffusion: Diffusion, temperature: float) -> Tensor:
    """[N, H]: rows of `h`, weighed by S and by their closeness to the median in each dimension."""
    from lfr.numerics.median import median_rows  # noqa: PLC0415  Numba is slow to import.

    matrix, (size, width) = diffusion.matrix, h.shape
    places = median_rows(diffusion.transposed, h.detach().cpu().numpy())
    median = h.gather(0, torch.as_tensor(places, device=h.device))
    squares = h.square().sum(1)[matrix.pattern.columns] - 2 * sampled(matrix, median, h)
    squares = squares.view(size, -1) + median.square().sum(1, keepdim=True)
    closeness = (squares.clamp(min=1e-6).sqrt() / (-temperature * width**0.5)).softmax(1)
    weights = reweighting(closeness) * matrix.values.view(size, -1)
    return (
        matrix.with_values((weights / weights.sum(1, keepdim=True).clamp(min=1e-30)).flatten()) @ h
    )


class SoftMedianNetwork(LayeredNetwork, AggregatingNetwork):
    def __init__(self, sizes: list[int], settings: "SoftMedian", init: Initializer) -> None:
        super().__init__()
        self._layers, self._settings = layer_stack(sizes, init), settings
        self.layers, self.depth = nn.ModuleList(self._layers), len(self._layers)

    def prepare(self, graph: WeightedGraph) -> Diffusion:
        a_hat, size, settings = graph.normalized(), graph.entries.shape[0], self._settings
        device = a_hat.values.device
        require_memory(DENSE_MATRICES * 4 * size**2, device, f"Soft-Median on {size} nodes")
        count = min(settings.neighbours, size)
        top, columns = _TopOfInverse.apply(a_hat.values, a_hat, 1 - settings.teleport, count)
        matrix = _rows_of(top / top.sum(1, keepdim=True), columns)
        return Diffusion(matrix, matrix.on_host().T.tocsr())

    def layer(self, h: Tensor | Features, propagate: Propagation, hop: int) -> Tensor:
        layer, diffusion = self._layers[hop], self.prepared(propagate)
        messages = transform(h, layer.weight)
        if not diffusion:
            return propagate(messages, hop, h) + layer.bias
        return soft_median(messages[0], diffusion, self._settings.temperature) + layer.bias


class SoftMedian(AggregatingBackbone):
    """S holds each node's `neighbours` largest PageRank scores, from an N × N inverse."""

    hidden: Count = 64
    weight_decay: NonNegative = 1e-3
    teleport: Annotated[float, Field(gt=0, le=1)] = 0.15  # of PageRank
    neighbours: Count = 64
    temperature: Positive = 0.5  # near 0 it is a median, and when large a mean

    reweighs = True
    epoch_rates = EpochRates(layer=2.7, feature=6, node=180, edge=0, hop=76)

    def memory_needed(self, graph: Graph) -> float:
        return super().memory_needed(graph) + DENSE_MATRICES * 4 * graph.num_nodes**2

    def estimate_time(self, size: Size) -> ModelWork:
        inverse = 0.012 * NS * size.nodes**3 * ARITHMETIC
        return super().estimate_time(size).plus(operator=inverse, gradient=inverse / 3)

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return SoftMedianNetwork(
            [features, *[self.hidden] * (self.layers - 1), classes], self, init
        )

    @property
    def receptive_field(self) -> None:
        return None  # its diffusion spans the graph
