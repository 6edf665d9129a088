"""On a real GPU, or on the simulated one of scripts/test_simulated_gpu.sh."""

from dataclasses import replace
from itertools import islice

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from lfr import api
from lfr.attacks import GRBCD, Mettack
from lfr.attacks.meta.gradient import MetaGradient
from lfr.attacks.meta.poisoner import Poisoner, initial_weights
from lfr.defenses import LFR, NoDefense, ProGNN
from lfr.models import GCN, GraphUNet
from lfr.numerics.shrinkage import ERROR, by_eigh, by_products
from lfr.runtime.resources import CPU
from lfr.spectrum import solve
from lfr.spectrum.basis import laplacian
from lfr.spectrum.chebyshev import lowest_by_filtering
from lfr.spectrum.source import Spectra
from lfr.store import Store
from tests.attacks.test_mettack import all_scores
from tests.defenses.test_every_defense import DEFENSES
from tests.helpers import BACKBONES, TINY, random_graph, run, split_of, star_flips, task_of
from tests.problems.collections import small_graphs
from tests.spectrum.test_solvers import assert_lowest

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda", max(0, torch.cuda.device_count() - 1))
FAST = [*TINY, "backbone.epochs=2", "attack.epochs=2", "attack.rate=0.01", f"device={CUDA}"]
FAST += ["defense.d=10", "defense.rank=8", "defense.cut=0.1", "defense.threshold=0.02"]
FAST += ["defense.min_score=0.1", "defense.neighbour_weight=0.25", "checkpoint_seconds=0.001"]
ALL = "defense=none,jaccard,svd,gnnguard,prognn,lfr,lfr_screen"
NEW = ["problem=inductive", "attack.rate=0.1", "attack.nodes=3", "defense.votes=10"]
NEW += ["defense.samples=10", "defense.strictness=1", "defense.steps=2"]


