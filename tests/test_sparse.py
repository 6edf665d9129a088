import numpy as np
import scipy.sparse as sp
import torch

from lfr.models.layers import Dropout
from lfr.resources import CPU
from lfr.sparse import SparseMatrix


def test_product_and_both_gradients_match_finite_differences():
    source = sp.random_array((7, 5), density=0.4, format="csr", rng=0)
    matrix = SparseMatrix(source, CPU, torch.float64)
    h = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    np.testing.assert_allclose((matrix @ h).detach(), source @ h.detach().numpy())
    values = matrix.values.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda v, h: matrix.with_values(v) @ h, (values, h))


def test_dropout_keeps_the_mean_and_drops_its_share():
    dropped = Dropout(0.3, np.random.default_rng(0), CPU)(torch.ones(1, 501, 199))
    assert abs((dropped == 0).float().mean() - 0.3) < 0.01
    assert abs(dropped.mean() - 1) < 0.01
