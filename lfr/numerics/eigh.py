"""A symmetric eigendecomposition that survives the repeated eigenvalues of real graphs."""

import torch
from torch import Tensor

from lfr.runtime.resources import require_memory

#: Bytes for each entry of the matrix at the peak: float64's vectors and work space, in a retry.
BYTES_PER_ENTRY = 37


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending values, and vectors. Where float32 fails to converge, float64 takes over."""
    try:
        values, vectors = torch.linalg.eigh(matrix)
    except torch.linalg.LinAlgError:
        what = f"A float64 decomposition of {len(matrix)} rows"
        require_memory(BYTES_PER_ENTRY * matrix.numel(), matrix.device, what)
        values, vectors = torch.linalg.eigh(matrix.double())
    return values.to(matrix.dtype), vectors.to(matrix.dtype)
