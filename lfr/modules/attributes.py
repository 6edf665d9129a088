"""The attributes of a PyG `Data`, and copies with other edges or nodes in which they follow.

`of_edges` and `of_nodes` alone decide whose an attribute is.
"""

import copy
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

WEIGHT_NAMES = ("edge_weight", "edge_weights", "weight", "weights", "w", "ew")
#: Begins the name of an edge attribute that holds the values of an adjacency matrix.
VALUES_OF = "edge_values_of_"


def pyg_data(**attributes: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.data import Data  # noqa: PLC0415  It takes seconds to import.
    return Data(**attributes)


def is_hetero(data: Any) -> bool:
    return hasattr(type(data), "node_types")


def is_weight(name: str) -> bool:
    return name in WEIGHT_NAMES or name.startswith(VALUES_OF)


def _with_rows(data: Any, count: int) -> dict[str, Any]:
    """The attributes of that length, apart from edge lists and the links that are scored."""
    return {
        name: value
        for name, value in data.to_dict().items()
        if isinstance(value, list) or (isinstance(value, Tensor | np.ndarray) and value.ndim)
        if len(value) == count and "edge_index" not in name and "edge_label" not in name
    }


def of_edges(data: Any) -> dict[str, Any]:
    """The attributes with a row for each edge, in a `Data` or in one edge type of a `HeteroData`.

    Where the nodes are as many, the name must say so, or `declare_of_edges` must have.
    """
    count = data.edge_index.shape[1]
    attributes = _with_rows(data, count)
    if count != getattr(data, "num_nodes", None):
        return attributes
    declared = getattr(data, "_of_edges", ())
    return {
        name: value
        for name, value in attributes.items()
        if "edge" in name or is_weight(name) or name in declared
    }


def of_nodes(data: Any) -> dict[str, Any]:
    """The attributes with a row for each node."""
    edge_attributes = of_edges(data)
    attributes = _with_rows(data, data.num_nodes)
    return {name: value for name, value in attributes.items() if name not in edge_attributes}


def declare_of_edges(data: Any, names: Iterable[str]) -> None:
    """Remembers whose these attributes are, for a copy that has as many edges as nodes."""
    data._of_edges = frozenset(names)


def edge_lists(data: Any) -> list[Any]:
    """The one store of a `Data`, or a store for each edge type of a `HeteroData`."""
    return [store for store in data.edge_stores if "edge_index" in store]


def edge_values(data: Any) -> list[str]:
    """The names of the attributes that hold real numbers for each edge."""
    attributes = [item for store in edge_lists(data) for item in of_edges(store).items()]
    names = [name for name, v in attributes if torch.is_tensor(v) and v.is_floating_point()]
    return list(dict.fromkeys(names))


def take(value: Any, rows: np.ndarray) -> Any:
    """Those rows of a tensor, an array or a list."""
    if isinstance(value, Tensor):
        value = value if value.layout == torch.strided else value.to_sparse_coo()
        return value.index_select(0, torch.as_tensor(rows, device=value.device))
    return [value[row] for row in rows] if isinstance(value, list) else value[rows]


def concatenate(first: Any, second: Any) -> Any:
    if isinstance(first, Tensor):
        return torch.cat([first, second.to(first)])
    return first + second if isinstance(first, list) else np.concatenate([first, second])


def places_in(edge_index: Tensor, wanted: Tensor, size: int) -> Tensor:
    """For each edge of `wanted` [2, W], a column of `edge_index` that holds it, or -1."""
    codes, order = (edge_index[0].long() * size + edge_index[1]).sort(stable=True)
    sought = wanted[0].long() * size + wanted[1]
    if not len(codes):
        return torch.full_like(sought, -1)
    place = torch.searchsorted(codes, sought).clamp(max=len(codes) - 1)
    return torch.where(codes[place] == sought, order[place], -1)


def numeric_columns(data: Any) -> dict[str, Tensor]:
    """Each edge attribute that holds numbers, as [E, D] on the CPU."""
    return {
        name: torch.as_tensor(value).detach().cpu().reshape(len(value), -1)
        for name, value in of_edges(data).items()
        if len(value) and (torch.is_tensor(value) or np.asarray(value).dtype.kind in "iufb")
    }


def typical_edge(data: Any, among: Tensor | None = None) -> int:
    """The edge whose attributes lie nearest their medians, within the mask `among`.

    Made-up values, such as 0 or 1, could hide a new edge from the model, or give it a weight that
    no real edge has.
    """
    among = data.edge_index[0] != data.edge_index[1] if among is None else among
    rows = among.nonzero()[:, 0].cpu()
    if not len(rows):
        return 0
    distance = torch.zeros(len(rows))
    for columns in numeric_columns(data).values():
        columns = columns[rows].double()
        offsets = (columns - columns.nanmedian(0).values).abs()
        distance += (offsets / offsets.nanmean(0).clamp(min=1e-30)).nan_to_num(1).sum(1)
    return int(rows[distance.argmin()])


def set_edges(store: Any, edge_index: Tensor, rows: np.ndarray) -> None:
    """Replaces the edges in place. Edge i takes the attributes of the old edge `rows[i]`."""
    attributes = of_edges(store)
    for name, value in attributes.items():
        store[name] = take(value, rows)
    store.edge_index = edge_index.contiguous()
    declare_of_edges(store, attributes)


def with_edges(data: Any, edge_index: Tensor) -> Any:
    """A shallow copy with other edges.

    Each takes the attributes of the same edge in `data`, or of its reverse, or of the typical edge.
    """
    rows = torch.zeros(0, dtype=torch.int64)
    if of_edges(data):
        old = data.edge_index
        new = edge_index.to(data.edge_index.device)
        rows = places_in(old, new, data.num_nodes)
        rows = torch.where(rows < 0, places_in(old, new.flip(0), data.num_nodes), rows)
        if (rows < 0).any():
            rows = rows.masked_fill(rows < 0, typical_edge(data))
    other = copy.copy(data)
    set_edges(other, edge_index, rows.cpu().numpy())
    return other


def all_edges(data: Any) -> Tensor:
    """[2, E]: the `edge_lists`, one after another."""
    return torch.cat([store.edge_index for store in edge_lists(data)], 1)


def with_kept_edges(data: Any, keep: Tensor) -> Any:
    """A shallow copy with the edges in the mask `keep`, which follows `all_edges`."""
    other = copy.copy(data)
    stores = edge_lists(other)
    masks = keep.split([store.edge_index.shape[1] for store in stores])
    for store, mask in zip(stores, masks, strict=True):
        rows = np.flatnonzero(mask.cpu().numpy())
        set_edges(store, store.edge_index[:, rows], rows)
    return other


def most_edges(data: Any) -> Tensor:
    """A mask over `all_edges` that leaves out about a third of the pairs, and no self-loop."""
    u, v = all_edges(data).long()
    return ((u * v + u + v) % 101 % 3 > 0) | (u == v)


def subgraph(data: Any, inside: np.ndarray) -> Any:
    """A shallow copy with the nodes in the mask `inside`, in their order, and their edges."""
    ends = data.edge_index.cpu().numpy()
    rows = np.flatnonzero(inside.take(ends[0]))
    rows = rows[inside.take(ends[1, rows])]
    nodes = np.flatnonzero(inside)
    part = copy.copy(data)
    set_edges(part, torch.as_tensor(nodes.searchsorted(ends[:, rows])).to(data.edge_index), rows)
    for name, value in of_nodes(data).items():
        part[name] = take(value, nodes)
    part.num_nodes = len(nodes)
    return part


def _of_new_node(name: str, value: Any) -> Any:
    """One row. A new node is in no mask and has no label or id. In all else it is typical."""
    if not isinstance(value, Tensor):
        return value[-1:]
    if value.dtype == torch.bool:
        return torch.zeros_like(value[:1])
    if name.endswith("n_id"):
        return value.min().clamp(max=0)[None] - 1
    if name == "y":
        return torch.full_like(value[:1], -1 if value.dtype.is_signed else 0)
    return value.median(0, keepdim=True).values


def with_nodes(data: Any, x: sp.csr_array) -> Any:
    """A shallow copy with more nodes at the end, which have these features and no edges."""
    count = x.shape[0]
    other = copy.copy(data)
    declare_of_edges(other, of_edges(data))
    for name, value in of_nodes(data).items():
        if name != "x":
            other[name] = concatenate(value, take(_of_new_node(name, value), np.zeros(count, int)))
    new_x = torch.as_tensor(x.toarray()).view(count, *data.x.shape[1:])
    other.x = concatenate(data.x.to_dense(), new_x)
    if "num_nodes" in data:
        other.num_nodes = data.num_nodes + count
    return other
