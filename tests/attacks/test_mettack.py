from dataclasses import replace

import numpy as np
import pytest
import torch

from lfr.attacks import AttackContext, Mettack, RandomFlips, deeprobust_engine
from lfr.attacks.meta.gradient import MetaGradient
from lfr.attacks.meta.poisoner import initial_weights
from lfr.attacks.meta.search import best_flip
from lfr.attacks.surrogate import Surrogate
from lfr.core.graph import Flips
from lfr.problems.node import NodeInstance
from lfr.runtime.resources import CPU
from lfr.store import Store
from tests.attacks.test_nettack import unnoticeable
from tests.helpers import dense, dense_normalized, random_graph, split_of


def entropy(logits, labels, balanced=False):
    weight = 1 / labels.bincount(minlength=logits.shape[1]).double() if balanced else None
    return torch.nn.functional.cross_entropy(logits, labels, weight)


def autograd_scores(graph, train, pseudo_labels, weights, steps, balanced=False):
    adjacency = dense(graph.adjacency, torch.float64).requires_grad_()
    x, unlabelled = (
        dense(graph.features, torch.float64),
        np.setdiff1d(range(graph.num_nodes), train),
    )
    first, second = (torch.tensor(weight, requires_grad=True) for weight in weights)
    optimizer, total = torch.optim.Adam([first, second], 0.01), 0
    for _ in range(steps):
        a_hat = dense_normalized(adjacency)
        logits = a_hat @ (a_hat @ (x @ first @ second))
        attack_loss = entropy(logits[unlabelled], torch.tensor(pseudo_labels[unlabelled]), balanced)
        total += torch.autograd.grad(attack_loss, adjacency, retain_graph=True)[0]
        optimizer.zero_grad()
        entropy(logits[train], torch.tensor(graph.labels[train]), balanced).backward()
        optimizer.step()
    return total + total.T


def all_scores(factors):
    nodes = torch.arange(len(factors.r), device=factors.r.device)
    return factors.between(nodes, nodes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["compiled", "portable"])
@pytest.mark.parametrize(
    ("classes", "density"), [(2, 0.02), (3, 0.15), (7, 0.9), (11, 0.03), (17, 0.3)]
)
def test_scores_equal_dense_autograd(classes, density, dtype):
    graph = random_graph(0, nodes=90, classes=classes, features=50, isolated=2, density=density)
    train, weights = split_of(graph).train, initial_weights(graph, 0, 0)
    pseudo_labels = np.random.default_rng(0).integers(classes, size=90)
    gradient = MetaGradient(graph, train, pseudo_labels, 11, CPU, dtype)
    for current in (graph, graph.flip(Flips.of([(0, 89), graph.edges[3]]))):
        ours = all_scores(gradient(current.adjacency, *weights, 0.01)).double()
        expected = autograd_scores(current, train, pseudo_labels, weights, 11)
        assert (ours - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["compiled", "portable"])
def test_scores_under_balanced_accuracy_equal_dense_autograd(graph, dtype):
    train, weights = np.array([0, 1, 2, 3, 6, 9, 12]), initial_weights(graph, 0, 0)
    guesses = np.random.default_rng(0).choice(3, 60, p=[0.8, 0.1, 0.1])
    gradient = MetaGradient(graph, train, guesses, 11, CPU, dtype, "balanced_accuracy")
    ours = all_scores(gradient(graph.adjacency, *weights, 0.01)).double()
    expected = autograd_scores(graph, train, guesses, weights, 11, balanced=True)
    assert (ours - expected).abs().max() < 1e-4 * expected.abs().max()


