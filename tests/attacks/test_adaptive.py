from dataclasses import replace

import numpy as np
import pytest
import torch

from lfr.attacks import PRBCD, AttackContext, Mettack, Nettack, RandomFlips
from lfr.defenses import LFR, SVD, GNNGuard, Jaccard, LFRScreen, NoDefense
from lfr.models import GCN, GraphUNet
from lfr.models.weighted import WeightedGraph
from lfr.problems.node import NodeInstance
from tests.helpers import TINY, random_graph, run, split_of, star_flips, task_of, victim_on

FILTERS = [
    Jaccard(threshold=0.1),
    GNNGuard(cut=0.21),
    LFRScreen(min_score=0.25, neighbour_weight=0.25),
]
DEFENSES = [NoDefense(), LFR(d=20), SVD(rank=10), GNNGuard(variant="paper"), *FILTERS]


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [GCN, GraphUNet])
@pytest.mark.parametrize("defense", DEFENSES, ids=repr)
def test_a_relaxation_is_the_defended_model_on_whole_edges(graph, defense, backbone):
    task, absent = task_of(graph, backbone(hidden=8, epochs=10)), torch.tensor([[0, 58], [58, 0]])
    assert not graph.has_edges(absent.numpy()).any()
    edges = torch.cat([graph.edge_index(), absent], 1)
    weights = torch.cat([torch.ones(2 * graph.num_edges), torch.zeros(2)]).requires_grad_()
    logits = victim_on(graph, defense, task).relaxed()(edges, weights)
    torch.testing.assert_close(logits, defense.fit(task).logits[0], atol=1e-3, rtol=1e-3)
    (gradient,) = torch.autograd.grad(logits.square().sum(), weights)
    assert gradient.isfinite().all()
    assert gradient.any()


def test_products_on_entries_have_the_right_gradient(graph):
    weighted = WeightedGraph.whole(graph, torch.device("cpu"))
    h, pattern = torch.randn(60, 3, requires_grad=True), weighted.matrix.pattern
    both = weighted.products(h), (h[pattern.rows] * h[pattern.columns]).sum(1)
    weights = torch.randn(len(both[0]))
    torch.testing.assert_close(*(torch.autograd.grad(each @ weights, h) for each in both))


@pytest.mark.parametrize("defense", DEFENSES, ids=repr)
def test_evasion_scores_the_trained_model_on_the_new_graph(graph, defense):
    task = task_of(graph)
    _, fit = victim_on(graph, defense, task).trained
    torch.testing.assert_close(defense.transfer(fit, task).logits, fit.logits)
    moved = replace(task, graphs=[task.graphs[0].flip(star_flips(graph, 0, 30))])
    assert not torch.allclose(defense.transfer(fit, moved).logits, fit.logits)


def test_prbcd_keeps_its_budget_and_beats_random_flips():
    graph = random_graph(0, nodes=150, density=0.05)
    task, split, defense = task_of(graph, GCN(hidden=8, epochs=50)), split_of(graph), NoDefense()
    victim = victim_on(graph, defense, task)
    context, fit = AttackContext(victim.problem, known=victim), victim.trained[1]

    def accuracy(attack):
        flips = attack.perturb(context)
        assert 0 < len(flips) <= attack.budget(graph)
        attacked = defense.transfer(fit, replace(task, graphs=[task.graphs[0].flip(flips)]))
        return (attacked.predictions[0] == graph.labels)[split.test].mean()

    assert accuracy(PRBCD(epochs=30, block_size=3000)) < accuracy(RandomFlips()) - 0.1


@pytest.mark.slow
@pytest.mark.parametrize("defense", FILTERS, ids=repr)
def test_evading_attacks_insert_only_what_the_filter_keeps(graph, defense):
    keeps, blind = (
        defense.edge_filter(task_of(graph)),
        AttackContext(NodeInstance(graph, split_of(graph))),
    )
    for context, evades in ((blind, False), (replace(blind, evaded=keeps), True)):
        for flips in (Mettack(steps=10).perturb(context), Nettack(budget=8).attacker(context)(3)):
            inserted = flips.pairs[~graph.has_edges(flips.pairs)]
            assert len(inserted)
            assert keeps(*inserted.T).all() == evades


@pytest.mark.slow
def test_an_adaptive_attack_is_stored_for_its_own_defense(tmp_path):
    outcome = run(tmp_path / "out", *TINY, "attack=mettack", "attack.evade=strictest,none",
                  "defense=none,jaccard", "defense.threshold=0.05")  # fmt: skip
    rows = outcome.results.set_index(["defense", "attack.evade"])
    assert sorted(rows.index) == [("jaccard", "none"), ("jaccard", "strictest"), ("none", "none")]
    assert rows.adversarial_removed["jaccard"].to_dict()["strictest"] == 0
    assert np.isfinite(rows.accuracy).all()
    assert len(list(outcome.out.glob("store/attacks/*"))) == 2


@pytest.mark.slow
def test_evasion_meets_the_model_that_the_clean_cell_scores(tmp_path):
    command = [*TINY, "attack=none,prbcd", "attack.mode=evasion", "attack.rate=0,0.05"]
    rows = run(tmp_path / "out", *command, "defense=svd").results
    assert rows["chosen.rank"].nunique() == 1
    assert rows.flips.tolist().count(0) == 2
    assert rows[rows.flips == 0].accuracy.nunique() == 1
