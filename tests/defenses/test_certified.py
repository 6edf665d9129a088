import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from scipy.optimize import linprog
from scipy.stats import binomtest

from lfr import api
from lfr.attacks import PGD, FeaturePGD, Nettack, Optimal, RandomFlips, RandomInjection
from lfr.attacks.base import GlobalAttack
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, Split, adjacency_of
from lfr.defenses import Defense, LFRCertified, NoDefense, Smoothed, TaughtFeatures
from lfr.defenses.certified import ballot, smoothing
from lfr.defenses.tuning import candidates
from lfr.models import APPNP, GCN, MLP
from lfr.problems.inductive import InductiveInstance
from lfr.problems.node import NodeInstance
from lfr.robustness import assess
from lfr.threats.certificate import Certificate
from tests.helpers import TINY, every, random_graph, run, split_of
from tests.problems.test_inductive import inductive, victim_of

QUICK = GCN(hidden=8, epochs=15, lr=0.05)


def turned_by(row, votes, own):
    """The fewest toggles of a row of the adjacency that change its argmax, by trying them all."""
    rows = np.array([*itertools.product((0, 1), repeat=len(row))])
    changed = (own + rows @ votes).argmax(1) != (own + row @ votes).argmax()
    return (rows != row).sum(1)[changed].astype(float).min(initial=np.inf)


@pytest.mark.parametrize("listed", [1024, 2])
@pytest.mark.parametrize("seed", range(20))
def test_the_sort_gives_brute_forces_costs_with_ties_and_isolated_nodes(seed, listed, monkeypatch):
    monkeypatch.setattr(ballot, "LISTED", listed)
    rng, old, new = np.random.default_rng(seed), 8, np.arange(8, 14)
    votes = np.pad(rng.integers(3, size=(old, 3)), [(0, 6), (0, 0)])  # so small that many tie
    linked = rng.random((6, old)) < np.linspace(0, 0.8, 6)[:, None]
    adjacency = adjacency_of(np.argwhere(linked) + np.array([old, 0]), 14)
    own = rng.integers(5, size=(6, 3))
    tally = ballot.Ballot(adjacency, votes, 1 * (np.arange(14) < old), np.ones(14, bool))
    true = np.array([turned_by(*pair) for pair in zip(linked, [votes[:old]] * 6, own, strict=True)])
    costs = tally.costs(new, own)
    assert (costs <= true).all()
    if listed >= old:
        assert np.array_equal(costs, true)
        found = [tally.turning(node, own[node - old], np.full(14, 99)) for node in new]
        assert [np.inf if flips is None else len(flips) for flips in found] == true.tolist()


def check_against_all_flips(victim):
    problem, size = victim.problem, victim.problem.graph.num_nodes
    pairs = [*itertools.combinations(range(size), 2)]
    sets = [Flips.of(own) for count in range(3) for own in itertools.combinations(pairs, count)]
    figures = np.array([problem.score(victim.logits(flips)) for flips in sets])
    for budget, share in itertools.product((1, 2), (None, 0.5)):
        result = assess(victim, Optimal(rate=budget / problem.exposed_edges, local_budget=share))
        room = size if share is None else problem.graph.degrees // 2
        allowed = [
            len(flips) <= budget
            and (np.bincount(flips.pairs.ravel(), minlength=size) <= room).all()
            for flips in sets
        ]
        assert result.certified <= figures[allowed].min() + 1e-9 <= result.accuracy + 2e-9
        if share is None and problem.metric == "accuracy":
            assert result.certified == pytest.approx(figures[allowed].min()) == result.accuracy


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_flips_get_under_the_certificate_and_without_local_budgets_some_meet_it(seed):
    graph = random_graph(
        seed, nodes=9, classes=2, features=6, degree=3, isolated=seed % 2, density=0.3
    )
    metric = "balanced_accuracy" if seed == 5 else "accuracy"
    problem = InductiveInstance(
        graph, Split(np.arange(2), np.arange(2, 4), np.arange(6, 9)), metric
    )
    victim = victim_of(problem, LFRCertified(weight=[0.25, 0.5, 2][seed % 3]), QUICK)
    check_against_all_flips(victim)


def test_on_inductive_cora_it_is_accurate_and_proved_at_any_rate(new_cora):
    victim = new_cora(LFRCertified(weight=0.5))
    result = assess(victim, Optimal(rate=1, local_budget=0.5))
    assert victim.problem.score(victim.logits()) > 0.77
    assert 0.7 < result.certified <= result.accuracy < result.certified + 0.02
    floor = assess(new_cora(TaughtFeatures()), RandomFlips(rate=1, mode="evasion"))
    assert floor.accuracy == pytest.approx(floor.certified)
    assert floor.accuracy > 0.7


