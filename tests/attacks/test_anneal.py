import itertools

import numpy as np
import pytest
import torch
from torch_geometric import nn as gnn
from torch_geometric.data import Data

from lfr import api
from lfr.adapters import auditing
from lfr.attacks import PGD, Anneal, Optimal
from lfr.core.graph import Flips, Split
from lfr.defenses import Jaccard, LFRCertified, NoDefense
from lfr.models import GCN
from lfr.modules.keeping import KeptProducts
from lfr.modules.runner import Contract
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
        *((name, "none") for name in ("jknet", "sgc", "mlp", "tagcn")),
        *(("gcn", name) for name in ("jaccard", "gnnguard", "triangles", "lfr_screen")),
    ],
)
def test_a_quick_call_gives_the_real_logits(graph, backbone, defense):
    backbone = every("backbone", hidden=8, epochs=5)[backbone]
    victim = victim_of(graph, every("defense", threshold=0.05, cut=0.1)[defense], backbone)
    for count in (1, 8):
        flips = Flips(Flips.scrambling(graph).pairs[::5][:count])
        quick, real = (
            victim.logits(flips, test_only=True),
            victim.problem.logits(victim.logits(flips)),
        )
        torch.testing.assert_close(quick, real, atol=1e-4, rtol=1e-3)
    # That filter is fitted to the clean graph, so its relaxation is not real on another.
    assert bool(victim._checked_queries) == (defense != "triangles")


@pytest.mark.slow
def test_on_tiny_graphs_it_equals_brute_force_in_19_cases_of_20():
    equal = 0
    for seed in range(20):
        graph = random_graph(seed, nodes=7, degree=2, density=0.3)
        victim = victim_of(graph, split=Split(np.arange(3), np.arange(3), np.arange(2, 7)))
        pairs = [*itertools.combinations(range(7), 2)]
        choices = [(), *itertools.combinations(pairs, 1), *itertools.combinations(pairs, 2)]
        logits = (victim.logits(Flips.of(choice), test_only=True) for choice in choices)
        worst = min((one.argmax(1).numpy() == victim.problem.labels()).mean() for one in logits)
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


class InPlace(torch.nn.Module):
    """It changes X W in place, and reads the mean of X in another way than by a product."""

    def __init__(self, features, hidden, layers, classes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(features, classes))
        self.out = gnn.SAGEConv(features, classes)
        self.out.lin_l = torch.nn.Sequential(torch.nn.Tanh(), self.out.lin_l)

    def forward(self, x, edge_index):
        return (x @ self.weight).add_(self.out(x, edge_index))


def as_data(graph):
    split = split_of(graph)
    masks = {
        f"{part}_mask": torch.as_tensor(np.isin(np.arange(graph.num_nodes), getattr(split, part)))
        for part in ("train", "val", "test")
    }
    x, y = torch.tensor(graph.features.toarray()), torch.tensor(graph.labels)
    return Data(x=x, edge_index=graph.edge_index(), y=y, **masks)


@pytest.mark.parametrize("kind", [gnn.GCN, gnn.GraphSAGE, gnn.GAT, gnn.GIN, InPlace, "defended"])
def test_a_quick_call_of_a_callers_model_gives_the_real_logits(graph, kind):
    torch.manual_seed(0)
    data = as_data(graph)
    if kind == "defended":
        module = gnn.GCN(graph.num_features, 8, 2, 3)
        model = api.defend(data, Jaccard(threshold=0.05), module).model
    else:
        model = kind(graph.num_features, 8, 2, 3)
        data.edge_index = data.edge_index[:, ::3]  # most edges are one-way
    scored = auditing.scored_in(data, None, None, None)
    victim, _ = auditing.checked_victim(
        auditing.runner_on(model, scored, Contract()), scored, "auto"
    )
    for count in (1, 8, 20):
        flips = Flips(Flips.scrambling(victim.problem.graph).pairs[:count])
        real = victim.problem.logits(victim.logits(flips))
        torch.testing.assert_close(victim.logits(flips, test_only=True), real, atol=1e-4, rtol=1e-3)
    assert victim._checked_queries


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_it_comes_close_to_a_certified_models_exact_worst_case(new_cora, rate):
    victim = new_cora(LFRCertified(weight=0.5))
    exact = assess(victim, Optimal(rate=rate)).accuracy
    by_pgd = assess(victim, PGD(rate=rate, mode="evasion"))
    annealed = assess(victim, Anneal(rate=rate, calls=3000), start=by_pgd.attacked.flips[0])
    assert exact <= by_pgd.accuracy <= exact + 0.05
    assert exact <= annealed.accuracy <= exact + 0.01


def test_a_kept_product_follows_a_change_in_place_and_is_held_once():
    model, x = torch.nn.Linear(3, 2).requires_grad_(False), torch.rand(4, 3)
    products = KeptProducts(model, [x])
    for _ in range(3):
        expected = model(x.mul_(2))
        with products:
            torch.testing.assert_close(model(x), expected)
    assert len(products._products) == 1
