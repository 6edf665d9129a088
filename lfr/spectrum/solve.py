"""The lowest eigenpairs of a graph, one connected component at a time."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from lfr.numerics.eigh import BYTES_PER_ENTRY, eigh
from lfr.runtime.randomness import generator
from lfr.runtime.resources import CPU, require_memory
from lfr.spectrum.basis import TOLERANCE, Basis, laplacian
from lfr.spectrum.chebyshev import lowest_by_filtering
from lfr.spectrum.twins import lowest_by_merging

#: Up to this size a full decomposition takes seconds, and then serves every d.
ALWAYS_DENSE = 4000
#: Filtering beats a full decomposition while it is asked for less than this share.
FILTERED_SHARE = 0.15
#: No rounding explains an error this large.
WRONG = 10 * TOLERANCE


def is_filtered(size: int, count: int) -> bool:
    return size > ALWAYS_DENSE and count < FILTERED_SHARE * size


def solver_memory(size: int, count: int) -> int:
    """Bytes for the `count` lowest eigenpairs of a component of `size` nodes."""
    return 7 * 4 * size * count if is_filtered(size, count) else BYTES_PER_ENTRY * size**2


def _solve_component(operator: sp.csr_array, count: int, device: torch.device) -> Basis:
    size = operator.shape[0]
    what = f"The spectrum of a component of {size} nodes"
    if is_filtered(size, count):
        require_memory(solver_memory(size, count), device, what)
        if basis := lowest_by_filtering(operator, count, device):
            return basis
    if size > ALWAYS_DENSE:
        require_memory(solver_memory(size, size), device, what)
        return lowest_by_merging(operator, count, device)
    dense = torch.as_tensor(operator.astype(np.float32).toarray())
    return Basis(*eigh(dense.to(device if size > 256 else CPU))).take(slice(count))


def _require_eigenpairs(basis: Basis, adjacency: sp.csr_array, device: torch.device) -> None:
    """Check on the CPU what a solver returned. Zero or repeated vectors would have no residual."""
    residual, vectors = basis.residual(laplacian(adjacency)), basis.vectors
    mixture = torch.as_tensor(generator(0, "orthonormal").standard_normal(vectors.shape[1], "f4"))
    skew = float((vectors.T @ (vectors @ mixture) - mixture).norm() / mixture.norm())
    if not (residual < WRONG and skew < WRONG):  # so that NaN fails
        advice = "Use device=cpu, and try" if device != CPU else "Try"
        raise ArithmeticError(
            f"the solver on {device} returned wrong eigenvectors (residual {residual:.1e}, off "
            f"orthonormal by {skew:.1e}). {advice} this installation with task=check"
        )


def lowest_eigenpairs(adjacency: sp.csr_array, count: int, device: torch.device = CPU) -> Basis:
    """The `count` lowest eigenpairs of L, on the CPU. Each vector lives on one component."""
    _, component = connected_components(adjacency, directed=False)
    nearby = reverse_cuthill_mckee(adjacency, symmetric_mode=True).astype(np.int64)
    order = nearby[np.argsort(component[nearby], kind="stable")]
    operator = laplacian(adjacency)[order][:, order].sorted_indices()
    stops = np.cumsum(np.bincount(component))
    spans = list(map(slice, [0, *stops[:-1]], stops))
    parts = [_solve_component(operator[span, span], count, device).to(CPU) for span in spans]

    values = torch.cat([part.values for part in parts])
    ranks = values.argsort(stable=True).argsort().split([len(part.values) for part in parts])
    vectors = torch.zeros(len(order), count)
    for span, part, rank in zip(spans, parts, ranks, strict=True):
        wanted = rank[rank < count]
        vectors[torch.as_tensor(order[span])[:, None], wanted] = part.vectors[:, : len(wanted)]
    basis = Basis(values.sort().values[:count], vectors)
    _require_eigenpairs(basis, adjacency, device)
    return basis
