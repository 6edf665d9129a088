import itertools
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from lfr import api
from lfr.attacks import (
    DICE,
    GRBCD,
    PGD,
    AttackContext,
    Collapse,
    MetaPGD,
    MettackExact,
    Nettack,
    Probe,
    RandomFlips,
    deeprobust_engine,
)
from lfr.attacks.block import project
from lfr.attacks.feature_flips import FeatureFlips
from lfr.attacks.meta import exact
from lfr.attacks.meta.poisoner import initial_weights
from lfr.attacks.surrogate import Surrogate
from lfr.core.errors import InputError
from lfr.core.graph import Flips
from lfr.defenses import SVD, Defense, LFRRobust, NoDefense
from lfr.defenses.tuning import candidates
from lfr.models import GCN, RUNG
from lfr.models.layers import Features
from lfr.models.propagation import PrunedPropagation
from lfr.models.reweighting import holding_reweighting
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim, assess
from lfr.runtime.progress import Checkpoint
from lfr.runtime.resources import CPU
from lfr.training import Task
from lfr.training.unrolled import unrolled
from tests.attacks.test_mettack import entropy
from tests.helpers import TINY, dense, dense_normalized, random_graph, run, split_of, task_of
from tests.robustness.models import small_data
from tests.robustness.test_assessment import PrunesInFit, victim_of


def by_autograd(graph, train, weights, steps, balanced):
    a = dense(graph.adjacency, torch.float64).requires_grad_()
    rows = dense_normalized(a) @ dense_normalized(a) @ dense(graph.features, torch.float64)
    labels, w = torch.tensor(graph.labels), [torch.tensor(w).requires_grad_() for w in weights]
    speeds = [0, 0]
    for _ in range(steps):
        loss = entropy((rows @ w[0] @ w[1])[train], labels[train], balanced)
        gradients = torch.autograd.grad(loss, w, create_graph=True)
        speeds = [0.9 * v + g for v, g in zip(speeds, gradients, strict=True)]
        w = [weight - 0.1 * v for weight, v in zip(w, speeds, strict=True)]
    rest = np.setdiff1d(np.arange(graph.num_nodes), train)
    loss = entropy((rows @ w[0] @ w[1])[rest], labels[rest], balanced)
    (gradient,) = torch.autograd.grad(loss, a)
    return (gradient + gradient.T).numpy()


@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 3), (2, 19), (3, 4)])
def test_the_exact_meta_gradient_and_its_best_flip_equal_autograds(seed, classes, monkeypatch):
    monkeypatch.setattr(exact, "SCORES_AT_ONCE", 700)
    graph = random_graph(seed, nodes=90, isolated=2, classes=classes)
    train, weights = np.arange(3, 12), initial_weights(graph, seed, 0)
    metric = "balanced_accuracy" if classes == 4 else "accuracy"
    expected = by_autograd(graph, train, weights, 30, classes == 4)
    compute = exact.ExactGradient(graph, train, graph.labels, 30, 0.1, metric)
    gradient = compute(graph.adjacency, *weights)
    seen = np.zeros_like(expected, bool)
    for rows, columns, scores in gradient.blocks():
        np.testing.assert_allclose(scores, expected[np.ix_(rows, columns)], atol=2e-5, rtol=1e-3)
        seen[np.ix_(rows, columns)] = True
    assert (seen | seen.T).all()
    linked = graph.adjacency.toarray() > 0
    for inserting in (1, 0.01, 0):
        allowed = np.triu(
            np.random.default_rng(seed).random(linked.shape) < np.where(linked, 1, inserting), 1
        )
        allowed |= allowed.T
        tests = (lambda u, v, m=allowed & kind: m[u, v] for kind in (~linked, linked))
        pair = exact.best_flip(gradient, graph.adjacency, *tests)
        scores = np.where(allowed, expected * np.where(linked, -1, 1), -np.inf)
        assert scores[pair] == pytest.approx(scores.max(), rel=1e-3)


def test_the_exact_mettack_picks_deeprobusts_flips(graph):
    context, draws = AttackContext(NodeInstance(graph, split_of(graph))), itertools.count()
    theirs = deeprobust_engine.meta_approx(context, Surrogate(context), 100, 0.1, exact=True)

    def initialize():
        weights = initial_weights(graph, 0, next(draws))
        theirs.weights = [torch.tensor(w, dtype=torch.float32) for w in weights]
        theirs.w_velocities = [torch.zeros_like(w) for w in theirs.weights]

    theirs._initialize = initialize
    ours = MettackExact(rate=0.04).perturb(context)
    assert len(ours) >= 5
    found = deeprobust_engine.run_meta_approx(theirs, context, len(ours))
    assert sorted(ours.pairs.tolist()) == found.pairs.tolist()


