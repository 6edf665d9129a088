from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from lfr import api
from lfr.attacks import PGD, Nettack, RandomFlips
from lfr.core.errors import Skipped, Unsupported
from lfr.core.graph import Flips
from lfr.defenses import LFR, Jaccard, NoDefense
from lfr.defenses.tuning import candidates
from lfr.models import GCN
from lfr.problems import InductiveProblem
from lfr.problems.inductive import InductiveInstance
from lfr.robustness import DefendedVictim, assess
from lfr.threats import Injection
from tests.helpers import PLUG_INS, TINY, every, random_graph, run
from tests.robustness.models import small_data

PROBLEM = InductiveProblem(train_per_class=8, val_per_class=8, test_share=0.2)
DEFENSES = every("defense", epochs=5, first_candidates=2, steps=2, warm_up=5, votes=20)
BACKBONES = every("backbone", hidden=16, epochs=8, lr=0.03)


def inductive(graph, problem=PROBLEM, seed=0):
    return problem.instantiate(graph, seed, lambda draw: draw())


def victim_of(instance, defense=None, backbone=None):
    backbone = backbone or GCN(hidden=16, epochs=40, lr=0.03)
    return DefendedVictim(instance, defense or NoDefense(), instance.task(backbone))


def with_others_in_place_of(instance, nodes):
    """Those nodes with other features, edges and labels, and five more test nodes."""
    graph, rng = instance.graph, np.random.default_rng(0)
    x, labels = graph.features.toarray(), graph.labels.copy()
    x[nodes], labels[nodes] = rng.random(x[nodes].shape) < 0.5, (labels[nodes] + 1) % 3
    pairs = np.sort(np.column_stack([nodes, rng.integers(graph.num_nodes, size=len(nodes))]))
    pairs = np.concatenate([pairs, graph.edges[np.isin(graph.edges, nodes).any(1)][::2]])
    flips = Flips(np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0))
    other = replace(graph, features=sp.csr_array(x), labels=labels).flip(flips)
    more = np.arange(5) + graph.num_nodes
    other = Injection(x[:5], np.column_stack([np.arange(5), more])).apply(other)
    other = replace(other, labels=np.append(labels, [0] * 5))
    split = replace(instance.split, test=np.append(instance.split.test, more))
    return InductiveInstance(other, split)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("defense", "backbone"),
    [*((name, "gcn") for name in DEFENSES), *(("none", name) for name in BACKBONES)],
)
def test_no_test_node_changes_a_trained_weight_and_no_validation_node_a_step(defense, backbone):
    instance = inductive(random_graph(0, nodes=120))
    method, network = DEFENSES[defense], BACKBONES[backbone]
    if reason := PROBLEM.refusal(instance.graph, network, method):
        assert defense == "prognn", reason
        return
    victims = [
        victim_of(own, method, network)
        for own in (instance, with_others_in_place_of(instance, instance.split.test))
    ]
    (chosen, fit), (other_choice, other) = (victim.trained for victim in victims)
    assert (chosen, fit.val_accuracy) == (other_choice, other.val_accuracy)
    torch.testing.assert_close(fit.channel.state_dict(), other.channel.state_dict(), rtol=0, atol=0)
    assert len(victims[0].logits()) == instance.graph.num_nodes
    if defense in ("adversarial", "lfr_certified", "taught_features"):
        return  # the validation nodes choose their teacher's epoch
    unvalidated = with_others_in_place_of(instance, instance.split.val)
    last = victim_of(unvalidated, chosen, network).trained[1].state["parameters"]
    torch.testing.assert_close(fit.state["parameters"], last, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["grand", "graph_unet", "gat", "tagcn"])
@pytest.mark.parametrize("defense", ["jaccard", "gnnguard", "svd", "lfr", "lfr_robust"])
def test_pairs_of_backbone_and_defense_predict_new_nodes(backbone, defense):
    instance = inductive(random_graph(0, nodes=120))
    victim = victim_of(instance, candidates(DEFENSES[defense])[0], BACKBONES[backbone])
    try:
        assert victim.logits().shape == (120, 3)
    except Unsupported:
        assert backbone in ("gat", "tagcn")
        assert defense in ("svd", "gnnguard")


