"""The settings that trade exactness for time, and LFR's other predictions."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lfr.attacks import Nettack
from lfr.core.graph import Flips
from lfr.core.protocol import Protocol
from lfr.defenses import LFR, NoDefense, ProGNN
from lfr.defenses.prognn import LearnedPropagation, Structure
from lfr.models import GCN
from lfr.models.layers import Features
from lfr.numerics import eigh
from lfr.robustness import assess
from lfr.robustness.targets import disjoint_groups
from lfr.runtime.resources import CPU
from lfr.store import Store
from tests.helpers import TINY, dense, random_graph, run, star_flips, task_of, victim_on


@pytest.mark.parametrize("seed", range(3))
def test_the_lowest_vectors_alone_are_those_of_the_whole_decomposition(seed, monkeypatch):
    monkeypatch.setattr(eigh, "LARGE", 10)
    matrix = dense(random_graph(seed, isolated=4).adjacency)
    before, (expected, all_vectors) = matrix.clone(), torch.linalg.eigh(matrix.double())
    values, vectors = eigh.eigh_of_lowest(matrix, lambda values: int((values < 0.5).sum()))
    assert torch.equal(matrix, before)
    torch.testing.assert_close(values.double(), expected, atol=1e-5, rtol=0)
    low = all_vectors[:, expected < 0.5]
    torch.testing.assert_close((vectors @ vectors.T).double(), low @ low.T, atol=1e-4, rtol=0)


def test_a_stride_is_so_many_steps_of_momentum_under_one_gradient(graph, monkeypatch):
    monkeypatch.setattr("lfr.defenses.prognn.BAND_ENTRIES", 1000)
    structure = Structure(ProGNN(nuclear=0, sparsity=0, structure_lr=1e-3), graph, CPU)
    noise = torch.randn(3, 60, 60, generator=torch.Generator().manual_seed(0))
    structure.matrix[:], structure.velocity[:] = 0.5, noise[1] + noise[1].T
    offset = structure.matrix - dense(graph.adjacency)
    matrix = structure.matrix.clone().requires_grad_()
    sgd = torch.optim.SGD([matrix], 1e-3, momentum=0.9)
    sgd.state[matrix]["momentum_buffer"] = structure.velocity.clone()
    for _ in range(10):
        matrix.grad = (noise[0] + noise[0].T) / 2 + offset / offset.norm()
        sgd.step()
    structure.step(noise[0], 10)
    torch.testing.assert_close(structure.matrix, matrix.detach())
    torch.testing.assert_close(structure.velocity, sgd.state[matrix]["momentum_buffer"])


def test_features_that_are_spread_once_give_the_same_layer(graph):
    operator, x = LearnedPropagation(dense(graph.adjacency), 1), Features(graph.features, 1, CPU)
    weight = torch.randn(1, 30, 4, generator=torch.Generator().manual_seed(0))
    expected = operator.transformed(x, weight, 0)
    operator.use(dense(graph.adjacency), lasting=True)
    torch.testing.assert_close(operator.transformed(x, weight, 0), expected)


def test_a_stride_takes_every_step_of_the_backbone_and_resumes(graph, tmp_path):
    task = task_of(graph, GCN(hidden=8, dropout=0), protocol=Protocol(scored="last"))
    still = {"structure_lr": 1e-9, "epochs": 11}
    exact, strided = (ProGNN(stride=stride, **still).fit(task).logits for stride in (1, 4))
    torch.testing.assert_close(strided, exact, atol=1e-4, rtol=1e-3)
    saving = replace(task, checkpoint=Store(tmp_path).checkpoint("cell", 0))
    ProGNN(epochs=4, stride=4).fit(saving)
    whole = ProGNN(epochs=11, stride=4)
    assert torch.equal(whole.fit(saving).logits, whole.fit(task).logits)


@pytest.mark.parametrize("seed", range(4))
def test_groups_hold_each_target_once_and_share_no_node(graph, seed):
    targets = np.random.default_rng(seed).choice(60, 20, replace=False).tolist()
    flips = [star_flips(graph, node, 1 + node % 3, node) for node in targets]
    groups = disjoint_groups(targets, flips)
    assert sorted(place for group in groups for place in group) == [*range(20)]
    assert len(groups) < 10
    for group in groups:
        nodes = np.concatenate([np.unique(flips[place].pairs) for place in group])
        assert len({*nodes}) == len(nodes)


def test_each_grouped_target_is_scored_by_a_training_on_its_groups_graph(graph):
    victim = victim_on(graph, NoDefense(), task_of(graph))
    result = assess(victim, Nettack(targets=8, grouped=True))
    targets, flips = result.attacked.targets, result.attacked.flips
    groups = disjoint_groups(targets, flips)
    assert 1 < len(groups) < 8
    for group in groups:
        logits = victim.refit(Flips(np.concatenate([flips[i].pairs for i in group]))).logits
        assert torch.equal(result.logits[group], logits[[targets[i] for i in group]])


def test_grouping_is_a_row_of_its_own_on_the_same_flips(tmp_path):
    command = "attack=nettack_one attack.grouped=false,true attack.mode=poisoning,evasion"
    rows = Store(run(tmp_path / "out", *TINY, *command.split()).out).results("rows")
    assert sorted(row.settings["attack.grouped"] for row in rows) == [False, False, True]
    assert len({row.attack_key for row in rows}) == 1


def test_lfrs_three_predictions_are_of_one_training(graph):
    task = task_of(graph, GCN(hidden=8, epochs=20), keep_best_weights=True)
    main, low, both = (
        LFR(d=20, filter="fixed", predict=which).fit(task) for which in ("main", "low", "both")
    )
    vectors, (first, second) = task.spectra.lowest(graph, 12).vectors, main.channel.network.convs
    band = vectors @ vectors.T
    hidden = (band @ dense(graph.features) @ first.weight + first.bias).relu()
    torch.testing.assert_close(low.logits, band @ hidden @ second.weight + second.bias)
    mean = (main.logits.softmax(2) + low.logits.softmax(2)) / 2
    torch.testing.assert_close(both.logits.softmax(2), mean)
    assert low.val_accuracy == [(low.predictions[0] == graph.labels)[task.val].mean()]


def test_the_low_channel_meets_the_attacked_graph_under_evasion(graph):
    victim = victim_on(graph, LFR(d=20, predict="low"), task_of(graph))
    torch.testing.assert_close(victim.logits(Flips.of()), victim.logits())
    assert not torch.allclose(victim.logits(star_flips(graph, 0, 30)), victim.logits())
