from dataclasses import replace

import numpy as np
import pytest
import torch

from lfr import api
from lfr.attacks import PGD, FeaturePGD, PGDInjection, RandomFlips
from lfr.data import Demo
from lfr.defenses import Adversarial, NoDefense
from lfr.models import GCN, GPRGNN
from lfr.problems.node import NodeInstance
from lfr.robustness import assess
from lfr.store import Store
from tests.helpers import TINY, dense, dense_normalized, random_graph, run
from tests.problems.test_inductive import inductive, victim_of
from tests.robustness.models import Two, small_data

ATTACKS = {
    "edges": PGD(rate=0.3, local_budget=0.5, mode="evasion", epochs=30, block_size=3000),
    "features": FeaturePGD(rate=0.2, epochs=20),
    "injection": PGDInjection(nodes=4, epochs=20),
}


@pytest.mark.slow
@pytest.mark.parametrize("threat", ATTACKS)
def test_it_resists_a_longer_attack_than_it_trained_with(threat):
    problem = inductive(random_graph(0, nodes=300, features=60))
    backbone = GPRGNN(hidden=16, epochs=50, steps=3, lr=0.03)
    plain, hardened = (
        assess(victim_of(problem, defense, backbone), ATTACKS[threat]).accuracy
        for defense in (NoDefense(), Adversarial(threat=threat, steps=3))
    )
    assert hardened > plain + 0.05


def test_the_labels_that_it_teaches_itself_are_guesses_and_never_the_hidden_ones():
    problem = inductive(random_graph(0, nodes=150))
    labels, hidden = (
        problem.graph.labels.copy(),
        np.setdiff1d(problem.training_nodes, problem.split.train),
    )
    labels[hidden] = (labels[hidden] + 1) % 3
    other = replace(problem, graph=replace(problem.graph, labels=labels))
    quick = Adversarial(steps=2, warm_up=1), GCN(hidden=8, epochs=4)
    assert torch.equal(*(victim_of(own, *quick).logits() for own in (problem, other)))


def test_only_transductive_evasion_is_marked(tmp_path):
    new = inductive(random_graph(0, nodes=150))
    known = NodeInstance(new.graph, new.split)

    def is_marked(problem, mode):
        victim = victim_of(problem, Adversarial(steps=1), GCN(hidden=8, epochs=2))
        return "memorised" in {one.code for one in assess(victim, RandomFlips(mode=mode)).warnings}

    assert is_marked(known, "evasion")
    assert not is_marked(known, "poisoning")
    assert not is_marked(new, "evasion")
    command = "defense=adversarial", "defense.steps=1", "attack=suite,random", "attack.mode=evasion"
    assert (
        run(tmp_path / "out", *TINY, *command, "attack.effort=0.02")
        .results.doubts.str.contains("memorised")
        .all()
    )


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["node", "inductive"])
@pytest.mark.parametrize("threat", ATTACKS)
def test_it_trains_a_users_module(threat, problem):
    torch.manual_seed(0)
    data, module = small_data(), Two()
    hardened, plain = (
        api.defend(
            data,
            Adversarial(threat=threat, steps=2, warm_up=warm_up),
            module,
            epochs=20,
            lr=0.03,
            problem=problem,
        )
        for warm_up in (5, 20)
    )
    assert hardened.test_accuracy > 0.5
    assert not torch.allclose(hardened.logits, plain.logits)
    torch.testing.assert_close(hardened.model(data.x, data.edge_index), hardened.logits)


def test_a_row_holds_the_learned_filter_over_the_spectrum_that_it_acts_on(tmp_path):
    command = "backbone=gprgnn", "attack=random", "attack.mode=evasion", "dataset.nodes=400"
    (row,) = Store(run(tmp_path / "out", *TINY[1:], *command).out).results("rows")
    a_hat = dense_normalized(dense(Demo(nodes=400).load().adjacency))
    below = (1 - torch.linalg.eigvalsh(a_hat).numpy()[:, None] < np.linspace(0, 2, 41)).mean(0)
    np.testing.assert_allclose(row.response["share_below"][2:], below[2:], atol=0.06)
    assert len(set(row.response["gains"])) > 30