@pytest.mark.parametrize("defense", ["none", "jaccard", "gate", "lfr_robust"])
def test_validation_is_the_real_models_on_the_graph_without_the_test_nodes(defense):
    instance = inductive(random_graph(0, nodes=150))
    victim = victim_of(instance, DEFENSES[defense])
    tuned, fit = victim.trained
    nodes = np.setdiff1d(np.arange(150), instance.split.test)
    graph = instance.graph.subgraph(nodes)
    train, val = (np.searchsorted(nodes, p) for p in (instance.split.train, instance.split.val))
    task = replace(victim.task, graphs=[graph], train=train, val=val, validation=None)
    right = tuned.transfer(fit, task).predictions[0] == graph.labels
    assert fit.val_accuracy == [pytest.approx(right[val].mean())]
    assert instance.score(victim.logits()) > 0.65
    assert torch.equal(victim.refit(Flips.of()).logits, victim.logits())


def test_the_split_has_so_many_of_each_class_and_a_small_class_shares_what_it_has():
    graph = random_graph(0, nodes=183)
    graph = replace(graph, labels=np.repeat([0, 1, 2], [101, 71, 11]))
    split = inductive(graph, InductiveProblem()).split
    counts = [np.bincount(graph.labels[p]).tolist() for p in (split.train, split.val, split.test)]
    assert counts == [[20, 20, 5], [20, 20, 4], [11, 8, 2]]
    assert len({*split.train, *split.val, *split.test}) == 110


def test_balanced_training_labels_do_not_hide_a_rare_class():
    graph = random_graph(0, nodes=600, classes=2)
    graph = replace(graph, labels=(np.arange(600) < 50).astype(int))
    assert inductive(graph, InductiveProblem()).metric == "balanced_accuracy"


@pytest.mark.parametrize("name", ["random", "dice", "pgd", "grbcd", "cut_hubs"])
def test_a_rate_is_a_share_of_the_edges_at_the_test_nodes(name):
    instance = inductive(random_graph(0, nodes=150))
    test = {*instance.split.test}
    at_test = sum(u in test or v in test for u, v in instance.graph.edges)
    attack = every("attack", rate=0.25, mode="evasion", epochs=12, block_size=1000)[name]
    (flips,) = assess(victim_of(instance), attack).attacked.flips
    assert len(flips) == round(0.25 * at_test) == attack.threat_model(instance).budget
    if name in ("random", "dice"):
        assert np.isin(flips.pairs, [*test]).any(1).all()


def test_global_and_targeted_attacks_harm_new_nodes():
    victim = victim_of(inductive(random_graph(0, nodes=150)), Jaccard(threshold=0.01))
    clean = victim.problem.score(victim.logits())
    pgd = PGD(mode="evasion", rate=0.3, epochs=15, block_size=2000)
    assert assess(victim, pgd).accuracy < clean - 0.2
    assert assess(victim, Nettack(mode="evasion", budget="degree", targets=4)).accuracy <= 0.5


def test_the_api_takes_it_by_name_and_says_what_cannot_meet_new_nodes():
    data, short = small_data(), GCN(hidden=8, epochs=20)
    attacked = api.score(data, None, RandomFlips(rate=1), short, problem="inductive")
    evaded = api.score(data, None, RandomFlips(rate=1, mode="evasion"), short, problem="inductive")
    assert torch.equal(attacked.logits, evaded.logits)
    with pytest.raises(Skipped, match="eigenvector"):
        api.score(data, LFR(d=10, predict="low"), problem="inductive")


def test_a_sweep_defaults_to_evasion_and_its_rows_say_what_the_budget_is_of(tmp_path):
    overrides = "problem=inductive", "attack=random,cut_hubs", "defense=none,prognn"
    outcome = run(tmp_path / "out", "-m", f"--config-dir={PLUG_INS}", *TINY, *overrides)
    rows = api.results(outcome.out).set_index("defense")
    assert set(rows["attack.mode"]) == {"evasion"}
    assert set(rows.status["prognn"]) == {"skipped"}
    done = rows.loc["none"]
    assert done.budget_of.str.fullmatch(r"the \d+ edges at the test nodes").all()
    assert (done.flips == done.budget).all()


def test_more_training_nodes_than_any_class_has_are_refused(tmp_path):
    outcome = run(tmp_path / "out", "problem=inductive", "problem.train_per_class=500")
    assert outcome.status == 2
    assert "No class has 500 training" in outcome.text


def test_scoring_only_high_degrees_is_refused_as_the_rest_would_be_trained_on(tmp_path):
    command = ["problem=inductive", "problem.train_per_class=5", "problem.val_per_class=5"]
    outcome = run(tmp_path / "out", *TINY, *command, "dataset.degree_above=3")
    assert outcome.results.status.tolist() == ["skipped"]
