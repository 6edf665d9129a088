"""Eigenpairs of the normalised Laplacian L = I − N(A). An isolated node has eigenvalue 1."""

from dataclasses import dataclass

import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.core.graph import normalize
from lfr.numerics.sparse import SparseMatrix, multiply

#: Every eigenpair handed out has ‖Lu − λu‖ below this.
TOLERANCE = 1e-4


def laplacian(adjacency: sp.csr_array) -> sp.csr_array:
    return sp.eye_array(adjacency.shape[0], format="csr") - normalize(adjacency)


def component_count(num_nodes: int, percent: float) -> int:
    """k = d % · N, rounded down, and at least 1."""
    return max(1, int(percent * num_nodes / 100 + 1e-9))


@dataclass(frozen=True)
class Basis:
    values: Tensor  # [k], ascending
    vectors: Tensor  # [N, k], orthonormal, float32

    def take(self, which: slice | Tensor) -> "Basis":
        return Basis(self.values[which], self.vectors[:, which])

    def to(self, device: torch.device) -> "Basis":
        return Basis(self.values.to(device), self.vectors.to(device))

    def residual(self, operator: sp.csr_array) -> float:
        """The largest ‖Lu − λu‖."""
        product = multiply(SparseMatrix(operator, self.vectors.device).csr, self.vectors)
        return float(
            product.addcmul_(self.vectors, self.values, value=-1).square_().sum(0).max() ** 0.5
        )
