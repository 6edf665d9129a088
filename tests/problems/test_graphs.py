import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import global_add_pool, global_mean_pool

from lfr import api
from lfr.adapters.problems import instance_of
from lfr.attacks import GRBCD, PGD, RandomFlips
from lfr.attacks.base import RatedAttack
from lfr.attacks.block import project
from lfr.attacks.collection_block import CollectionBlock
from lfr.attacks.losses import logit_margins
from lfr.core.configs import CONF
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.defenses import LFR, NoDefense
from lfr.models import GCN, GraphUNet
from lfr.models.layers import Features
from lfr.problems import GraphProblem
from lfr.robustness import DefendedVictim, assess
from lfr.robustness.victim import agree, on_whole_edges
from lfr.runtime.resources import CPU
from lfr.spectrum.basis import laplacian
from lfr.store import Store
from tests.helpers import TINY, run
from tests.problems.collections import small_graphs, tu_texts, write_tu

SMALL = GCN(hidden=8, epochs=30)
THIRDS = GraphProblem(train_share=0.4, val_share=0.2)


@pytest.fixture(scope="module")
def problem():
    return instance_of(small_graphs(), THIRDS, 0)


def victim_of(problem, backbone=SMALL):
    task = problem.task(backbone)
    return DefendedVictim(problem, NoDefense(), task)


def test_whole_graphs_are_split_by_class_and_test_labels_are_hidden(problem):
    parts = [problem.poolings[part].graphs for part in ("train", "val", "test")]
    assert sorted(np.concatenate(parts)) == list(range(30))
    assert [np.bincount(part % 2).tolist() for part in parts] == [[6, 6], [3, 3], [6, 6]]
    assert (problem.labels() == parts[2] % 2).all()
    assert (problem.task(SMALL).graphs[0].labels[problem.split.test] < 0).all()


def test_the_readout_is_pygs_pooling(problem):
    outputs, batch = torch.randn(problem.graph.num_nodes, 4), torch.tensor(problem.graph.batch)
    usual = len(problem.split.train) / 12
    pooled = (
        global_mean_pool(outputs[:, :2], batch) + global_add_pool(outputs[:, 2:], batch) / usual
    )
    torch.testing.assert_close(problem.logits(outputs), pooled[problem.poolings["test"].graphs])


@pytest.mark.parametrize("backbone", [SMALL, *(GraphUNet(hidden=8, depth=d) for d in (1, 2))])
def test_a_graph_in_the_batch_gets_what_it_gets_alone(backbone):
    graphs = small_graphs()
    for graph in graphs:  # so that no two nodes tie in a pooling
        graph.x = torch.rand(graph.num_nodes, 2, generator=torch.manual_seed(graph.num_edges))
    problem = instance_of(graphs, THIRDS, 0)
    task = problem.task(backbone)
    network, graph = task.network(), task.graphs[0]
    together = network(Features(graph.features, 1, CPU), task.propagation())
    network.batch = None
    for start, stop in itertools.pairwise(graph.starts[:6]):
        part = graph.subgraph(np.arange(start, stop))
        alone = network(Features(part.features, 1, CPU), task.propagation([part.adjacency]))
        torch.testing.assert_close(together[:, start:stop], alone)