@pytest.mark.parametrize("defense", DEFENSES.values(), ids=DEFENSES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_training_agrees_with_the_cpu(graph, backbone, defense):
    task = task_of([graph] * (1 + defense.traits.training.stackable), backbone(hidden=8, epochs=3))
    on_gpu = defense.fit(replace(task, device=CUDA, spectra=Spectra(CUDA)))
    torch.testing.assert_close(on_gpu.logits, defense.fit(task).logits, atol=1e-2, rtol=1e-2)


def test_an_exported_cell_opens_on_the_cpu(tmp_path):
    command = ["attack=random", "attack.mode=evasion,poisoning", "backbone=gcn,noisy_gcn,gat"]
    for row in run(tmp_path, *FAST, *command, "export=true").results.itertuples():
        cell = api.cell(tmp_path, row.key)
        torch.testing.assert_close(cell.model(cell.attacked), cell.logits, atol=1e-3, rtol=1e-3)
        assert cell.embeddings.is_cpu and cell.history.notna().all(axis=None)


def test_mettack_scores_agree_with_the_cpu(graph):
    def scores(device):
        gradient = MetaGradient(graph, split_of(graph).train, graph.labels, 10, device)
        factors = gradient(graph.adjacency, *initial_weights(graph, 0, 0), 0.01)
        return all_scores(factors).cpu()

    torch.testing.assert_close(scores(CUDA), scores(CPU), atol=1e-5, rtol=1e-3)


def test_spectra():
    graph = random_graph(0, nodes=700)
    filtered = lowest_by_filtering(laplacian(graph.adjacency), 50, CUDA)
    assert_lowest(filtered.to(CPU), graph.adjacency, 50)
    poisoned = graph.flip(star_flips(graph, 0, 1))
    assert_lowest(Spectra(CUDA, near=graph).lowest(poisoned, 99).to(CPU), poisoned.adjacency, 99)


def test_a_sweep_gives_the_cpus_targets_and_accuracies(tmp_path):
    command = [*TINY, "attack=mettack,nettack_one,prbcd", "defense=none,lfr", "defense.d=10"]
    outs = [
        run(tmp_path / str(d), *command, "attack.targets=12", f"device={d}").out
        for d in (CPU, CUDA)
    ]
    for ours, theirs in zip(*(Store(out).results("rows") for out in outs), strict=True):
        assert theirs.device == torch.cuda.get_device_name(CUDA)
        assert (ours.key, ours.accuracy) == (theirs.key, theirs.accuracy)
        made = [[(t.node, t.flips) for t in row.targets] for row in (ours, theirs)]
        assert made[0] == made[1]


def test_the_check_passes(tmp_path):
    outcome = run(tmp_path / "out", "task=check", f"device={CUDA}")
    assert outcome.status == 0, outcome.text
    assert "attack prbcd" in outcome.text


@pytest.mark.parametrize(
    "overrides",
    [
        ["attack=prbcd", "attack.mode=evasion,poisoning", ALL],
        ["attack=prbcd", "backbone=graph_unet", "defense=svd,gnnguard", "defense.variant=paper"],
        ["problem=link", "attack=random,pgd", "defense=lfr", "defense.basis=eigen,polynomial"],
        ["attack=nettack_one", "defense=lfr", "defense.basis=polynomial"],
        [
            *NEW,
            "attack=feature_pgd,injection",
            "defense=jaccard,gnnguard,lfr_robust,lfr_screen,svd",
        ],
        [
            *NEW,
            "attack=pgd,optimal,feature_pgd",
            "defense=lfr_certified",
            "attack.local_budget=0.5",
        ],
        [
            *NEW,
            "attack=pgd",
            "defense=smoothed,adversarial",
            "backbone=gprgnn",
            "defense.warm_up=1",
        ],
        [
            *NEW,
            "attack=pgd,injection",
            "defense=gpr_gae,lfr_certified",
            "defense.new_votes=true",
        ],
        ["attack=nettack_multi", ALL, "export=true"],
        ["attack=nettack_one", "protocol=released", "defense=lfr_noshare"],
        ["attack=nettack_one,mettack", "attack.evade=middle", "defense=lfr_screen"],
        [
            "attack=random",
            "defense=lfr",
            "defense.band=random,high",
            "measure=accuracy,spectrum_time,spectrum_shift",
        ],
    ],
    ids=" ".join,
)
def test_more_commands(tmp_path, overrides):
    outcome = run(tmp_path / "out", *FAST, *overrides)
    assert outcome.status == 0, outcome.text
    assert set(outcome.results.device) == {torch.cuda.get_device_name(CUDA)}


@pytest.mark.parametrize("classes, density", [(3, 0.01), (3, 0.1), (20, 0.45)])
def test_mettack_makes_the_cpus_flips(classes, density):
    graph = random_graph(0, nodes=400, classes=classes, features=60, density=density)
    attack = Mettack(rate=0.003, steps=12)

    def flips(device):
        options = {"steps": attack.steps, "lr": 0.01, "degree_test": True, "seed": 0}
        poisoner = Poisoner(graph, split_of(graph).train, graph.labels, device=device, **options)
        return [sorted(pair) for pair in islice(poisoner.flips(), 2)]

    assert flips(CUDA) == flips(CPU)


@pytest.mark.parametrize("count", [20, 200])
def test_large_spectra(monkeypatch, count):
    monkeypatch.setattr(solve, "ALWAYS_DENSE", 100)
    graph = random_graph(0, nodes=300, degree=1, isolated=2)
    assert_lowest(solve.lowest_eigenpairs(graph.adjacency, count, CUDA), graph.adjacency, count)


@pytest.mark.parametrize("nodes", [192, 301])
def test_shrinkage_by_products_agrees_with_the_cpus_decomposition(nodes):
    exact = torch.as_tensor(random_graph(0, nodes=nodes).adjacency.toarray())
    ours = exact.to(CUDA, copy=True)
    by_products(ours, 0.015)
    by_eigh(exact, 0.015)
    assert torch.linalg.matrix_norm(ours.cpu() - exact, 2) < 2 * ERROR * 0.015


def test_dense_features_dropout_and_deep_pooling():
    graph = random_graph(0, density=0.45)
    task = task_of(
        [graph] * 2, GraphUNet(hidden=8, epochs=3, depth=2), device=CUDA, spectra=Spectra(CUDA)
    )
    assert LFR(d=60, training="joint").fit(task).logits.isfinite().all()


def test_prognn_resumes(tmp_path):
    checkpoint = Store(tmp_path).checkpoint("key", 0)
    task = task_of(random_graph(0), device=CUDA)
    ProGNN(epochs=2, smoothness=1e-3).fit(replace(task, checkpoint=checkpoint))
    resumed = ProGNN(epochs=4, smoothness=1e-3).fit(replace(task, checkpoint=checkpoint))
    torch.testing.assert_close(resumed.logits, ProGNN(epochs=4, smoothness=1e-3).fit(task).logits)


def data_on(where):
    graph = random_graph(0)
    x, y = torch.as_tensor(graph.features.toarray()), torch.as_tensor(graph.labels)
    return Data(x=x, edge_index=graph.edge_index(), y=y).to(where)


@pytest.mark.parametrize("where", [CPU, CUDA], ids=str)
@pytest.mark.parametrize("kind", ["GCN", "GAT", "GraphSAGE"])
def test_co_train(where, kind):
    data = data_on(where)
    model = getattr(pyg, kind)(30, 8, 2, 3, dropout=0.5, norm="batch_norm").to(where)
    api.co_train(model, data, LFR(d=20), epochs=3, device=str(CUDA))
    assert model(data.x, data.edge_index).device == where


@pytest.mark.parametrize("backbone", [GCN, GraphUNet])
def test_whole_graphs_agree_with_the_cpu(backbone):
    graphs = small_graphs()
    for graph in graphs:  # so that no two nodes tie in a pooling
        graph.x = torch.rand(graph.num_nodes, 2, generator=torch.manual_seed(graph.num_edges))
    given = graphs, LFR(d=30), GRBCD(), backbone(hidden=8, epochs=3)
    on_gpu, on_cpu = (api.score(*given, problem="graph", device=str(d)) for d in (CUDA, CPU))
    torch.testing.assert_close(on_gpu.logits, on_cpu.logits, atol=1e-2, rtol=1e-2)


def test_results_are_where_the_data_is():
    data = data_on(CUDA)
    result = api.defend(data, NoDefense(), GCN(hidden=8, epochs=2), device=str(CUDA))
    assert (result.predictions == data.y).any()
