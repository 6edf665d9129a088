from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch_geometric import nn as pyg

from lfr.attacks import PGD, PRBCD, Nettack, RandomFlips
from lfr.attacks.base import RatedAttack
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.defenses import Defense, Jaccard, NoDefense, ProGNN
from lfr.defenses.base import relaxed
from lfr.models import GCN, PyGBackbone
from lfr.models.layers import Features
from lfr.models.propagation import PrunedPropagation
from lfr.models.weighted import WeightedGraph
from lfr.numerics import fused
from lfr.numerics.dense import matmul
from lfr.numerics.similarity import jaccard
from lfr.numerics.sparse import SparseMatrix, sampled
from lfr.problems.node import NodeInstance
from lfr.robustness import DefendedVictim, assess
from lfr.runtime.resources import CPU
from lfr.store import Store
from lfr.training import Channel, Trainer
from tests.helpers import PLUG_INS, TINY, every, run, split_of, star_flips, task_of
from tests.release.old_rows import in_format1, put


def similar(graph):
    return jaccard(graph.features, *graph.edges.T) >= 0.1


class PrunesInFit(Defense):
    def fit(self, task):
        graph = task.graphs[0]
        return super().fit(replace(task, graphs=[graph.flip(Flips(graph.edges[~similar(graph)]))]))


class PrunesInItsOwnLoop(Defense):
    def fit(self, task):
        pruned = PrunedPropagation(task.graphs, [similar(task.graphs[0])], task.device)
        channel = Channel(task.network(), pruned)
        trainer = Trainer(task, [channel])
        for _ in range(task.backbone.epochs):
            trainer.step([trainer.loss(channel(trainer.x, trainer.drop))])
            trainer.validate(channel.stem(trainer.x))
        return trainer.finish()


class PrunesHubs(NoDefense):
    """It leaves the clean graph alone, and inherits a relaxation that is not its own."""

    def propagation(self, task):
        graph = task.graphs[0]
        return PrunedPropagation(task.graphs, [graph.degrees[graph.edges].max(1) < 11], task.device)


class TrainsLonger(Defense):
    def fit(self, task):
        return super().fit(replace(task, backbone=task.backbone.model_copy(update={"epochs": 20})))


class WrongRelaxation(Jaccard):
    def relaxation(self, task, fit):
        return lambda graph: relaxed(task, graph.adjacency())


def victim_of(graph, defense, backbone=None):
    return DefendedVictim(NodeInstance(graph, split_of(graph)), defense, task_of(graph, backbone))


@pytest.mark.parametrize("defense", [PrunesInFit(), PrunesInItsOwnLoop()], ids=repr)
def test_a_defense_inside_fit_is_defended_under_evasion(graph, defense):
    ours, oracle = victim_of(graph, defense), victim_of(graph, Jaccard(threshold=0.1))
    flips = star_flips(graph, 0, 30)
    torch.testing.assert_close(ours.predict(flips).logits, oracle.predict(flips).logits)
    assert not torch.allclose(ours.predict(flips).logits, ours.refit(flips).logits)


@pytest.mark.parametrize("defense", [PrunesInFit(), PrunesHubs(), ProGNN(epochs=2)], ids=repr)
def test_no_attack_is_called_adaptive_without_a_relaxation(graph, defense):
    victim, attack = victim_of(graph, defense), PRBCD(epochs=3, block_size=300)
    with pytest.raises(Skipped, match="no `relaxation` or `edge_filter`"):
        assess(victim, attack)
    assert len(assess(victim, attack.model_copy(update={"adaptive": False})).attacked.flips[0])


def test_a_relaxation_is_checked_against_the_real_model(graph):
    with pytest.raises(Skipped, match="`relaxation`"):
        victim_of(graph, WrongRelaxation(threshold=0.1)).relaxed()
    only_trains = victim_of(graph, TrainsLonger())
    assert len(assess(only_trains, PGD(epochs=3, mode="evasion")).attacked.flips[0])


class Attending(PyGBackbone):
    def model(self, features, classes):
        return pyg.GAT(features, self.hidden, self.layers, classes)