def test_each_graph_is_filtered_by_its_own_band(problem):
    task, graph = problem.task(SMALL), problem.graph
    operator = LFR(d=40, filter="fixed")._second_operator(task, task.propagation())
    whole = operator(torch.eye(graph.num_nodes)[None], 0, None)[0].numpy()
    assert not whole[graph.batch[:, None] != graph.batch].any()
    for start, part in zip(graph.starts, graph.parts(), strict=False):
        size, matrix = part.shape[0], laplacian(part).toarray()
        own, lowest = (
            whole[start:, start:][:size, :size],
            np.linalg.eigvalsh(matrix)[: size * 2 // 5],
        )
        np.testing.assert_allclose(own @ own, own, atol=1e-5)
        assert np.trace(own) == pytest.approx(len(lowest), abs=1e-4)
        assert np.trace(own @ matrix) == pytest.approx(lowest.sum(), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_projection_is_each_graphs_own(problem, seed):
    rng, graph = np.random.default_rng(seed), problem.graph
    budgets = rng.integers(4, size=30)
    block = CollectionBlock(graph, 500, problem.split.test, rng, budgets)
    block.renew()
    values, (first, second) = rng.normal(0, 0.5, len(block.codes)), graph.batch[block.pairs().T]
    block.move(values, budgets.sum())
    assert (first == second).all()
    for index, budget in enumerate(budgets):
        own = first == index
        np.testing.assert_allclose(block.shares[own], project(values[own], budget), atol=1e-5)


def test_random_flips_spend_each_graphs_budget(problem):
    (flips,) = assess(victim_of(problem), RandomFlips(rate=0.25)).attacked.flips
    made = np.bincount(problem.graph.batch[flips.pairs[:, 0]])
    assert made.tolist() == [graph.num_edges // 2 // 4 for graph in small_graphs()]


@pytest.mark.parametrize("kind", [PGD, GRBCD])
def test_one_flip_a_graph_comes_close_to_brute_force(problem, kind):
    victim, graph, attack = victim_of(problem), problem.graph, kind(mode="evasion", epochs=20)
    tested, labels = problem.poolings["test"].graphs, torch.tensor(problem.labels())

    def margins(pairs):
        return logit_margins(problem.logits(victim.predict(Flips.of(pairs)).logits), labels)

    choices = [[*itertools.combinations(range(*graph.starts[g : g + 2]), 2)] for g in tested]
    tried = [margins([*filter(None, pairs)]) for pairs in itertools.zip_longest(*choices)]
    clean, found = margins([]), margins(assess(victim, attack).attacked.flips[0].pairs)
    counted = (clean > 0) & torch.tensor(attack.budgets(graph)[tested] == 1)
    assert counted.sum() >= 5
    best = (clean - torch.stack(tried).amin(0))[counted].sum()
    assert 0.5 * best <= (clean - found)[counted].sum() <= best + 1e-5


class Given(RatedAttack):
    pairs: tuple
    problems = ("graph",)

    def perturb(self, context):
        return Flips.of(self.pairs)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [(((0, 50),), "joined two graphs"), (((0, 1), (0, 2), (0, 3)), "budget.*graph 1")],
)
def test_flips_outside_a_graphs_allowance_are_refused(problem, pairs, message):
    with pytest.raises(InputError, match=message):
        assess(victim_of(problem), Given(pairs=pairs))


class Rounding(NoDefense):
    """Its relaxation is off by up to `error` in each edge's weight."""

    error: float

    def relaxation(self, task, fit):
        def relax(graph):
            noise = torch.rand(graph.entries.nnz, generator=torch.manual_seed(0))
            weights = graph.matrix.values * (1 - self.error * noise)
            return exact(replace(graph, matrix=graph.matrix.with_values(weights)))

        exact = super().relaxation(task, fit)
        return relax


def test_ties_in_a_pooling_do_not_condemn_a_relaxation():
    ring = torch.stack([torch.arange(8), torch.arange(8).roll(1)])
    both_ways = torch.cat([ring, ring.flip(0)], 1)
    rings = [Data(torch.eye(2)[[n % 2] * 8], both_ways, y=torch.tensor([n % 2])) for n in range(30)]
    for ring in rings:
        ring.trusted_columns = ["feature_0", "feature_1"]
    problem = instance_of(rings, THIRDS, 0)
    graph, task = problem.graph, problem.task(GraphUNet(hidden=8, epochs=30))
    close, wrong = (DefendedVictim(problem, Rounding(error=error), task) for error in (1e-5, 0.9))
    before = close.logits()
    assert not agree(on_whole_edges(close.relaxed(), graph, CPU), before)
    torch.testing.assert_close(close.predict(Flips.of()).logits, before)
    with pytest.raises(Skipped, match="`relaxation`"):
        wrong.relaxed()


def test_the_command_and_the_api_agree(tmp_path):
    folder = write_tu(tmp_path / "toy", tu_texts(small_graphs()))
    command = ["problem=graph", "dataset=files", "dataset.format=tu", f"dataset.path={folder}"]
    command += ["backbone.hidden=8", "backbone.epochs=30", "attack=random", "defense=lfr"]
    outcome = run(tmp_path / "out", *command, "defense.d=30", "problem.train_share=0.4")
    (row,) = outcome.results.itertuples()
    problem = GraphProblem(train_share=0.4)
    result = api.score(small_graphs(), LFR(d=30), RandomFlips(), SMALL, problem=problem)
    assert (row.accuracy, row.val_accuracy) == pytest.approx((result.accuracy, result.val_accuracy))
    table = pd.read_csv(outcome.out / f"cells/{row.key}/predictions.csv")
    assert (table.label == 1 - 2 * (table.graph % 2)).all()
    tested = table[table.split == "test"]
    assert (tested.label == tested.prediction).mean() == pytest.approx(row.accuracy)
    assert Store(outcome.out).result("rows", row.key).tested == len(tested)


@pytest.mark.slow
def test_every_method_runs_on_a_collection_or_says_why_not(tmp_path):
    folder = write_tu(tmp_path / "toy", tu_texts(small_graphs()))
    command = ["problem=graph", "dataset=files", "dataset.format=tu", f"dataset.path={folder}"]
    command += [
        *TINY,
        "backbone.epochs=2",
        "attack.rate=0.2",
        "defense.d=20",
        f"attack.path={folder / 'TOY_A.txt'}",
    ]
    for group in ("backbone", "attack", "defense"):
        names = ",".join(path.stem for path in (CONF / group).glob("*.yaml"))
        outcome = run(tmp_path / "out", *command, f"{group}={names}")
        assert outcome.status == 0, outcome.text
    ran, skipped = (outcome.results.query(f"status == '{word}'") for word in ("ok", "skipped"))
    assert ran.backbone.nunique() == len([*(CONF / "backbone").glob("*.yaml")])
    assert set(ran.attack) == {"none", "random", "pgd", "grbcd"}
    assert set(ran.defense) == {"none", "lfr", "lfr_noshare", "jaccard", "gnnguard"}
    assert skipped.reason.str.endswith("and not for problem=graph").all()


@pytest.mark.parametrize("graphs", [[], small_graphs()[0], [*small_graphs(), 3]])
def test_the_api_names_what_is_not_a_collection(graphs):
    with pytest.raises(InputError, match="graphs"):
        api.score(graphs, problem="graph")
