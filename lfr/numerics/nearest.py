"""Each row's nearest other rows, by Euclidean distance."""

import sys
from collections.abc import Callable

import torch
from torch import Tensor

from lfr.numerics.neighbours import APPROXIMATE_FROM, SIMILARITIES_AT_ONCE
from lfr.numerics.selection import largest_columns
from lfr.runtime.progress import bar

#: A row has so many links in the index, and a search holds so many more rows than it returns.
LINKS, SPARE = 32, 64


def is_exact(size: int) -> bool:
    # On macOS, Faiss and torch each bring an OpenMP runtime, and the second aborts the process.
    return size < APPROXIMATE_FROM or sys.platform == "darwin"


def exactly(rows: Tensor, count: int, products: Callable[[Tensor], Tensor]) -> Tensor:
    halves, found = rows.square().sum(1) / 2, []
    parts = torch.arange(len(rows)).split(max(1, SIMILARITIES_AT_ONCE // len(rows)))
    for part in bar(parts, "neighbours"):
        nearness = products(part).sub_(halves)  # −distance² / 2, but for a constant in each row
        found.append(largest_columns(nearness.scatter_(1, part[:, None], -torch.inf), count))
    return torch.cat(found)


def approximately(rows: Tensor, count: int) -> Tensor:
    """With a hierarchical small-world index (Malkov and Yashunin, 2020)."""
    import faiss  # noqa: PLC0415  Only large graphs need it.

    points = rows.contiguous().numpy()
    index = faiss.IndexHNSWFlat(points.shape[1], LINKS)
    faiss.omp_set_num_threads(1)  # with more, the links depend on their timing
    index.add(points)
    faiss.omp_set_num_threads(torch.get_num_threads())
    index.hnsw.efSearch = count + SPARE
    found, own = torch.as_tensor(index.search(points, count + 1)[1]), torch.arange(len(rows))
    found = found.where(found >= 0, own[:, None])
    others_first = (found == own[:, None]).byte().argsort(dim=1, stable=True)
    return found.gather(1, others_first[:, :count])


def nearest(rows: Tensor, count: int, products: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Row numbers [N, ≤ count], on the CPU. A row for which the index finds too few has its own.

    `products(part)` may give `rows[part] @ rows.T` in a quicker way.
    """
    count = min(count, len(rows) - 1)
    if is_exact(len(rows)):
        return exactly(rows, count, products or (lambda part: rows[part] @ rows.T))
    return approximately(rows, count)