@pytest.mark.parametrize("seed", range(4))
def test_the_projection_is_the_nearest_point_within_the_budget(seed):
    values = np.random.default_rng(seed).normal(0.4, 0.8, 12)
    within = {"type": "ineq", "fun": lambda p: 2 * seed + 1 - p.sum()}
    best = minimize(
        lambda p: ((p - values) ** 2).sum(),
        0 * values,
        bounds=[(0, 1)] * 12,
        constraints=within,
        tol=1e-12,
    )
    np.testing.assert_allclose(project(values, 2 * seed + 1), best.x, atol=1e-4)


@pytest.fixture(scope="module")
def larger():
    return random_graph(0, nodes=200, density=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "attack",
    [
        PGD(epochs=20, block_size=2000, mode="evasion"),
        GRBCD(epochs=20, block_size=2000, mode="evasion"),
        Probe(stages=4, queries=20),
        MetaPGD(epochs=20, block_size=2000),
    ],
    ids=lambda attack: type(attack).__name__,
)
def test_each_attack_beats_dice_and_random_flips(attack):
    # Meta-PGD amplifies a processor's rounding: its lead on one such graph moves by several points.
    leads, mode = [], attack.mode
    for seed in range(3):
        graph = random_graph(seed, nodes=200, density=0.05)
        victim = victim_of(graph, NoDefense(), GCN(hidden=32, epochs=40))
        blind = min(assess(victim, other(mode=mode)).accuracy for other in (DICE, RandomFlips))
        leads.append(blind - assess(victim, attack).accuracy)
    assert np.mean(leads) > 0.1


class SeesOneHalf(Defense):
    """It keeps the edges whose ends sum to an even number, or else those that sum to an odd one."""

    parity: int | Literal["auto"] = "auto"
    grid: ClassVar = {"parity": (0, 1)}

    def edge_filter(self, task):
        return lambda u, v: (u + v) % 2 == self.parity

    def propagation(self, task):
        kept = [self.edge_filter(task)(*graph.edges.T) for graph in task.graphs]
        return PrunedPropagation(task.graphs, kept, task.device, task.backbone.self_loops)


@pytest.mark.slow
def test_tuning_is_no_way_out_of_meta_pgd(larger):
    backbone, attack = GCN(hidden=32, epochs=40), MetaPGD(rate=0.2, epochs=20, block_size=2000)
    victim = victim_of(larger, SeesOneHalf(), backbone)
    aimed_at_one = assess(victim_of(larger, victim.defenses()[0], backbone), attack)
    fled = victim.refit(aimed_at_one.attacked.flips[0])
    assert victim.problem.score(fled.logits) > aimed_at_one.accuracy + 0.1
    assert assess(victim, attack).accuracy < victim.problem.score(fled.logits) - 0.05


def test_meta_pgd_does_not_train_the_chosen_candidate_again(graph, monkeypatch):
    trained, fit = [], SeesOneHalf.fit

    def noted(self, task):
        trained.append(self)
        return fit(self, task)

    monkeypatch.setattr(SeesOneHalf, "fit", noted)
    victim = victim_of(graph, SeesOneHalf())
    chosen = victim.defenses()[0]
    trained.clear()
    victim.unrolled(graph.edge_index(), torch.ones(2 * graph.num_edges), 1, 0)
    assert trained == [other for other in candidates(SeesOneHalf()) if other != chosen]


def test_probing_adapts_to_a_defense_without_a_gradient(larger):
    victim = victim_of(larger, PrunesInFit(), GCN(hidden=8, epochs=40))
    blind = assess(victim, PGD(epochs=20, block_size=2000, mode="evasion", adaptive=False))
    assert assess(victim, Probe(stages=4, queries=20)).accuracy < blind.accuracy - 0.03


def test_dice_deletes_within_classes_and_adds_across(larger):
    pairs = DICE(rate=0.3).perturb(AttackContext(NodeInstance(larger, split_of(larger)))).pairs
    deleted = larger.has_edges(pairs)
    assert len(pairs) == int(0.3 * larger.num_edges)
    assert (deleted == np.equal(*larger.labels[pairs.T])).all()
    assert 0.35 < deleted.mean() < 0.65


class Interrupting(Checkpoint):
    def __init__(self):
        super().__init__(0)
        self.state = None

    def load(self):
        return self.state

    def save(self, state):
        self.state = state
        if state["epoch"] == 8:
            raise KeyboardInterrupt


