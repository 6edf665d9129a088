from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import nn as pyg

from lfr.core.protocol import Protocol
from lfr.defenses import LFR, SVD, GNNGuard, Jaccard, LFRScreen, NoDefense
from lfr.models import GCN
from lfr.models.layers import Features
from tests.helpers import BACKBONES, dense, star_flips, task_of
from tests.models.test_against_pyg import put_convs

STACKABLE = [
    NoDefense(),
    Jaccard(threshold=0.1),
    SVD(rank=8),
    GNNGuard(cut=0.1),
    GNNGuard(variant="paper"),
    LFR(d=30),
    LFRScreen(min_score=0.1, neighbour_weight=0.25),
]


@pytest.mark.parametrize("decayed", ["all", "first_layer"])
@pytest.mark.parametrize("scored", ["best", "last"])
def test_training_equals_a_plain_pyg_loop(graph, scored, decayed):
    backbone = GCN(hidden=8, epochs=30, dropout=0, weight_decay=0.05)
    task = task_of(graph, backbone, protocol=Protocol(scored=scored, decayed=decayed))
    model = pyg.GCN(graph.num_features, 8, 2, 3)
    put_convs(model.convs, task.network().convs)
    decays = [0.05, 0.05 if decayed == "all" else 0]
    groups = [
        {"params": conv.parameters(), "weight_decay": decay}
        for conv, decay in zip(model.convs, decays, strict=True)
    ]
    optimizer = torch.optim.Adam(groups, 0.01)
    x, edges, y = (
        dense(graph.features),
        dense(graph.adjacency).nonzero().T,
        torch.tensor(graph.labels),
    )
    history = []
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x, edges)[task.train], y[task.train]).backward()
        optimizer.step()
        history.append(model(x, edges).detach())
    best = max(history, key=lambda logits: (logits.argmax(1) == y)[task.val].sum())
    expected = best if scored == "best" else history[-1]
    torch.testing.assert_close(NoDefense().fit(task).logits[0], expected, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("defense", STACKABLE, ids=repr)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_stacked_and_single_training_agree(graph, backbone, defense):
    graphs = [graph.flip(star_flips(graph, node, 3)) for node in range(3)]
    task = task_of(graphs, backbone(hidden=8, epochs=6))
    stacked = defense.fit(task)
    for replica, alone in enumerate(task.graphs):
        single = defense.fit(replace(task, graphs=[alone]))
        torch.testing.assert_close(stacked.logits[replica], single.logits[0], atol=2e-3, rtol=1e-3)
        assert stacked.val_accuracy[replica] == single.val_accuracy[0]
    if backbone().hops:
        assert not torch.equal(stacked.logits[0], stacked.logits[1])


class HostReads(TorchDispatchMode):
    """Counts the operations that would make a GPU wait for the host."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        masked = "index." in str(func) and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        self.count += masked or any(
            name in str(func) for name in ("_local_scalar_dense", "nonzero", "masked_select")
        )
        return func(*args, **(kwargs or {}))


@pytest.mark.slow
@pytest.mark.parametrize("defense", STACKABLE, ids=repr)
@pytest.mark.parametrize("backbone", BACKBONES[:5])
def test_an_epoch_reads_nothing_back_from_the_device(graph, backbone, defense):
    def reads(epochs):
        with HostReads() as counter:
            defense.fit(task_of([graph, graph], backbone(hidden=8, epochs=epochs)))
        return counter.count

    reads(1)  # a first training may fill a cache that later ones share
    assert reads(2) == reads(5)


def test_the_counter_of_host_reads_sees_them():
    with HostReads() as counter:
        bool(torch.ones(2).sum() > 0)
    assert counter.count == 1


def test_warm_start_carries_on_exactly(graph):
    task = task_of(graph, GCN(hidden=8, epochs=5, dropout=0), protocol=Protocol(scored="last"))
    resumed = NoDefense().fit(replace(task, start=NoDefense().fit(task).state))
    whole = NoDefense().fit(replace(task, backbone=GCN(hidden=8, epochs=10, dropout=0)))
    torch.testing.assert_close(resumed.logits, whole.logits)


def test_the_kept_weights_are_those_that_were_scored(graph):
    task = task_of(graph, GCN(hidden=8, epochs=60), keep_best_weights=True)
    fit = NoDefense().fit(task)
    torch.testing.assert_close(fit.channel(Features(graph.features, 1, task.device)), fit.logits)
    assert not torch.equal(next(fit.channel.parameters()), fit.state["parameters"][0])