@pytest.mark.parametrize("defense", [NoDefense(), Jaccard(threshold=0.1)], ids=repr)
def test_gradients_come_from_the_real_attention(graph, defense):
    victim = victim_of(graph, defense, Attending(hidden=8, epochs=20))
    attacked = graph.flip(flips := star_flips(graph, 0, 30))
    edges = torch.cat([graph.edge_index(), attacked.edge_index()], 1).unique(dim=1)
    weights = torch.tensor(attacked.has_edges(edges.T.numpy())).float()
    torch.testing.assert_close(victim.relaxed()(edges, weights), victim.predict(flips).logits)


def test_a_sweep_skips_what_would_not_be_the_model_and_retires_such_rows(tmp_path):
    command = [*TINY, f"backbone._target_={__name__}.Attending", "backbone.epochs=2"]
    rows = run(tmp_path / "out", *command, "defense=none,jaccard,lfr,svd,gnnguard").results
    assert {*rows.defense[rows.status == "skipped"]} == {"svd", "gnnguard"}
    assert rows.reason[rows.status == "skipped"].str.contains("own aggregation").all()

    store = Store(tmp_path / "out")
    (skipped,) = (row for row in store.results("rows") if row.names["defense"] == "svd")
    put(tmp_path / "out", in_format1(skipped) | {"status": "ok", "accuracy": 1})
    again = run(tmp_path / "out", *command, "defense=svd").results
    assert again.status[again.defense == "svd"].tolist() == ["skipped"]


class Cheats(RatedAttack):
    beyond: bool = False

    def perturb(self, context):
        if self.beyond:
            return Flips.of([(0, context.graph.num_nodes)])
        return star_flips(context.graph, 0, self.budget(context.graph) + 1)


class CheatsOnTargets(Nettack):
    def attacker(self, context):
        return lambda node: star_flips(
            context.graph, node, self.budget_for(context.graph, node) + 1
        )


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (Cheats(), "over its budget"),
        (CheatsOnTargets(), "over its"),
        (Cheats(beyond=True), "outside"),
    ],
)
def test_flips_beyond_the_budget_are_never_scored(graph, attack, message):
    with pytest.raises(InputError, match=message):
        assess(victim_of(graph, NoDefense()), attack)


def test_the_threat_decides_between_evasion_and_poisoning(graph):
    victim = victim_of(graph, NoDefense())
    for mode, score in (("evasion", victim.predict), ("poisoning", victim.refit)):
        whole = assess(victim, RandomFlips(mode=mode))
        assert torch.equal(whole.logits, score(whole.attacked.flips[0]).logits)
        one = assess(victim, Nettack(mode=mode), targets=[5])
        assert torch.equal(one.logits[0], score(one.attacked.flips[0]).logits[5])


@pytest.mark.slow
def test_every_attack_keeps_its_budget_against_every_defense(tmp_path):
    # These, and the defenses of new nodes, have their own tests.
    others = ("feature", "injection", "label", "optimal")
    attacks = [name for name in every("attack") if not name.startswith(others)]
    attacks.remove("nettack_joint")  # it chooses the test nodes of all
    defenses = [
        name for name, one in every("defense").items() if not one.traits.inputs.needs_new_nodes
    ]
    command = [f"attack={','.join(attacks)}", f"defense={','.join(defenses)}", "attack.targets=1"]
    command += ["defense.d=10", "defense.rank=10", "defense.cut=0.1", "defense.threshold=0.05"]
    command += ["defense.min_score=0.25", "defense.neighbour_weight=0.25", "defense.strictness=1"]
    command += ["attack.effort=0.02", "attack.queries=3", "attack.stages=2", "attack.rounds=3"]
    command += ["attack.calls=6", "attack.start=none", "backbone.epochs=4"]
    command += ["defense.sharpness=5", "defense.votes=10", "defense.samples=10"]
    command += ["defense.dimensions=10", "defense.with_features=false", "defense.per_class=20"]
    rows = run(tmp_path / "out", f"--config-dir={PLUG_INS}", *TINY, *command).results
    assert len(rows) == len(attacks) * len(defenses)
    assert {*rows.status} == {"ok", "skipped"}
    skipped = rows[rows.status == "skipped"]
    for_svd = ("collapse", "collapse_all")
    assert {*skipped.defense[~skipped.attack.isin(for_svd)]} == {"prognn", "features_only"}
    assert rows.defense[rows.attack.isin(for_svd) & (rows.status == "ok")].tolist() == ["svd"] * 2
    edges = rows.edges[rows.attack == "none"].iloc[0]
    for row in Store(tmp_path / "out").results("rows"):
        if row.status == "ok" and row.targets:
            (target,) = row.targets
            allowed = 1 if row.names["attack"] == "nettack_one" else target.degree + 2
            assert 0 < len(target.flips) <= allowed
        elif row.status == "ok":
            may_find_none = row.names["attack"] in (
                "none",
                "probe",
                "anneal",
                *for_svd,
            )  # few calls
            assert (not may_find_none) <= row.flips <= 0.03 * edges
    assert (rows.flips[rows.attack == "probe"] > 0).mean() > 0.5


