"""Each row's most similar other rows, by their dot product."""

import numpy as np
import torch
from torch import Tensor

from lfr.runtime.progress import bar

#: From so many rows on, an index takes the place of comparing every pair.
APPROXIMATE_FROM = 20_000
SIMILARITIES_AT_ONCE = 2**22
ROWS_AT_ONCE = 10_000
#: A graph index with 24 links for each row, over values rounded to 8 bits.
INDEX, SEARCH_BREADTH = "HNSW24,SQ8", 48


def exactly(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    size = len(rows)
    parts = torch.arange(size, device=rows.device).split(max(1, SIMILARITIES_AT_ONCE // size))
    found = [
        (rows[part] @ rows.T).scatter_(1, part[:, None], -1.0).topk(min(count, size), 1)
        for part in bar(parts, "neighbours")
    ]
    return torch.cat([top.values for top in found]), torch.cat([top.indices for top in found])


def approximately(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    import faiss  # noqa: PLC0415  Only large graphs need it.

    points = rows.cpu().contiguous().numpy()
    index = faiss.index_factory(points.shape[1], INDEX, faiss.METRIC_INNER_PRODUCT)
    index.train(points)
    parts = np.array_split(points, -(-len(points) // ROWS_AT_ONCE))
    faiss.omp_set_num_threads(1)  # Threads would insert in another order in every run.
    try:
        for part in bar(parts, "indexing"):
            index.add(part)
    finally:
        faiss.omp_set_num_threads(torch.get_num_threads())
    breadth = faiss.SearchParametersHNSW(efSearch=max(SEARCH_BREADTH, 2 * count))
    found = [index.search(part, count + 1, params=breadth) for part in bar(parts, "neighbours")]
    values, columns = (torch.as_tensor(np.concatenate(part)) for part in zip(*found, strict=True))
    # A row of zeros is like no other, which rounding would hide.
    empty = ~torch.as_tensor(points).any(1)
    unfit = (columns == torch.arange(len(points))[:, None]) | (columns < 0)
    top = values.masked_fill(unfit | empty[:, None] | empty[columns], -1.0).topk(count, 1)
    return top.values.to(rows.device), columns.gather(1, top.indices).to(rows.device)


@torch.no_grad()
def most_similar(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Similarities and row numbers, each [N, count], the most similar first."""
    return (exactly if len(rows) < APPROXIMATE_FROM else approximately)(rows.detach(), count)
