import pytest
import torch

from lfr.defenses.lfr import SpectralPropagation
from lfr.models.layers import Features
from lfr.numerics.dense import DenseMatrix, matmul
from tests.helpers import dense, random_graph, task_of


def assert_same_with_gradients(ours, expected, inputs):
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=1e-4)
    weights = torch.randn_like(expected)
    gradients = (torch.autograd.grad(y, inputs, weights) for y in (ours, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 7, 80])
@pytest.mark.parametrize("layout", ["rows", "columns", "sliced"])
def test_products_and_gradients_equal_torchs(width, layout):
    torch.manual_seed(0)
    left = torch.randn(1, 800, 700, requires_grad=True)
    right = torch.randn(1, 700, width, requires_grad=True)
    arrange = {
        "rows": lambda m: m,
        "columns": lambda m: m.mT.contiguous().mT,
        "sliced": lambda m: torch.cat([m, m], 2).chunk(2, 2)[0],
    }[layout]
    assert_same_with_gradients(matmul(arrange(left), arrange(right)), left @ right, [left, right])
    fixed = left.detach()
    assert_same_with_gradients(DenseMatrix(arrange(fixed)) @ right, fixed @ right, right)
    turned = DenseMatrix(arrange(fixed.mT))
    assert_same_with_gradients(turned.transposed_times(right), fixed @ right, right)


@pytest.mark.parametrize("density", [0.05, 0.5])
def test_projecting_the_features_first_is_the_same_filter(density):
    torch.manual_seed(0)
    graph = random_graph(0, density=density)
    task, vectors = task_of([graph, graph]), torch.randn(2, 60, 9) / 8
    spectral = SpectralPropagation(vectors, 1, task.initializer("filter"), task.propagation())
    weight = torch.randn(2, 30, 4, requires_grad=True)
    ours = spectral.transformed(Features(graph.features, 2, task.device), weight, 0)
    expected = (vectors * spectral.filters[0].mT) @ vectors.mT @ dense(graph.features) @ weight
    assert_same_with_gradients(ours, expected, [weight, spectral.filters[0]])