def test_pgd_resumes_to_the_same_flips(graph):
    victim, attack = victim_of(graph, NoDefense()), PGD(epochs=12, block_size=300)
    checkpoint = Interrupting()
    with pytest.raises(KeyboardInterrupt):
        assess(victim, attack, checkpoint=checkpoint)
    resumed, whole = (
        assess(victim, attack, checkpoint=c).attacked.flips[0] for c in (checkpoint, None)
    )
    assert resumed.pairs.tolist() == whole.pairs.tolist()


def test_unrolled_training_is_the_loop_without_dropout(graph, monkeypatch):
    monkeypatch.setattr("lfr.training.unrolled.EPSILON", 1e-8)
    task = task_of(graph, GCN(hidden=8, epochs=6, dropout=0))
    task = replace(task, protocol=task.protocol.model_copy(update={"scored": "last"}))
    logits = unrolled(task, task.network(), Features(graph.features, 1, CPU), task.propagation(), 6)
    torch.testing.assert_close(
        logits.detach(), NoDefense().fit(task).logits[0], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("backbone", "defense"),
    [(RUNG(epochs=5), NoDefense()), (GCN(epochs=5), LFRRobust(strictness=2))],
)
def test_reweighting_is_attacked_both_ways(graph, backbone, defense):
    relaxed, edges, gradients = (
        victim_of(graph, defense, backbone).relaxed(),
        graph.edge_index(),
        [],
    )
    for held in (False, True):
        weights = torch.ones(edges.shape[1], requires_grad=True)
        with holding_reweighting(held):
            gradients += torch.autograd.grad(relaxed(edges, weights)[:, 0].sum(), weights)
    assert not torch.allclose(*gradients)


def test_a_few_flips_collapse_svd_on_cora(real):
    graph = real("cora", largest_component=True)
    task = Task.of([graph], split := split_of(graph), GCN(hidden=16, epochs=50))
    victim = DefendedVictim(NodeInstance(graph, split), SVD(rank=50), task)
    assert (
        assess(victim, Collapse(rate=0.02)).accuracy
        < 0.4
        < 0.7
        < victim.problem.score(victim.logits())
    )


def test_nettack_takes_the_best_of_all_edge_and_feature_flips():
    graph = random_graph(0, density=0.3, isolated=8)
    # With insertions only at even nodes, features get to win at the odd ones.
    context, size = (
        AttackContext(NodeInstance(graph, split_of(graph)), evaded=lambda u, v: u % 2 == 0),
        graph.num_nodes,
    )
    surrogate = Surrogate(context)
    weights = torch.tensor(surrogate.first @ surrogate.second)
    allowed = FeatureFlips(graph, weights.numpy())
    attacker, kinds = Nettack(features=True, degree_test=False).attacker(context), set()

    def margin(flips, node):
        attacked = graph.flip(flips)
        a_hat = dense_normalized(dense(attacked.adjacency))
        logits = (a_hat @ a_hat @ dense(attacked.features) @ weights)[node].numpy()
        return logits[graph.labels[node]] - np.delete(logits, graph.labels[node]).max()

    for node in range(0, size, 5):
        near = graph.neighbours(node)
        others = [other for other in near if min(graph.degrees[[node, other]]) > 1]
        others += sorted({*range(size)} - {node, *near}) if node % 2 == 0 else []
        options = [Flips.of([(node, other)]) for other in others]
        options += [Flips([], [(node, f)]) for f in np.flatnonzero(allowed.unnoticed(node))]
        chosen = attacker(node)
        assert margin(chosen, node) == pytest.approx(
            min(margin(o, node) for o in options), abs=1e-4
        )
        kinds.add(len(chosen.features))
    assert kinds == {0, 1}


def test_feature_flips_reach_the_victim_the_files_and_the_api(tmp_path, monkeypatch):
    monkeypatch.setattr(
        FeatureFlips, "best", lambda self, graph, node, allowed: (allowed.argmax(), -np.inf)
    )
    outcome = run(
        tmp_path / "out",
        *TINY,
        "attack=nettack_one",
        "attack.features=true",
        "export=true",
        "stack=2",
    )
    assert outcome.results.flips.tolist() == [4]
    assert (outcome.out / "cells" / outcome.results.key[0] / "flips.csv").read_text().count(
        "feature"
    ) == 4
    data = small_data()
    poisoned = api.attack(data, Nettack(features=True, budget=2), target=70)
    assert (poisoned.x != data.x).nonzero()[:, 0].tolist() == [70, 70]
    data.x = data.x * 2
    with pytest.raises(InputError, match="features of 0 and 1"):
        api.attack(data, Nettack(features=True), target=70)
