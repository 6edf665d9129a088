"""Two ways to shrink the singular values of a symmetric S by τ, in place.

The result is S − τ g(S), with g(λ) = clip(λ/τ, −1, 1). `by_eigh` is exact. `by_products` replaces g
by a composition of odd polynomials, and so needs only matrix products, which a GPU is fast at.
"""

import math

import torch
from torch import Tensor

from lfr.core.errors import Diverged
from lfr.core.graph import Graph
from lfr.core.work import ARITHMETIC, NS, PRODUCTS, SERIAL, US, Work
from lfr.numerics.dense import matmul
from lfr.numerics.eigh import eigh_of_lowest

#: (a, b, c) of four stages x ← ax + bx³ + cx⁵, fitted by least squares. From x = QUINTIC_SCALE·λ/τ
#: they give g(λ) within `ERROR`, for |λ| up to 15τ. They diverge just above, hence `REACH`.
QUINTICS = (
    (3.511169, -2.059399, 0.331221),
    (2.161894, -1.004783, 0.161344),
    (1.328765, -0.660882, 0.145126),
    (0.851791, -0.983596, 2.338154),
)
QUINTIC_SCALE, REACH, ERROR = 0.139933, 14.5, 0.032
#: x ← GAIN·x − (4/27)(GAIN·x)³ is linear near 0, and keeps the rest of (0, 1] within [0.13, 1],
#: where g is 1 anyway. So each such stage before the quintics multiplies their reach by `GAIN`.
GAIN = 2.53
#: Steps of the power iteration behind `norm_bound`.
POWER_STEPS = 8
#: The rows of one band of a product, by kind of device. A GPU pays for each launch.
BAND_ROWS = {"cpu": 192, "cuda": 2048}
#: A GPU's fastest products need rows whose length is a multiple of this.
ALIGNMENT = 64


def _bands(size: int, rows: int) -> list[slice]:
    return [slice(start, min(size, start + rows)) for start in range(0, size, rows)]


def by_eigh(matrix: Tensor, amount: float) -> None:
    """S − V clip(Λ, ±τ) Vᵀ = S − τI + V (τ − clip(Λ)) Vᵀ, in which only λ < τ count."""
    values, vectors = eigh_of_lowest(matrix, lambda values: int((values < amount).sum()))
    half = vectors.mul_((amount - values[: vectors.shape[1]].clamp(min=-amount)).sqrt())
    for rows in _bands(len(matrix), math.ceil(len(matrix) / 8)):  # one triangle, mirrored
        matrix[rows, : rows.stop].addmm_(half[rows], half[: rows.stop].T)
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T
    matrix.diagonal().sub_(amount)


def norm_bound(matrix: Tensor) -> float:
    """An upper bound on ‖S‖₂: max (|S|v)ᵢ / vᵢ is one for any positive v (Collatz and Wielandt).

    It is tight for a nearly non-negative S, once v is near the leading eigenvector.
    """
    sizes = matrix.abs()
    vector = sizes.sum(1) + 1
    for _ in range(POWER_STEPS):
        vector = torch.addmv(vector, sizes, vector)  # with I added, or a bipartite S would swing
        vector = (vector / vector.max()).clamp(min=1e-20)
    return float((sizes @ vector / vector).max())


def cubic_stages(norm: float, amount: float) -> int:
    return math.ceil(math.log(max(1.0, norm / (REACH * amount)), GAIN))


def product_work(rows: int) -> Work:
    return 0.013 * NS * rows**3 * PRODUCTS


def products_work(graph: Graph, amount: float) -> Work:
    """Estimate `by_products` on an adjacency. Its norm is about a neighbour's mean degree."""
    degrees, nodes = graph.degrees.astype(float), graph.num_nodes
    norm = degrees @ degrees / max(1, degrees.sum())
    count = 2 * cubic_stages(norm, amount) + 3 * len(QUINTICS)
    launches = 6 * math.ceil(nodes / BAND_ROWS["cuda"]) * 7.5 * US * SERIAL
    return count * (product_work(nodes) + launches) + 10 * NS * nodes**2 * ARITHMETIC


def symmetric_product(
    left: Tensor, right: Tensor, factor: float, added: Tensor, weight: float
) -> Tensor:
    """factor · left · right + weight · added, for polynomials in S. It is symmetric, as they are.

    So only its lower triangle is computed.
    """
    result = torch.empty_like(left)
    for rows in _bands(len(left), BAND_ROWS[left.device.type]):
        before, upto = slice(rows.start), slice(rows.stop)
        if left.is_cpu:
            band = matmul(left[None, rows], right[None, upto].mT)[0]
            band.mul_(factor).add_(added[rows, upto], alpha=weight)
        else:  # in one kernel, so that half precision rounds once
            band = added[rows, upto].addmm(left[rows], right[upto].T, beta=weight, alpha=factor)
        result[rows, before] = band[:, before]
        result[before, rows] = band[:, before].T
        result[rows, rows] = band[:, rows].lerp(band[:, rows].T, 0.5)
    return result


def by_products(matrix: Tensor, amount: float, dtype: torch.dtype | None = None) -> None:
    """Each singular value ends within `ERROR`·τ of the exact one, but for rounding.

    The products are in `dtype`: by default float16 on a GPU, and the matrix's own on a CPU.
    """
    norm = norm_bound(matrix)
    if not math.isfinite(norm):
        raise Diverged("the matrix to shrink is not finite")
    stages = cubic_stages(norm, amount)
    dtype = dtype or (matrix.dtype if matrix.is_cpu else torch.float16)
    size = len(matrix)
    x = matrix.new_zeros([size + -size % ALIGNMENT] * 2, dtype=dtype)  # g keeps the padding zero
    x[:size, :size] = matrix / (REACH * amount * GAIN**stages)
    for _ in range(stages):
        square = symmetric_product(x, x, 1, x, 0)
        x = symmetric_product(x, square, -4 / 27 * GAIN**3, x, GAIN)
    x *= QUINTIC_SCALE * REACH
    for a, b, c in QUINTICS:
        square = symmetric_product(x, x, 1, x, 0)
        x = symmetric_product(x, symmetric_product(square, square, c, square, b), 1, x, a)
    # No row of g(S) is longer than its norm. NaN fails this too.
    longest = float(torch.linalg.vector_norm(x, dim=1, dtype=matrix.dtype).max())
    if not longest <= 1 + 2 * ERROR:
        raise Diverged(
            f"the shrinkage by products left its bound: a row has the length {longest:.3g}, and "
            "not at most 1. Use defense.shrinkage=eigh, and try this device with task=check"
        )
    matrix.sub_(x[:size, :size], alpha=amount)