@pytest.mark.parametrize("symmetric", [False, True])
def test_sparse_products_are_twice_differentiable(symmetric):
    rng = np.random.default_rng(0)
    entries = sp.random_array(
        (5, 5 if symmetric else 4), density=0.5, random_state=rng, format="csr"
    )
    entries = sp.csr_array(entries + entries.T) if symmetric else entries
    matrix = SparseMatrix(entries, CPU, torch.float64, symmetric=symmetric)
    values, left, right = (
        torch.tensor(rng.normal(size=shape), requires_grad=True)
        for shape in (entries.nnz, (1, 5, 3), (1, entries.shape[1], 3))
    )
    for function, inputs in [
        (lambda h: (matrix @ h).square(), [right]),
        (lambda v, h: matrix.with_values(v) @ h, [values, right]),
        (lambda a, b: sampled(matrix, a, b), [left, right]),
    ]:
        assert gradcheck(function, inputs)
        assert gradgradcheck(function, inputs)


def test_weighted_graphs_are_twice_differentiable():
    ends = torch.tensor([[0, 1, 2, 0], [1, 2, 3, 2]])
    weights, h = (torch.rand(s, dtype=torch.float64, requires_grad=True) for s in (4, (4, 2)))

    def filtered(weights, h):
        graph = WeightedGraph.of(torch.cat([ends, ends.flip(0)], 1), weights.repeat(2), 4)
        return graph.normalized() @ h, graph.products(h)

    assert gradcheck(filtered, [weights, h])
    assert gradgradcheck(filtered, [weights, h])


def test_the_float32_kernels_have_autograds_second_derivatives():
    torch.manual_seed(0)
    shapes = (1, 1100, 64), (1, 64, 64), (1, 1, 64)
    inputs = [torch.randn(shape).div(4).requires_grad_() for shape in shapes]
    assert fused.suits(inputs[0])

    def second(times, activated):
        h, weight, bias = inputs
        loss = activated(times(h, weight), bias).square().sum()
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        return torch.autograd.grad(sum(part.square().mean() for part in first), inputs)

    expected = second(torch.matmul, lambda h, bias: (h + bias).relu())
    torch.testing.assert_close(second(matmul, fused.activated), expected, rtol=1e-3, atol=1e-2)


def test_a_whole_gcn_has_autograds_second_derivatives(graph):
    task = task_of(graph, GCN(hidden=8))
    network, x = task.network(), Features(graph.features, 1, CPU)
    (first, second), a_hat = network.convs, task.propagation()(torch.eye(60)[None], 0, x)
    hidden = (a_hat @ x.dense @ first.weight + first.bias).relu()

    def curvature(logits):
        (gradient,) = torch.autograd.grad(logits.square().sum(), first.weight, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), [*network.parameters()])

    expected = curvature(a_hat @ hidden @ second.weight + second.bias)
    torch.testing.assert_close(
        curvature(network(x, task.propagation())), expected, rtol=1e-3, atol=1e-2
    )
