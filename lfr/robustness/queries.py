"""Many calls of one trained model, on graphs that differ from the clean one by a few flips."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.core.graph import Flips, Graph, PairTest, row_indices
from lfr.defenses.base import Relaxation
from lfr.models.base import Network
from lfr.models.layers import Features
from lfr.models.weighted import WeightedGraph
from lfr.numerics.sparse import SparseMatrix


class _KeptProducts(Features):
    """X W is computed once for each of the network's weights, as no flip changes it."""

    def __init__(self, matrix: sp.csr_array, device: torch.device) -> None:
        super().__init__(matrix, 1, device)
        self._products: dict[Tensor, Tensor] = {}

    def __matmul__(self, weight: Tensor) -> Tensor:
        if not isinstance(weight, nn.Parameter):
            return super().__matmul__(weight)
        if weight not in self._products:
            self._products[weight] = super().__matmul__(weight)
        return self._products[weight].clone()  # the caller may change it in place


class Queries:
    """A model's logits through its relaxation, with all kept that no flip can change.

    The relaxation may not be the real model on every graph, so the caller has to check that.
    """

    def __init__(
        self, graph: Graph, network: Network, relax: Relaxation, device: torch.device
    ) -> None:
        self._network, self._relax, self._device = network, relax, device
        self._x = _KeptProducts(graph.features, device)
        self._clean = graph.adjacency + sp.eye_array(graph.num_nodes, dtype="f4", format="csr")
        self._clean.sort_indices()
        self._ends = row_indices(self._clean), self._clean.indices
        # The last is that of an inserted entry, whose place is -1.
        self._weights = np.append(self._ends[0] != self._ends[1], True).astype(np.float32)
        self._on_clean: dict[Hashable, np.ndarray] = {}

    def _by_entry(
        self, entries: sp.csr_array, places: np.ndarray, name: Hashable, function: PairTest
    ) -> np.ndarray:
        """A function of two nodes, at each entry. Only the inserted ones are computed anew."""
        if name not in self._on_clean:
            self._on_clean[name] = function(*self._ends)
        values = self._on_clean[name][places]
        inserted = np.flatnonzero(places < 0)
        rows = np.searchsorted(entries.indptr, inserted, side="right") - 1
        values[inserted] = function(rows, entries.indices[inserted])
        return values

    @torch.no_grad()
    def __call__(self, flips: Flips) -> Tensor:
        from lfr.numerics.toggle import toggled  # noqa: PLC0415  Numba is slow to import.

        starts, columns, places = toggled(self._clean.indptr, self._clean.indices, flips.pairs)
        entries = sp.csr_array((self._weights[places], columns, starts), self._clean.shape)
        matrix = SparseMatrix(entries, self._device, symmetric=True)
        graph = WeightedGraph(entries, matrix, remembered=partial(self._by_entry, entries, places))
        return self._network(self._x, self._relax(graph))[0].cpu()
