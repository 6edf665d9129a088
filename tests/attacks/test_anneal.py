import itertools

import numpy as np
import pytest
import torch

from lfr.attacks import PGD, Anneal
from lfr.core.graph import Flips, Split
from lfr.defenses import NoDefense
from lfr.models import GCN
from lfr.numerics.toggle import toggled
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim, assess
from lfr.robustness.assessment import find_flips
from lfr.runtime.progress import Checkpoint
from tests.helpers import every, random_graph, split_of


def victim_of(graph, defense=None, backbone=None, split=None, **options):
    problem = NodeInstance(graph, split or split_of(graph), **options)
    backbone = backbone or GCN(hidden=8, epochs=30)
    return DefendedVictim(problem, defense or NoDefense(), problem.task(backbone))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_toggling_pairs_gives_the_flipped_graph(seed):
    graph = random_graph(seed, isolated=3)
    flips, clean = Flips.scrambling(graph), graph.adjacency
    starts, columns, places = toggled(clean.indptr, clean.indices, flips.pairs)
    flipped = graph.flip(flips).adjacency.sorted_indices()
    assert np.array_equal(starts, flipped.indptr)
    assert np.array_equal(columns, flipped.indices)
    assert np.array_equal(clean.indices[places[places >= 0]], columns[places >= 0])
    assert (places < 0).sum() == 2 * (~graph.has_edges(flips.pairs)).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "defense"),
    [
        *((name, "none") for name in ("gcn", "gat", "sage", "appnp", "gcnii", "graph_unet")),
        *(("gcn", name) for name in ("jaccard", "gnnguard", "triangles", "lfr_screen")),
    ],
)
def test_a_quick_call_gives_the_real_logits(graph, backbone, defense):
    backbone = every("backbone", hidden=8, epochs=5)[backbone]
    victim = victim_of(graph, every("defense", threshold=0.05, cut=0.1)[defense], backbone)
    for count in (1, 8):
        flips = Flips(Flips.scrambling(graph).pairs[::5][:count])
        quick, real = victim.query(flips), victim.problem.logits(victim.logits(flips))
        torch.testing.assert_close(quick, real, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_on_tiny_graphs_it_equals_brute_force_in_19_cases_of_20():
    equal = 0
    for seed in range(20):
        graph = random_graph(seed, nodes=7, degree=2, density=0.3)
        victim = victim_of(graph, split=Split(np.arange(3), np.arange(3), np.arange(2, 7)))
        pairs = [*itertools.combinations(range(7), 2)]
        choices = [(), *itertools.combinations(pairs, 1), *itertools.combinations(pairs, 2)]
        scores = (victim.query(Flips.of(choice)).argmax(1).numpy() for choice in choices)
        worst = min((predicted == victim.problem.labels()).mean() for predicted in scores)
        attack = Anneal(rate=2.5 / graph.num_edges, calls=400, start="none")
        equal += assess(victim, attack).accuracy == pytest.approx(worst)
    assert equal >= 19


@pytest.mark.slow
def test_it_does_more_harm_than_the_pgd_that_it_starts_from():
    victim = victim_of(random_graph(0, nodes=300), backbone=GCN(hidden=16, epochs=50))
    assert (
        assess(victim, Anneal(calls=1000)).accuracy < assess(victim, PGD(mode="evasion")).accuracy
    )


@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_local_budgets_and_joins_only_what_may_be_joined(seed):
    def joinable(u, v):
        return (u + v) % 2 == 1

    graph = random_graph(seed, degree=6)
    attack = Anneal(rate=0.3, local_budget=0.4, calls=200, start="none")
    (flips,) = find_flips(victim_of(graph, joinable=joinable), attack, seed=seed).flips
    assert 5 < len(flips) <= 0.3 * graph.num_edges
    assert (np.bincount(flips.pairs.ravel(), minlength=60) <= 0.4 * graph.degrees).all()
    assert (joinable(*flips.pairs.T) | graph.has_edges(flips.pairs)).all()


class Dying(Checkpoint):
    """Keeps the first state that is saved, and stops the attack there."""

    state = None

    def due(self):
        return True

    def load(self):
        return self.state

    def save(self, state):
        if self.state is None:
            self.state = state
            raise KeyboardInterrupt


def test_a_seed_repeats_it_also_when_it_is_resumed(graph):
    victim, attack, checkpoint = victim_of(graph), Anneal(calls=300, start="none"), Dying()
    whole, other = (find_flips(victim, attack, seed=seed).flips[0].pairs for seed in (0, 1))
    with pytest.raises(KeyboardInterrupt):
        find_flips(victim, attack, checkpoint=checkpoint)
    assert np.array_equal(find_flips(victim, attack, checkpoint=checkpoint).flips[0].pairs, whole)
    assert not np.array_equal(whole, other)
