"""A symmetric eigendecomposition that survives the repeated eigenvalues of real graphs."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal, lapack
from threadpoolctl import threadpool_limits
from torch import Tensor

from lfr.core.errors import TooLarge
from lfr.runtime.resources import require_memory

#: Bytes for each entry of the matrix at the peak: float64's vectors and work space, in a retry.
BYTES_PER_ENTRY = 37
LARGE, FEW_THREADS = 500, 4
#: The largest matrix whose work space LAPACK can count in 32 bits, and about that of cuSOLVER.
MOST_ROWS = {"cpu": 32_766, "cuda": 25_000}
#: Up to this size, torch solves float32 on a GPU by Jacobi's method, whose errors exceed 1e-4.
JACOBI_ROWS = 512


def require_decomposable(rows: int, device: torch.device, what: str, advice: str = "") -> None:
    if rows > (most := MOST_ROWS[device.type]):
        reason = f"{what} needs a dense decomposition of {rows} rows; {device} takes up to {most}"
        raise TooLarge(f"{reason}. {advice}" if advice else reason)


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending values, and vectors. Where float32 fails to converge, float64 takes over."""
    require_decomposable(len(matrix), matrix.device, "This graph")
    by_jacobi = not matrix.is_cpu and len(matrix) <= JACOBI_ROWS
    try:
        values, vectors = torch.linalg.eigh(matrix.double() if by_jacobi else matrix)
    except torch.linalg.LinAlgError:
        what = f"A float64 decomposition of {len(matrix)} rows"
        require_memory(BYTES_PER_ENTRY * matrix.numel(), matrix.device, what)
        values, vectors = torch.linalg.eigh(matrix.double())
    return values.to(matrix.dtype), vectors.to(matrix.dtype)


def eigh_of_lowest(matrix: Tensor, wanted: Callable[[np.ndarray], int]) -> tuple[Tensor, Tensor]:
    """All values, ascending, and the vectors of the `wanted(values)` lowest.

    With matrix = QTQᵀ for a tridiagonal T, a third of the work is to multiply T's vectors by Q.
    So only the wanted ones are. SciPy's steps are the faster on few threads, torch's on many.
    """
    size, threads = len(matrix), torch.get_num_threads()
    if matrix.is_cpu and matrix.dtype == torch.float32 and size >= LARGE and threads <= FEW_THREADS:
        with threadpool_limits(threads, "blas"), suppress(np.linalg.LinAlgError):
            packed, diagonal, beside, scales, _ = lapack.ssytrd(matrix.numpy().T, 1, 64 * size)
            values, vectors = eigh_tridiagonal(diagonal, beside, check_finite=False)
            lowest = torch.as_tensor(vectors[:, : wanted(values)])
            reflectors = torch.as_tensor(packed[1:, :-1]), torch.as_tensor(scales)
            lowest[1:] = torch.ormqr(*reflectors, lowest[1:])
            return torch.as_tensor(values), lowest
    values, vectors = eigh(matrix)
    return values, vectors[:, : wanted(values.cpu().numpy())]
