"""Each row's most similar other rows, by their dot product."""

import math
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.numerics.dense import matmul
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator

#: From so many rows on, an index takes the place of comparing every pair.
APPROXIMATE_FROM = 20_000
SIMILARITIES_AT_ONCE = 2**20
ROWS_AT_ONCE = 10_000
#: The index has a list for each so many rows, and a row is compared with those of `PROBED` lists.
LIST_LENGTH, PROBED = 400, 32
#: From so many rows on, more lists are searched: at 200,000, `PROBED` cost a point of accuracy.
WIDER_FROM = 50_000
#: From this width on, the lists are scanned in 4-bit codes, and only the best are scored exactly.
CODED_FROM = 32


def exactly(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    size = len(rows)
    parts = torch.arange(size, device=rows.device).split(max(1, SIMILARITIES_AT_ONCE // size))
    found = []
    for part in bar(parts, "neighbours"):
        similarities = matmul(rows[None, part], rows.T[None])[0]
        found.append(similarities.scatter_(1, part[:, None], -1.0).topk(min(count, size), 1))
    return torch.cat([top.values for top in found]), torch.cat([top.indices for top in found])


def lists_probed(size: int) -> int:
    """A fixed share of the lists would make the time quadratic, so their number grows as a root."""
    return PROBED if size < WIDER_FROM else round(PROBED * math.sqrt(size / APPROXIMATE_FROM))


def _index(points: np.ndarray) -> Any:
    import faiss  # noqa: PLC0415  Only large graphs need it.

    faiss.omp_set_num_threads(torch.get_num_threads())
    size, width = points.shape
    lists, probed = max(1, size // LIST_LENGTH), lists_probed(size)
    codes, more = f"PQ{width // 2}x4fs,RFlat", ("k_factor_rf", 4)
    if width < CODED_FROM:  # `max_codes` bounds the work where many rows are equal
        codes, more = "Flat", ("max_codes", 2 * probed * LIST_LENGTH)
    index = faiss.index_factory(width, f"IVF{lists},{codes}", faiss.METRIC_INNER_PRODUCT)
    index.train(generator(0, "index").permutation(points)[: max(ROWS_AT_ONCE, 50 * lists)])
    index.add(points)
    for name, value in (("nprobe", probed), more):
        faiss.ParameterSpace().set_index_parameter(index, name, value)
    return index


def approximately(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    points = torch.nn.functional.pad(rows.cpu(), (0, rows.shape[1] % 2)).contiguous().numpy()
    index, parts = _index(points), np.array_split(points, -(-len(points) // ROWS_AT_ONCE))
    found = [index.search(part, count + 1) for part in bar(parts, "neighbours")]
    values, columns = (torch.as_tensor(np.concatenate(part)) for part in zip(*found, strict=True))
    unfit = (columns == torch.arange(len(points))[:, None]) | (columns < 0)
    top = values.masked_fill(unfit, -1.0).topk(count, 1)
    return top.values.to(rows.device), columns.gather(1, top.indices).to(rows.device)


@torch.no_grad()
def most_similar(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Similarities and row numbers, each [N, count], the most similar first."""
    # On macOS, Faiss and torch each bring an OpenMP runtime, and the second aborts the process.
    if len(rows) < APPROXIMATE_FROM or sys.platform == "darwin":
        return exactly(rows.detach(), count)
    return approximately(rows.detach(), count)
