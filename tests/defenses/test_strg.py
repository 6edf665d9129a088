from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.core.protocol import Protocol
from lfr.defenses import STRG, NoDefense, strg
from lfr.models import GCN, MLP
from lfr.robustness.victim import on_whole_edges
from lfr.runtime.resources import CPU
from lfr.training import Channel, train
from tests.helpers import dense, dense_normalized, random_graph, split_of, task_of, victim_on

GRAPH = random_graph(0, nodes=120)
DEFENSE = STRG(per_class=9, hidden=32, epochs=30)


def test_it_labels_the_other_nodes_of_which_an_mlp_is_surest():
    task = task_of(GRAPH, MLP(hidden=32, epochs=30), protocol=Protocol(scored="last"))
    others = split_of(GRAPH).test
    logits = train(task, [Channel(task.network("teacher"), task.propagation())]).logits[0]
    expected = np.full(120, -1)
    for label in range(3):
        won = [node for node in others if logits[node].argmax() == label]
        assert len(won) > 9
        expected[sorted(won, key=logits[:, label].__getitem__)[-9:]] = label
    assert DEFENSE.pseudo_labels(task_of(GRAPH)).tolist() == expected.tolist()


def test_the_backbone_trains_on_those_labels_alone():
    task = task_of(GRAPH, GCN(hidden=8, epochs=10, dropout=0))
    labels, weights = torch.tensor(DEFENSE.pseudo_labels(task)), [*task.network().parameters()]
    a_hat, x = dense_normalized(dense(GRAPH.adjacency)), dense(GRAPH.features)
    adam = torch.optim.Adam(weights, 0.01, weight_decay=5e-4)
    for _ in range(10):
        adam.zero_grad()
        logits = a_hat @ (a_hat @ x @ weights[0] + weights[1]).relu() @ weights[2] + weights[3]
        cross_entropy(logits[0], labels, ignore_index=-1).backward()
        adam.step()
    fit, val = DEFENSE.fit(task), task.val
    torch.testing.assert_close(fit.state["parameters"], weights, atol=1e-4, rtol=1e-3)
    assert fit.val_accuracy == [pytest.approx((fit.predictions[0] == GRAPH.labels)[val].mean())]


def test_attacks_follow_its_real_model_and_unroll_its_real_training():
    task = task_of(GRAPH)
    victim, flips = victim_on(GRAPH, DEFENSE, task), Flips.scrambling(GRAPH)
    logits = on_whole_edges(victim.relaxed(), flips.apply(GRAPH), CPU)
    torch.testing.assert_close(logits, victim.predict(flips).logits)

    labels, known = DEFENSE.pseudo_labels(task), task.graphs[0].labels
    graph = replace(GRAPH, labels=np.maximum(labels, known))
    taught = replace(task, graphs=[graph], train=np.flatnonzero(labels >= 0))
    edges = GRAPH.edge_index()
    ours, expected, plain = (
        one.unrolled(edges, torch.ones(edges.shape[1]), 3, 0)
        for one in (victim, *(victim_on(GRAPH, NoDefense(), t) for t in (taught, task)))
    )
    torch.testing.assert_close(ours, expected)
    assert not torch.allclose(ours, plain, atol=1e-2)


def test_a_class_that_the_teacher_never_predicts_keeps_its_training_nodes(monkeypatch):
    monkeypatch.setattr(strg.STRG, "_teachers_logits", lambda *_: np.eye(3)[np.arange(120) % 2])
    task = task_of(GRAPH)
    last = np.flatnonzero(DEFENSE.pseudo_labels(task) == 2)
    assert {*last} == {node for node in task.train if GRAPH.labels[node] == 2}


def test_it_is_skipped_without_a_node_to_label():
    task = task_of(GRAPH)
    with pytest.raises(Skipped, match="Leave some nodes unlabelled"):
        DEFENSE.fit(replace(task, train=np.setdiff1d(np.arange(120), task.val)))
