"""LFR's second operator where one basis will not do: a polynomial, or a basis per graph."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.core.graph import Graph
from lfr.models.layers import Features, Initializer
from lfr.models.propagation import Adjacency, Propagation
from lfr.numerics.dense import matmul
from lfr.numerics.sparse import SparseMatrix, block_diagonal
from lfr.runtime.randomness import generator
from lfr.spectrum.basis import component_count, laplacian
from lfr.spectrum.density import PROBES, Density, mapped
from lfr.spectrum.polynomial import KNOTS, band_coefficients, each_filtered, filtered
from lfr.training import Task

#: Keeps the knots apart where the whole band has the eigenvalue 0.
LEAST_CUT = 1e-3
MOST_KEPT_FEATURES, MOST_KEPT_BYTES = 512, 2**32


class BandPropagation(Propagation):
    """It has `size` learned gains for each hop, or none without `init`."""

    replaces_aggregation = True

    def __init__(
        self, size: int, hops: int, init: Initializer | None, spatial: Propagation
    ) -> None:
        super().__init__()
        self._spatial = spatial
        self.filters = nn.ParameterList(
            [init.uniform(0.9, 1.1, size, 1) for _ in range(hops)] if init else []
        )

    def adjacency(self) -> Adjacency:
        return self._spatial.adjacency()  # pooled levels have no spectrum of their own

    def first_layer(self) -> list[nn.Parameter]:
        return list(self.filters)[:1]


def kept_bytes(graph: Graph) -> int:
    """Of the filtered features; 0 where they would cost more than they save."""
    size = 4 * KNOTS * graph.num_nodes * graph.num_features
    return size if graph.num_features <= MOST_KEPT_FEATURES and size <= MOST_KEPT_BYTES else 0


def density_of(graph: Graph, device: torch.device) -> Density:
    signs = generator(0, "density").integers(2, size=(graph.num_nodes, PROBES)) * 2 - 1
    return Density(laplacian(graph.adjacency), torch.as_tensor(signs).float().to(device))


class PolynomialPropagation(BandPropagation):
    """g(L) h, for a polynomial g that is near 0 above the lowest `percent` of the eigenvalues."""

    def __init__(
        self, task: Task, percent: float, order: int, init: Initializer | None, spatial: Propagation
    ) -> None:
        super().__init__(KNOTS, task.backbone.hops, init, spatial)
        graphs, device = task.graphs, task.device
        count = component_count(graphs[0].num_nodes, percent)
        densities = [task.remember(("density", g), partial(density_of, g, device)) for g in graphs]
        self.cuts = [max(density.eigenvalue(count), LEAST_CUT) for density in densities]
        hats = np.stack([band_coefficients(cut, order) for cut in self.cuts])
        self._hats = torch.as_tensor(hats, dtype=torch.float32, device=device)  # [B, KNOTS, K]
        self._matrix = mapped(laplacian(block_diagonal([g.adjacency for g in graphs])), 0.0, device)
        self._x, self._keeps_features = graphs[0].features, bool(kept_bytes(graphs[0]))
        self._features: Tensor | None = None

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        hats = self._hats * self.filters[hop] if self.filters else self._hats
        return filtered(self._matrix, hats.sum(1), h)

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """Few features are filtered once by each hat. An epoch then needs only a dense product."""
        if not (isinstance(h, Features) and self._keeps_features):
            return super().transformed(h, weight, hop)
        if self._features is None:
            x = torch.as_tensor(self._x.toarray()).to(weight).expand(len(weight), -1, -1)
            self._features = each_filtered(self._matrix, self._hats, x).flatten(2)
        gains = self.filters[hop] if self.filters else weight.new_ones(1, KNOTS, 1)
        return matmul(self._features, (gains[..., None] * weight[:, None]).flatten(1, 2))


class CollectionPropagation(BandPropagation):
    """U diag(f) Uᵀ h with each graph's own U. The i-th vectors of all graphs share their gain."""

    def __init__(
        self,
        task: Task,
        vectors_of: Callable[[sp.csr_array], Tensor],
        init: Initializer | None,
        spatial: Propagation,
    ) -> None:
        bases = [vectors_of(part).numpy() for part in task.graphs[0].parts()]
        counts = [basis.shape[1] for basis in bases]
        super().__init__(max(counts), task.backbone.hops, init, spatial)
        self._vectors = SparseMatrix(block_diagonal([*map(sp.csr_array, bases)]), task.device)
        self._ranks = torch.cat([*map(torch.arange, counts)]).to(task.device)
        self._turned = self._vectors.transposed()

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        coefficients = self._turned @ h
        if self.filters:
            coefficients = coefficients * self.filters[hop].index_select(1, self._ranks)
        return self._vectors @ coefficients

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """As (U f UᵀX) W, when X is the narrower."""
        if isinstance(h, Features) and weight.shape[1] < weight.shape[2]:
            return self(h.dense[None], hop, h) @ weight
        return super().transformed(h, weight, hop)