def test_scores_and_flip_equal_deeprobusts(graph):
    context = AttackContext(NodeInstance(graph, split_of(graph)))
    surrogate, weights = Surrogate(context), initial_weights(graph, 0, 0)
    theirs = deeprobust_engine.meta_approx(context, surrogate, 20, 0.01)
    for parameter, value in zip(theirs.weights, weights, strict=True):
        parameter.data = torch.tensor(value, dtype=torch.float32)
    theirs._initialize = lambda: None
    flips = deeprobust_engine.run_meta_approx(theirs, context, 1)
    gradient = MetaGradient(graph, context.split.train, surrogate.predictions, 20, CPU)
    ours = all_scores(gradient(graph.adjacency, *weights, 0.01)).fill_diagonal_(0)
    torch.testing.assert_close(ours, theirs.adj_grad_sum, atol=1e-5, rtol=1e-3)
    first = Mettack(steps=20, rate=0.02).perturb(context).pairs[0]
    assert [first.tolist()] == flips.pairs.tolist()


def assert_pruned_equals_dense(graph, steps, rounds):
    """Under ever stricter rules, so that deletions and low scores get to win too."""
    gradient = MetaGradient(graph, split_of(graph).train, graph.labels, steps, CPU)
    linked, rng = graph.adjacency.toarray() > 0, np.random.default_rng(0)
    deletions = 0
    for number in range(rounds):
        factors = gradient(graph.adjacency, *initial_weights(graph, 0, number), 0.01)
        scores = all_scores(factors).numpy() * np.where(linked, -1, 1)
        allowed = np.triu(rng.random(linked.shape) < np.where(linked, 0.9, 0.05**number), 1)
        allowed |= allowed.T
        insert, delete = allowed & ~linked, allowed & linked
        pair = best_flip(
            factors, graph.edges, lambda u, v, m=insert: m[u, v], lambda u, v, m=delete: m[u, v]
        )
        assert allowed[pair]
        assert scores[pair] == pytest.approx(scores[allowed].max(), rel=1e-5)
        deletions += linked[pair]
    assert 0 < deletions < rounds


@pytest.mark.parametrize(("seed", "nodes", "classes"), [(0, 60, 3), (1, 700, 2), (2, 1100, 11)])
def test_the_pruned_search_picks_what_the_dense_one_picks(seed, nodes, classes):
    assert_pruned_equals_dense(random_graph(seed, nodes, classes, isolated=3), 30, 6)


@pytest.mark.slow
def test_the_pruned_search_on_cora(real):
    assert_pruned_equals_dense(real("cora"), 100, 6)


@pytest.mark.parametrize("attack", [Mettack(steps=5, rate=0.5), RandomFlips(rate=0.9)], ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_flips_are_symmetric_off_the_diagonal_and_on_budget(attack, seed):
    graph = random_graph(seed, nodes=30, degree=1, isolated=1)
    poisoned = graph.flip(attack.perturb(AttackContext(NodeInstance(graph, split_of(graph)), seed)))
    before, after = graph.adjacency.toarray(), poisoned.adjacency.toarray()
    assert (after == after.T).all()
    assert not after.diagonal().any()
    assert set(after.ravel()) == {0, 1}
    assert (before != after).sum() == 2 * int(attack.rate * graph.num_edges)
    assert (poisoned.degrees[graph.degrees > 0] > 0).all()


def test_the_optional_degree_test_holds():
    graph = random_graph(0, nodes=100)
    context = AttackContext(NodeInstance(graph, split_of(graph)))
    for checked in (True, False):
        poisoned = graph.flip(Mettack(steps=5, rate=0.15, degree_test=checked).perturb(context))
        assert unnoticeable(graph.degrees.tolist(), poisoned.degrees.tolist()) == checked


def test_it_resumes_to_the_same_flips(graph, tmp_path):
    context = AttackContext(NodeInstance(graph, split_of(graph)))
    whole = Mettack(steps=10, rate=0.2).perturb(context)
    saving = replace(context, checkpoint=Store(tmp_path).checkpoint("attack", 0))
    part = Mettack(steps=10, rate=0.1).perturb(saving)
    assert len(saving.checkpoint.load()["flips"]) == len(part) < len(whole)
    assert Mettack(steps=10, rate=0.2).perturb(saving).pairs.tolist() == whole.pairs.tolist()
