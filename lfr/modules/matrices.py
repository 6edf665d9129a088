"""Adjacency matrices in a `Data`, such as `adj_t`, which repeat its edges in another form.

Edges are changed on the edge list alone. So each matrix is split off: its values become an
attribute of the edges, and a `MatrixForm` builds it again before a model reads it.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.core.errors import InputError
from lfr.modules.attributes import VALUES_OF, places_in


def entries_of(value: Any, size: int | None = None) -> Tensor | None:
    """A square matrix of that size as a coalesced COO tensor, without zeros; or else None."""
    if sp.issparse(value):
        value = sp.coo_array(value)
        ends = torch.as_tensor(np.stack(value.coords))
        value = torch.sparse_coo_tensor(ends, value.data, value.shape, check_invariants=False)
    if not isinstance(value, Tensor) or value.ndim < 2:
        return None
    size = value.shape[-1] if size is None else size
    if value.shape not in ((size, size), (1, size, size)):
        return None
    entries = value.detach().to_sparse_coo().coalesce()
    kept = entries.values() != 0
    ends = entries.indices()[-2:, kept]
    values = entries.values()[kept]
    return torch.sparse_coo_tensor(ends, values, (size, size), check_invariants=False).coalesce()


def _is_transposed(name: str) -> bool:
    """PyG's `adj_t` has an edge's receiver as its row."""
    return name.endswith("_t")


def edges_in_matrix(attributes: Mapping[str, Any]) -> Tensor | None:
    """[2, E], for a graph that has no `edge_index`."""
    for name, value in attributes.items():
        entries = entries_of(value) if name.lower().startswith("adj") else None
        if entries is not None:
            return entries.indices().flip(0) if _is_transposed(name) else entries.indices()
    return None


@dataclass(frozen=True)
class MatrixForm:
    """In plain values, as a saved model holds it."""

    layout: str  # torch's name for it, or SciPy's `format`
    dtype: str
    transposed: bool
    batched: bool  # [1, N, N], as `to_dense_adj` gives it
    diagonal: float  # at the nodes that have no self-loop in the edge list

    def build(self, edge_index: Tensor, values: Tensor, size: int) -> Any:
        """With a gradient in `values` [E]. Repeated edges add up."""
        ends = edge_index.flip(0).long() if self.transposed else edge_index.long()
        if self.diagonal:
            nodes = _without_loop(edge_index, size)
            ends = torch.cat([ends, nodes.expand(2, -1)], 1)
            values = torch.cat([values, values.new_full(nodes.shape, self.diagonal)])
        if not self.layout.startswith("torch."):
            entries = values.detach().cpu().numpy(), tuple(ends.cpu().numpy())
            return sp.coo_matrix(entries, (size, size)).astype(self.dtype).asformat(self.layout)
        if self.layout == "torch.strided":
            matrix = values.new_zeros(size, size).index_put(tuple(ends), values, accumulate=True)
        else:
            matrix = torch.sparse_coo_tensor(ends, values, (size, size), check_invariants=False)
            layout = {"torch.sparse_csr": torch.sparse_csr, "torch.sparse_csc": torch.sparse_csc}
            matrix = matrix.coalesce().to_sparse(layout=layout.get(self.layout, torch.sparse_coo))
        dtype = getattr(torch, self.dtype)
        if dtype.is_floating_point:
            matrix = matrix.to(dtype)
        elif not matrix.requires_grad:
            matrix = (matrix if matrix.layout != torch.strided else matrix.round()).to(dtype)
        return matrix[None] if self.batched else matrix


def _without_loop(edge_index: Tensor, size: int) -> Tensor:
    looped = edge_index[0, edge_index[0] == edge_index[1]]
    return (looped.bincount(minlength=size) == 0).nonzero()[:, 0]


def _matched(name: str, matrix: Any, data: Any) -> tuple[MatrixForm, Tensor] | None:
    """Its form and each edge's value, if its entries are the edges and an even diagonal."""
    entries = entries_of(matrix, data.num_nodes) if getattr(matrix, "ndim", 0) > 1 else None
    if entries is None:
        return None
    edges = data.edge_index
    size = data.num_nodes
    ends = entries.indices().to(edges.device)
    values = entries.values().to(edges.device)
    values = torch.cat([values if values.is_floating_point() else values.float(), values[:1] * 0])
    loops = _without_loop(edges, size).expand(2, -1)
    diagonal = values[places_in(ends, loops, size)].unique().tolist() if len(values) else [0.0]
    for transposed in (_is_transposed(name), not _is_transposed(name)):
        places = places_in(ends.flip(0) if transposed else ends, edges, size)
        between = places[edges[0] != edges[1]]
        same = len(between.unique()) == int((ends[0] != ends[1]).sum()) and (between >= 0).all()
        if same and len(between) and len(diagonal) <= 1:
            form = MatrixForm(
                matrix.format if sp.issparse(matrix) else str(matrix.layout),
                str(matrix.dtype).removeprefix("torch."),
                transposed,
                matrix.ndim == 3,
                sum(diagonal),
            )
            return form, values[places] / (places + 1).bincount()[places + 1]
    return None


def edge_list_of(data: Any) -> tuple[Any, dict[str, MatrixForm]]:
    """A shallow copy with the values of each adjacency in place of it, and the forms by name."""
    data = copy.copy(data)
    forms = {}
    if data.edge_index is None:
        data.edge_index = edges_in_matrix(data.to_dict())
    if not isinstance(data.edge_index, Tensor) or data.edge_index.shape[:-1] != (2,):
        raise InputError("Give the edges as edge_index [2, E], or as a matrix named adj or adj_t.")
    for name, value in data.to_dict().items():
        match = None if name == "edge_index" else _matched(name, value, data)
        if match:
            forms[name], data[VALUES_OF + name] = match
            if name != "x":  # it tells the number of nodes
                del data[name]
    return data, forms
