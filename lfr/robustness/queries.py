"""Many calls of one trained model, on graphs that differ from the clean one by a few flips."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from lfr.core.graph import Flips, Graph, PairTest, row_indices
from lfr.defenses.base import Relaxation
from lfr.models import Backbone
from lfr.models.aggregating import AggregatingNetwork
from lfr.models.base import Network
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation
from lfr.models.pyg import PyGNetwork
from lfr.models.weighted import AdjacencyPropagation, WeightedGraph
from lfr.modules.keeping import KeptProducts
from lfr.numerics import fused
from lfr.numerics.sparse import SparseMatrix
from lfr.numerics.toggle import product, reached, toggled


class _KeptFeatures(Features):
    """X W is computed once for each of the network's weights, as no flip changes it."""

    def __init__(self, matrix: sp.csr_array, device: torch.device) -> None:
        super().__init__(matrix, 1, device)
        self._products: dict[Tensor, Tensor] = {}

    def kept(self, weight: Tensor) -> Tensor:
        if not isinstance(weight, nn.Parameter):
            return super().__matmul__(weight)
        if weight not in self._products:
            self._products[weight] = super().__matmul__(weight)
        return self._products[weight]

    def __matmul__(self, weight: Tensor) -> Tensor:
        return self.kept(weight).clone()  # the caller may change it in place


def _arrays(matrix: SparseMatrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    entries = matrix.pattern.entries
    return entries.indptr, entries.indices, matrix.values.contiguous().numpy()


class _OnceUsedMatrix(SparseMatrix):
    """Torch takes longer to set up a sparse product on a CPU than to compute it."""

    def __matmul__(self, dense: Tensor) -> Tensor:
        rows = np.arange(self.pattern.shape[0])
        ones = np.ones(len(rows), np.float32)
        h = dense.reshape(len(rows), -1).contiguous().numpy()
        return torch.from_numpy(product(_arrays(self), ones, 0.0, rows, rows, h)).view(dense.shape)


class _NeededRows(Propagation):
    """`whole` in one compiled pass. Hop k takes the rows `levels[k]` to those of `levels[k + 1]`.

    Without that many levels, a hop keeps the rows of the last.
    """

    def __init__(
        self, whole: AdjacencyPropagation, graph: WeightedGraph, levels: list[np.ndarray]
    ) -> None:
        super().__init__()
        scale = whole.scale.flatten().numpy()
        self._times = partial(product, _arrays(graph.matrix), scale, float(whole.self_loops))
        self._whole = whole
        self._levels = levels

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        last = len(self._levels) - 1
        inputs, outputs = self._levels[min(hop, last)], self._levels[min(hop + 1, last)]
        return torch.from_numpy(self._times(outputs, inputs, h[0].contiguous().numpy()))[None]

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        if isinstance(h, _KeptFeatures):
            return self.forward(h.kept(weight), hop, h)
        assert isinstance(h, Tensor)
        # NumPy takes a fifth of torch's time for so small a product.
        return self.forward(torch.from_numpy(h.numpy() @ weight.detach().numpy()), hop, h)

    def activated(self, h: Tensor, bias: Tensor) -> Tensor:
        return fused.activated(h, bias)

    def narrowed(self, h: Tensor, like: Tensor) -> Tensor:
        by_height = {len(rows): rows for rows in self._levels}
        return h[:, by_height[h.shape[1]].searchsorted(by_height[like.shape[1]])]

    def adjacency(self) -> Adjacency:
        return self._whole.adjacency()


class Queries:
    """The logits [n, C] of the nodes `scored`, through a relaxation of the model.

    All is kept that no flip can change. The relaxation may not be the real model on every graph,
    so the caller has to check that.
    """

    def __init__(
        self,
        graph: Graph,
        scored: np.ndarray,
        backbone: Backbone,
        network: Network,
        relax: Relaxation,
        device: torch.device,
    ) -> None:
        self._network, self._relax, self._device = network, relax, device
        self._scored = np.unique(scored).astype(np.int64)
        self._order = self._scored.searchsorted(scored)
        self._all = np.arange(graph.num_nodes)
        leaves_out_rows = network.stem_hops is not None and not network.whole_stem
        self._hops = backbone.hops if leaves_out_rows else 0
        self._x = _KeptFeatures(graph.features, device)
        self._keeping: AbstractContextManager[object] = nullcontext()
        if isinstance(network, PyGNetwork):  # it multiplies a dense X by itself
            self._keeping = KeptProducts(network, [self._x.dense])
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

    def _flipped(self, flips: Flips) -> WeightedGraph:
        starts, columns, places = toggled(self._clean.indptr, self._clean.indices, flips.pairs)
        entries = sp.csr_array((self._weights.take(places), columns, starts), self._clean.shape)
        kind = _OnceUsedMatrix if self._device.type == "cpu" else SparseMatrix
        matrix = kind(entries, self._device, symmetric=True)
        return WeightedGraph(entries, matrix, remembered=partial(self._by_entry, entries, places))

    def _on_needed_rows(self, operator: Propagation) -> Propagation:
        """The usual operator made faster, for a network that does not ask for its graph."""
        is_plain = type(operator) is AdjacencyPropagation and self._device.type == "cpu"
        if not is_plain or isinstance(self._network, AggregatingNetwork | PyGNetwork):
            return operator
        assert isinstance(operator, AdjacencyPropagation)
        graph = operator.graph()
        if graph is None:
            return operator
        levels = [self._scored] if self._hops else []
        while len(levels) < self._hops:
            levels.insert(0, reached(graph.entries.indptr, graph.entries.indices, levels[0]))
        return _NeededRows(operator, graph, [self._all, *levels])

    @torch.no_grad()
    def __call__(self, flips: Flips) -> Tensor:
        operator = self._on_needed_rows(self._relax(self._flipped(flips)))
        with self._keeping:
            logits = self._network(self._x, operator)[0].cpu().numpy()
        if len(logits) > len(self._scored):
            logits = logits[self._scored]
        return torch.from_numpy(logits[self._order])
