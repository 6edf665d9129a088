"""Training on the needed rows alone gives what training on all rows gives."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from lfr.data.splits import stratified_split
from lfr.defenses import LFR, SVD, GNNGuard, Jaccard, NoDefense, svd
from lfr.models import GCN, GCNII, MLP, SGC, GraphUNet, JKNet
from lfr.models.gcn import GCNNetwork
from lfr.models.layers import Dropout
from lfr.models.propagation import SparsePropagation
from lfr.models.row_subsets import levels_for
from lfr.numerics import fused
from lfr.numerics.rows import Rows
from lfr.runtime.resources import CPU
from lfr.spectrum import dominant
from lfr.spectrum.source import Spectra
from lfr.training import Channel, Task, train
from lfr.training.objective import NodeClassification
from tests.helpers import random_graph, star_flips, task_of

SHAPES = [
    *((kind, {"layers": n}) for kind in (GCN, JKNet, GCNII) for n in (1, 2, 3)),
    (SGC, {}),
    (MLP, {}),
    *((GraphUNet, {"depth": depth}) for depth in (1, 2)),
]
DEFENSES = [
    NoDefense(),
    Jaccard(threshold=0.1),
    SVD(rank=8),
    GNNGuard(cut=0.1),
    GNNGuard(variant="paper"),
    LFR(d=20),
]


@pytest.fixture(params=["torch", "kernels"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(fused, "SMALLEST", 0 if request.param == "kernels" else 2**40)


def sparse_task(backbone, replicas=1):
    """So few training nodes that even three hops leave rows out."""
    graph = random_graph(0, nodes=300, degree=0.6, isolated=3)
    graphs = [graph.flip(star_flips(graph, node, 3)) for node in range(replicas)]
    return Task.of(graphs, stratified_split(graph, 0, 0.03, 0.03), backbone)


@pytest.mark.slow
@pytest.mark.parametrize("defense", DEFENSES, ids=repr)
@pytest.mark.parametrize(("backbone", "shape"), SHAPES)
def test_the_same_weights_are_learned(either_path, backbone, shape, defense):
    task = sparse_task(backbone(hidden=64, epochs=4, lr=0.003, **shape))
    narrow, whole = (defense.fit(replace(task, all_rows=flag)) for flag in (False, True))
    # Adam's steps hide a wrong scale, and its mean gradient does not.
    means = [[moments[0] for moments in fit.state["optimizer"]] for fit in (narrow, whole)]
    torch.testing.assert_close(*means, atol=2e-5, rtol=1e-2)
    torch.testing.assert_close(narrow.logits, whole.logits, atol=2e-3, rtol=1e-3)
    assert narrow.val_accuracy == whole.val_accuracy


@pytest.mark.parametrize("backbone", [GCN, JKNet, GCNII, SGC, GraphUNet])
def test_a_stack_shares_the_rows_that_any_replica_needs(backbone):
    task = sparse_task(backbone(hidden=8, epochs=4), replicas=3)
    narrow, whole = (NoDefense().fit(replace(task, all_rows=flag)) for flag in (False, True))
    torch.testing.assert_close(narrow.logits, whole.logits, atol=1e-3, rtol=1e-3)


def test_the_levels_are_the_neighbourhoods():
    task = sparse_task(GCN())
    levels = levels_for(task.propagation(), Rows(task.train, 300, CPU), 3)
    step = task.graphs[0].adjacency.toarray() + np.eye(300)
    for hops, rows in enumerate(reversed(levels)):
        reached = np.linalg.matrix_power(step, hops)[task.train].any(0)
        assert rows.nodes.tolist() == np.flatnonzero(reached).tolist()


def test_a_subclass_with_its_own_pass_is_not_narrowed():
    class Centred(SparsePropagation):
        def forward(self, h, hop, layer_input):
            return super().forward(h - h.mean(1, keepdim=True), hop, layer_input)

    class Pooling(GCNNetwork):
        def head(self, h, propagate, drop):
            return super().head(h + h.mean(1, keepdim=True), propagate, drop)

    def logits(task):
        centred = Channel(task.network(), Centred([task.graphs[0].adjacency], CPU))
        pooling = Channel(Pooling([30, 8, 3], task.initializer("w")), task.propagation())
        return torch.cat([train(task, [channel]).logits for channel in (centred, pooling)])

    task = sparse_task(GCN(hidden=8, epochs=3))
    assert torch.equal(logits(task), logits(replace(task, all_rows=True)))


@pytest.mark.parametrize("rate", [0.5, 0.3])
@pytest.mark.parametrize("width", [5, 32])
def test_some_rows_get_their_part_of_the_whole_mask(either_path, rate, width):
    rows, h = Rows(np.array([0, 7, 8, 30]), 31, CPU), torch.rand(1, 31, width) + 1
    whole, part = (Dropout(rate, np.random.default_rng(0), CPU) for _ in range(2))
    for _ in range(2):
        assert torch.equal(part(rows.take(h), rows), rows.take(whole(h)))


@pytest.mark.parametrize("shape", [(1, 1), (700, 200), (513, 96), (40, 1100)])
def test_the_tiled_product_and_its_gradient(shape):
    matrix = sp.random_array(shape, density=0.2, format="csr", dtype="f4", random_state=0)
    h = torch.randn(1, shape[1], 128, requires_grad=True)
    ours, expected = fused.TiledMatrix(matrix) @ h, torch.tensor(matrix.toarray()) @ h
    weights = torch.randn_like(expected)
    gradients = [torch.autograd.grad(y, h, weights)[0] for y in (ours, expected)]
    torch.testing.assert_close([ours, gradients[0]], [expected, gradients[1]], atol=1e-4, rtol=0)


def test_the_fused_activation_keeps_a_nan(either_path):
    h = torch.tensor([torch.nan, -1.0, 2.0, torch.inf]).repeat(1, 1, 4)
    expected = (h + 0.5).relu()
    torch.testing.assert_close(
        fused.activated(h, torch.full_like(h, 0.5)), expected, equal_nan=True
    )


def test_an_objectives_metric_and_a_loss_of_ones_own_are_used(graph):
    class Shrinking(NodeClassification):
        def metric(self, predictions):
            return torch.full((1,), 0.25, dtype=torch.float64)

    task = task_of(graph, GCN(hidden=8, epochs=60))
    objective = Shrinking(task.graphs[0], task.train, task.val, "accuracy", CPU)

    def loss(step):
        return step.task_loss + 100 * step.channel.network.convs[0].weight.square().sum()

    fit = train(task, [Channel(task.network(), task.propagation())], objective=objective, loss=loss)
    assert fit.val_accuracy == [0.25]
    plain = NoDefense().fit(task)
    assert fit.state["parameters"][0].norm() < 0.1 * plain.state["parameters"][0].norm()


@pytest.mark.parametrize("seed", range(4))
def test_an_updated_svd_is_the_dense_one(seed, monkeypatch):
    monkeypatch.setattr(svd, "SMALL_GRAPH", 0)
    monkeypatch.setattr(svd, "LOW_RANK", 0)
    graph = random_graph(seed, nodes=400, isolated=2)
    poisoned = graph.flip(star_flips(graph, 399 - seed, 1 + 6 * seed, seed))
    values, vectors = np.linalg.eigh(poisoned.adjacency.toarray().astype(float))
    top = np.argsort(-np.abs(values))[:20]
    old = dominant.truncate(graph.adjacency, 40)
    for w, u in (
        dominant.updated(old, graph.adjacency, poisoned.adjacency, 20),
        svd._factors(poisoned, 20, Spectra(near=graph)),
    ):
        expected = vectors[:, top] * values[top] @ vectors[:, top].T
        np.testing.assert_allclose(u * w @ u.T, expected, atol=1e-5)
