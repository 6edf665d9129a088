from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.nn import GCNConv

from lfr.attacks.deeprobust_engine import load
from lfr.defenses import SVD, GNNGuard, Jaccard, ProGNN
from lfr.defenses.prognn import ProGNNRun
from lfr.models import GCN, GCNII, JKNet
from lfr.models.layers import Dropout, Features, no_dropout
from lfr.runtime.resources import CPU
from scripts.peers import peer_prognn
from tests.helpers import dense, dense_normalized, random_graph, task_of


def matrix_of(propagation, size, hop=0, layer_input=None):
    return propagation(torch.eye(size)[None], hop, layer_input)[0].detach()


@pytest.mark.parametrize("binary", [True, False])
def test_jaccard_keeps_deeprobusts_edges(graph, binary):
    if not binary:
        scale = np.random.default_rng(0).random(graph.features.shape, np.float32)
        graph = replace(graph, features=sp.csr_array(graph.features * scale))
    peer = load("defense", "gcn_preprocess").GCNJaccard(30, 4, 3, binary_feature=binary)
    peer.threshold = 0.12
    theirs = peer.drop_dissimilar_edges(graph.features.toarray(), sp.csr_matrix(graph.adjacency))
    assert 0 < theirs.sum() < graph.adjacency.sum()
    ours = matrix_of(Jaccard(threshold=0.12).propagation(task_of(graph)), 60)
    torch.testing.assert_close(ours, dense_normalized(dense(theirs)))


@pytest.mark.parametrize("rank", [5, 20])
def test_svd_is_deeprobusts_operator(graph, rank):
    module = load("defense", "gcn_preprocess")
    truncated = module.GCNSVD(30, 4, 3).truncatedSVD(sp.csr_matrix(graph.adjacency), rank)
    theirs = module.utils.normalize_adj_tensor(torch.tensor(truncated, dtype=torch.float32))
    propagation = SVD(rank=rank).propagation(task_of(graph))
    torch.testing.assert_close(matrix_of(propagation, 60), theirs, atol=1e-4, rtol=1e-3)
    off_diagonal = torch.tensor(truncated, dtype=torch.float32).fill_diagonal_(0)
    pooled = propagation.adjacency()
    torch.testing.assert_close((pooled @ torch.eye(60)[None])[0], off_diagonal, atol=1e-4, rtol=0)
    expected = (off_diagonal @ off_diagonal).diagonal()
    torch.testing.assert_close(pooled.round_trips()[0, :, 0], expected, atol=1e-4, rtol=0)


def test_svd_silences_a_node_with_a_negative_row_sum(graph, monkeypatch):
    vector = np.array([-0.1, *[0.13] * 59])[:, None]
    monkeypatch.setattr("lfr.defenses.svd.truncate", lambda *_: (np.array([9.0]), vector))
    operator = matrix_of(SVD(rank=1).propagation(task_of(graph)), 60)
    assert operator.isfinite().all()
    assert not operator[0].any()
    assert operator[1, 1:].all()


def layer_inputs(graph):
    hidden = torch.rand(1, 60, 3, generator=torch.Generator().manual_seed(0)) ** 4
    pairs = [
        (Features(graph.features, 1, hidden.device), dense(graph.features)),
        (hidden, hidden[0]),
    ]
    return [(given, torch.cosine_similarity(x[:, None], x[None], dim=2)) for given, x in pairs]


def test_released_gnnguard_is_its_weights_given_to_gcnconv(graph):
    guard, alive = GNNGuard(cut=0.21).propagation(task_of(graph)), dense(graph.adjacency)
    conv = GCNConv(60, 60, bias=False)
    conv.lin.weight.data = torch.eye(60)
    for hop, (given, cosine) in enumerate(layer_inputs(graph)):
        s = cosine * alive * (cosine >= 0.21)
        assert 0 < (s > 0).sum() < alive.sum()
        alive = (s > 0).float()
        a = (s / s.sum(1, keepdim=True)).nan_to_num() + torch.diag(1 / (alive.sum(1) + 1))
        expected = conv(torch.eye(60), a.nonzero().T, a[a > 0].exp())
        torch.testing.assert_close(matrix_of(guard, 60, hop, given), expected)
    assert guard.kept_edges()[0].tolist() == alive[tuple(graph.edges.T)].bool().tolist()


@pytest.mark.parametrize("variant", ["released", "paper"])
@pytest.mark.parametrize(("backbone", "hop"), [(GCN, 1), (JKNet, 1), (GCNII, 0)])
def test_gnnguards_cosines_come_before_dropout(graph, backbone, hop, variant):
    task = task_of(graph, backbone(hidden=8))
    guard, x = (
        GNNGuard(cut=0.1, variant=variant).propagation(task),
        Features(graph.features, 1, CPU),
    )
    weights = []
    for drop in (no_dropout, Dropout(0.5, np.random.default_rng(0), CPU)):
        task.network()(x, guard, drop)
        weights.append(guard._weights[hop])
    assert torch.equal(*weights)


def test_paper_gnnguard_follows_its_formula_and_learns_its_gate(graph):
    guard, memory = GNNGuard(variant="paper").propagation(task_of(graph)), None
    guard.gate.data, guard.memory_logit.data = torch.tensor([[1.0, -0.77]]), torch.tensor([0.4])
    for hop, (given, cosine) in enumerate(layer_inputs(graph)):
        s = cosine * dense(graph.adjacency)
        n = (s > 0).sum(1, keepdim=True)
        a = (s / s.sum(1, keepdim=True)).nan_to_num() * n / (n + 1)
        a = a * (a - 0.77 * a.T >= 0) + torch.diag(1 / (n[:, 0] + 1))
        beta = torch.tensor(0.4).sigmoid()
        memory = a if memory is None else beta * memory + (1 - beta) * a
        torch.testing.assert_close(matrix_of(guard, 60, hop, given), memory)
    learned = GNNGuard(variant="paper").fit(task_of(graph)).state["parameters"][-2:]
    assert (learned[0] != 1).all()
    assert learned[1] != 0


@pytest.mark.parametrize("smoothness", [0, 0.05])
def test_prognn_takes_deeprobusts_steps(smoothness):
    graph = random_graph(0)
    settings = ProGNN(epochs=4, smoothness=smoothness, sparsity=0.05, task_weight=5)
    task = task_of(graph, GCN(hidden=8, dropout=0))
    run = ProGNNRun(settings, task)
    peer = peer_prognn(settings, task, run.channel.network)
    for epoch in range(4):
        run.epoch(epoch)
    learned = peer.estimator.estimated_adj.detach()
    assert (learned - dense(graph.adjacency)).abs().max() > 0.01
    torch.testing.assert_close(run.structure.matrix, learned, atol=2e-5, rtol=0)