def test_auto_takes_the_best_mean_of_the_clean_and_the_certified_validation_accuracy():
    problem = inductive(random_graph(1, nodes=240, density=0.06))
    nodes = np.setdiff1d(np.arange(240), problem.split.test)
    train, val = (np.searchsorted(nodes, part) for part in (problem.split.train, problem.split.val))
    means = []
    for candidate in candidates(LFRCertified()):
        victim = victim_of(problem, candidate, QUICK)
        on_validation = InductiveInstance(problem.graph.subgraph(nodes), Split(train, val[:0], val))
        other = victim_of(on_validation, candidate, QUICK)
        other.trained = victim.trained
        proved = assess(other, Optimal(rate=1, local_budget=0.5)).certified
        means.append((on_validation.score(other.logits()) + proved) / 2)
    assert len(set(np.round(means, 6))) > 1
    chosen = victim_of(problem, LFRCertified(), QUICK).trained[0]
    assert chosen == candidates(LFRCertified())[np.argmax(np.round(means, 6))]


@pytest.mark.parametrize("name", ["mlp", "gat", "graph_unet", "tagcn"])
def test_any_backbone_teaches_and_real_features_of_any_scale_are_learned(name):
    graph, rng = random_graph(0, nodes=240), np.random.default_rng(0)
    x = (rng.normal(size=(240, 6)) + 2 * np.eye(6)[graph.labels] + 3) * [1, 0.3, 2, 1, 1, 1]
    problem = inductive(replace(graph, features=sp.csr_array(x.astype("f4"))))
    victim = victim_of(
        problem, LFRCertified(), every("backbone", hidden=16, epochs=40, lr=0.03)[name]
    )
    assert problem.score(victim.logits()) > 0.75


def test_where_neighbours_differ_the_teacher_is_not_low_passed():
    graph, rng = random_graph(0, nodes=240, classes=2), np.random.default_rng(0)
    pairs = np.unique(rng.integers(120, size=(900, 2)), axis=0) * 2 + np.array([0, 1])
    problem = inductive(replace(graph, adjacency=adjacency_of(pairs, 240)))
    teacher = MLP(hidden=16, epochs=60)
    alone = problem.score(victim_of(problem, NoDefense(), teacher).logits())
    assert problem.score(victim_of(problem, LFRCertified(), teacher).logits()) > alone - 0.05


class Scrambles(GlobalAttack):
    """Its flips reach the training graph."""

    def perturb(self, context):
        return Flips.scrambling(context.graph)


def test_under_any_other_threat_it_says_why_it_has_no_certificate():
    problem = inductive(random_graph(0, nodes=120))
    victim = victim_of(problem, LFRCertified(weight=1), QUICK)
    for attack, reason in [
        (Scrambles(), "poisoning"),
        (FeaturePGD(epochs=3), "features"),
        (Nettack(mode="evasion", features=True, targets=2), "features"),
        (RandomInjection(nodes=2), "injected"),
    ]:
        result = assess(victim, attack)
        assert result.certified is None
        assert reason in result.bound.statement
    targeted = assess(victim, Nettack(mode="evasion", targets=8))
    radii = victim.proof().radii(np.array(targeted.attacked.targets))
    assert 0 < targeted.certified <= min(targeted.accuracy, (radii >= 1).mean())
    by_f1 = victim_of(replace(problem, metric="f1"), LFRCertified(weight=1), QUICK)
    assert "not f1" in assess(by_f1, RandomFlips(mode="evasion")).bound.statement
    with pytest.raises(Skipped, match="problem=inductive"):
        victim_of(NodeInstance(problem.graph, problem.split), LFRCertified()).logits()


class Boasts(Defense):
    """A plug-in whose certificate is false."""

    radius: float = 1000
    separable: bool = False

    def certificate(self):
        return Certificate(
            "flips", lambda task, fit, nodes, local: 0 * nodes + self.radius, self.separable
        )


