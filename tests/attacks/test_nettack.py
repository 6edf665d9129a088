import math

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from lfr.attacks import AttackContext, Nettack
from lfr.attacks.nettack import FlipScorer, greedy_flips
from lfr.attacks.targets import choose_targets, homophilous, margins
from lfr.data.cleaning import clean
from lfr.problems.node import NodeInstance
from tests.helpers import dense, dense_normalized, random_graph, split_of


def unnoticeable(before, after):
    def likelihood(degrees):
        degrees = [degree for degree in degrees if degree >= 2]
        n, total = len(degrees), sum(map(math.log, degrees))
        alpha = 1 + n / (total - n * math.log(1.5))
        return n * math.log(alpha) + n * alpha * math.log(2) - (alpha + 1) * total

    return 2 * (likelihood(before) + likelihood(after) - likelihood(before + after)) < 0.004


def brute_force(graph, z, target, budget, degree_test):
    """Flip every pair in a dense matrix and recompute everything."""
    current, label, chosen = dense(graph.adjacency, torch.float64), graph.labels[target], []
    for _ in range(budget):
        options = []
        for partner in set(range(graph.num_nodes)) - {target, *chosen}:
            trial = current.clone()
            trial[target, partner] = trial[partner, target] = 1 - trial[target, partner]
            degrees = trial.sum(1).tolist()
            if min(degrees[target], degrees[partner]) == 0:
                continue
            if degree_test and not unnoticeable(graph.degrees.tolist(), degrees):
                continue
            a_hat = dense_normalized(trial)
            logits = (a_hat[target] @ a_hat).numpy() @ z
            options.append((logits[label] - np.delete(logits, label).max(), partner, trial))
        if not options:
            break
        _, partner, current = min(options, key=lambda option: option[:2])
        chosen.append(partner)
    return [sorted((target, partner)) for partner in chosen]


@pytest.mark.parametrize("degree_test", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_choices_equal_brute_force_with_isolated_nodes(seed, degree_test):
    graph = random_graph(seed, isolated=3, degree=2)
    z = np.random.default_rng(seed).normal(size=(60, 3)) + 2 * np.eye(3)[graph.labels]
    for target in (0, 17, int(graph.degrees.argmax()), 59):
        flips = greedy_flips(graph, FlipScorer(graph, z), target, 5, degree_test=degree_test)
        assert flips.pairs.tolist() == brute_force(graph, z, target, 5, degree_test)


def test_every_candidates_logits_are_exact_after_earlier_flips():
    graph, z = random_graph(4, isolated=2), np.random.default_rng(0).normal(size=(60, 3))
    current, flipped = dense(graph.adjacency, torch.float64), np.zeros(60)
    for partner in (graph.neighbours(5)[0], 59):
        flipped[partner] = 1 - 2 * current[5, partner]
        current[5, partner] = current[partner, 5] = 1 - current[5, partner]
    logits = FlipScorer(graph, z).logits(5, flipped)
    for partner in set(range(60)) - {5}:
        trial = current.clone()
        trial[5, partner] = trial[partner, 5] = 1 - trial[5, partner]
        a_hat = dense_normalized(trial).numpy()
        np.testing.assert_allclose(logits[:, partner], (a_hat @ a_hat @ z)[5], atol=1e-12)


@pytest.mark.slow
def test_the_same_flips_as_deeprobust():
    graph = random_graph(2, nodes=150)
    context = AttackContext(NodeInstance(graph, split_of(graph)))
    ours, theirs = (Nettack(budget=3, engine=e).attacker(context) for e in ("native", "deeprobust"))
    for target in range(0, 150, 19):
        assert ours(target).pairs.tolist() == theirs(target).pairs.tolist()


def test_the_budget_is_one_or_the_degree():
    graph = random_graph(3, isolated=1)
    context = AttackContext(NodeInstance(graph, split_of(graph)))
    one, multi = (Nettack(budget=b, degree_test=False).attacker(context) for b in (1, "degree"))
    for target in (0, 30, 59):
        assert (len(one(target)), len(multi(target))) == (1, max(1, graph.degrees[target]))
        assert (multi(target).pairs == target).any(1).all()


def test_it_stops_when_no_flip_is_allowed():
    pair = clean(sp.coo_array([[0, 1], [1, 0]]), None, np.arange(2), source="test")
    assert len(greedy_flips(pair, FlipScorer(pair, np.eye(2)), 0, 3)) == 0


def test_targets_are_the_surest_the_least_sure_and_a_random_half():
    margin = np.linspace(-0.5, 1, 151)
    targets = choose_targets(np.arange(151), margin, 40, seed=0)
    assert len(set(targets)) == 40
    assert set(targets[:20]) == {*range(141, 151), *range(51, 61)}
    assert (margin[targets] > 0).all()
    assert set(targets) != set(choose_targets(np.arange(151), margin, 40, seed=1))
    assert set(choose_targets(np.arange(55), margin[:55], 40, seed=0)) == {51, 52, 53, 54}


def test_margins_and_the_homophilous_pool(graph):
    logits = torch.tensor([[0.5, 0.3, 0.2]] * 2).log()
    np.testing.assert_allclose(margins(logits, np.array([0, 2])), [0.2, -0.3], atol=1e-6)
    foreign = [(graph.labels[graph.neighbours(n)] != graph.labels[n]).mean() for n in range(60)]
    assert homophilous(graph).tolist() == [share < 0.5 for share in foreign]
