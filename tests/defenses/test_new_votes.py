"""`lfr_certified` where new nodes vote too."""

import itertools

import numpy as np
import pytest
import torch

from lfr.attacks import PGDInjection, RandomInjection
from lfr.core.graph import Flips, Split, adjacency_of
from lfr.defenses import LFRCertified
from lfr.defenses.certified import ballot
from lfr.defenses.certified.tally import Tally
from lfr.problems.inductive import InductiveInstance
from lfr.robustness import assess
from lfr.robustness.victim import on_whole_edges
from lfr.runtime.resources import CPU
from tests.defenses.test_certified import QUICK, check_against_all_flips, turned_by
from tests.helpers import random_graph
from tests.problems.test_inductive import inductive, victim_of


@pytest.fixture
def victim():
    problem = inductive(random_graph(0, nodes=120, degree=6))
    return victim_of(problem, LFRCertified(weight=1, new_votes=True), QUICK)


@pytest.mark.parametrize("listed", [1024, 2])
@pytest.mark.parametrize("seed", range(10))
def test_the_sort_gives_brute_forces_costs_where_only_the_surer_are_heard(
    seed, listed, monkeypatch
):
    monkeypatch.setattr(ballot, "LISTED", listed)
    rng, nodes = np.random.default_rng(seed), np.arange(9)
    votes, z = rng.integers(3, size=(2, 9, 3))
    sureness = rng.integers(5, size=9)
    adjacency = adjacency_of(np.argwhere(np.triu(rng.random((9, 9)) < 0.5, 1)), 9)
    rows = adjacency.toarray().astype(int)
    true = [turned_by(rows[i], votes * (sureness > sureness[i])[:, None], z[i]) for i in nodes]
    tally = ballot.Ballot(adjacency, votes, sureness, np.ones(9, bool))
    assert (tally.costs(nodes, z) <= true).all()
    if listed >= 9:
        assert tally.costs(nodes, z).tolist() == true
        turnings = [tally.turning(node, z[node], np.full(9, 99)) for node in nodes]
        assert [np.inf if flips is None else len(flips) for flips in turnings] == true


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_flip_acts_on_one_node_and_the_certificate_is_brute_forces_worst_case(seed):
    graph = random_graph(seed, nodes=8, classes=2, features=6, degree=3, density=0.3)
    problem = InductiveInstance(graph, Split(np.arange(2), np.arange(2, 4), np.arange(4, 8)))
    victim = victim_of(problem, LFRCertified(weight=[0.5, 2][seed % 2], new_votes=True), QUICK)
    pairs = [*itertools.combinations(range(8), 2)]
    moved = [(victim.logits(Flips.of([pair])) != victim.logits()).any(1).sum() for pair in pairs]
    assert max(moved) == 1
    # The last are the pairs of two test nodes. Under seed 0 all are equally sure, so none is heard.
    assert any(moved[-6:]) == (seed > 0)
    check_against_all_flips(victim)


def test_its_relaxations_give_the_real_logits(victim):
    flips = Flips.scrambling(victim.problem.graph)
    graph, nodes = flips.apply(victim.problem.graph), victim.problem.split.test
    real = victim.logits(flips)
    assert torch.allclose(on_whole_edges(victim.relaxed(), graph, CPU), real, atol=1e-4)
    edited = Flips(flips.pairs, np.array([*itertools.product(nodes, range(4))]))
    rows = torch.as_tensor(edited.apply(victim.problem.graph).features[nodes].toarray())
    model = victim.near(flips, nodes)
    logits = on_whole_edges(lambda *edges: model(rows, *edges), graph, CPU)
    assert torch.allclose(logits, victim.logits(edited), atol=1e-4)


@pytest.mark.slow
def test_injected_nodes_vote_and_an_attack_makes_use_of_it(victim):
    attack = PGDInjection(nodes=8)
    assert assess(victim, attack).accuracy < assess(victim, RandomInjection(nodes=8)).accuracy
    without = victim_of(victim.problem, LFRCertified(weight=1), QUICK)
    assert assess(without, attack).accuracy == without.problem.score(without.logits())


def test_a_radius_from_a_part_of_the_graph_holds_in_the_whole(victim):
    graph, fit = victim.problem.graph, victim.trained[1]
    fit.channel.propagation.beliefs.lerp_(torch.tensor(1 / 3), 0.9)  # only new nodes are certain
    whole = Tally(graph, fit, 1, new_votes=True).radii(victim.problem.split.test, None)
    for node, radius in zip(victim.problem.split.test, whole, strict=True):
        part = graph.subgraph(np.array([node, *graph.neighbours(node)]))
        assert Tally(part, fit, 1, new_votes=True).radii(np.array([0]), None) <= radius