def test_an_attack_that_gets_under_a_certificate_fails_the_cell(tmp_path, graph):
    problem, attack = (
        NodeInstance(graph, split_of(graph)),
        PGD(mode="evasion", epochs=8, block_size=500),
    )
    with pytest.raises(InputError, match="certificate is wrong"):
        assess(victim_of(problem, Boasts(radius=1, separable=True)), attack)
    assert assess(victim_of(problem, Boasts(radius=0)), attack).certified == 0
    command = "attack=pgd", "attack.mode=evasion", f"defense._target_={__name__}.Boasts"
    outcome = run(tmp_path / "out", *TINY, *command, "attack.rate=0.3")
    assert outcome.status == 1
    assert "certificate is wrong" in outcome.results.reason[0]


@pytest.mark.slow
def test_a_sweep_shows_the_bound_the_optimal_attack_and_each_predictions_radius(tmp_path):
    command = "problem=inductive", "defense=lfr_certified", "defense.weight=1", "attack=suite"
    outcome = run(
        tmp_path / "out", *TINY, *command, "attack.effort=0.05", "attack.rate=0.1", "export=true"
    )
    (row,) = api.results(outcome.out).itertuples()
    assert row.certified == pytest.approx(row.accuracy)
    predictions = pd.read_csv(outcome.out / "cells" / row.key / "predictions.csv")
    by_part = predictions.groupby("split").survives
    assert by_part.min()["train"] == np.inf > by_part.max()["test"] >= by_part.min()["test"] >= 0


def test_smoothing_gives_the_published_radii():
    (bound,) = smoothing.lower_bound(np.array([100_000]), 100_000, 0.01)

    def most(changes):
        return max(
            r for r in range(40) if bound > smoothing.least_probability(0.01, 0.6, *changes(r))
        )

    assert (most(lambda r: (r, 0)), most(lambda r: (0, r))) == (6, 18)
    assert smoothing.radii_for(np.array([bound, 0.6, 0.5]), 0.01, 0.6).tolist() == [6, 0, -1]
    exact = binomtest(870, 1000, alternative="greater").proportion_ci(0.99).low
    assert smoothing.lower_bound(np.array([870, 0]), 1000, 0.01) == pytest.approx([exact, 0])


@pytest.mark.parametrize(("insertions", "deletions"), [(1, 0), (0, 3), (2, 2), (3, 1)])
def test_the_least_probability_is_that_of_the_worst_classifier(insertions, deletions):
    """A linear program over every outcome of the changed pairs."""
    clean = np.repeat([0, 1], [insertions, deletions])
    samples = np.array([*itertools.product((0, 1), repeat=len(clean))])
    p, q = (
        np.where(samples, np.where(own, 0.6, 0.05), np.where(own, 0.4, 0.95)).prod(1)
        for own in (clean, 1 - clean)
    )
    most = -linprog(-p, [q], [0.5], bounds=(0, 1)).fun
    assert smoothing.least_probability(0.05, 0.4, insertions, deletions) == pytest.approx(most)


def test_the_noise_has_its_stated_chances(graph):
    defense, rng = Smoothed(add=0.05, delete=0.3), np.random.default_rng(0)
    mean = sum(defense.noisy(graph, rng).toarray() for _ in range(300)) / 300
    linked = graph.adjacency.toarray() > 0
    assert mean[linked].mean() == pytest.approx(0.7, abs=0.01)
    assert mean[~linked & ~np.eye(60, dtype=bool)].mean() == pytest.approx(0.05, abs=0.002)
    assert not mean.diagonal().any()


def test_an_abstention_counts_as_wrong_and_the_bound_states_its_confidence():
    problem = inductive(random_graph(0, nodes=150, density=0.3))
    victim = victim_of(
        problem,
        Smoothed(add=0.03, delete=0.5, votes=12, samples=400),
        APPNP(steps=2, teleport=0.15, epochs=40, lr=0.03),
    )
    logits = victim.logits()[problem.split.test]
    abstains = (logits.argmax(1) == 3).numpy()
    guessed = logits[:, :3].argmax(1).numpy() == problem.labels()
    assert (abstains & guessed).any()
    assert problem.score(victim.logits()) == pytest.approx((guessed & ~abstains).mean())
    result = assess(victim, RandomFlips(rate=1 / problem.exposed_edges, mode="evasion"))
    assert 0 < result.certified < problem.score(victim.logits())
    assert result.bound.confidence == 0.99
    assert torch.equal(victim.logits(), victim.logits())
    attack = PGD(rate=1, mode="evasion", epochs=12, block_size=2000)
    assert (
        assess(victim, attack).accuracy
        < assess(victim, RandomFlips(rate=1, mode="evasion")).accuracy
    )
