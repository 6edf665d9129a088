from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lfr.attacks import AttackContext, GlobalAttack, LabelFlip, RandomLabels
from lfr.attacks.labels import partners, swap_harms
from lfr.core.errors import InputError
from lfr.data.splits import stratified_split
from lfr.defenses import NoDefense
from lfr.models import GCN
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim, assess
from lfr.threats import LabelChange
from tests.helpers import TINY, dense, dense_normalized, random_graph, run, split_of


def victim_of(graph, split=None, backbone=None):
    problem = NodeInstance(graph, split or split_of(graph))
    return DefendedVictim(problem, NoDefense(), problem.task(backbone or GCN(hidden=8, epochs=20)))


@pytest.mark.parametrize("seed", range(3))
def test_each_harm_is_what_refitting_the_ridge_regression_shows(seed):
    graph = random_graph(seed, classes=3 + seed)
    known = np.arange(0, 60, 2)
    others = np.arange(1, 60, 2)
    a_hat = dense_normalized(dense(graph.adjacency)).double().numpy()
    z = a_hat @ a_hat @ graph.features.toarray()

    def scores(labels):
        targets = np.eye(graph.num_classes)[labels]
        weights = np.linalg.solve(z[known].T @ z[known] + np.eye(30), z[known].T @ targets)
        return z[others] @ weights

    labels = graph.labels[known]
    swapped = partners(labels, graph.num_classes)[labels]
    clean = scores(labels)
    picked = np.arange(30), clean.argmax(1)
    one_by_one = [np.where(np.arange(30) == k, swapped, labels) for k in range(30)]
    losses = [(clean - scores(changed))[picked].sum() for changed in one_by_one]
    assert (swapped != labels).all()
    np.testing.assert_allclose(swap_harms(graph, known, swapped), losses, atol=1e-4)


@pytest.mark.parametrize("attack", [LabelFlip(rate=0.3), RandomLabels(rate=0.3)])
def test_it_spends_its_budget_on_known_labels_and_reads_no_test_label(graph, attack):
    split = split_of(graph)
    change = attack.perturb(AttackContext(NodeInstance(graph, split)))
    wrong = np.flatnonzero(change.apply(graph).labels != graph.labels)
    assert len(wrong) == int(0.3 * (len(split.train) + len(split.val)))
    assert not np.isin(wrong, split.test).any()
    blind = graph.with_labels_of(np.union1d(split.train, split.val))
    again = attack.perturb(AttackContext(NodeInstance(blind, split)))
    assert np.array_equal([again.nodes, again.labels], [change.nodes, change.labels])


def test_the_model_trains_on_the_wrong_labels_and_is_scored_on_the_true_ones(graph):
    result = assess(victim_of(graph), LabelFlip(rate=0.4))
    (change,) = result.attacked.flips
    by_hand = victim_of(replace(graph, labels=change.apply(graph).labels), split_of(graph))
    test = split_of(graph).test
    predicted = by_hand.refit(LabelChange(*np.zeros((2, 0), int))).logits.argmax(1).numpy()
    assert result.accuracy == pytest.approx(np.mean(predicted[test] == graph.labels[test]))
    assert result.accuracy < assess(victim_of(graph), LabelFlip(rate=0)).accuracy


def test_no_attack_may_change_a_test_label_or_labels_that_it_does_not_declare(graph):
    class Cheats(RandomLabels):
        def perturb(self, context):
            return LabelChange(context.split.test[:1], np.array([0]))

    class Undeclared(GlobalAttack):
        def perturb(self, context):
            return LabelChange(context.split.train[:1], np.array([0]))

    for attack in (Cheats(), Undeclared()):
        with pytest.raises(InputError, match="label"):
            assess(victim_of(graph), attack)


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["node", "inductive"])
def test_a_sweep_names_the_threat_and_exports_the_labels(tmp_path, problem):
    command = [*TINY, "attack=label_flip,label_random", "attack.rate=0.2", "export=true"]
    results = run(tmp_path, *command, f"problem={problem}").results
    assert (results.status.tolist(), results.threat.tolist()) == (["ok"] * 2, ["labels"] * 2)
    for row in results.itertuples():
        changed = pd.read_csv(tmp_path / "cells" / row.key / "flips.csv")
        nodes = pd.read_csv(tmp_path / "cells" / row.key / "predictions.csv").set_index("id")
        assert len(changed) == row.flips == row.budget > 0
        assert (nodes.label[changed.source].to_numpy() != changed.target).all()
    table = pd.read_csv(tmp_path / "tables/comparison.csv")
    assert table.threat.tolist() == ["labels"] * 2
    assert "0 to run" in run(tmp_path, *command, f"problem={problem}").text


def test_on_cora_it_does_five_points_more_harm_than_its_control(real):
    graph = real("cora")
    victim = victim_of(graph, stratified_split(graph, 0, 0.1, 0.1), GCN(epochs=100))
    assert assess(victim, LabelFlip()).accuracy < assess(victim, RandomLabels()).accuracy - 0.05
