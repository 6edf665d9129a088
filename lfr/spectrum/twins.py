"""A full decomposition that first merges twins: nodes with the same neighbours.

A vector that sums to zero over one group of twins, and is zero elsewhere, has eigenvalue 1. All
other eigenvectors are constant on each group. Merging takes a third of Pubmed's nodes away.
"""

import numpy as np
import scipy.sparse as sp
import torch

from lfr.numerics.eigh import eigh_of_lowest
from lfr.runtime.resources import CPU
from lfr.spectrum.basis import Basis


def twin_groups(operator: sp.csr_array) -> np.ndarray:
    """[N]: each node's group, numbered from 0, for the Laplacian of an unweighted graph."""
    edges = (operator < 0).sorted_indices()
    seen: dict[bytes, int] = {}
    rows = np.split(edges.indices, edges.indptr[1:-1])
    return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])


def _contrasts(groups: np.ndarray) -> sp.csc_array:
    """[N, N − groups], orthonormal: each twin against those before it (Helmert's basis)."""
    members = np.split(groups.argsort(kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    columns = [nodes[: j + 1] for nodes in members for j in range(1, len(nodes))]
    if not columns:
        return sp.csc_array((len(groups), 0))
    sizes = np.array([len(column) for column in columns])
    values = [np.append(np.ones(j), -j) / np.sqrt(j * (j + 1)) for j in sizes - 1]
    parts = np.concatenate(values), np.concatenate(columns), np.append(0, sizes.cumsum())
    return sp.csc_array(parts, (len(groups), len(columns)))


def lowest_by_merging(operator: sp.csr_array, count: int, device: torch.device = CPU) -> Basis:
    groups = twin_groups(operator)
    weights = np.bincount(groups)[groups] ** -0.5
    spread = sp.csr_array((weights, (np.arange(len(groups)), groups)))  # [N, groups], orthonormal
    merged = (spread.T @ operator @ spread).astype(np.float32)
    values, vectors = eigh_of_lowest(torch.as_tensor(merged.toarray()).to(device), lambda _: count)
    basis = Basis(values[:count], vectors).to(CPU)

    below = basis.take(slice(min(count, int((basis.values < 1).sum()))))
    ones = _contrasts(groups)[:, : count - len(below.values)].astype(np.float32)
    above = basis.take(slice(len(below.values), count - ones.shape[1]))
    scale = torch.as_tensor(weights, dtype=torch.float32)[:, None]
    first, last = (part.vectors[torch.as_tensor(groups)].mul_(scale) for part in (below, above))
    return Basis(
        torch.cat([below.values, torch.ones(ones.shape[1]), above.values]),
        torch.cat([first, torch.as_tensor(ones.toarray()), last], 1),
    )
