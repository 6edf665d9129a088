"""Changing the edges of a PyG `Data`, together with all that it holds for each edge."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

WEIGHT_NAMES = ("edge_weight", "edge_weights", "weight", "weights", "w", "ew")


def pyg_data(**attributes: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.data import Data  # noqa: PLC0415  It takes seconds to import.
    return Data(**attributes)


def per_edge(data: Any) -> dict[str, Any]:
    """The attributes with one row for each edge. Where nodes are as many, the name must say so."""
    count, found = data.edge_index.shape[1], {}
    for name, value in data.to_dict().items():
        is_array = isinstance(value, Tensor | np.ndarray) and value.ndim > 0
        if (is_array or isinstance(value, list)) and len(value) == count and "index" not in name:
            named_so = "edge" in name or name in WEIGHT_NAMES
            if named_so or count != data.num_nodes:
                found[name] = value
    return found


def places_in(edge_index: Tensor, wanted: Tensor, size: int) -> Tensor:
    """For each edge of `wanted` [2, W], a column of `edge_index` that holds it, or -1."""
    codes, order = (edge_index[0].long() * size + edge_index[1]).sort(stable=True)
    sought = wanted[0].long() * size + wanted[1]
    if not len(codes):
        return torch.full_like(sought, -1)
    place = torch.searchsorted(codes, sought).clamp(max=len(codes) - 1)
    return torch.where(codes[place] == sought, order[place], -1)


def typical_edge(data: Any, among: Tensor | None = None) -> int:
    """The edge whose attributes lie nearest their medians, within the mask `among`.

    An inserted edge copies it. Made-up values, such as 0 or 1, could hide the edge from the model
    or give it a weight that no real edge has.
    """
    among = data.edge_index[0] != data.edge_index[1] if among is None else among
    rows = among.nonzero()[:, 0].cpu()
    if not len(rows):
        return 0
    distance = torch.zeros(len(rows))
    for value in per_edge(data).values():
        if isinstance(value, Tensor) or np.asarray(value).dtype.kind in "iufb":
            columns = torch.as_tensor(value).detach().cpu()[rows].reshape(len(rows), -1).double()
            offsets = (columns - columns.nanmedian(0).values).abs()
            distance += (offsets / offsets.nanmean(0).clamp(min=1e-30)).nan_to_num(1).sum(1)
    return int(rows[distance.argmin()])


def _rows_like(data: Any, edge_index: Tensor) -> Tensor:
    """For each edge: the same one in `data`, or else its reverse, or else the typical one."""
    own, edge_index = data.edge_index, edge_index.to(data.edge_index.device)
    rows = places_in(own, edge_index, data.num_nodes)
    rows = torch.where(rows < 0, places_in(own, edge_index.flip(0), data.num_nodes), rows)
    return rows.masked_fill(rows < 0, typical_edge(data)) if (rows < 0).any() else rows


def with_edges(data: Any, edge_index: Tensor, rows: Tensor | None = None) -> Any:
    """A shallow copy with other edges. Edge i takes the attributes of the old edge `rows[i]`."""
    other = copy.copy(data)
    if attributes := per_edge(data):
        rows = _rows_like(data, edge_index) if rows is None else rows
        for name, value in attributes.items():
            if isinstance(value, list):
                other[name] = [value[row] for row in rows.tolist()]
            elif isinstance(value, np.ndarray):
                other[name] = value[rows.cpu().numpy()]
            else:
                other[name] = value[rows.to(value.device)]
    other.edge_index = edge_index
    return other
