"""How many eigenvalues of a Laplacian lie below a bound, estimated without computing any."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.numerics.sparse import SparseMatrix, multiply
from lfr.runtime.progress import bar

MOMENTS = 120
PROBES = 16


def mapped(operator: sp.csr_array, cut: float, device: torch.device) -> Tensor:
    """The operator with its eigenvalues in [cut, 2] moved to [−1, 1]."""
    shift = (2 + cut) / 2 * sp.eye_array(operator.shape[0], format="csr")
    return SparseMatrix((operator - shift) / ((2 - cut) / 2), device).csr


class Density:
    """A Chebyshev expansion of the spectral density, from `probes` [N, ·] of random signs."""

    def __init__(self, operator: sp.csr_array, probes: Tensor) -> None:
        matrix, order = mapped(operator, 0.0, probes.device), np.arange(1, MOMENTS)
        previous, current, moments = probes, multiply(matrix, probes), []
        for _ in bar(order, "spectral density"):
            moments.append((probes * current).sum() / probes.shape[1])
            previous, current = current, 2 * multiply(matrix, current) - previous
        smoothed = torch.stack(moments).cpu().numpy() * np.sinc(order / len(order))
        self._angles = angles = np.linspace(np.pi, 0, 1000)
        waves = 2 * np.sin(np.outer(angles, order)) / order
        self._below = ((np.pi - angles) * operator.shape[0] - waves @ smoothed) / np.pi

    def count_below(self, bounds: np.ndarray) -> np.ndarray:
        """Roughly, for each bound."""
        return np.interp(bounds, 1 + np.cos(self._angles), self._below)

    def eigenvalue(self, count: int) -> float:
        """Roughly the `count`-th lowest."""
        reached = np.append(self._below[:-1] >= count, True)
        return float(1 + np.cos(self._angles[reached.argmax()]))
