"""Adding nodes to a PyG `Data`, together with all that it holds for each node."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.adapters.edges import per_edge


def _filler(name: str, value: Tensor) -> Tensor:
    """A new node is in no mask and has no label or id. In all else it is typical."""
    if value.dtype == torch.bool:
        return torch.zeros_like(value[0])
    if name == "n_id":
        return value.min() - 1
    if name == "y":
        return torch.full_like(value[0], -1 if value.dtype.is_signed else 0)
    return value.median(0).values


def with_nodes(data: Any, x: sp.csr_array) -> Any:
    """A shallow copy with more nodes at the end, which have these features and no edges."""
    other, size, count = copy.copy(data), data.num_nodes, x.shape[0]
    on_edges = per_edge(data)
    for name, value in data.to_dict().items():
        is_array = isinstance(value, Tensor | np.ndarray) and value.ndim > 0
        if name in ("x", "edge_index", *on_edges) or not (is_array or isinstance(value, list)):
            continue
        if len(value) != size:
            continue
        if isinstance(value, Tensor):
            other[name] = torch.cat([value, _filler(name, value).expand(count, *value.shape[1:])])
        else:
            last = [value[-1]] * count
            other[name] = value + last if isinstance(value, list) else np.concatenate([value, last])
    old = data.x.to_dense()
    other.x = torch.cat([old, torch.as_tensor(x.toarray()).to(old).view(count, *old.shape[1:])])
    if "num_nodes" in data:
        other.num_nodes = size + count
    return other
