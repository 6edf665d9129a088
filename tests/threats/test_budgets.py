"""Every attack under random threat models, counted again on dense matrices."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.optimize import minimize

from lfr.attacks import PGD, Attack, FeatureAttack, InjectionAttack
from lfr.attacks.block import Block, project
from lfr.attacks.local_block import less_prices
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, Split
from lfr.defenses import Jaccard, LFRCertified, NoDefense
from lfr.models import GCN
from lfr.problems.node import NodeInstance
from lfr.robustness import assess
from lfr.robustness.assessment import find_flips
from lfr.robustness.suite import Suite
from lfr.threats import FeatureChange, Injection
from lfr.threats.local import affordable, local_budgets
from tests.helpers import TINY, every, random_graph, run, split_of
from tests.problems.test_graphs import THIRDS, instance_of, small_graphs
from tests.problems.test_inductive import inductive, victim_of

QUICK = {"epochs": 6, "steps": 3, "block_size": 400, "stages": 3, "queries": 4, "targets": 3}
QUICK |= {"calls": 30, "start": "none"}
ATTACKS = [name for name, one in every("attack").items() if isinstance(one, Attack)]


def mixed(graph, rng):
    """With binary, real, positive and constant columns."""
    x = graph.features.toarray()
    x[:, :6] += rng.normal(size=(len(x), 6))
    x[:, 6], x[:, 7] = rng.uniform(3, 5, len(x)), 0
    return replace(graph, features=sp.csr_array(x))


def check_features(before, after, attack, test):
    binary = np.isin(before, (0, 1)).all(0) & before.any(0)
    editable = {"test": test, "all": range(len(before))}.get(attack.editable, [3, 4, 40])
    assert {*np.flatnonzero((before != after).any(1))} <= {*editable}
    assert np.isin(after[:, binary], (0, 1)).all()
    assert (before != after)[:, binary].sum() <= attack.rate * before[editable][:, binary].sum()
    assert (abs(after - before) <= attack.rate * before.std(0) + 1e-5)[:, ~binary].all()


def check_injection(before, after, changed, attack, test):
    size, binary = len(before), np.isin(before, (0, 1)).all(0)
    assert len(after) - size == attack.nodes
    assert np.array_equal(after[:size], before)
    assert not changed[:size, :size].any()
    assert {*np.flatnonzero(changed[size:].any(0))} <= {*test}
    assert changed[size:].sum(1).max() <= attack.edges
    assert np.isin(after[size:, binary], (0, 1)).all()
    most = before[:, binary].sum(1).max() if attack.ones == "real" else attack.ones
    assert after[size:, binary].sum(1).max() <= most


@pytest.mark.slow
@pytest.mark.parametrize("name", ATTACKS)
def test_no_attack_breaks_a_budget(name):
    ran = changes = 0
    for seed in range(4):
        rng = np.random.default_rng([seed, len(name)])
        graph = random_graph(seed, nodes=70, degree=rng.integers(3, 8), isolated=seed % 2)
        graph = mixed(graph, rng) if seed >= 2 else graph
        problem = inductive(graph) if seed % 2 else NodeInstance(graph, split_of(graph))
        settings = {
            "rate": rng.choice([0.05, 0.3, 1.0]).item(),
            "local_budget": rng.choice([0.3, 0.5, 1.0]).item(),
            "mode": rng.choice(["evasion", "poisoning"]).item(),
            "editable": ["test", "all", [3, 4, 40], "test"][seed],
            "nodes": rng.integers(1, 9).item(),
            "edges": rng.integers(1, 30).item(),
            "ones": ["real", 2][seed % 2],
        }
        if name.startswith("label"):
            settings["mode"] = "poisoning"
        elif seed % 2:  # flips at new nodes poison nothing
            settings["mode"] = "evasion"
        if name == "cut_hubs":  # a plug-in that knows no local budgets
            del settings["local_budget"]
        attack = every("attack", **QUICK, **settings)[name]
        defense = Jaccard(threshold=0.05) if seed % 3 else NoDefense()
        if name == "optimal":
            defense = LFRCertified(weight=1)
        try:
            result = assess(
                victim_of(problem, defense, GCN(hidden=8, epochs=15)), attack, seed=seed
            )
        except Skipped:
            continue
        ran, test, a = ran + 1, problem.split.test, graph.adjacency.toarray()
        for made, target in itertools.zip_longest(result.attacked.flips, result.attacked.targets):
            other, changes = made.apply(graph), changes + len(made)
            before, after = graph.features.toarray(), other.features.toarray()
            changed = other.adjacency.toarray() != np.pad(a, (0, len(after) - len(a)))
            assert np.array_equal(changed, changed.T)
            assert ((after >= before.min(0)) & (after <= before.max(0))).all()
            if isinstance(attack, FeatureAttack):
                assert not changed.any()
                check_features(before, after, attack, test)
                continue
            if "local_budget" in settings:
                assert (changed.sum(1)[: len(a)] <= settings["local_budget"] * a.sum(1)).all()
            if isinstance(attack, InjectionAttack):
                check_injection(before, after, changed, attack, test)
                continue
            assert np.array_equal(before, after)
            allowed = settings["rate"] * a.sum() / 2
            if target is not None:
                allowed = 1 if name == "nettack_one" else max(1, a[target].sum())
            elif name == "nettack_joint":
                allowed = len(test)
            elif seed % 2:
                allowed = round(
                    settings["rate"] * (a[test].sum() - a[np.ix_(test, test)].sum() / 2)
                )
            assert changed.sum() / 2 <= allowed + 1e-9
    assert "collapse" in name or (ran >= 2 and (changes or name == "none"))


def test_a_collection_keeps_local_budgets_too():
    victim = victim_of(instance_of(small_graphs(), THIRDS, 0))
    for name in ("random", "pgd", "grbcd"):
        attack = every("attack", **QUICK, rate=0.5, local_budget=0.5, mode="evasion")[name]
        (flips,) = find_flips(victim, attack).flips
        made = np.bincount(flips.pairs.ravel(), minlength=victim.problem.graph.num_nodes)
        assert made.any()
        assert (2 * made <= victim.problem.graph.degrees).all()


def test_a_plug_in_that_breaks_a_local_budget_fails(graph):
    attack = every("attack", rate=0.5, local_budget=0.2)["cut_hubs"]
    with pytest.raises(InputError, match=r"flips at node \d+, over its local budget"):
        find_flips(victim_of(NodeInstance(graph, split_of(graph))), attack)


CHEATS = {
    "not `editable`": lambda x, test: FeatureChange(np.array([[0, 9]]), 1 - x[0, [9]]),
    "column does not have": lambda x, test: FeatureChange(
        np.array([[test[0], 9]]), np.array([0.5])
    ),
    "over its budget": lambda x, test: FeatureChange.of_rows(test, x[test, 8:], 1 - x[test, 8:]),
    "standard deviations": lambda x, test: FeatureChange(
        np.array([[test[0], 6]]), x[:, [6]].max(0)
    ),
    "more than features": lambda x, test: Flips.of([(0, 1)]),
    "added features": lambda x, test: Injection(x[:3], [(test[0], 60)]),
    "over 2 edges": lambda x, test: Injection(x[:2], [(node, 60) for node in test[:3]]),
    "not a new node and a test node": lambda x, test: Injection(x[:2], [(0, 60)]),
    "a value that its column": lambda x, test: Injection(2 * x[:1], [(test[0], 60)]),
}


@pytest.mark.parametrize("fault", CHEATS)
def test_a_threat_model_names_the_rule_that_is_broken(graph, fault):
    graph, split = mixed(graph, np.random.default_rng(0)), Split(*np.arange(60).reshape(3, -1))
    made = CHEATS[fault](graph.features.toarray(), split.test)
    if fault == "over its budget":
        made = replace(made, features=made.features + np.array([0, 8]))
    name = "injection" if isinstance(made, Injection) else "feature_pgd"
    threat = every("attack", nodes=2, edges=2)[name].threat_model(NodeInstance(graph, split))
    assert fault in threat.violation(made, graph)
    assert "added nodes" in PGD().threat_model(NodeInstance(graph, split)).violation(
        Injection(np.zeros((1, 30)), []), graph
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_prices_give_nearly_the_nearest_point_within_all_budgets(seed):
    rng, graph = np.random.default_rng(seed), random_graph(seed, nodes=12)
    block, room = Block(graph, 0, np.arange(12), rng), rng.integers(1, 3, 12)
    values, at = rng.normal(0.6, 0.5, graph.num_edges), np.zeros((12, graph.num_edges))
    at[block.pairs().T, np.arange(graph.num_edges)] = 1
    limits = {"type": "ineq", "fun": lambda s: np.append(room - at @ s, 6 - s.sum())}
    nearest = minimize(
        lambda s: ((s - values) ** 2).sum(),
        0 * values,
        bounds=[(0, 1)] * len(values),
        constraints=limits,
    )
    np.testing.assert_allclose(
        project(less_prices(block, values, room, 6), 6), nearest.x, atol=0.03
    )


@pytest.mark.slow
def test_on_tiny_graphs_the_suite_is_within_one_node_of_brute_force():
    gaps, harms = [], []
    for seed in range(10):
        graph = random_graph(seed, nodes=15, classes=2, features=8, degree=2, density=0.3)
        problem = NodeInstance(graph, Split(np.arange(4), np.arange(4, 6), np.arange(6, 15)))
        victim = victim_of(problem, backbone=GCN(hidden=8, epochs=30, lr=0.05))
        suite = Suite(rate=3.5 / graph.num_edges, local_budget=0.5, effort=0.4)
        members = [m.attack for m in suite.members(victim) if m.kind == "adaptive"]
        small = {"mode": "evasion", "block_size": 400}  # which still holds every pair
        found = min(assess(victim, one.model_copy(update=small)).accuracy for one in members)
        lowest = brute_force(victim, graph.degrees // 2, 3)
        gaps.append(round(9 * (found - lowest)))
        harms.append(round(9 * (problem.score(victim.logits()) - lowest)))
    assert min(gaps) >= 0
    assert sum(gap <= 1 for gap in gaps) >= 9
    assert np.mean(harms) >= 2  # so doing nothing would fail


def brute_force(victim, room, budget):
    """The GCN's dense formula, on every set of flips that keeps the budgets."""
    graph, test = victim.problem.graph, victim.problem.split.test
    first, bias, second, last = (p[0].detach() for p in victim.trained[1].channel.parameters())
    pairs = np.array([*itertools.combinations(np.flatnonzero(room), 2)])
    eye, h = torch.eye(graph.num_nodes), torch.as_tensor(graph.features.toarray()) @ first
    lowest = 1.0
    for count in range(1, budget + 1):
        sets = pairs[np.array([*itertools.combinations(range(len(pairs)), count)])]
        sets = sets[(np.eye(graph.num_nodes, dtype="i1")[sets].sum((1, 2)) <= room).all(1)]
        for some in np.array_split(sets, len(sets) // 5000 + 1):
            flipped = torch.zeros(len(some), *eye.shape)
            flipped[np.arange(len(some))[:, None], some[..., 0], some[..., 1]] = 1
            a = (torch.as_tensor(graph.adjacency.toarray()) - flipped - flipped.mT).abs() + eye
            a = a * (a.sum(2, keepdim=True) * a.sum(1, keepdim=True)).rsqrt()
            logits = a @ ((a @ h + bias).relu() @ second) + last
            right = logits.argmax(2).numpy()[:, test] == graph.labels[test]
            lowest = min(lowest, right.mean(1).min(initial=1))
    return min(lowest, victim.problem.score(victim.logits()))


def test_on_inductive_cora_projecting_harms_more_than_filtering_afterwards(new_cora):
    victim, graph = new_cora(NoDefense()), new_cora(NoDefense()).problem.graph
    (free,) = find_flips(victim, PGD(rate=0.25, epochs=40)).flips
    filtered = Flips(free.pairs[affordable(free.pairs, local_budgets(graph, 0.5), np.inf)])
    projected = assess(victim, PGD(rate=0.25, epochs=40, local_budget=0.5, mode="evasion"))
    assert projected.accuracy < victim.problem.score(victim.logits(filtered)) - 0.1


@pytest.mark.slow
def test_a_sweep_gives_the_local_budget_to_every_member_of_the_suite(tmp_path):
    command = [*TINY, "attack=suite", "attack.effort=0.05", "attack.rate=0.5"]
    rows = run(tmp_path / "out", *command, "attack.local_budget=0,null").results
    assert rows.sort_values("attack.local_budget").flips.tolist()[0] == 0 < rows.flips.max()
