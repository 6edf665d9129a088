import numpy as np
import pytest
import scipy.sparse as sp
import torch

from lfr.models.layers import Dropout
from lfr.numerics import fused
from lfr.numerics.inverse import inverse_of
from lfr.numerics.sparse import SparseMatrix, block_diagonal
from lfr.runtime.resources import CPU


def test_product_and_both_gradients_match_finite_differences():
    source = sp.random_array((7, 5), density=0.4, format="csr", random_state=0)
    matrix = SparseMatrix(source, CPU, torch.float64)
    h = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    np.testing.assert_allclose((matrix @ h).detach(), source @ h.detach().numpy())
    values = matrix.values.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda v, h: matrix.with_values(v) @ h, (values, h))


def test_wide_products_of_a_stack_match_dense_ones():
    blocks = [
        sp.random_array((7, 5), density=0.3, format="csr", random_state=seed) for seed in (0, 1)
    ]
    h = torch.randn(2, 5, 80, requires_grad=True)
    ours = SparseMatrix(block_diagonal(blocks), CPU) @ h
    expected = torch.tensor(np.stack([block.toarray() for block in blocks])).float() @ h
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), h) for y in (ours, expected))
    )


@pytest.mark.parametrize("rate", [0.3, 0.5])
def test_dropout_keeps_the_mean_and_drops_its_share(rate):
    dropped = Dropout(rate, np.random.default_rng(0), CPU)(torch.ones(1, 501, 199))
    assert abs((dropped == 0).float().mean() - rate) < 0.01
    assert abs(dropped.mean() - 1) < 0.01


@pytest.mark.parametrize("width", [1, 7, 16, 77])
def test_compiled_products_at_the_entries_match_the_dense_product(width, monkeypatch):
    monkeypatch.setattr(fused, "pays", lambda *_: True)
    source = sp.random_array((23, 41), density=0.1, format="csr", random_state=width)
    rng, pattern = torch.Generator().manual_seed(0), SparseMatrix(source, CPU).pattern
    left, right = torch.randn(23, width, generator=rng), torch.randn(width, 41, generator=rng).T
    expected = (left @ right.T)[pattern.rows, pattern.columns]
    torch.testing.assert_close(pattern.sample(left, right), expected)


@pytest.mark.parametrize("size", [1, 31, 64, 101])
def test_the_inverse_from_sparse_factors_matches_the_dense_one(size):
    half = sp.random_array((size, size), density=0.04, format="csr", random_state=size)
    matrix = half @ half.T + 0.1 * sp.eye_array(size)
    np.testing.assert_allclose(inverse_of(matrix), np.linalg.inv(matrix.toarray()), atol=1e-5)
